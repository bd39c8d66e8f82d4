//! Creates per-run temporary directories on the host, and removes those that killed runs left
//! behind.
//!
//! A command may be granted `TMPDIR`, and can then replace any of these names at any time.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use sandbox_fs::{Dir, Permissions};
use sandbox_policy::printable;

use super::state::check_private;
use crate::resolve::temporary::{
    new_run_directory, protected_runs_directory, runs_directory, short_runs_directory,
};
use crate::{Error, Job};

/// A new directory that only the caller can enter. Dropping it removes it with all its contents.
pub(crate) struct TemporaryDirectory {
    directory: Dir,
    /// The directory that holds this user's per-run directories.
    runs: Dir,
    /// An `flock` on the directory. The kernel releases it when this process ends, however it ends.
    _lock: File,
}

impl TemporaryDirectory {
    pub fn new() -> Result<Self, Error> {
        Self::create(&new_run_directory())
    }

    /// `path` must come from `resolve::temporary`.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let runs = path.parent().unwrap_or(path);
        // Another run may remove the directory as stale, or remove its parent, between any two
        // steps.
        let mut attempts = 100;
        loop {
            let error = match Self::try_create(runs, name_of(path)) {
                Ok(created) => return Ok(created),
                Err(error) => error,
            };
            match error.kind() {
                ErrorKind::NotFound if attempts > 0 => {}
                ErrorKind::AlreadyExists if attempts > 0 => {
                    std::thread::sleep(std::time::Duration::from_millis(10));
                }
                _ => {
                    let action = format!("make a directory in {}", printable(runs));
                    return Err(Error::setup(action, error));
                }
            }
            attempts -= 1;
        }
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn handle(&self) -> &Dir {
        &self.directory
    }

    /// Creates a subdirectory that holds these files.
    pub fn add_directory(&self, name: &str, files: &[(&str, &str)]) -> io::Result<PathBuf> {
        let directory = self.directory.create_dir(name, 0o755)?;
        for (name, text) in files {
            directory.create_file(name, Permissions::Exact(0o644))?.write_all(text.as_bytes())?;
        }
        Ok(directory.path().into())
    }

    /// Lets other users reach the directory by its path, though not list the ones beside it.
    pub fn make_reachable(&self) -> io::Result<()> {
        self.runs.set_mode(0o711)
    }

    fn try_create(runs: &Path, name: &OsStr) -> io::Result<Self> {
        let parent = Dir::open(runs.parent().unwrap_or(runs))?;
        let runs = match parent.create_dir(name_of(runs), 0o700) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let existing = parent.child(name_of(runs));
                existing.and_then(|it| check_private(&it).map(|()| it)).map_err(with_remedy)?
            }
            created => created.and_then(|it| check_private(&it).map(|()| it))?,
        };
        let directory = runs.create_dir(name, 0o700)?;
        // If another process has the lock, or had it, then it took the directory for a stale one.
        let lock = directory.try_lock()?.ok_or(ErrorKind::NotFound)?;
        runs.metadata(name)?;
        Ok(Self { directory, runs, _lock: lock })
    }

    /// Removes the directories of runs whose process is gone.
    pub fn sweep(job: &Job) {
        let usual = [runs_directory(), short_runs_directory()];
        for path in protected_runs_directory(job).into_iter().chain(usual) {
            // What cannot be removed is left for the next run.
            drop(Self::sweep_in(&path));
        }
    }

    fn sweep_in(path: &Path) -> io::Result<()> {
        let runs = Dir::open(path)?;
        check_private(&runs)?;
        for (name, _) in runs.entries()? {
            let Ok(directory) = runs.child(name) else { continue };
            // Taking the lock needs a permission that the command may have removed.
            let lock =
                directory.try_lock().or_else(|_| directory.unlock().and(directory.try_lock()));
            if let Ok(Some(lock)) = lock {
                drop(Self { directory, runs: runs.try_clone()?, _lock: lock });
            }
        }
        Ok(())
    }
}

impl Drop for TemporaryDirectory {
    fn drop(&mut self) {
        let (name, runs) = (name_of(self.path()), self.runs.path());
        // If the removal fails, the next run tries again.
        drop(self.runs.remove_dir(name).or_else(|_| self.runs.remove_tree(name)));
        drop(Dir::open(runs.parent().unwrap_or(runs)).and_then(|it| it.remove_dir(name_of(runs))));
    }
}

fn name_of(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}

fn with_remedy(error: io::Error) -> io::Error {
    if error.kind() == ErrorKind::NotFound {
        return error;
    }
    io::Error::other(
        "it is not a directory that only this user can write to; remove it, or set TMPDIR",
    )
}
