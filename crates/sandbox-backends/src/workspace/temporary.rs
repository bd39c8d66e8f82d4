//! Creates per-run temporary directories on the host, and removes those that killed runs left
//! behind.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::Error;
use crate::resolve::temporary::{new_run_directory, runs_directory};

/// A new directory that only the caller can enter. Dropping it removes it with all its contents.
pub(crate) struct TemporaryDirectory {
    path: PathBuf,
    /// An `flock` on the directory. The kernel releases it when this process ends, however it ends.
    _lock: Option<File>,
}

impl TemporaryDirectory {
    pub fn new() -> Result<Self, Error> {
        Self::create(&new_run_directory())
    }

    /// `path` must come from [`new_run_directory`].
    pub fn create(path: &Path) -> Result<Self, Error> {
        use io::ErrorKind::{AlreadyExists, NotFound};
        let parent = path.parent().unwrap_or(path);
        // Another run may remove the directory as stale, or remove its parent, between any two
        // steps.
        let mut attempts = 100;
        loop {
            match Self::try_create(parent, path) {
                Err(error) if matches!(error.kind(), NotFound | AlreadyExists) && attempts > 0 => {
                    attempts -= 1;
                    if error.kind() == AlreadyExists {
                        std::thread::sleep(std::time::Duration::from_millis(10));
                    }
                }
                created => {
                    let action =
                        || format!("make a directory in {}", sandbox_policy::printable(parent));
                    return created.map_err(|error| Error::setup(action(), error));
                }
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn try_create(parent: &Path, path: &Path) -> io::Result<Self> {
        match create_private_directory(parent) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => check_private(parent)?,
        }
        create_private_directory(path)?;
        let lock = try_lock(path)?;
        fs::symlink_metadata(path)?;
        Ok(Self { path: path.into(), _lock: lock })
    }

    /// Removes the directories of runs whose process is gone. If there are none, this costs one
    /// system call.
    pub fn sweep() {
        let parent = runs_directory();
        if !cfg!(unix) || check_private(&parent).is_err() {
            return;
        }
        for entry in fs::read_dir(&parent).into_iter().flatten().flatten() {
            if let Ok(lock) = try_lock(&entry.path()) {
                drop(Self { path: entry.path(), _lock: lock });
            }
        }
    }
}

impl Drop for TemporaryDirectory {
    fn drop(&mut self) {
        // If the removal fails, the next run tries again.
        drop(fs::remove_dir(&self.path).or_else(|_| remove_tree(&self.path)));
        drop(self.path.parent().map(fs::remove_dir));
    }
}

#[cfg(unix)]
fn create_private_directory(path: &Path) -> io::Result<()> {
    std::os::unix::fs::DirBuilderExt::mode(&mut fs::DirBuilder::new(), 0o700).create(path)
}

/// Checks that only this user can write to the directory, since anyone could have created it first.
#[cfg(unix)]
fn check_private(path: &Path) -> io::Result<()> {
    use std::os::unix::fs::MetadataExt;
    let found = fs::symlink_metadata(path)?;
    if found.is_dir()
        && found.uid() == rustix::process::geteuid().as_raw()
        && found.mode() & 0o022 == 0
    {
        return Ok(());
    }
    Err(io::Error::other(
        "it is not a directory that only this user can write to; remove it, or set TMPDIR",
    ))
}

/// Locks the directory. Fails with `NotFound` if another process holds the lock, which means that
/// it is using or removing the directory.
#[cfg(unix)]
fn try_lock(path: &Path) -> io::Result<Option<File>> {
    use rustix::fs::{FlockOperation, Mode, OFlags, flock, open};
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = open(path, flags, Mode::empty())?;
    flock(&directory, FlockOperation::NonBlockingLockExclusive)
        .map_err(|_| io::ErrorKind::NotFound)?;
    Ok(Some(directory.into()))
}

#[cfg(unix)]
fn remove_tree(top: &Path) -> io::Result<()> {
    let (parent, name) = top.parent().zip(top.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    crate::sys::directory::Directory::open(parent)?.remove_tree(name)
}

#[cfg(not(unix))]
fn create_private_directory(path: &Path) -> io::Result<()> {
    fs::create_dir(path)
}

#[cfg(not(unix))]
fn check_private(_: &Path) -> io::Result<()> {
    Ok(())
}

#[cfg(not(unix))]
fn try_lock(_: &Path) -> io::Result<Option<File>> {
    Ok(None)
}

#[cfg(not(unix))]
fn remove_tree(top: &Path) -> io::Result<()> {
    fs::remove_dir_all(top)
}
