//! File operations in a directory that a sandbox can write to. They use file descriptors and follow
//! no symlink.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

#[derive(Debug)]
pub(crate) struct Directory {
    fd: OwnedFd,
    /// The path is used only in messages.
    pub path: PathBuf,
    /// The user and group that own the files created here, if not this process's.
    pub owner: Option<(u32, u32)>,
}

/// Returns an unpredictable name, which no other process could have created in advance.
pub(crate) fn random_name(prefix: impl AsRef<OsStr>) -> OsString {
    let mut name = prefix.as_ref().to_owned();
    name.push(format!("-{:012x}", super::random() >> 16));
    name
}

impl Directory {
    /// Opens a directory and follows symlinks in `path`, which the caller must trust.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { fd: fs::open(path, DIRECTORY, Mode::empty())?, path: path.into(), owner: None })
    }

    pub fn child(&self, name: impl AsRef<OsStr>) -> io::Result<Self> {
        let fd = fs::openat(&self.fd, name.as_ref(), DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?;
        Ok(Self { fd, path: self.path.join(name.as_ref()), owner: self.owner })
    }

    /// Like [`child`](Self::child), but first restores any owner permission that a command removed.
    pub fn unlock_child(&self, name: impl AsRef<OsStr>) -> io::Result<Self> {
        let name = name.as_ref();
        let locked = |found: &Stat| {
            FileType::from_raw_mode(found.st_mode) == FileType::Directory
                && !Mode::from_raw_mode(found.st_mode).contains(Mode::RWXU)
        };
        if let Some(found) = self.stat(name).filter(locked) {
            let mode = Mode::from_raw_mode(found.st_mode) | Mode::RWXU;
            let _ = fs::chmodat(&self.fd, name, mode, AtFlags::empty());
        }
        self.child(name)
    }

    /// Opens the directory at this relative path, and creates any missing components.
    pub fn make(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        let mut directory = self.child(".")?;
        directory.path.clone_from(&self.path);
        for name in path.as_ref() {
            let made = fs::mkdirat(&directory.fd, name, Mode::RWXU);
            directory = directory.child(name)?;
            if made.is_ok() {
                directory.chown_to_owner(&directory.fd)?;
            }
        }
        Ok(directory)
    }

    pub fn names(&self) -> Vec<OsString> {
        let entries = fs::Dir::read_from(&self.fd).into_iter().flatten().map_while(Result::ok);
        let names = entries.map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned());
        names.filter(|name| name != "." && name != "..").collect()
    }

    pub fn stat(&self, name: impl AsRef<OsStr>) -> Option<Stat> {
        fs::statat(&self.fd, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    pub fn kind(&self, name: impl AsRef<OsStr>) -> Option<FileType> {
        self.stat(name).map(|found| FileType::from_raw_mode(found.st_mode))
    }

    /// Opens a regular file without blocking. Returns `None` for any other file type.
    pub fn file(&self, name: impl AsRef<OsStr>) -> Option<File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&self.fd, name.as_ref(), flags, Mode::empty()).ok()?);
        file.metadata().ok()?.is_file().then_some(file)
    }

    /// Reads a regular file, unless it is larger than `limit` bytes.
    pub fn read(&self, name: impl AsRef<OsStr>, limit: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        let read = self.file(name)?.take(limit + 1).read_to_end(&mut bytes).ok()?;
        (read as u64 <= limit).then_some(bytes)
    }

    /// Replaces a file atomically, by writing a temporary file and renaming it.
    pub fn replace(
        &self,
        name: impl AsRef<OsStr>,
        mut contents: impl Read,
        mode: u16,
    ) -> io::Result<()> {
        let temporary = random_name(".sandbox");
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::from_bits_truncate(fs::RawMode::from(mode));
        let mut file = File::from(fs::openat(&self.fd, &temporary, flags, mode)?);
        let written = io::copy(&mut contents, &mut file).and_then(|_| file.flush());
        let owned = written.and_then(|()| self.chown_to_owner(&file));
        let placed = owned.and_then(|()| self.rename(&temporary, self, name));
        placed.inspect_err(|_| drop(self.remove(&temporary)))
    }

    /// Creates a symlink, unless the name already exists.
    pub fn link(&self, name: impl AsRef<OsStr>, target: &Path) -> io::Result<()> {
        match fs::symlinkat(target, &self.fd, name.as_ref()) {
            Err(Errno::EXIST) => Ok(()),
            made => Ok(made?),
        }
    }

    pub fn rename(
        &self,
        name: impl AsRef<OsStr>,
        to: &Self,
        new: impl AsRef<OsStr>,
    ) -> io::Result<()> {
        Ok(fs::renameat(&self.fd, name.as_ref(), &to.fd, new.as_ref())?)
    }

    /// Removes a file or a symlink.
    pub fn remove(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(fs::unlinkat(&self.fd, name.as_ref(), AtFlags::empty())?)
    }

    /// Removes a directory recursively, whatever its depth and modes. Each nested directory is
    /// moved to the top level before it is emptied.
    pub fn remove_tree(&self, name: &OsStr) -> io::Result<()> {
        let directories_left = |directory: &Self| {
            let mut names = directory.names();
            names.retain(|name| directory.remove(name).is_err());
            names
        };
        let top = self.unlock_child(name)?;
        let mut pending = directories_left(&top);
        while let Some(name) = pending.pop() {
            let directory = top.unlock_child(&name)?;
            for child in directories_left(&directory) {
                // Moving a directory updates its `..`, which requires write permission.
                directory.unlock_child(&child)?;
                let moved = random_name("moved");
                directory.rename(&child, &top, &moved)?;
                pending.push(moved);
            }
            fs::unlinkat(&top.fd, &name, AtFlags::REMOVEDIR)?;
        }
        Ok(fs::unlinkat(&self.fd, name, AtFlags::REMOVEDIR)?)
    }

    fn chown_to_owner(&self, made: impl std::os::fd::AsFd) -> io::Result<()> {
        let Some((user, group)) = self.owner else { return Ok(()) };
        Ok(fs::fchown(made, Some(Uid::from_raw(user)), Some(Gid::from_raw(group)))?)
    }
}
