//! Opening directories.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, FlockOperation, Mode, OFlags, RawMode};

use crate::Metadata;

/// On Linux a handle needs no permission to read its directory, which a command may have removed.
#[cfg(target_os = "linux")]
const HANDLE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
#[cfg(not(target_os = "linux"))]
const HANDLE: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// An open directory.
///
/// A `name` argument is one component: one that holds a slash, or is `.` or `..`, is an error.
/// Errors are the operating system's, with no path in them; [`path`](Self::path) is for messages.
#[derive(Debug)]
pub struct Dir {
    pub(crate) fd: OwnedFd,
    path: PathBuf,
    pub(crate) owner: Option<(u32, u32)>,
}

impl Dir {
    /// Opens a directory, and fails if any component of `path` is a symlink.
    ///
    /// # Errors
    /// It is absent, cannot be reached, or has a symlink on the way.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        #[cfg(target_os = "linux")]
        match fs::openat2(fs::CWD, path, HANDLE, Mode::empty(), fs::ResolveFlags::NO_SYMLINKS) {
            // An old kernel lacks the call, and an old container profile refuses it.
            Err(rustix::io::Errno::NOSYS | rustix::io::Errno::PERM) => {}
            opened => return Ok(Self { fd: opened?, path: path.into(), owner: None }),
        }
        let mut fd = fs::open(if path.has_root() { "/" } else { "." }, HANDLE, Mode::empty())?;
        for component in path.components().filter(|it| *it != Component::RootDir) {
            fd = fs::openat(&fd, component.as_os_str(), HANDLE | OFlags::NOFOLLOW, Mode::empty())?;
        }
        Ok(Self { fd, path: path.into(), owner: None })
    }

    /// Opens a directory and **follows symlinks** in `path`, which no command may be able to change.
    ///
    /// # Errors
    /// It is absent, or cannot be reached.
    pub fn open_trusted(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        Ok(Self { fd: fs::open(path, HANDLE, Mode::empty())?, path: path.into(), owner: None })
    }

    /// Wraps a directory that is open already. `path` is only what [`path`](Self::path) returns.
    pub fn from_fd(fd: OwnedFd, path: impl Into<PathBuf>) -> Self {
        Self { fd, path: path.into(), owner: None }
    }

    /// The path by which it was opened. It may lead elsewhere by now.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the files and directories that are created through this handle, or through its children,
    /// belong to this user and group. Only root may do that.
    #[must_use]
    pub fn creating_as(self, uid: u32, gid: u32) -> Self {
        Self { owner: Some((uid, gid)), ..self }
    }

    /// Another handle on the same directory.
    ///
    /// # Errors
    /// This process has no file descriptor to spare.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { fd: self.fd.try_clone()?, path: self.path.clone(), owner: self.owner })
    }

    /// Opens a subdirectory.
    ///
    /// # Errors
    /// It is absent, or is a symlink or something else than a directory.
    pub fn child(&self, name: impl AsRef<OsStr>) -> io::Result<Self> {
        let name = component(&name)?;
        let fd = fs::openat(&self.fd, name, HANDLE | OFlags::NOFOLLOW, Mode::empty())?;
        Ok(Self { fd, path: self.path.join(name), owner: self.owner })
    }

    /// Opens the directory at a relative path beneath this one. The path may be of any length.
    ///
    /// # Errors
    /// As for [`child`](Self::child), at any step. A symlink on the way gives `ELOOP` or `ENOTDIR`.
    pub fn open_beneath(&self, relative: impl AsRef<Path>) -> io::Result<Self> {
        let relative = relative.as_ref();
        #[cfg(target_os = "linux")]
        {
            // One call takes a path of up to `PATH_MAX` bytes.
            const LONGEST: usize = 4000;
            relative.iter().try_for_each(|name| component(&name).map(drop))?;
            let (mut rest, mut reached) = (relative.as_os_str().as_bytes(), None::<OwnedFd>);
            let resolve = fs::ResolveFlags::NO_SYMLINKS | fs::ResolveFlags::BENEATH;
            while !rest.is_empty() {
                let slash =
                    rest.get(..LONGEST).and_then(|it| it.iter().rposition(|it| *it == b'/'));
                let (part, after) = rest.split_at(slash.map_or(rest.len(), |at| at + 1));
                let from = reached.as_ref().unwrap_or(&self.fd);
                match fs::openat2(from, part, HANDLE, Mode::empty(), resolve) {
                    Err(rustix::io::Errno::NOSYS | rustix::io::Errno::PERM) => break,
                    opened => (rest, reached) = (after, Some(opened?)),
                }
            }
            if let Some(fd) = reached.filter(|_| rest.is_empty()) {
                return Ok(Self { fd, path: self.path.join(relative), owner: self.owner });
            }
        }
        relative.iter().try_fold(self.try_clone()?, |dir, name| dir.child(name))
    }

    /// As [`child`](Self::child), and [unlocks](Self::unlock) the subdirectory.
    ///
    /// # Errors
    /// As for those two.
    pub fn unlocked_child(&self, name: impl AsRef<OsStr>) -> io::Result<Self> {
        // Without `O_PATH` a locked directory cannot be opened first, but this call follows no symlink.
        #[cfg(not(target_os = "linux"))]
        if let Some(mode) = self.metadata(&name).ok().and_then(unlocked_mode) {
            fs::chmodat(&self.fd, name.as_ref(), to_mode(mode), fs::AtFlags::SYMLINK_NOFOLLOW)?;
        }
        let child = self.child(name)?;
        child.unlock().map(|()| child)
    }

    /// Gives this user back the permission to read, write and search the directory, if the user
    /// owns it and a command has taken that away.
    ///
    /// # Errors
    /// Its mode cannot be changed.
    pub fn unlock(&self) -> io::Result<()> {
        unlocked_mode(self.own_metadata()?).map_or(Ok(()), |mode| self.set_mode(mode))
    }

    /// Sets the mode of the directory itself.
    ///
    /// # Errors
    /// This user may not.
    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        // `fchmod` refuses an `O_PATH` file descriptor. Both of these paths lead to that very inode,
        // but `.` can only be looked up in a directory that may be searched.
        #[cfg(target_os = "linux")]
        let changed =
            fs::chmodat(&self.fd, ".", to_mode(mode), fs::AtFlags::empty()).or_else(|_| {
                let fd = std::os::fd::AsRawFd::as_raw_fd(&self.fd);
                fs::chmod(format!("/proc/thread-self/fd/{fd}"), to_mode(mode))
            });
        #[cfg(not(target_os = "linux"))]
        let changed = fs::fchmod(&self.fd, to_mode(mode));
        Ok(changed?)
    }

    /// The metadata of the directory itself.
    ///
    /// # Errors
    /// The filesystem fails.
    pub fn own_metadata(&self) -> io::Result<Metadata> {
        Ok(Metadata::of(&fs::fstat(&self.fd)?))
    }

    /// When the directory was created, in seconds and nanoseconds, if the filesystem records that.
    ///
    /// # Errors
    /// The filesystem fails.
    pub fn creation_time(&self) -> io::Result<Option<(i64, i64)>> {
        let created = File::from(self.fd.try_clone()?).metadata()?.created().ok();
        let since_epoch = created.and_then(|it| it.duration_since(std::time::UNIX_EPOCH).ok());
        Ok(since_epoch.map(|it| (it.as_secs() as i64, it.subsec_nanos().into())))
    }

    /// Takes the directory's exclusive `flock`, which lasts until the file is closed or this process
    /// dies. Returns `None` if another holds it.
    ///
    /// # Errors
    /// The directory cannot be read.
    pub fn try_lock(&self) -> io::Result<Option<File>> {
        let file = self.open_for_reading()?;
        match fs::flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(rustix::io::Errno::WOULDBLOCK) => Ok(None),
            locked => Ok(locked.map(|()| Some(file.into()))?),
        }
    }

    pub(crate) fn open_for_reading(&self) -> io::Result<OwnedFd> {
        Ok(fs::openat(&self.fd, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
    }
}

/// On Linux this is an `O_PATH` file descriptor, for the `*at` calls.
impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// The mode that would unlock a directory, if it is this user's and locked.
fn unlocked_mode(found: Metadata) -> Option<u32> {
    let is_ours = found.uid == rustix::process::geteuid().as_raw();
    let is_locked = found.file_type == crate::FileType::Directory && found.mode & 0o700 != 0o700;
    (is_ours && is_locked).then_some(found.mode | 0o700)
}

pub(crate) fn to_mode(mode: u32) -> Mode {
    Mode::from_bits_truncate(mode as RawMode)
}

/// Refuses a name with which the kernel would walk a path.
pub(crate) fn component(name: &impl AsRef<OsStr>) -> io::Result<&OsStr> {
    let name = name.as_ref();
    if name.is_empty() || name == "." || name == ".." || name.as_bytes().contains(&b'/') {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not the name of an entry"));
    }
    Ok(name)
}
