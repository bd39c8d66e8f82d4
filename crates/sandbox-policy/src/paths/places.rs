//! The locations on the host that are needed to make a policy's paths absolute.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::glob::{self, Pattern};
use super::{PathRule, Reason};
use crate::Error;
use crate::text::quoted;

/// The locations on the host that a policy's paths depend on. The caller supplies them, since this
/// crate does no I/O.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Places {
    /// The absolute directory where relative paths start.
    pub base: PathBuf,
    /// The absolute roots that the preset grants, the workspace first. May be empty.
    pub workspaces: Vec<PathBuf>,
    /// The caller's home.
    pub home: Option<PathBuf>,
    /// Whether the host supplies the system and the toolchains; false when an image does.
    pub system: bool,
    /// The caller's environment variables. Only those that locate toolchains, such as `CARGO_HOME`,
    /// are read.
    pub variables: BTreeMap<OsString, OsString>,
}

impl std::fmt::Debug for Places {
    /// Leaves out the values of variables, which may be the caller's whole environment.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Places")
            .field("base", &self.base)
            .field("workspaces", &self.workspaces)
            .field("home", &self.home)
            .field("system", &self.system)
            .field("variables", &self.variables.keys())
            .finish()
    }
}

impl Places {
    /// A host that supplies the system, with this absolute directory as the workspace and no home.
    pub fn new(workspace: impl Into<PathBuf>) -> Self {
        let base = workspace.into();
        Self { workspaces: vec![base.clone()], base, system: true, ..Self::default() }
    }

    /// Expands `~`, joins a relative path to `base`, and removes `.` and `..` lexically. `~`
    /// without a home directory is an error.
    pub fn absolute(&self, path: &Path) -> Result<PathBuf, Error> {
        let Ok(below_home) = path.strip_prefix("~") else {
            return Ok(normalized(&self.base.join(path)));
        };
        let home = self.home.as_ref().ok_or_else(|| {
            Error::new(format!("{} needs a home; set HOME or write the whole path", quoted(path)))
        })?;
        Ok(normalized(&home.join(below_home)))
    }

    /// Turns a rule whose `path` is still as written into an absolute one.
    pub(crate) fn make_absolute(&self, mut rule: PathRule) -> Result<PathRule, Error> {
        let written = std::mem::take(&mut rule.path);
        // The workspace or the home may be called `app [old]`, and that must not be read as a glob.
        let known = self.workspaces.iter().chain([&self.base]).chain(&self.home);
        let root =
            known.filter(|root| written.starts_with(root)).max_by_key(|r| r.as_os_str().len());
        let root = root.map_or(Path::new(""), PathBuf::as_path);
        let pattern = match written.strip_prefix(root) {
            Ok(rest) if !rule.kind.is_grant() => glob::split(rest)?,
            _ => Pattern::Literal,
        };
        rule.from_glob = !matches!(pattern, Pattern::Literal);
        (rule.path, rule.glob) = match pattern {
            Pattern::Literal => (self.absolute(&written)?, None),
            Pattern::Everything(directory) => (self.absolute(&root.join(directory))?, None),
            Pattern::Below(directory, glob) => (self.absolute(&root.join(directory))?, Some(glob)),
        };
        rule.reason = Reason::Written(written.into());
        Ok(rule)
    }
}

pub(crate) fn normalized(path: &Path) -> PathBuf {
    let mut normal = PathBuf::with_capacity(path.as_os_str().len());
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(normal.pop()),
            _ => normal.push(part),
        }
    }
    normal
}
