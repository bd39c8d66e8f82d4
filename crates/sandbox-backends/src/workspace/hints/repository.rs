//! Explains why git finds no repository in a workspace that lies inside one.

use std::path::Path;

use sandbox_policy::{Access, printable};

use super::{Failure, GIT_FATAL};
use crate::model::hints::path_flag;
use crate::resolve::FileKind;

pub(super) fn above_workspace(failure: &Failure<'_>) -> Option<String> {
    let job = failure.job;
    if failure.exit.code != Some(GIT_FATAL) && !failure.mentions(&["git"]) {
        return None;
    }
    let is_top = |directory: &&Path| FileKind::at(&directory.join(".git")) != FileKind::Absent;
    let workspace = job.workspace().filter(|_| job.scratch.is_none())?;
    let top = job.cwd().ancestors().find(is_top).filter(|top| workspace.starts_with(top))?;
    // A repository of dotfiles is no reason to grant the home directory.
    let holds_home = job.home.as_ref().is_some_and(|home| home.starts_with(top));
    if top == workspace || holds_home || job.access(&top.join(".git")) != Access::None {
        return None;
    }
    Some(format!(
        "git cannot see the repository at {}, which is above the workspace; {} would include it",
        printable(top),
        path_flag("--workspace", top)?
    ))
}
