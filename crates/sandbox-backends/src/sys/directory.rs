//! File operations in a directory that a sandbox can write to. They use file descriptors and follow
//! no symlink.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

#[derive(Debug)]
pub(crate) struct Directory {
    fd: OwnedFd,
    /// The path is used only in messages.
    pub path: PathBuf,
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
        Ok(Self { fd: fs::open(path, DIRECTORY, Mode::empty())?, path: path.into() })
    }

    pub fn child(&self, name: impl AsRef<OsStr>) -> io::Result<Self> {
        let fd = fs::openat(&self.fd, name.as_ref(), DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?;
        Ok(Self { fd, path: self.path.join(name.as_ref()) })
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

    pub fn rename(
        &self,
        name: impl AsRef<OsStr>,
        to: &Self,
        new: impl AsRef<OsStr>,
    ) -> io::Result<()> {
        Ok(fs::renameat(&self.fd, name.as_ref(), &to.fd, new.as_ref())?)
    }
}
