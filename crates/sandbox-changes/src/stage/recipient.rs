//! Keeps the base of a stage that receives its changes from another machine, and is not mounted.
//!
//! A copy has its whole base already. An overlay gets what the workspace held when it was sent away, so
//! that all which has changed here since then conflicts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sandbox_fs::{Dir, Permissions};

use super::base::{Base, Entry};
use super::{Opened, Stage, UPPER, overlay};
use crate::error::{Context, Result};
use crate::node::Node;
use crate::tree::{CHANGE, Tree, optional, split};

type GitFiles = BTreeMap<PathBuf, Vec<u8>>;

pub(crate) struct Recipient {
    directory: Dir,
    /// It is `None` for a copy.
    base: Option<Base>,
}

impl Recipient {
    /// Also returns the stage's tree. The store must be locked.
    pub(crate) fn open(stage: &Stage) -> Result<(Self, Tree)> {
        let directory = stage.directory.try_clone().context("open", stage.path())?;
        let Opened { directory, is_copy, tree, base, .. } = Opened::open(directory)?;
        Ok((Self { directory, base: (!is_copy).then_some(base) }, tree))
    }

    /// Returns whether the stage has never had this path of the workspace.
    pub(crate) fn lacks(&self, path: &Path) -> bool {
        self.base.as_ref().is_some_and(|base| !base.entries.contains_key(path))
    }

    /// Records what the workspace held at a path that is about to change, unless that is known.
    pub(crate) fn record(&mut self, path: &Path, node: Option<&Node>, git: &GitFiles) {
        if let Some(base) = self.base.as_mut().filter(|it| !it.entries.contains_key(path)) {
            base.insert(path, node.cloned());
            base.git.extend(git.get(path).map(|bytes| (path.into(), bytes.clone())));
        }
    }

    /// The same, for a path that goes with all that is beneath it.
    pub(crate) fn record_removed(&mut self, path: &Path, node: &Node, git: &GitFiles) {
        self.record(path, Some(node), git);
        let entry = self.base.as_mut().and_then(|it| it.entries.get_mut(path));
        entry.into_iter().for_each(|it| it.is_whole = true);
    }

    /// Writes the base. That alone says what was removed, but a mount needs a whiteout for each.
    pub(crate) fn finish(self, tree: &Tree) -> Result<()> {
        let Some(base) = self.base else { return Ok(()) };
        let is_removed =
            |it: &Entry| it.is_whole && it.node.as_ref().is_some_and(|it| !it.is_left_out());
        let mark = |path: &Path| {
            let (parent, name) = split(path)?;
            let (parent, _) = tree.directory(parent, CHANGE)?;
            if parent.metadata(name).is_ok() {
                Ok(())
            } else {
                overlay::make_whiteout(&parent, name)
            }
        };
        let mut removed = base.entries.iter().filter(|it| is_removed(it.1));
        if removed.any(|(path, _)| optional(mark(path)).is_err()) {
            let marked =
                self.directory.replace(overlay::NO_WHITEOUTS, &[][..], Permissions::Exact(0o600));
            marked.context("write in", self.directory.path())?;
        }
        base.write(&self.directory, UPPER)
    }
}
