//! Reads a command's policy files, and merges its layers with the operator's.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use sandbox_policy::internal::push_callers_operator;
use sandbox_policy::{Effective, Layers, MAX_POLICY_BYTES, Policy, Preset};

use crate::Error;

/// Names the operator's policy file, which applies to every command.
pub const OPERATOR_VARIABLE: &str = "SANDBOX_POLICY";

#[derive(Clone)]
pub(crate) enum Source {
    File(PathBuf),
    Built(String, Box<Policy>),
    /// A layer of the operator of the machine that the command has come from.
    CallersOperator(String, Box<Policy>),
}

/// A command's policy before any file is read.
#[derive(Clone, Default)]
pub(crate) struct LayerStack {
    pub preset: Option<Preset>,
    /// The preset to use if neither `preset` nor a layer names one.
    pub default_preset: Option<Preset>,
    pub sources: Vec<Source>,
    /// Where the relative path of a policy file starts, if not at the current directory.
    pub directory: Option<PathBuf>,
    /// What the builder's own methods add, on top of the sources.
    pub grants: Policy,
    /// If set, each file is read only once, by this stack and its clones together.
    pub file_cache: Option<Arc<Mutex<Files>>>,
}

/// The result of [`read`] for each path.
type Files = HashMap<PathBuf, (PathBuf, Vec<u8>)>;

impl LayerStack {
    pub(crate) fn merge(&self) -> Result<Effective, Error> {
        let read = |path: &Path| self.read(path);
        let directory = self.directory.as_deref().unwrap_or(Path::new(""));
        let mut layers = Layers::default();
        if let Some(preset) = self.default_preset {
            layers.default_preset(preset);
        }
        for source in &self.sources {
            match source {
                Source::File(path) => layers.push_file(directory.join(path), read)?,
                Source::Built(name, policy) => layers.push(name, (**policy).clone()),
                Source::CallersOperator(name, policy) => {
                    push_callers_operator(&mut layers, name, (**policy).clone())
                }
            };
        }
        layers.push("the call", self.grants.clone());
        if let Some(preset) = self.preset {
            layers.preset(preset);
        }
        if let Some(path) = std::env::var_os(OPERATOR_VARIABLE).filter(|path| !path.is_empty()) {
            layers.push_operator_file(path, read).map_err(|error| {
                Error::new(crate::ErrorKind::InvalidPolicy, format!("{OPERATOR_VARIABLE}: {error}"))
            })?;
        }
        Ok(layers.merge()?)
    }

    /// Returns the operator's policy with no other layer. There is none here if it is invalid, which the run
    /// reports later, or if it comes from a pipe, which only the run may read.
    pub(crate) fn operator_policy() -> Option<Effective> {
        let is_file = Path::new(&std::env::var_os(OPERATOR_VARIABLE)?).is_file();
        is_file.then(|| Self::default().merge().ok())?
    }

    fn read(&self, path: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
        let Some(files) = &self.file_cache else { return read(path) };
        let mut files = files.lock().unwrap_or_else(PoisonError::into_inner);
        if !files.contains_key(path) {
            files.insert(path.into(), read(path)?);
        }
        Ok(files[path].clone())
    }
}

/// Returns a file's canonical path and its contents. It reads at most one byte more than the
/// largest policy.
pub(crate) fn read(path: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_POLICY_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    // A pipe, as from `--policy <(...)`, has no canonical path.
    Ok((path.canonicalize().or_else(|_| std::path::absolute(path))?, bytes))
}
