//! The content-addressed store: files' contents, directories' listings and lists of transitions.
//!
//! Small objects are appended to one pack, which spares a first checkpoint an inode for each file. A
//! large one is a file of its own, so that it can be a reflink. The index is appended to last, so it
//! names only whole objects. Whatever is read is checked against its hash.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

use rustix::fs::{Mode, OFlags, fstat, openat};
use sandbox_fs::{Dir, Permissions, random_name};

use crate::codec::{Reader, Writer};
use crate::content::{self, Id, SMALL};
use crate::error::{Context, Error, Result};
use crate::parallel::lock;
use crate::tree::optional;

const INDEX: &str = "index";
const LARGE: &str = "large";

/// The index begins with the number of its pack, and how much the store held when that was written.
const HEADER: usize = 16;
const ENTRY: usize = 48;

/// The offset in the index of an object that is a file of its own, and of one that is damaged.
const IS_LARGE: u64 = u64::MAX;
const IS_DAMAGED: u64 = u64::MAX - 1;

const WRITE_SIZE: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Location {
    offset: u64,
    /// The bytes that it takes on the disk.
    pub weight: u64,
}

pub(crate) struct Objects {
    pub files: ObjectFiles,
    index_file: File,
    /// How much of the index file has been read or written.
    index_length: u64,
    index: HashMap<Id, Location>,
    pack_number: u64,
    /// How much the store held after it was last pruned, and how much it holds.
    pub pruned_weight: u64,
    pub weight: u64,
    pending: Mutex<Pending>,
}

/// The open files from which objects are read. They stay valid without the store's lock.
#[derive(Debug)]
pub(crate) struct ObjectFiles {
    pub directory: Dir,
    pack: File,
    large: Dir,
}

/// The changes that have not been written to the index yet.
#[derive(Default)]
struct Pending {
    added: HashMap<Id, Location>,
    damaged: HashSet<Id>,
    /// The bytes that belong at `pack_length` in the pack.
    buffer: Vec<u8>,
    pack_length: u64,
}

pub(crate) fn open_or_create(directory: &Dir, name: &str) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?;
    if fstat(&file)?.st_mode & 0o600 != 0o600 {
        rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    }
    Ok(file.into())
}

fn pack_name(number: u64) -> String {
    format!("pack-{number}")
}

fn index_entry(writer: &mut Writer, id: &Id, Location { offset, weight }: Location) {
    writer.0.extend_from_slice(&id.0);
    writer.u64(offset).u64(weight);
}

impl Objects {
    /// Opens the store. If `earlier` is still current, only what others have added since is read.
    pub(crate) fn open(directory: &Dir, earlier: Option<Self>) -> Result<Self> {
        let is_current = |it: &Self| fstat(&it.index_file).is_ok_and(|it| it.st_nlink > 0);
        let opened = earlier.filter(is_current).map_or_else(|| Self::empty(directory), Ok);
        let read = opened.and_then(|mut it| it.read_index().map(|()| it));
        read.context("open", directory.path())
    }

    fn empty(directory: &Dir) -> io::Result<Self> {
        let index_file = open_or_create(directory, INDEX)?;
        let header = content::read(&index_file, HEADER as u64)?;
        let mut header = Reader(&header);
        let (pack_number, pruned_weight) = header.u64().zip(header.u64()).unwrap_or_default();
        Ok(Self {
            files: ObjectFiles {
                pack: open_or_create(directory, &pack_name(pack_number))?,
                large: directory.create_dirs(LARGE, 0o700)?,
                directory: directory.try_clone()?,
            },
            index_file,
            index_length: HEADER as u64,
            index: HashMap::new(),
            pack_number,
            pruned_weight,
            weight: 0,
            pending: Mutex::default(),
        })
    }

    fn read_index(&mut self) -> io::Result<()> {
        let pack_length = self.files.pack.metadata()?.len();
        let mut pending = Pending { pack_length, ..Pending::default() };
        let unread = self.index_file.metadata()?.len().saturating_sub(self.index_length) as usize;
        let mut bytes = vec![0; unread - unread % ENTRY];
        self.index_file.read_exact_at(&mut bytes, self.index_length)?;
        self.index_length += bytes.len() as u64;
        self.index.reserve(bytes.len() / ENTRY);
        let mut reader = Reader(&bytes);
        while let Some(((id, offset), weight)) = reader.array().zip(reader.u64()).zip(reader.u64())
        {
            let id = Id(id);
            if offset == IS_LARGE || offset.checked_add(weight).is_some_and(|it| it <= pack_length)
            {
                self.insert(id, Location { offset, weight });
                if !pending.damaged.is_empty() {
                    pending.damaged.remove(&id);
                }
            } else {
                self.index.remove(&id);
                // The pack was cut short, and other objects will take this one's place.
                if offset == IS_DAMAGED {
                    pending.damaged.remove(&id)
                } else {
                    pending.damaged.insert(id)
                };
            }
        }
        self.pending = pending.into();
        Ok(())
    }

    fn insert(&mut self, id: Id, location: Location) {
        self.index.insert(id, location);
        self.weight = self.weight.saturating_add(location.weight);
    }

    /// Finds an object that was stored before the last [`flush`](Self::flush).
    pub(crate) fn locate(&self, id: Id) -> Option<Location> {
        self.index.get(&id).copied()
    }

    fn is_stored(&self, id: Id, pending: &Pending) -> bool {
        pending.added.contains_key(&id)
            || self.index.contains_key(&id) && !pending.damaged.contains(&id)
    }

    pub(crate) fn put(&self, bytes: &[u8]) -> Result<Id> {
        let (id, pending) = (Id::of(bytes), &mut *lock(&self.pending));
        if !self.is_stored(id, pending) {
            let offset = pending.pack_length + pending.buffer.len() as u64;
            pending.added.insert(id, Location { offset, weight: bytes.len() as u64 });
            pending.buffer.extend_from_slice(bytes);
            if pending.buffer.len() >= WRITE_SIZE {
                self.write_buffer(pending).context("write in", self.files.directory.path())?;
            }
        }
        Ok(id)
    }

    /// Stores the first `size` bytes of the file at `path`. Returns how many there were, too.
    pub(crate) fn put_file(&self, file: &File, size: u64, path: &Path) -> Result<(Id, u64)> {
        if size <= SMALL {
            let bytes = content::read(file, size).context("read", path)?;
            return Ok((self.put(&bytes)?, bytes.len() as u64));
        }
        let (large, temporary) = (&self.files.large, random_name("new").display().to_string());
        let store = || {
            let copy = open_or_create(large, &temporary)?;
            let (id, size) = content::copy(file, size, &copy)?;
            let weight = size.min(fstat(&copy)?.st_blocks as u64 * 512);
            let pending = &mut *lock(&self.pending);
            if !self.is_stored(id, pending) {
                large.rename(&temporary, large, id.to_string())?;
                pending.added.insert(id, Location { offset: IS_LARGE, weight });
            }
            io::Result::Ok((id, size))
        };
        let stored = store();
        drop(large.remove_file(&temporary));
        stored.context("store a copy of", path)
    }

    fn write_buffer(&self, pending: &mut Pending) -> io::Result<()> {
        self.files.pack.write_all_at(&pending.buffer, pending.pack_length)?;
        pending.pack_length += pending.buffer.len() as u64;
        pending.buffer.clear();
        Ok(())
    }

    /// Makes the objects that were put since the last call part of the store.
    pub(crate) fn flush(&mut self) -> Result<()> {
        let mut pending = std::mem::take(&mut *lock(&self.pending));
        let mut entries = Writer::default();
        for id in &pending.damaged {
            index_entry(&mut entries, id, Location { offset: IS_DAMAGED, weight: 0 });
        }
        pending.added.iter().for_each(|(id, location)| index_entry(&mut entries, id, *location));
        let written = self.write_buffer(&mut pending);
        lock(&self.pending).pack_length = pending.pack_length;
        (written.and_then(|()| self.index_file.write_all_at(&entries.0, self.index_length)))
            .inspect_err(|_| drop(self.index_file.set_len(self.index_length)))
            .context("write in", self.files.directory.path())?;
        self.index_length += entries.0.len() as u64;
        for id in &pending.damaged {
            self.index.remove(id);
        }
        pending.added.into_iter().for_each(|(id, location)| self.insert(id, location));
        Ok(())
    }

    /// Frees the space of the objects that were put since the last [`flush`](Self::flush), and records
    /// which were found damaged.
    pub(crate) fn abandon(mut self) {
        let mut pending = std::mem::take(&mut *lock(&self.pending));
        for (id, location) in pending.added.drain() {
            match location.offset {
                IS_LARGE => drop(self.files.large.remove_file(id.to_string())),
                offset => pending.pack_length = pending.pack_length.min(offset),
            }
        }
        pending.buffer.clear();
        drop(self.files.pack.set_len(pending.pack_length));
        self.pending = pending.into();
        drop(self.flush());
    }

    /// Waits until the pack, the index and these objects are on the disk.
    pub(crate) fn sync(&self, ids: impl Iterator<Item = Id>) -> Result<()> {
        let mut large = ids.filter(|id| self.locate(*id).is_some_and(|it| it.offset == IS_LARGE));
        large
            .try_for_each(|id| self.files.large.open_file(id.to_string())?.sync_data())
            .and_then(|()| self.files.pack.sync_data())
            .and_then(|()| self.index_file.sync_data())
            .context("write in", self.files.directory.path())
    }

    /// Runs `read`, which returns `None` for an object that is damaged. Such an object is stored again
    /// when a checkpoint next comes across it.
    fn checked<T>(
        &self,
        id: Id,
        destination: Option<&Path>,
        read: impl FnOnce(Location) -> io::Result<Option<T>>,
    ) -> Result<T> {
        let directory = self.files.directory.path();
        let (verb, path) = destination.map_or(("read", directory), |path| ("write", path));
        let read = self.locate(id).map(read).transpose().context(verb, path)?;
        read.flatten().ok_or_else(|| {
            lock(&self.pending).damaged.insert(id);
            Error::damaged(format!("the object {id} is missing or has changed"), directory)
        })
    }

    pub(crate) fn read(&self, id: Id) -> Result<Vec<u8>> {
        self.checked(id, None, |location| self.files.read(id, location))
    }

    /// Reads an object that this crate encoded.
    pub(crate) fn decode<T>(&self, id: Id, decode: impl FnOnce(&[u8]) -> Option<T>) -> Result<T> {
        self.checked(id, None, |location| {
            Ok(self.files.read(id, location)?.and_then(|it| decode(&it)))
        })
    }

    /// Checks an object, and copies it into the empty file `to` if there is one.
    pub(crate) fn copy(&self, id: Id, to: Option<(&File, &Path)>) -> Result<()> {
        let (to, path) = to.unzip();
        self.checked(id, path, |location| {
            if location.offset != IS_LARGE {
                let Some(bytes) = self.files.read(id, location)? else { return Ok(None) };
                return to.map_or(Ok(()), |to| content::write(&bytes, to)).map(Some);
            }
            let Some((file, size)) = self.files.open_large(id)? else { return Ok(None) };
            let found = match to {
                Some(to) => content::copy(&file, size, to)?.0,
                None => content::hash(&file, size)?,
            };
            Ok((found == id).then_some(()))
        })
    }

    /// Replaces the store with one that holds only these objects.
    pub(crate) fn retain(self, kept: &HashSet<Id>) -> io::Result<()> {
        let ObjectFiles { directory, pack, large } = &self.files;
        let mut objects: Vec<_> = self.index.iter().filter(|it| kept.contains(it.0)).collect();
        objects.sort_unstable_by_key(|(_, location)| location.offset);
        let (number, mut index) = (self.pack_number.wrapping_add(1), Writer::default());
        index.u64(number).u64(objects.iter().map(|it| it.1.weight).fold(0, u64::saturating_add));
        let mut rewrite = || {
            let new_pack = open_or_create(directory, &pack_name(number))?;
            new_pack.set_len(0)?;
            let (mut writer, mut offset) = (io::BufWriter::with_capacity(WRITE_SIZE, &new_pack), 0);
            for &(id, &location) in &objects {
                if location.offset == IS_LARGE {
                    index_entry(&mut index, id, location);
                    continue;
                }
                let mut bytes = vec![0; location.weight as usize];
                pack.read_exact_at(&mut bytes, location.offset)?;
                io::Write::write_all(&mut writer, &bytes)?;
                index_entry(&mut index, id, Location { offset, ..location });
                offset += location.weight;
            }
            io::Write::flush(&mut writer).and_then(|()| new_pack.sync_data())?;
            directory.replace(INDEX, &*index.0, Permissions::Exact(0o600))
        };
        rewrite().inspect_err(|_| drop(directory.remove_file(pack_name(number))))?;

        let wanted: HashSet<_> = objects.iter().map(|(id, _)| id.to_string()).collect();
        for (name, _) in large.entries()? {
            if !name.to_str().is_some_and(|it| wanted.contains(it)) {
                large.remove_file(name)?;
            }
        }
        let is_old_pack = |name: &str| name.starts_with("pack-") && name != pack_name(number);
        let mut names = directory.entries()?.into_iter().map(|(name, _)| name);
        names.try_for_each(|name| match name.to_str().is_some_and(is_old_pack) {
            true => directory.remove_file(name),
            false => Ok(()),
        })
    }
}

impl ObjectFiles {
    pub(crate) fn try_clone(&self) -> Result<Self> {
        let clone = || {
            let (pack, large) = (self.pack.try_clone()?, self.large.try_clone()?);
            io::Result::Ok(Self { directory: self.directory.try_clone()?, pack, large })
        };
        clone().context("open", self.directory.path())
    }

    fn open_large(&self, id: Id) -> io::Result<Option<(File, u64)>> {
        let Some(file) = optional(self.large.open_file(id.to_string()))? else { return Ok(None) };
        let size = file.metadata()?.len();
        Ok(Some((file, size)))
    }

    /// Reads an object that fits in memory. Returns `None` if it is damaged.
    pub(crate) fn read(&self, id: Id, location: Location) -> io::Result<Option<Vec<u8>>> {
        const MAX_SIZE: u64 = 256 << 20;
        let bytes = if location.offset == IS_LARGE {
            let found = self.open_large(id)?.filter(|(_, size)| *size <= MAX_SIZE);
            found.map(|(file, size)| content::read(&file, size)).transpose()?
        } else {
            let mut bytes = vec![0; location.weight as usize];
            match self.pack.read_exact_at(&mut bytes, location.offset) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => None,
                read => Some(read.map(|()| bytes)?),
            }
        };
        Ok(bytes.filter(|bytes| Id::of(bytes) == id))
    }
}
