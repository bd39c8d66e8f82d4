//! What `lstat` says of an entry.

use rustix::fs::Stat;

/// The type of a directory entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileType {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symlink.
    Symlink,
    /// A FIFO, a socket or a device.
    Special,
}

impl FileType {
    pub(crate) fn of(kind: rustix::fs::FileType) -> Self {
        match kind {
            rustix::fs::FileType::RegularFile => Self::File,
            rustix::fs::FileType::Directory => Self::Directory,
            rustix::fs::FileType::Symlink => Self::Symlink,
            _ => Self::Special,
        }
    }
}

/// The metadata of an entry itself, also if it is a symlink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// Its type.
    pub file_type: FileType,
    /// Its permission bits, with the setuid, setgid and sticky bits.
    pub mode: u32,
    /// Its owner.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// Its device and inode numbers, which identify it while it exists.
    pub id: (u64, u64),
    /// How many hard links it has.
    pub links: u64,
    /// Its size in bytes.
    pub size: u64,
    /// Its mtime, in seconds and nanoseconds.
    pub modified: (i64, i64),
    /// Its ctime, which no unprivileged process can set back.
    pub changed: (i64, i64),
}

impl Metadata {
    /// The metadata at a path. This **follows symlinks** in all but the last component, so use it
    /// only to learn whether the path still leads to a known file.
    ///
    /// # Errors
    /// It is absent, or cannot be reached.
    pub fn at(path: &std::path::Path) -> std::io::Result<Self> {
        Ok(Self::of(&rustix::fs::lstat(path)?))
    }

    /// The metadata of an open file.
    ///
    /// # Errors
    /// The filesystem fails.
    pub fn of_file(file: &std::fs::File) -> std::io::Result<Self> {
        Ok(Self::of(&rustix::fs::fstat(file)?))
    }

    #[allow(clippy::unnecessary_cast, reason = "the types of these fields differ between systems")]
    pub(crate) fn of(stat: &Stat) -> Self {
        Self {
            file_type: FileType::of(rustix::fs::FileType::from_raw_mode(stat.st_mode)),
            mode: stat.st_mode as u32 & 0o7777,
            uid: stat.st_uid,
            gid: stat.st_gid,
            id: (stat.st_dev as u64, stat.st_ino as u64),
            links: stat.st_nlink as u64,
            size: stat.st_size as u64,
            modified: (stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            changed: (stat.st_ctime as i64, stat.st_ctime_nsec as i64),
        }
    }
}
