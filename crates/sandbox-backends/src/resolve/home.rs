//! Plans the private home of the `agent` preset. Each workspace has one, in the state directory.
//!
//! `HOME` names it by its real path, which works on every backend. What the command may read in the
//! user's home shows in it too; see `redirected`.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, PathRule, RuleKind, printable};

use super::install_targets::PROGRAM_DIRECTORIES;
use super::locations::Locations;
use super::path_rules::Layer;
use super::symlinks::SymlinkResolver;
use super::{Job, state};
use crate::Error;

/// The subdirectory of the state directory that holds a directory for each workspace.
pub(crate) const DIRECTORY: &str = "homes";
/// In that directory: the home itself, and a symlink to the workspace.
pub(crate) const HOME: &str = "home";
pub(crate) const WORKSPACE: &str = "workspace";

/// These would lead tools out of the private home.
const XDG_VARIABLES: [&str; 4] =
    ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"];

pub(crate) struct PrivateHome {
    pub path: PathBuf,
    /// The directory that holds it, along with the runner's records of it.
    pub directory: PathBuf,
    pub workspace: PathBuf,
    pub exists: bool,
}

/// Returns the workspace's home, which need not exist yet.
pub(super) fn locate(
    locations: &Locations,
    resolver: &mut SymlinkResolver,
) -> Result<PrivateHome, Error> {
    let state = locations.state.as_ref().ok_or_else(|| {
        Error::policy("the agent preset has no place for its home; set XDG_STATE_HOME to a directory of yours")
    })?;
    let workspace = locations.places.workspaces.first().unwrap_or(&locations.current).clone();
    let name = state::digest(workspace.as_os_str().as_encoded_bytes());
    let directory = state.path.join(state::VERSION).join(DIRECTORY).join(name);
    let path = directory.join(HOME);
    let exists = resolver.find(&path).is_dir == Some(true);
    Ok(PrivateHome { path, directory, workspace, exists })
}

impl PrivateHome {
    /// The rule that hides the state directory is in the same layer, and so yields to this one.
    pub(super) fn grant(&self, resolver: &mut SymlinkResolver) -> PathRule {
        resolver.assume_directory(&self.path);
        Layer::Fixed.rule(&self.path, RuleKind::Write, "the workspace's own home")
    }
}

/// Points `HOME` at the private home, if the job has one.
pub(super) fn set_variables(job: &mut Job) -> Result<(), Error> {
    let Some(home) = job.private_home.as_ref().map(|home| home.path.clone()) else { return Ok(()) };
    let decision = job.rules.decide(&home);
    if let Some(rule) = decision.rule.filter(|_| decision.access != Access::Write) {
        return Err(Error::policy(format!(
            "the agent preset's home {} cannot be written, because of {rule}; set XDG_STATE_HOME to \
             another directory",
            printable(&home)
        )));
    }
    for name in XDG_VARIABLES {
        if !job.policy_sets(name) {
            job.variables.remove(OsStr::new(name));
        }
    }
    job.set_default("HOME", home);
    Ok(())
}

/// Puts the private twin of a directory such as `~/.local/bin` before it on `PATH`, so that what a
/// command installs there is found. A twin of one that is not on `PATH` goes last, since it also shows
/// programs of the user's that would not be found outside.
pub(super) fn extend_path(
    path: &mut OsString,
    home: &Path,
    twin_of: impl Fn(&Path) -> Option<PathBuf>,
) {
    let pairs = std::env::split_paths(path).flat_map(|it| [twin_of(&it), Some(it)]);
    let mut directories: Vec<_> = pairs.flatten().collect();
    for own in PROGRAM_DIRECTORIES.map(|it| home.join(it)) {
        if !directories.contains(&own) {
            directories.push(own);
        }
    }
    if let Ok(joined) = std::env::join_paths(directories) {
        *path = joined;
    }
}
