//! Adds the rules that let git work in a workspace, and that keep the command from choosing which
//! programs git later runs on the host.
//!
//! This module never runs git, because git would obey the very files that are being checked.

pub(crate) mod config;
pub(crate) mod layout;
#[allow(dead_code, reason = "the checks of includes and hooks will use the rest")]
pub(crate) mod parser;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, PathRule, PathRules, RuleKind};

use crate::sys::directory::Directory;

/// The git directory of one workspace. The directory need not exist yet.
pub(crate) struct Repository {
    pub workspace: PathBuf,
    /// The common git directory, which all worktrees of the repository share.
    pub directory: PathBuf,
    /// The control files that existed at launch. They are protected, so the command did not write
    /// them.
    pub known: BTreeSet<PathBuf>,
}

impl super::Job {
    /// Returns each repository's `config` and `config.worktree` that exists, and that only the
    /// preset's guard keeps the command from writing. The paths contain no symlink. Included files
    /// and the user's own config are not among them.
    pub(crate) fn protected_git_configs(&self) -> Vec<PathBuf> {
        let is_config = |it: &&PathBuf| it.ends_with("config") || it.ends_with("config.worktree");
        let mut found = Vec::new();
        for repository in &self.repositories {
            found.push(repository.directory.join("config"));
            found.extend(repository.known.iter().filter(is_config).cloned());
        }
        found.retain(|path| {
            self.regions.iter().any(|region| region.path == *path && !region.is_dir)
                && self.is_only_guarded(path)
        });
        found
    }

    /// Returns whether the command could write `path` if the preset did not guard it.
    fn is_only_guarded(&self, path: &Path) -> bool {
        let is_guard = |it: &PathRule| it.preset && it.kind == RuleKind::DenyWrite;
        let rules = self.rules.rules().iter().filter(|it| path.starts_with(&it.path));
        let others: PathRules = rules.filter(|it| !is_guard(it)).cloned().collect();
        self.access(path) == Access::Read && others.decide(path).access == Access::Write
    }
}

/// Finds the repository of each workspace whose hooks the preset protects, and adds its rules.
pub(super) fn add_rules(workspaces: &[PathBuf], rules: &mut Vec<PathRule>) -> Vec<Repository> {
    let mut repositories = Vec::new();
    for workspace in workspaces {
        // New rules are copies of the preset's rules, so that the same grants override them.
        let template = |path: &Path| rules.iter().find(|it| it.preset && it.path == path).cloned();
        let dot_git = workspace.join(".git");
        let (Some(grant), Some(guard)) = (template(workspace), template(&dot_git.join("hooks")))
        else {
            continue;
        };
        let mut add = |template: &PathRule, path: &Path| {
            rules.push(template.clone());
            rules.last_mut().into_iter().for_each(|rule| rule.path = path.into());
        };

        let mut directory = dot_git.clone();
        if dot_git.symlink_metadata().is_ok_and(|found| found.is_file()) {
            add(&guard, &dot_git);
            let Some(outside) = linked_git_directory(workspace) else { continue };
            add(&grant, &outside);
            ["hooks", "config"].iter().for_each(|name| add(&guard, &outside.join(name)));
            directory = outside;
        }
        let mut known = BTreeSet::new();
        if grant.kind == RuleKind::Write {
            layout::visit(&directory, |parent, name| parent.child(name), &mut |file| {
                add(&guard, &file.path());
                known.insert(file.path());
                // The command could point the submodule's `.git` file at a git directory that it
                // created.
                if let Some(checkout) = file.submodule_checkout() {
                    add(&guard, &checkout.join(".git"));
                }
            });
        }
        repositories.push(Repository { workspace: workspace.clone(), directory, known });
    }
    repositories
}

/// Returns the common git directory that the workspace's `.git` file points to, if that directory
/// points back at the workspace. An earlier run may have written the file, so only a directory
/// outside the workspace is trusted.
fn linked_git_directory(workspace: &Path) -> Option<PathBuf> {
    let resolve = |directory: &Path, name: &str, prefix: &str| {
        let text = Directory::open(directory).ok()?.read(name, 4096)?;
        let path = text.strip_prefix(prefix.as_bytes())?.trim_ascii();
        directory.join(OsStr::from_bytes(path)).canonicalize().ok()
    };
    let own = resolve(workspace, ".git", "gitdir:").filter(|it| !it.starts_with(workspace))?;
    let directory = if resolve(&own, "gitdir", "") == Some(workspace.join(".git")) {
        own.parent().filter(|it| it.ends_with("worktrees"))?.parent()?
    } else {
        let checkout = config::core_worktree(&Directory::open(&own).ok()?)?.canonicalize().ok()?;
        (checkout == workspace).then_some(&own)?
    };
    let is_git = directory.join("HEAD").is_file() && directory.join("objects").is_dir();
    is_git.then(|| directory.into())
}
