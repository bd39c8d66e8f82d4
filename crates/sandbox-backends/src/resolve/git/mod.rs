//! Lets git work in a workspace, and keeps a command from deciding what the host's git will run.
//!
//! Git itself is never run here: that would obey the very files which are in question.

pub(crate) mod config;
pub(crate) mod layout;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandbox_policy::{PathRule, RuleKind};

use crate::sys::directory::Directory;

/// The git directory of one workspace, which need not exist yet.
pub(crate) struct Repository {
    pub workspace: PathBuf,
    /// The one that all of its worktrees share.
    pub directory: PathBuf,
    /// The parts that were there at launch. They are protected, so they are not the command's work.
    pub known: BTreeSet<PathBuf>,
}

/// Finds the repository of each workspace whose hooks the preset protects, and adds its rules.
pub(super) fn add_rules(workspaces: &[PathBuf], rules: &mut Vec<PathRule>) -> Vec<Repository> {
    let mut repositories = Vec::new();
    for workspace in workspaces {
        // The preset's own rules are the patterns, so that these yield to the same grants.
        let pattern = |path: &Path| rules.iter().find(|it| it.preset && it.path == path).cloned();
        let dot_git = workspace.join(".git");
        let (Some(grant), Some(guard)) = (pattern(workspace), pattern(&dot_git.join("hooks")))
        else {
            continue;
        };
        let mut add = |pattern: &PathRule, path: &Path| {
            rules.push(pattern.clone());
            rules.last_mut().into_iter().for_each(|rule| rule.path = path.into());
        };

        let mut directory = dot_git.clone();
        if dot_git.symlink_metadata().is_ok_and(|found| found.is_file()) {
            add(&guard, &dot_git);
            let Some(outside) = pointed_at(workspace) else { continue };
            add(&grant, &outside);
            ["hooks", "config"].iter().for_each(|name| add(&guard, &outside.join(name)));
            directory = outside;
        }
        let mut known = BTreeSet::new();
        if grant.kind == RuleKind::Write {
            layout::visit(&directory, |parent, name| parent.child(name), &mut |part| {
                add(&guard, &part.path());
                known.insert(part.path());
                // Its pointer could be aimed at a git directory of the command's making.
                if let Some(checkout) = part.submodule_checkout() {
                    add(&guard, &checkout.join(".git"));
                }
            });
        }
        repositories.push(Repository { workspace: workspace.clone(), directory, known });
    }
    repositories
}

/// The shared git directory that the workspace's `.git` file leads to, if that links back. An
/// earlier run may have written the file, so only what lies outside the workspace counts.
fn pointed_at(workspace: &Path) -> Option<PathBuf> {
    let resolve = |directory: &Path, name: &str, prefix: &str| {
        let text = Directory::open(directory).ok()?.read(name, 4096)?;
        let path = text.strip_prefix(prefix.as_bytes())?.trim_ascii();
        directory.join(OsStr::from_bytes(path)).canonicalize().ok()
    };
    let own = resolve(workspace, ".git", "gitdir:").filter(|it| !it.starts_with(workspace))?;
    let directory = if resolve(&own, "gitdir", "") == Some(workspace.join(".git")) {
        own.parent().filter(|it| it.ends_with("worktrees"))?.parent()?
    } else {
        let checkout = config::checkout(&Directory::open(&own).ok()?)?.canonicalize().ok()?;
        (checkout == workspace).then_some(&own)?
    };
    let is_git = directory.join("HEAD").is_file() && directory.join("objects").is_dir();
    is_git.then(|| directory.into())
}
