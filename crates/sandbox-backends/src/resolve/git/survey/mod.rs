//! Goes where git would go from a directory, and shows an inspector each control file on the way.
//!
//! The same survey runs before a run, to protect what it finds, and after it, to check what it
//! finds. It follows every route that git could take, and not only the one that git takes today: a
//! command can spoil a `HEAD`, and so send git on to the next candidate.

mod configs;
mod modules;

use std::collections::{HashMap, HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::control::{Inspector, Role, State, Tier, Verdict, pointer_target};
use super::index::Gitlinks;
use super::index_cache::IndexCache;
use super::lookup::{Listing, Lookup};
use super::settings::Settings;
use super::{Scope, hooks, written_files};
use crate::resolve::stamp::Time;

/// Git's own limit on the size of a `.git` file.
const MAX_POINTER_SIZE: u64 = 1 << 20;

/// How many `.git` files may share a git directory. Git makes one, and each costs a pass over the
/// gitlinks.
const MAX_CHECKOUTS: usize = 16;

const STATE_FILES: &[(&str, &str, State)] = &[
    ("rebase-merge", "rebase-merge/git-rebase-todo", State::RebaseSteps),
    ("rebase-merge", "rebase-merge/strategy", State::Strategy),
    ("sequencer", "sequencer/opts", State::SequencerOptions),
    ("remotes", "remotes", State::LegacyRemotes),
    ("branches", "branches", State::LegacyRemotes),
];

pub(crate) struct Survey<'a> {
    pub(super) scope: &'a Scope,
    pub(super) lookup: Lookup<'a>,
    /// When the run began, if it is over.
    since: Option<Time>,
    /// Whether a search ran out of steps among the directories that the run changed.
    pub(super) is_incomplete: bool,
    indexes: &'a mut IndexCache,
    /// The settings of the system's config and the user's.
    global: Rc<Settings>,
    /// A command chooses how deep repositories nest, so they wait here and not on the stack.
    pending: VecDeque<(Task, Tier)>,
    /// Each directory that was looked at, and whether it holds a repository.
    directories: HashMap<PathBuf, bool>,
    common_directories: HashMap<PathBuf, Rc<ConfigSummary>>,
    repositories: HashMap<PathBuf, Rc<Repository>>,
    /// The working trees that each git directory was visited with.
    checkouts: HashMap<PathBuf, HashSet<PathBuf>>,
    module_directories: HashSet<PathBuf>,
    original_hooks: hooks::Originals,
}

pub(crate) struct Surveyed {
    pub git_directories: Vec<PathBuf>,
    /// The writable directories in which git finds a repository.
    pub checkouts: Vec<PathBuf>,
    /// The bare repositories inside a working tree, which its repository may track.
    pub embedded: Vec<PathBuf>,
    /// The files that were found and the directories that were looked in, unless they were many.
    pub read: Option<Vec<PathBuf>>,
    pub is_incomplete: bool,
}

enum Task {
    /// A directory in which git may be started.
    Directory(PathBuf),
    /// A git directory, with a working tree if one is known.
    GitDirectory(PathBuf, Option<PathBuf>),
    /// A directory that holds the git directories of submodules.
    Modules(PathBuf),
    /// A directory beneath which any other may be a gitlink.
    Sparse(PathBuf),
}

/// What one `config` or `config.worktree` says. The worktrees of a repository share the first.
#[derive(Default)]
struct ConfigSummary {
    settings: Rc<Settings>,
    worktree: Option<PathBuf>,
    is_sha256: bool,
}

struct Repository {
    settings: [Rc<Settings>; 3],
    /// The working trees that `core.worktree` names.
    worktrees: Vec<PathBuf>,
    gitlinks: Arc<Gitlinks>,
}

impl<'a> Survey<'a> {
    /// Surveys the user's own config, the repositories at and above each root, and all that they
    /// lead to.
    pub fn new(
        scope: &'a Scope,
        since: Option<Time>,
        indexes: &'a mut IndexCache,
        inspector: &'a mut dyn Inspector,
    ) -> Self {
        let mut survey = Self {
            scope,
            lookup: Lookup::new(inspector, &scope.stage),
            since,
            is_incomplete: false,
            indexes,
            global: Rc::default(),
            pending: VecDeque::new(),
            directories: HashMap::new(),
            common_directories: HashMap::new(),
            repositories: HashMap::new(),
            checkouts: HashMap::new(),
            module_directories: HashSet::new(),
            original_hooks: hooks::Originals::new(),
        };
        let hook_directories = scope.hook_directories.clone();
        let mut global = Settings { hook_directories, ..Settings::default() };
        for path in &scope.global_configs {
            survey.include(Path::new("/"), path, &mut global, 0);
        }
        survey.global = Rc::new(global);
        // The user's hooks apply to every repository, also if there is none here.
        let global = survey.global.clone();
        survey.follow_settings(&global, None);

        for directory in scope.workspaces.iter().chain(&scope.start).flat_map(|it| it.ancestors()) {
            survey.visit(directory, Tier::Protected);
        }
        if let Some((git_directory, start)) = scope.git_directory.as_ref().zip(scope.start.as_ref())
            && let Some(found) = survey.lookup.find_directory(start, git_directory)
        {
            survey.run(Task::GitDirectory(found, Some(start.clone())), Tier::Protected);
        }
        for directory in scope.roots.iter().flat_map(|it| it.ancestors()) {
            survey.visit(directory, Tier::Checked);
        }
        survey
    }

    /// Surveys the repository in `directory`, and returns whether there is one.
    pub(super) fn visit(&mut self, directory: &Path, tier: Tier) -> bool {
        if !self.has_visited(directory) {
            self.run(Task::Directory(directory.into()), tier);
        }
        self.directories.get(directory) == Some(&true)
    }

    pub fn has_visited(&self, directory: &Path) -> bool {
        self.directories.contains_key(directory)
    }

    /// Returns whether `path` is a git directory that has been surveyed.
    pub(crate) fn is_git_directory(&self, path: &Path) -> bool {
        self.repositories.contains_key(path)
    }

    pub fn finish(self) -> Surveyed {
        let holds = |path: &Path| self.directories.get(path) == Some(&true);
        let is_embedded = |(path, bases): &(&PathBuf, &HashSet<PathBuf>)| {
            bases.len() == 1 && holds(path) && path.ancestors().skip(1).any(holds)
        };
        let embedded = self.checkouts.iter().filter(is_embedded).map(|it| it.0.clone()).collect();
        let git_directories = self.repositories.into_keys().collect();
        let is_checkout = |(path, holds): &(PathBuf, bool)| *holds && self.scope.is_removable(path);
        let checkouts = self.directories.into_iter().filter(is_checkout).map(|it| it.0).collect();
        Surveyed {
            git_directories,
            checkouts,
            embedded,
            read: self.lookup.read,
            is_incomplete: self.is_incomplete,
        }
    }

    fn run(&mut self, task: Task, tier: Tier) {
        self.pending.push_back((task, tier));
        while let Some((task, tier)) = self.pending.pop_front() {
            self.lookup.tier = tier;
            match task {
                Task::Directory(path) => self.directory(path),
                Task::GitDirectory(path, worktree) => self.git_directory(&path, worktree),
                Task::Modules(path) => self.modules(path),
                Task::Sparse(path) => {
                    for name in self.lookup.list(&path).subdirectories().filter(|it| *it != ".git")
                    {
                        self.later(Task::Sparse(path.join(name)));
                    }
                    self.directory(path);
                }
            }
        }
    }

    fn later(&mut self, task: Task) {
        self.pending.push_back((task, self.lookup.tier));
    }

    /// Git tries `.git`, and then takes the directory itself for a git directory.
    fn directory(&mut self, path: PathBuf) {
        if self.has_visited(&path) {
            return;
        }
        let dot_git = self.lookup.probe(&path, ".git");
        let is_bare = self.scope.root_of(&path).is_some() && self.may_be_git_directory(&path);
        self.directories.insert(path.clone(), dot_git.is_some() || is_bare);
        let target = match dot_git {
            Some(entry) if entry.is_dir() => Some(entry.path),
            Some(_) => self.pointer(&path, ".git"),
            None => None,
        };
        if let Some(target) = target {
            self.git_directory(&target, Some(path.clone()));
        }
        if is_bare {
            self.git_directory(&path, None);
        }
    }

    fn may_be_git_directory(&mut self, path: &Path) -> bool {
        let mut has = |name| self.lookup.exists(path, name);
        has("HEAD") && (has("commondir") || has("objects") && has("refs"))
    }

    /// Returns the directory that a `.git` file or a `commondir` file points to.
    fn pointer(&mut self, directory: &Path, name: &str) -> Option<PathBuf> {
        for _ in 0..2 {
            let entry = self.lookup.find(directory, name).filter(|it| !it.is_dir())?;
            let text = self.lookup.read(&entry, MAX_POINTER_SIZE).ok();
            let (role, prefix) = match name {
                ".git" => (Role::GitFile(text.as_deref()), "gitdir: "),
                _ => (Role::CommonDir(text.as_deref()), ""),
            };
            match self.lookup.inspect(&entry, role) {
                Verdict::Follow => {}
                Verdict::Skip => return None,
                Verdict::Reread => continue,
            }
            let target = self.lookup.find_directory(directory, pointer_target(&text?, prefix)?)?;
            let is_one_too_many = name == ".git"
                && self.checkouts.get(&target).is_some_and(|it| it.len() > MAX_CHECKOUTS);
            if is_one_too_many && self.lookup.inspect(&entry, Role::Code) != Verdict::Follow {
                return None;
            }
            return Some(target);
        }
        None
    }

    fn git_directory(&mut self, path: &Path, worktree: Option<PathBuf>) {
        let repository = match self.repositories.get(path) {
            Some(known) => known.clone(),
            None => {
                let repository = Rc::new(self.repository(path));
                self.repositories.insert(path.into(), repository.clone());
                repository
            }
        };
        // The hooks of a push run in the git directory, so a relative path can start there too.
        for base in worktree.iter().chain(&repository.worktrees).map(|it| &**it).chain([path]) {
            if !self.checkouts.entry(path.into()).or_default().insert(base.into()) {
                continue;
            }
            repository.settings.iter().for_each(|it| self.follow_settings(it, Some(base)));
            if base == path && !repository.worktrees.iter().any(|it| it == path) {
                continue;
            }
            self.later(Task::Directory(base.into()));
            let scope = self.scope;
            let matters = |gitlink: &&PathBuf| scope.overlaps(&base.join(gitlink));
            for gitlink in repository.gitlinks.paths.iter().filter(matters) {
                let found = self.lookup.find_directory(base, gitlink);
                found.into_iter().for_each(|it| self.later(Task::Directory(it)));
            }
            for directory in repository.gitlinks.sparse.iter().filter(matters) {
                let found = self.lookup.find_directory(base, directory);
                found.into_iter().for_each(|it| self.later(Task::Sparse(it)));
            }
        }
    }

    fn repository(&mut self, path: &Path) -> Repository {
        let listing = self.lookup.list(path);
        let common = listing.may_have("commondir").then(|| self.pointer(path, "commondir"));
        let shared = match common.flatten().filter(|it| it != path) {
            Some(common) => {
                self.later(Task::GitDirectory(common.clone(), None));
                self.common_directory(&common, None)
            }
            None => self.common_directory(path, Some(&listing)),
        };
        let own = match listing.may_have("config.worktree") {
            true => self.config(path, "config.worktree"),
            false => ConfigSummary::default(),
        };
        for (first, name, state) in STATE_FILES {
            if listing.may_have(first)
                && let Some(entry) = self.lookup.find(path, name)
            {
                self.lookup.inspect(&entry, Role::State(*state));
            }
        }
        if self.scope.root_of(path).is_some() {
            written_files::survey(&mut self.lookup, path, &listing, self.since);
        }
        if listing.may_have("modules")
            && self.scope.overlaps(path)
            && let Some(modules) = self.lookup.find_directory(path, "modules")
        {
            self.later(Task::Modules(modules));
        }
        if let Some(checkout) = path.parent().filter(|_| path.ends_with(".git")) {
            self.later(Task::Directory(checkout.into()));
        }
        let named = shared.worktree.iter().chain(&own.worktree);
        let worktrees = named.filter_map(|it| self.lookup.find_directory(path, it)).collect();
        let gitlinks = match listing.may_have("index") {
            true => self.indexes.gitlinks(
                &mut self.lookup,
                path,
                shared.is_sha256,
                self.since.is_some(),
            ),
            false => Arc::default(),
        };
        let settings = [self.global.clone(), shared.settings.clone(), own.settings];
        Repository { settings, worktrees, gitlinks }
    }

    /// Surveys what the worktrees of a repository share.
    fn common_directory(&mut self, path: &Path, listing: Option<&Listing>) -> Rc<ConfigSummary> {
        if let Some(known) = self.common_directories.get(path) {
            return known.clone();
        }
        let shared = Rc::new(self.config(path, "config"));
        self.common_directories.insert(path.into(), shared.clone());
        hooks::survey_own(&mut self.lookup, path);
        if listing.is_none_or(|it| it.may_have("worktrees"))
            && let Some(worktrees) = self.lookup.find_directory(path, "worktrees")
        {
            for (name, _) in self.lookup.list(&worktrees).0 {
                let found = self.lookup.find_directory(&worktrees, name);
                found.into_iter().for_each(|it| self.linked_worktree(it));
            }
        }
        shared
    }

    fn linked_worktree(&mut self, path: PathBuf) {
        let link = self.lookup.find(&path, "gitdir");
        let text = link.as_ref().and_then(|it| self.lookup.read(it, MAX_POINTER_SIZE).ok());
        let dot_git = text.and_then(|text| pointer_target(&text, ""));
        let checkout = dot_git.and_then(|it| self.lookup.find_directory(&path, it.parent()?));
        // `git worktree remove` and `prune` must be able to delete the worktree's files.
        let tier = self.lookup.tier;
        if checkout.as_deref().is_none_or(|it| self.scope.is_removable(it)) {
            self.lookup.tier = tier.max(Tier::Checked);
        }
        if let Some(link) = link {
            self.lookup.inspect(&link, Role::LinkBack);
        }
        self.later(Task::GitDirectory(path, checkout));
        self.lookup.tier = tier;
    }
}
