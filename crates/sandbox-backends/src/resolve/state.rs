//! Locates the state directory, where runs keep what later runs must know.
//!
//! Its place depends on this process's environment, not on the one that a request gives the command.

use std::path::{Path, PathBuf};

use sandbox_policy::{PathRule, Places, RuleKind};

use super::path_rules::Layer;
use super::symlinks::SymlinkResolver;
use crate::{Error, Job};

/// The subdirectory that holds this version of the layout.
pub(crate) const VERSION: &str = "v1";
/// The subdirectory of that which holds copies of other machines' workspaces, each in a slot.
pub(crate) const MIRRORS: &str = "mirrors";
/// The subdirectory that says, for each pool of pods, whose turn it is.
pub(crate) const POOLS: &str = "pools";
const NAME: &str = "sandbox-runner";

/// Returns a short name for some bytes, such as a workspace's path. It is a cryptographic hash, so that a
/// command cannot find others with that name.
#[cfg(unix)]
pub(crate) fn digest(bytes: &[u8]) -> String {
    use sha2::{Digest, Sha256};
    Sha256::digest(bytes)[..10].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns the first of these that this user has or can create: a directory in `$XDG_STATE_HOME`, in
/// `~/.local/state`, in `/tmp` or in `$TMPDIR`. The last two serve a user with no writable home.
///
/// A symlink beneath `untrusted` is not followed.
#[cfg(unix)]
pub(super) fn locate(untrusted: Option<&Path>, resolver: &mut SymlinkResolver) -> Option<Located> {
    let mut usable = |written: PathBuf| {
        let found = resolver.find(&written);
        let is_planted = |link: &Path| untrusted.is_some_and(|it| link.starts_with(it));
        let exists = found.is_dir.is_some();
        let located = Located { written, path: found.path, exists };
        (!found.links.iter().any(|(link, _)| is_planted(link))).then_some(located)
    };
    let configured = std::env::var_os("XDG_STATE_HOME").map(|it| Path::new(&it).join(NAME));
    let default = std::env::home_dir().map(|home| default_in(&home));
    let preferred = [configured, default].into_iter().flatten().filter(|it| it.is_absolute());
    // Under sudo the home may be another user's, who could not use what root created there.
    let in_own_directory = |state: &Located| {
        let nearest = state.path.ancestors().find_map(|it| Some((it, it.symlink_metadata().ok()?)));
        nearest.is_some_and(|(path, found)| is_own(&found, state.exists) && is_writable(path))
    };
    preferred.filter_map(&mut usable).find(in_own_directory).or_else(|| {
        let name = format!("{}-state", super::temporary::runs_directory_name());
        let parents = [PathBuf::from("/tmp"), std::env::temp_dir()];
        let parents = parents.into_iter().filter(|it| it.is_absolute());
        parents.filter_map(|parent| usable(parent.join(&name))).find(|state| {
            let can_create = || state.path.parent().is_some_and(is_writable);
            if state.exists { in_own_directory(state) } else { can_create() }
        })
    })
}

#[cfg(not(unix))]
pub(super) fn locate(_: Option<&Path>, _: &mut SymlinkResolver) -> Option<Located> {
    None
}

/// Returns the state directory that a run from here would use, if it exists.
#[cfg(unix)]
pub(crate) fn of_this_process() -> Option<PathBuf> {
    let (_, _, state) = super::trusted_path::of_this_process(&mut SymlinkResolver::default());
    state.filter(|it| it.exists).map(|it| it.path)
}

/// The same, whether or not it exists.
#[cfg(unix)]
pub(crate) fn place_for_this_process() -> Option<PathBuf> {
    super::trusted_path::of_this_process(&mut SymlinkResolver::default()).2.map(|it| it.path)
}

pub(super) struct Located {
    /// The path before its symlinks are resolved.
    pub written: PathBuf,
    pub path: PathBuf,
    pub exists: bool,
}

/// Returns the state directory of a user who does not set `XDG_STATE_HOME`.
pub(super) fn default_in(home: &Path) -> PathBuf {
    home.join(".local/state").join(NAME)
}

/// Returns the rules that hide the state directory, and the default one if that is another.
///
/// A workspace that is a mirror lies inside, and the policy's grants must work in it. The rule is then a
/// guard, and [`check_mirror`] refuses the grants that would lift it elsewhere.
pub(super) fn rules(state: Option<&Located>, places: &Places) -> Vec<PathRule> {
    let default = places.home.as_deref().map(default_in);
    let default = default.filter(|it| state.is_none_or(|state| state.path != *it));
    let hide = |path| Layer::Fixed.rule(path, RuleKind::Deny, "the sandbox's own state");
    let own = state.map(|state| {
        let mut rule = hide(state.written.clone());
        rule.guard = places.workspaces.first().is_some_and(|it| is_mirror(&state.path, it));
        rule
    });
    own.into_iter().chain(default.map(hide)).collect()
}

pub(crate) fn is_mirror(state: &Path, workspace: &Path) -> bool {
    workspace.starts_with(state)
        && workspace.ancestors().nth(2) == Some(&state.join(VERSION).join(MIRRORS))
}

/// Refuses a job in a mirror that could reach more of the state directory than its own parts.
#[cfg(unix)]
pub(super) fn check_mirror(job: &Job) -> Result<(), Error> {
    let Some((state, workspace)) =
        job.state.as_deref().zip(job.workspace()).filter(|it| is_mirror(it.0, it.1))
    else {
        return Ok(());
    };
    let is_own = |path: &Path| {
        path.starts_with(workspace)
            || job.private_home.as_ref().is_some_and(|it| path.starts_with(&it.path))
    };
    let mut grants = job.rules.rules().iter().filter(|it| it.kind.is_grant());
    match grants.find(|it| it.path.starts_with(state) && !is_own(&it.path)) {
        Some(rule) => {
            Err(Error::policy(format!("{rule} would show the sandbox's own state; drop it")))
        }
        None => Ok(()),
    }
}

#[cfg(unix)]
fn is_own(directory: &std::fs::Metadata, must_be_private: bool) -> bool {
    use std::os::unix::fs::MetadataExt;
    directory.is_dir()
        && directory.uid() == rustix::process::geteuid().as_raw()
        && !(must_be_private && directory.mode() & 0o022 != 0)
}

#[cfg(unix)]
pub(super) fn is_writable(directory: &Path) -> bool {
    use rustix::fs::{Access, AtFlags, CWD, accessat};
    accessat(CWD, directory, Access::WRITE_OK | Access::EXEC_OK, AtFlags::EACCESS).is_ok()
}
