//! Adds the rules that let git work in a workspace, and that keep the command from choosing which
//! programs git later runs on the host. `workspace::git_quarantine` checks what no rule can cover.
//!
//! This module never runs git, because git would obey the very files that are being checked.

#![deny(clippy::disallowed_methods)]

pub(crate) mod allow_list;
pub(crate) mod control;
mod hooks;
pub(crate) mod index;
pub(crate) mod index_cache;
mod lfs;
mod linked;
mod lookup;
pub(crate) mod nested;
pub(crate) mod notes;
pub(crate) mod parser;
mod protect;
mod scope;
pub(crate) mod settings;
pub(crate) mod standard;
pub(crate) mod survey;
pub(crate) mod tracked;
pub(crate) mod urls;
pub(crate) mod writer;
mod written_files;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, Effective, PathRule, PathRules, Preset, RuleKind};

use super::bind_mounts::Source;
use super::locations::Locations;
use super::path_rules::{is_write_guard, with_path};
use super::stamp::{self, Time};
use super::symlinks::SymlinkResolver;
use super::{Job, Options};
use crate::Error;
use crate::model::RootFs;
use control::Tier;
use nested::Search;
use notes::Notes;
pub(crate) use protect::Seen;
use protect::{Protected, Protector};
pub(crate) use scope::Scope;
use standard::{Standard, memoized};
use survey::{Survey, Surveyed};

/// How many control files are read-only before the standard ones are only checked after the run. A
/// submodule has three. Each is a mount, and an engine takes far longer over one than the init.
const MAX_READ_ONLY: usize = 600;
const MAX_READ_ONLY_IN_CONTAINER: usize = 150;

/// What a run knows of git at its start.
#[derive(Debug, Default)]
pub(crate) struct Git {
    pub scope: Scope,
    /// A time from before the survey.
    pub surveyed: Time,
    pub protected: Protected,
    /// The writable directories in which git finds a repository.
    pub checkouts: Vec<PathBuf>,
    /// The files and directories that the survey read, unless they were too many to note.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub read: Option<Vec<PathBuf>>,
    /// What the survey found, and the notes that it began with, if there were any.
    pub found: Notes,
    pub noted: Option<nested::Clones>,
}

/// Surveys the places that the command can write, and adds the rules for git.
pub(super) fn add_rules(
    policy: &Effective,
    options: Options<'_>,
    locations: &Locations,
    sources: &[Source],
    resolver: &mut SymlinkResolver,
    rules: &mut Vec<PathRule>,
) -> Result<Git, Error> {
    if policy.preset() == Preset::Unconfined || options.learning_for.is_some() {
        return Ok(Git::default());
    }
    let scope = plan_scope(locations, sources, resolver, rules);
    if scope.roots.is_empty() {
        return Ok(Git::default());
    }
    let (history, surveyed) = (&locations.history, stamp::now());
    let state = locations.state.as_ref().filter(|it| it.exists);
    let noting = state.map(|it| &it.path).zip(scope.workspaces.first());
    let notes = noting.and_then(|(state, workspace)| Notes::load(state, workspace, &scope.stage));
    let is_first = noting.is_some() && notes.is_none();
    let Notes { clones: known, mut indexes } = notes.unwrap_or_default();

    let is_container = options.root_fs == RootFs::Image;
    let limit = if is_container { MAX_READ_ONLY_IN_CONTAINER } else { MAX_READ_ONLY };
    let was_writable = memoized(|path| scope.root_of(path).is_some() || history.was_writable(path));
    let standard = Standard { scope: &scope, was_writable: &was_writable };
    let mut protector = Protector {
        standard,
        room: limit,
        is_over_limit: false,
        refusal: None,
        protected: Protected::default(),
    };
    let search = |root: &Path| {
        let tier = || if history.was_writable(root) { Tier::Unverified } else { Tier::Protected };
        (is_first && scope.workspaces.iter().any(|it| it == root)).then(|| Search::first(tier()))
    };
    let mut survey = Survey::new(&scope, None, &mut indexes, &mut protector);
    let clones = survey.visit_clones(&known, Tier::Protected, search);
    let Surveyed { read, checkouts, embedded, .. } = survey.finish();

    let Protector { mut protected, is_over_limit, refusal, .. } = protector;
    refusal.map_or(Ok(()), Err)?;
    // A private copy is behind a symlink, which `git add` would record in place of a tracked file.
    protected.configs.retain(|config| !embedded.iter().any(|it| config.parent() == Some(it)));
    if let Some(earlier) = options.git_as_in {
        keep_as_in(&mut protected, &earlier.git.protected, &scope);
    }
    if is_over_limit {
        protected.warnings.push(format!(
            "git has more than {limit} files to protect here, so the rest are checked after the run \
             instead of being read-only"
        ));
    }
    // These are guards like the preset's own, so that the same grants override them.
    let origin = format!("preset {}: protected names", policy.preset());
    let mut guard = PathRule::new("", RuleKind::DenyWrite, 0, origin);
    (guard.guard, guard.preset) = (true, true);
    rules.extend(protected.files.keys().map(|path| with_path(&guard, path)));
    drop(was_writable);
    let noted = (!is_first).then_some(known);
    Ok(Git { scope, surveyed, protected, checkouts, read, found: Notes { clones, indexes }, noted })
}

/// A workspace's own `.git` is the exception, since the preset guards its files by name.
fn keep_as_in(protected: &mut Protected, earlier: &Protected, scope: &Scope) {
    let is_own =
        |path: &Path| scope.workspaces.iter().any(|it| path.parent() == Some(&it.join(".git")));
    protected.files.retain(|path, _| is_own(path));
    protected.files.extend(earlier.files.clone());
    protected.configs.retain(|path| is_own(path) && !earlier.configs.contains(path));
    protected.configs.extend_from_slice(&earlier.configs);
    protected.symlinks.clone_from(&earlier.symlinks);
}

/// Works out the scope from the grants, and grants the git directory of each linked workspace.
fn plan_scope(
    locations: &Locations,
    sources: &[Source],
    resolver: &mut SymlinkResolver,
    rules: &mut Vec<PathRule>,
) -> Scope {
    let mut scope = Scope { stage: resolver.stage.clone(), ..Scope::default() };
    // The scratch directory is removed after the run.
    let is_lasting = |path: &&PathBuf| Some(*path) != locations.scratch.as_ref();
    scope.workspaces.extend(locations.places.workspaces.iter().filter(is_lasting).cloned());
    for workspace in &scope.workspaces {
        if let Some(linked) = linked::git_directory(workspace, &locations.history, resolver)
            && let Some(grant) = rules.iter().find(|it| it.preset && it.path == *workspace)
        {
            rules.push(with_path(grant, &linked));
            scope.linked.push(linked);
        }
    }
    for rule in rules.iter().filter(|it| it.kind == RuleKind::Write && is_lasting(&&it.path)) {
        let found = resolver.find(&rule.path);
        if !rule.preset && !scope.workspaces.contains(&found.path) {
            scope.granted.push(found.path.clone());
        }
        scope.roots.extend((found.is_dir == Some(true)).then_some(found.path));
    }
    scope.roots.extend(sources.iter().filter(|it| !it.read_only).map(|it| it.path.clone()));
    scope.roots.sort_unstable();
    scope.roots.dedup();
    scope.start = Some(locations.current.clone()).filter(|it| scope.root_of(it).is_some());
    scope.read_environment(&locations.places);
    // Whoever grants the home directory grants its dotfiles, the shell's as much as git's.
    for config in &scope.global_configs {
        if scope.granted.iter().any(|it| config.starts_with(it)) {
            scope.granted.extend([config.clone(), resolver.find(config).path]);
        }
    }
    scope
}

pub(crate) fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

impl Job {
    /// Returns each repository's `config` and `config.worktree` that exists, and that only the
    /// preset's guard keeps the command from writing. The paths contain no symlink. Included files
    /// and the user's own config are not among them.
    pub(crate) fn protected_git_configs(&self) -> Vec<PathBuf> {
        let is_region =
            |path: &PathBuf| self.regions.iter().any(|it| it.path == *path && !it.is_dir);
        let configs = self.git.protected.configs.iter();
        configs.filter(|path| is_region(path) && self.is_only_guarded(path)).cloned().collect()
    }

    /// Returns whether the command could write `path` if the preset did not guard it.
    pub(crate) fn is_only_guarded(&self, path: &Path) -> bool {
        let rules = self.rules.rules().iter().filter(|it| path.starts_with(&it.path));
        let others: PathRules = rules.filter(|it| !is_write_guard(it)).cloned().collect();
        self.access(path) == Access::Read && others.decide(path).access == Access::Write
    }
}
