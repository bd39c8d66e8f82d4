//! Finds the repositories in a workspace that nothing points to, without walking all of it.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandbox_fs::Metadata;

use super::control::Tier;
use super::lookup::Listing;
use super::survey::Survey;
use crate::resolve::is_kernel_directory;
use crate::resolve::stamp::Time;

/// How many of a root's own subdirectories are looked at before and after every run.
const MAX_CHILDREN: usize = 256;

/// A search's work is counted in steps of about one system call. Listing a directory takes these,
/// and one more for each four entries.
const STEPS_PER_LISTING: usize = 8;

/// The most steps that one search takes, which is enough for about 5,000 directories.
const MAX_STEPS: usize = 60_000;

/// The directories that hold nested repositories, each with its tier.
pub(crate) type Clones = BTreeMap<PathBuf, Tier>;

/// How far a search goes.
#[derive(Clone, Copy)]
pub(crate) struct Search {
    /// The steps that it may take in directories that have not changed.
    steps: usize,
    /// A directory that has changed since then is searched first, and takes none of those steps.
    since: Option<Time>,
    /// The tier of what it finds.
    tier: Tier,
}

impl Search {
    /// A run that is no longer than this earns no steps.
    pub const FREE: Duration = Duration::from_millis(3);

    /// The search of a workspace that no run has seen before.
    pub(super) fn first(tier: Tier) -> Self {
        Self { steps: MAX_STEPS, since: None, tier }
    }

    /// The search after a run, which may take about a twentieth of the run's time.
    pub fn after_run(started: Time, lasted: Duration) -> Self {
        let steps = lasted.saturating_sub(Self::FREE).as_micros() / 25;
        let steps = usize::try_from(steps).map_or(MAX_STEPS, |it| it.min(MAX_STEPS));
        Self { steps, since: Some(started), tier: Tier::Unseen }
    }
}

impl Survey<'_> {
    /// Surveys the known clones, the subdirectories of each root, and what `search` finds in the
    /// workspaces. Returns the clones that exist now. A new one in a subdirectory gets `new_tier`.
    pub(crate) fn visit_clones(
        &mut self,
        known: &Clones,
        new_tier: Tier,
        search: impl Fn(&Path) -> Option<Search>,
    ) -> Clones {
        let (scope, mut found) = (self.scope, Clones::new());
        // A repository keeps the tier of its first visit, so the unverified ones come last.
        let (verified, unverified): (Vec<_>, Vec<_>) =
            known.iter().partition(|(_, tier)| **tier < Tier::Unverified);
        verified.into_iter().for_each(|(path, tier)| self.visit_clone(path, *tier, &mut found));

        let workspaces = scope.workspaces.iter().filter(|it| scope.root_of(it).is_some());
        let is_other = |it: &&PathBuf| !scope.workspaces.contains(it) && !scope.linked.contains(it);
        let mut listings = Vec::new();
        for root in workspaces.chain(scope.roots.iter().filter(is_other)) {
            let listing = self.lookup.list(root);
            for child in children(root, &listing).take(MAX_CHILDREN) {
                if !self.has_visited(&child) && !known.contains_key(&child) {
                    self.visit_clone(&child, new_tier, &mut found);
                }
            }
            listings.push((root, listing));
        }
        unverified.into_iter().for_each(|(path, tier)| self.visit_clone(path, *tier, &mut found));
        for (root, listing) in listings {
            search(root).into_iter().for_each(|it| self.search(root, &listing, it, &mut found));
        }
        found
    }

    fn visit_clone(&mut self, path: &Path, tier: Tier, found: &mut Clones) {
        // Where the user has granted a directory by name, a command may remove what is in it.
        let scope = self.scope;
        let is_around = |grant: &PathBuf| scope.workspaces.iter().any(|it| it.starts_with(grant));
        let is_protected = scope.workspaces.iter().any(|it| path.starts_with(it))
            && !scope.granted.iter().any(|it| path.starts_with(it) && !is_around(it));
        if self.visit(path, if is_protected { tier } else { tier.max(Tier::Checked) }) {
            found.insert(path.into(), tier.min(Tier::Unverified));
        }
    }

    /// Returns whether the run made this directory a repository, which it can do with files that an
    /// earlier run left elsewhere. Git's work in a `.git` directory sets both of its times, and a
    /// rename sets only the ctime.
    fn became_repository(&mut self, directory: &Path, since: Time) -> bool {
        [".git", "HEAD"].iter().filter_map(|name| self.lookup.entry(directory.join(name))).any(
            |it| {
                let Metadata { changed, modified, .. } = it.metadata;
                changed >= since && (!it.is_dir() || changed != modified)
            },
        )
    }

    /// Searches breadth first, but follows a trail of changed directories to its end before that.
    fn search(&mut self, root: &Path, listing: &Listing, search: Search, found: &mut Clones) {
        let mut walk = Walk {
            pending: VecDeque::new(),
            steps: [search.steps + MAX_CHILDREN, MAX_STEPS],
            since: search.since,
        };
        // A command could hide a repository among many new directories.
        let has_changed =
            |since| self.lookup.entry(root.into()).is_some_and(|it| it.metadata.changed >= since);
        let is_flooded = listing.0.len() > MAX_CHILDREN && search.since.is_some_and(has_changed);
        walk.add_children(self, root, listing, is_flooded);
        walk.steps[0] = walk.steps[0].min(search.steps);
        while let Some((directory, has_changed)) = walk.pending.pop_front() {
            if self.is_git_directory(&directory) || !walk.take(STEPS_PER_LISTING, has_changed) {
                continue;
            }
            let listing = self.lookup.list(&directory);
            walk.take(listing.0.len() / 4, has_changed);
            if (listing.may_have(".git") || listing.may_have("HEAD"))
                && !self.has_visited(&directory)
            {
                let is_new = search.since.is_some_and(|it| self.became_repository(&directory, it));
                self.visit_clone(
                    &directory,
                    if is_new { Tier::Checked } else { search.tier },
                    found,
                );
            }
            if !self.is_git_directory(&directory) {
                walk.add_children(self, &directory, &listing, has_changed);
            }
        }
        self.is_incomplete |= walk.steps[1] < STEPS_PER_LISTING;
    }
}

struct Walk {
    /// The directories still to be listed, and whether each has changed.
    pending: VecDeque<(PathBuf, bool)>,
    /// The steps that are left for unchanged directories, and for changed ones.
    steps: [usize; 2],
    since: Option<Time>,
}

impl Walk {
    fn take(&mut self, steps: usize, has_changed: bool) -> bool {
        let left = &mut self.steps[usize::from(has_changed)];
        let is_enough = *left >= steps;
        *left = left.saturating_sub(steps);
        is_enough
    }

    fn add_children(
        &mut self,
        survey: &mut Survey<'_>,
        parent: &Path,
        listing: &Listing,
        has_changed: bool,
    ) {
        for child in children(parent, listing) {
            let Some(since) = self.since else {
                self.pending.push_back((child, false));
                continue;
            };
            if !self.take(1, has_changed) {
                return;
            }
            match survey.lookup.entry(child) {
                Some(it) if it.metadata.changed >= since => {
                    self.pending.push_front((it.path, true))
                }
                Some(it) => self.pending.push_back((it.path, false)),
                None => {}
            }
        }
    }
}

fn children<'a>(parent: &'a Path, listing: &'a Listing) -> impl Iterator<Item = PathBuf> {
    let names = listing.subdirectories().filter(|name| *name != ".git");
    names.map(|name| parent.join(name)).filter(|path| !is_kernel_directory(path))
}
