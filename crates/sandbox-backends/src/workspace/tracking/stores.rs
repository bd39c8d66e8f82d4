//! Keeps one store for each workspace in the state directory.

use std::path::{Path, PathBuf};

use sandbox_changes::Store;
use sandbox_changes::internal::workspace_of;
use sandbox_fs::Dir;
use sandbox_policy::printable;

use super::to_error;
use crate::Error;
use crate::resolve::files;
use crate::resolve::stamp::now;
use crate::resolve::state::{self, VERSION, digest};
use crate::workspace::state::create_private;

const DIRECTORY: &str = "changes";
const CHECKPOINTS: &str = "checkpoints";
const STAGES: &str = "stages";

/// A store prunes itself only when it is used. The checkpoints of one that was not used for this many
/// seconds are removed when another is made.
const ABANDONED_AFTER: i64 = 30 * 24 * 3600;

pub(super) fn path(state: &Path, workspace: &Path) -> PathBuf {
    state.join(VERSION).join(DIRECTORY).join(digest(workspace.as_os_str().as_encoded_bytes()))
}

pub(super) fn exists(state: &Path, workspace: &Path) -> bool {
    Dir::open(path(state, workspace)).is_ok()
}

pub(super) fn no_state_directory() -> Error {
    Error::policy(
        "there is no place for checkpoints and stages; set XDG_STATE_HOME to a directory of yours",
    )
}

/// Opens a workspace's store, and makes it if there is none.
pub(super) fn open(state: &Path, workspace: &Path) -> Result<Store, Error> {
    let path = path(state, workspace);
    if !exists(state, workspace) {
        all(state).for_each(|store| drop(remove_abandoned(&store)));
        create_private(&path)
            .map_err(|it| Error::setup(format!("make {}", printable(&path)), it))?;
    }
    Store::open(path, workspace).map_err(to_error)
}

fn all(state: &Path) -> impl Iterator<Item = Dir> {
    let stores = Dir::open(state.join(VERSION).join(DIRECTORY)).ok();
    let names = stores.as_ref().and_then(|it| it.entries().ok()).unwrap_or_default();
    names.into_iter().filter_map(move |(name, _)| stores.as_ref()?.child(name).ok())
}

fn remove_abandoned(store: &Dir) -> std::io::Result<()> {
    let is_abandoned = || {
        let last_used = store.child(CHECKPOINTS)?.metadata("log")?.modified.0;
        std::io::Result::Ok(now().0 - last_used > ABANDONED_AFTER)
    };
    if is_abandoned()?
        && let Some(_lock) = store.try_lock()?
        && is_abandoned()?
    {
        store.remove_tree(CHECKPOINTS)?;
    }
    Ok(())
}

/// Returns each workspace that has checkpoints or stages, with their directories.
pub(in crate::workspace) fn stored(state: &Path) -> Vec<(PathBuf, Option<PathBuf>, Vec<PathBuf>)> {
    let describe = |store: Dir| {
        let checkpoints = store.child(CHECKPOINTS).ok().map(|it| it.path().to_owned());
        let names = store.child(STAGES).and_then(|it| it.entries()).unwrap_or_default();
        let mut stages: Vec<_> =
            names.iter().map(|(name, _)| store.path().join(STAGES).join(name)).collect();
        stages.sort_unstable();
        (checkpoints.is_some() || !stages.is_empty()).then_some((
            workspace_of(store.path())?,
            checkpoints,
            stages,
        ))
    };
    all(state).filter_map(describe).collect()
}

/// Removes the store of a temporary workspace.
pub(crate) fn forget(workspace: &Path) {
    let Some(path) = state::of_this_process().map(|state| path(&state, workspace)) else { return };
    drop(files::open_parent(&path).and_then(|(stores, name)| stores.remove_tree(name)));
}
