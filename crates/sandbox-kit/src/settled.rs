//! For compositions that look at a command's policy before they add to it and run it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use sandbox_policy::Effective;

use crate::start::inheriting;
use crate::{Command, Error, Policy};

/// A command's policy, and the variables that it filters.
pub(crate) struct Settled {
    pub policy: Effective,
    pub parent: Vec<(OsString, OsString)>,
}

impl Settled {
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.parent.iter().find(|it| it.0 == name).map(|it| &*it.1)
    }
}

impl Command {
    /// Reads the policy files once and for all.
    pub(crate) fn settle(&mut self) -> Result<Settled, Error> {
        let request = self.read_files_once().request(inheriting())?;
        let parent = request.environment.unwrap_or_else(|| std::env::vars_os().collect());
        Ok(Settled { policy: request.policy, parent })
    }

    /// Grants reading in a layer of its own, so that every deny beats it.
    pub(crate) fn read_for(&mut self, purpose: &str, paths: Vec<PathBuf>) -> &mut Self {
        let mut layer = Policy::default();
        layer.filesystem.read = paths;
        self.named_policy(purpose, layer)
    }
}

/// The first file of this name in the folders of `path`.
pub(crate) fn on_path(name: &Path, path: Option<&OsStr>) -> Option<PathBuf> {
    std::env::split_paths(path?).map(|folder| folder.join(name)).find(|file| file.is_file())
}
