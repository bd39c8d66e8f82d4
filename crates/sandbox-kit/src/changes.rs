//! Shows what commands changed in a workspace, takes it back, or applies what they staged.
//!
//! ```no_run
//! use sandbox_kit::changes::Restore;
//! use sandbox_kit::{Changes, Command};
//!
//! let changes = Changes::open("app")?;
//! if !Command::new("./upgrade.sh").workspace("app").checkpoint(true).status()?.success() {
//!     changes.diff(None)?.write_patch(&mut std::io::stdout())?;
//!     changes.undo(None, &Restore::default())?;
//! }
//! if Command::new("make").arg("fix").workspace("app").stage("try").status()?.success() {
//!     changes.apply("try", &Restore::default())?;
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::path::Path;
use std::sync::Arc;

use sandbox_backends::internal::WorkspaceChanges;
pub use sandbox_changes::{
    Change, ChangeKind, Checkpoint, CheckpointKind, Counts, Diff, Omission, Restore, Restored,
    Review, StageInfo,
};
use sandbox_policy::Effective;

use crate::command::layers::LayerStack;
use crate::{Error, Policy, Preset};

/// The checkpoints and stages of one workspace. Paths are relative to it.
///
/// No call reads, shows or writes what the policy of a recorded run denied, or what the operator's denies now.
#[derive(Clone, Debug)]
pub struct Changes(WorkspaceChanges);

#[cfg(feature = "session")]
type Listener = dyn Fn(&str) + Send + Sync;

/// Returns a function that merges a preset and one layer with the operator's policy.
fn merge() -> Arc<dyn Fn(Preset, Policy) -> Result<Effective, Error> + Send + Sync> {
    // The operator's policy may come from a pipe, so it is read only once.
    let files = Some(Arc::default());
    Arc::new(move |preset, grants| {
        LayerStack {
            preset: Some(preset),
            grants,
            file_cache: files.clone(),
            ..LayerStack::default()
        }
        .merge()
    })
}

impl Changes {
    /// Opens the checkpoints and stages of this workspace. It need not have any yet.
    ///
    /// # Errors
    /// Its path leads through a symlink that a command could have made.
    pub fn open(workspace: impl AsRef<Path>) -> Result<Self, Error> {
        WorkspaceChanges::find(workspace.as_ref(), false, merge()).map(Self)
    }

    /// Opens those of this directory or, if it has never had any, of the nearest one above it that has.
    ///
    /// # Errors
    /// As for [`open`](Self::open).
    pub fn find(directory: impl AsRef<Path>) -> Result<Self, Error> {
        WorkspaceChanges::find(directory.as_ref(), true, merge()).map(Self)
    }

    #[cfg(feature = "session")]
    pub(crate) fn at(
        place: sandbox_backends::internal::Whereabouts,
        on_notice: Option<Arc<Listener>>,
    ) -> Self {
        let mut changes = WorkspaceChanges::at(place, merge());
        changes.on_notice = on_notice;
        Self(changes)
    }

    /// The workspace, without symlinks.
    pub fn workspace(&self) -> &Path {
        self.0.workspace()
    }

    /// Calls `callback` with each line that the user should see immediately.
    pub fn on_notice(&mut self, callback: impl Fn(&str) + Send + Sync + 'static) -> &mut Self {
        self.0.on_notice = Some(Arc::new(callback));
        self
    }

    /// Calls `callback` with a line every two seconds during a call that takes long.
    pub fn on_progress(&mut self, callback: impl Fn(&str) + Send + Sync + 'static) -> &mut Self {
        self.0.on_progress = Some(Arc::new(callback));
        self
    }

    /// Lists the checkpoints, the oldest first.
    ///
    /// # Errors
    /// The store is damaged.
    pub fn checkpoints(&self) -> Result<Vec<Checkpoint>, Error> {
        self.0.checkpoints()
    }

    /// Returns what has changed `since` a checkpoint or, without one, what [`undo`](Self::undo) would take back.
    ///
    /// # Errors
    /// There is no such checkpoint, or the store is damaged.
    pub fn diff(&self, since: Option<&str>) -> Result<Diff, Error> {
        self.0.diff(since)
    }

    /// Returns the workspace `to` a checkpoint or, without one, takes back the latest run or apply that has not
    /// been taken back. The state that it leaves becomes a checkpoint.
    ///
    /// # Errors
    /// [`Conflict`](crate::ErrorKind::Conflict) if a path has changed since, or the run overlapped another. After
    /// any error the workspace is as it was.
    pub fn undo(&self, to: Option<&str>, restore: &Restore) -> Result<Restored, Error> {
        self.0.undo(to, restore)
    }

    /// Lists the stages.
    ///
    /// # Errors
    /// The store cannot be read.
    pub fn stages(&self) -> Result<Vec<StageInfo>, Error> {
        self.0.stages()
    }

    /// Returns what applying a stage would change. A run or a session may be using it.
    ///
    /// # Errors
    /// There is no such stage.
    pub fn diff_stage(&self, name: &str) -> Result<Diff, Error> {
        self.0.diff_stage(name)
    }

    /// Makes a stage's changes in the workspace, and removes the stage unless changes outside the chosen paths
    /// remain. [`undo`](Self::undo) takes that back.
    ///
    /// # Errors
    /// [`Conflict`](crate::ErrorKind::Conflict) if a path has changed in the workspace too. After any error the
    /// workspace is as it was.
    pub fn apply(&self, name: &str, restore: &Restore) -> Result<Restored, Error> {
        self.0.apply(name, restore)
    }

    /// Removes a stage.
    ///
    /// # Errors
    /// There is no such stage, or a run or a session is using it.
    pub fn discard(&self, name: &str) -> Result<(), Error> {
        self.0.discard(name)
    }

    /// Copies a stage under a new name. A run or a session may be using it.
    ///
    /// # Errors
    /// There is no such stage, or the new name is taken or not valid.
    pub fn fork(&self, name: &str, new_name: &str) -> Result<(), Error> {
        self.0.fork(name, new_name)
    }
}
