//! Reads a directory tree by relative paths, following no symlink.
//!
//! A command can take its own user's permissions away from what it owns. Such a directory is unlocked
//! until the tree is dropped, and its real mode is written down first, in case this process is killed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{AtFlags, FileType, Mode, RawMode, fstat, statat};
use rustix::io::Errno;
use sandbox_fs::{Dir, Permissions};

use crate::codec::{Frame, Reader, Writer};
use crate::content;
use crate::error::{Context, Result};
use crate::node::{self, Kind, Node, Omission};
use crate::parallel::lock;

/// The permissions that listing a directory takes, and those that changing it takes.
pub(crate) const LIST: u32 = 0o500;
pub(crate) const CHANGE: u32 = 0o700;

const MAX_DEPTH: usize = 4096;
const MAX_PATH_BYTES: usize = 16 << 10;

pub(crate) struct Tree {
    pub root: Dir,
    /// The directory and the name of the file that lists what is unlocked.
    records: Dir,
    record: String,
    user: u32,
    /// A time from before the first `lstat`.
    pub opened: i64,
    unlocked: Mutex<Unlocked>,
}

#[derive(Default)]
struct Unlocked {
    file: Option<File>,
    entries: BTreeMap<PathBuf, RealMode>,
}

#[derive(Clone, Copy)]
struct RealMode {
    inode: u64,
    real: u32,
    temporary: u32,
}

/// Returns whether the error says that there is no such entry, or no directory above it.
pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || Errno::from_io_error(error) == Some(Errno::LOOP)
}

/// Turns the error that [`is_absent`] into `None`.
pub(crate) fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if is_absent(&error) => Ok(None),
        result => result.map(Some),
    }
}

/// Returns whether the entries of a directory at this path are beyond the limits.
pub(crate) fn is_too_deep(path: &Path) -> bool {
    let length = path.as_os_str().len();
    length > MAX_PATH_BYTES || length > MAX_DEPTH && path.iter().count() > MAX_DEPTH
}

pub(crate) fn split(path: &Path) -> io::Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput.into())
}

pub(crate) fn to_mode(mode: u32) -> Mode {
    Mode::from_bits_truncate(mode as RawMode)
}

/// Returns whether the stamps in this directory may miss a write. On tmpfs, a write through
/// a shared mapping need not change a file's times.
pub(crate) fn may_miss_writes(_directory: &Dir) -> bool {
    #[cfg(target_os = "linux")]
    return rustix::fs::fstatfs(_directory).is_ok_and(|it| it.f_type == 0x0102_1994);
    #[cfg(not(target_os = "linux"))]
    false
}

impl Tree {
    /// Also locks again what a killed process left unlocked. `records` is a directory of the store,
    /// whose lock the caller must hold, and `name` tells this tree from the others there.
    pub(crate) fn open(root: Dir, records: &Dir, name: &str) -> Result<Self> {
        let record = format!("{name}.unlocked");
        let left = optional(records.read(&record, u64::MAX)).context("read", records.path())?;
        let tree = Self {
            records: records.try_clone().context("open", records.path())?,
            root,
            record,
            user: rustix::process::geteuid().as_raw(),
            opened: node::now(),
            unlocked: Mutex::default(),
        };
        if let Some(bytes) = left {
            let mut frames = Reader(&bytes);
            let entries = std::iter::from_fn(|| {
                let Frame::Whole(mut it) = frames.frame() else { return None };
                let (path, inode) = (it.path()?, it.u64()?);
                Some((path, RealMode { inode, real: it.u32()?, temporary: it.u32()? }))
            });
            tree.relock(&entries.collect());
        }
        Ok(tree)
    }

    /// Opens a directory, with the permissions that are `needed` if this user owns it.
    pub(crate) fn directory(&self, path: &Path, needed: u32) -> io::Result<(Dir, Node)> {
        let directory = match self.root.open_beneath(path) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let (mut directory, mut reached) = (self.root.try_clone()?, PathBuf::new());
                for name in path {
                    self.unlock(&directory, &reached, LIST)?;
                    directory = directory.child(name)?;
                    reached.push(name);
                }
                directory
            }
            opened => opened?,
        };
        let node = self.unlock(&directory, path, needed)?;
        Ok((directory, node))
    }

    /// As [`directory`](Self::directory), unless `last` has that one open already.
    pub(crate) fn reopen<'a>(
        &self,
        last: &'a mut Option<(PathBuf, Dir)>,
        path: &Path,
        needed: u32,
    ) -> io::Result<&'a (PathBuf, Dir)> {
        let open = match last.take().filter(|(open, _)| open.as_os_str() == path.as_os_str()) {
            Some(open) => open,
            None => (path.into(), self.directory(path, needed)?.0),
        };
        Ok(last.insert(open))
    }

    /// Describes the open directory at `path`.
    pub(crate) fn describe(&self, directory: &Dir, path: &Path) -> io::Result<Node> {
        self.unlock(directory, path, 0)
    }

    fn unlock(&self, directory: &Dir, path: &Path, needed: u32) -> io::Result<Node> {
        let found = Node::of(&fstat(directory)?, self.opened);
        let (mode, node) = (found.mode, self.with_real_mode(path, found));
        if self.lacks(&node, mode, needed) {
            self.record(path, node.stamp.inode, node.mode, mode | CHANGE)?;
            directory.set_mode(mode | CHANGE)?;
        }
        Ok(node)
    }

    fn lacks(&self, node: &Node, mode: u32, needed: u32) -> bool {
        mode & needed != needed && node.owner.0 == self.user && self.user != 0
    }

    fn record(&self, path: &Path, inode: u64, real: u32, temporary: u32) -> io::Result<()> {
        let Unlocked { file, entries } = &mut *lock(&self.unlocked);
        let file = match file {
            Some(file) => file,
            None => file.insert(self.records.create_file(&self.record, Permissions::Exact(0o600))?),
        };
        file.write_all(&Writer::default().path(path).u64(inode).u32(real).u32(temporary).framed())?;
        entries.insert(path.into(), RealMode { inode, real, temporary });
        Ok(())
    }

    fn with_real_mode(&self, path: &Path, mut node: Node) -> Node {
        if node.is_dir()
            && let Some(it) = lock(&self.unlocked).entries.get(path)
            && (it.inode, it.temporary) == (node.stamp.inode, node.mode)
        {
            (node.mode, node.has_reliable_stamp) = (it.real, false);
        }
        node
    }

    /// Sets the mode of a directory. Nothing beneath it may be needed afterwards.
    pub(crate) fn set_directory_mode(&self, path: &Path, mode: u32) -> io::Result<()> {
        let (directory, node) = self.directory(path, 0)?;
        let has_locked_part = {
            let entries = &lock(&self.unlocked).entries;
            entries.contains_key(path) || node::beneath(entries, path).next().is_some()
        };
        if !has_locked_part {
            return directory.set_mode(mode);
        }
        self.record(path, node.stamp.inode, mode, mode | CHANGE)?;
        directory.set_mode(mode | CHANGE)
    }

    /// Describes the entry at `path`, whose parent is `directory`. No file is read.
    pub(crate) fn entry(&self, directory: &Dir, path: &Path) -> io::Result<Option<Node>> {
        let name = path.file_name().ok_or(ErrorKind::InvalidInput)?;
        let stat = statat(directory, name, AtFlags::SYMLINK_NOFOLLOW);
        let Some(stat) = optional(stat.map_err(Into::into))? else { return Ok(None) };
        let mut node = Node::of(&stat, self.opened);
        if let Kind::Symlink(target) = &mut node.kind {
            match directory.read_link(name) {
                // It has been removed or replaced since.
                Err(it) if is_absent(&it) || it.kind() == ErrorKind::InvalidInput => {
                    return Ok(None);
                }
                read => *target = read?,
            }
        }
        Ok(Some(self.with_real_mode(path, node)))
    }

    /// Describes the entry at `path`. No file is read.
    pub(crate) fn node(&self, path: &Path) -> Result<Option<Node>> {
        let found = match path.parent() {
            Some(parent) => self.directory(parent, LIST).and_then(|(parent, _)| {
                let is_racy = may_miss_writes(&parent);
                let node = self.entry(&parent, path)?;
                Ok(node
                    .map(|it| Node { has_reliable_stamp: it.has_reliable_stamp && !is_racy, ..it }))
            }),
            None => self.directory(path, 0).map(|(_, node)| Some(node)),
        };
        optional(found).map(Option::flatten).context("examine", path)
    }

    /// Describes the entries of a directory, or says why they cannot be had.
    fn entries(&self, path: &Path) -> Result<std::result::Result<Vec<(PathBuf, Node)>, Omission>> {
        if is_too_deep(path) {
            return Ok(Err(Omission::TooDeep));
        }
        let list = || {
            let (directory, _) = self.directory(path, LIST)?;
            let (mut entries, is_racy) = (Vec::new(), may_miss_writes(&directory));
            for path in names(&directory)?.into_iter().map(|name| path.join(name)) {
                let node = self.entry(&directory, &path)?;
                let node = node
                    .map(|it| Node { has_reliable_stamp: it.has_reliable_stamp && !is_racy, ..it });
                entries.extend(node.map(|node| (path, node)));
            }
            io::Result::Ok(entries)
        };
        match optional(list()) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                Ok(Err(Omission::Unreadable))
            }
            listed => listed.map(|it| Ok(it.unwrap_or_default())).context("list", path),
        }
    }

    /// Shows `visit` all that is beneath `top`, each directory before its entries. `visit` says whether
    /// to enter a directory. One that then cannot be listed is shown again, as [`Kind::Omitted`].
    pub(crate) fn walk(
        &self,
        top: &Path,
        mut visit: impl FnMut(&Path, Node) -> Result<bool>,
    ) -> Result<()> {
        let mut pending = vec![top.to_owned()];
        while let Some(directory) = pending.pop() {
            match self.entries(&directory)? {
                Err(why) => drop(visit(&directory, Node::bare(Kind::Omitted(why)))?),
                Ok(entries) => {
                    for (path, node) in entries {
                        let is_dir = node.is_dir();
                        if visit(&path, node)? && is_dir {
                            pending.push(path);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Opens the regular file at `path`, whose parent is `directory`, and describes it.
    pub(crate) fn file_in(&self, directory: &Dir, path: &Path) -> io::Result<(File, Node)> {
        let (_, name) = split(path)?;
        let file = match directory.open_file(name) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let found = self.entry(directory, path)?.filter(Node::is_file);
                let found = found.filter(|it| self.lacks(it, it.mode, 0o400)).ok_or(error)?;
                self.record(path, found.stamp.inode, found.mode, found.mode | 0o400)?;
                set_file_mode(directory, name, found.mode | 0o400)?;
                let opened = directory.open_file(name);
                set_file_mode(directory, name, found.mode).and(opened)?
            }
            opened => opened?,
        };
        let node = Node::of(&fstat(&file)?, self.opened);
        Ok((file, node))
    }

    pub(crate) fn file(&self, path: &Path) -> io::Result<(File, Node)> {
        self.file_in(&self.directory(split(path)?.0, LIST)?.0, path)
    }

    /// Reads a regular file, unless it is larger than `limit` or cannot be read.
    pub(crate) fn read(&self, path: &Path, limit: u64) -> Option<Vec<u8>> {
        let (file, node) = self.file(path).ok().filter(|(_, node)| node.stamp.size <= limit)?;
        content::read(&file, node.stamp.size).ok()
    }

    /// Gives `node`, the file at `path`, its hash. One that cannot be read stays without.
    pub(crate) fn fill_in_hash(&self, path: &Path, node: &mut Node) {
        if node.kind == Kind::File(None) {
            let hashed = self.file(path).and_then(|(file, it)| content::hash(&file, it.stamp.size));
            node.kind = Kind::File(hashed.ok());
        }
    }

    /// Gives everything its real mode back, the deepest first.
    fn relock(&self, entries: &BTreeMap<PathBuf, RealMode>) {
        let relock = |path: &Path, it: &RealMode| {
            let is_ours = |stat| {
                let node = Node::of(&stat, 0);
                (node.stamp.inode, node.mode) == (it.inode, it.temporary)
            };
            if let Ok(directory) = self.root.open_beneath(path) {
                return if is_ours(fstat(&directory)?) {
                    directory.set_mode(it.real)
                } else {
                    Ok(())
                };
            }
            let (parent, name) = split(path)?;
            let parent = self.root.open_beneath(parent)?;
            let is_ours = is_ours(statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?);
            if is_ours { set_file_mode(&parent, name, it.real) } else { Ok(()) }
        };
        entries.iter().rev().for_each(|(path, it)| drop(relock(path, it)));
        drop(self.records.remove_file(&self.record));
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        let Unlocked { file, entries } = std::mem::take(&mut *lock(&self.unlocked));
        if file.is_some() {
            self.relock(&entries);
        }
    }
}

/// Returns the names in a directory, sorted.
pub(crate) fn names(directory: &Dir) -> io::Result<Vec<OsString>> {
    let mut names: Vec<_> = directory.entries()?.into_iter().map(|(name, _)| name).collect();
    names.sort_unstable();
    Ok(names)
}

/// Sets the mode of a regular file or a FIFO that may not be readable, and follows no symlink.
pub(crate) fn set_file_mode(directory: &Dir, name: &OsStr, mode: u32) -> io::Result<()> {
    let check = |stat: rustix::fs::Stat| match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile | FileType::Fifo => Ok(()),
        _ => Err(Errno::NOENT),
    };
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::OFlags;
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = rustix::fs::openat(directory, name, flags, Mode::empty())?;
        check(fstat(&file)?)?;
        let fd = std::os::fd::AsRawFd::as_raw_fd(&file);
        Ok(rustix::fs::chmod(format!("/proc/thread-self/fd/{fd}"), to_mode(mode))?)
    }
    #[cfg(not(target_os = "linux"))]
    {
        check(statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?)?;
        Ok(rustix::fs::chmodat(directory, name, to_mode(mode), AtFlags::SYMLINK_NOFOLLOW)?)
    }
}
