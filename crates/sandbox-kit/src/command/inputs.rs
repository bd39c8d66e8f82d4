//! Lets a caller inspect a command's policy and environment before adding to the policy.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use sandbox_policy::Effective;

use super::start::inherited_stdio;
use crate::{Command, Error, Policy};

/// A command's merged policy, and the parent environment that the policy will filter.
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
    /// Reads the policy files, and caches them so that the run gets the same policy.
    pub(crate) fn read_inputs(&mut self) -> Result<Inputs, Error> {
        let request = self.read_files_once().request(inherited_stdio())?;
        let parent = request.environment.unwrap_or_else(|| std::env::vars_os().collect());
        Ok(Inputs { policy: request.policy, parent })
    }

    /// Grants read access in a separate layer, so that every deny rule beats the grant.
    pub(crate) fn grant_read(&mut self, purpose: &str, paths: Vec<PathBuf>) -> &mut Self {
        let mut layer = Policy::default();
        layer.filesystem.read = paths;
        self.named_policy(purpose, layer)
    }
}
