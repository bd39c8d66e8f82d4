//! For compositions that look at a command's policy before they add to it and run it.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use sandbox_policy::Effective;

use super::start::inherited_stdio;
use crate::{Command, Error, Policy};

/// A command's policy, and the variables that it filters.
pub(crate) struct Inputs {
    pub policy: Effective,
    pub parent: Vec<(OsString, OsString)>,
}

impl Inputs {
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.parent.iter().find(|it| it.0 == name).map(|it| &*it.1)
    }
}

impl Command {
    /// Reads the policy files once and for all.
    pub(crate) fn read_inputs(&mut self) -> Result<Inputs, Error> {
        let request = self.read_files_once().request(inherited_stdio())?;
        let parent = request.environment.unwrap_or_else(|| std::env::vars_os().collect());
        Ok(Inputs { policy: request.policy, parent })
    }

    /// Grants reading in a layer of its own, so that every deny beats it.
    pub(crate) fn grant_read(&mut self, purpose: &str, paths: Vec<PathBuf>) -> &mut Self {
        let mut layer = Policy::default();
        layer.filesystem.read = paths;
        self.named_policy(purpose, layer)
    }
}
