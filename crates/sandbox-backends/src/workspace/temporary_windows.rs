//! Creates per-run temporary directories on Windows, where no backend confines a command.

use std::fs;
use std::path::{Path, PathBuf};

use crate::resolve::temporary::new_run_directory;
use crate::{Error, Job};

/// A new directory. Dropping it removes it with all its contents.
pub(crate) struct TemporaryDirectory(PathBuf);

impl TemporaryDirectory {
    pub fn new() -> Result<Self, Error> {
        Self::create(&new_run_directory())
    }

    pub fn create(path: &Path) -> Result<Self, Error> {
        let action = || format!("make the directory {}", sandbox_policy::printable(path));
        fs::create_dir_all(path).map_err(|error| Error::setup(action(), error))?;
        Ok(Self(path.into()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Creates a subdirectory that holds these files.
    pub fn add_directory(&self, name: &str, files: &[(&str, &str)]) -> std::io::Result<PathBuf> {
        let directory = self.0.join(name);
        fs::create_dir(&directory)?;
        files.iter().try_for_each(|(name, text)| fs::write(directory.join(name), text))?;
        Ok(directory)
    }

    /// No lock tells a live run's directory from a stale one here, so all are left.
    pub fn sweep(_: &Job) {}
}

impl Drop for TemporaryDirectory {
    fn drop(&mut self) {
        drop(fs::remove_dir_all(&self.0));
    }
}
