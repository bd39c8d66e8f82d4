//! Compares the mounts that a session's sandbox has with those that its latest job plans.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_policy::Access;

use super::{Mount, MountKind, MountPlan};
use crate::resolve::rebase;

/// The mounts of a live sandbox.
pub(crate) struct LivePlan {
    pub plan: MountPlan,
    /// The file that the source of each bind mount named when it was mounted.
    sources: HashMap<PathBuf, Option<(u64, u64)>>,
}

/// What a planned mount would change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    /// It takes away access to a path that the sandbox shows.
    Restricts,
    /// It shows more.
    Widens,
    /// It shows what the host has put in the place of something that the sandbox shows.
    Refreshes,
}

impl LivePlan {
    pub fn new(plan: MountPlan) -> Self {
        let sources = plan.mounts.iter().map(|(target, mount)| (target.clone(), source_of(mount)));
        Self { sources: sources.collect(), plan }
    }

    /// Returns `None` if the sandbox already shows what `mount` would.
    pub fn change(&self, target: &Path, mount: &Mount) -> Option<Change> {
        let live = self.plan.mounts.get(target);
        // A mount on a host's path goes when that is replaced, and is then restored.
        let is_restored = self.plan.covered_path(target).is_some();
        if live.is_some_and(|live| live.kind == mount.kind) {
            let is_same = is_restored || self.sources.get(target) == Some(&source_of(mount));
            return (!is_same).then_some(Change::Refreshes);
        }
        let has = self.access(target);
        match (&mount.kind, access_of(mount)) {
            (_, wanted) if wanted < has => Some(Change::Restricts),
            (_, wanted) if wanted > has => Some(Change::Widens),
            (MountKind::Text(_), _) if live.is_some() || !is_restored => Some(Change::Refreshes),
            _ => None,
        }
    }

    /// Returns the command's access to the host's file at `path`.
    pub fn access(&self, path: &Path) -> Access {
        let nearest = path.ancestors().find_map(|it| self.plan.mounts.get(it));
        nearest.map_or(Access::None, access_of)
    }

    /// Returns whether the host's `path` is mounted under its own name, with at least this access.
    pub fn grants(&self, path: &Path, access: Access) -> bool {
        let nearest = path.ancestors().find_map(|it| Some((it, &self.plan.mounts.get(it)?.kind)));
        matches!(nearest, Some((top, MountKind::Bind { source, .. })) if rebase(path, top, source) == path)
            && self.access(path) >= access
    }

    /// Records a mount that has been made, without its entries and pins.
    pub fn insert(&mut self, target: &Path, mount: &Mount) {
        let bare = Mount { entries: [].into(), pins: [].into(), ..mount.clone() };
        self.sources.insert(target.into(), source_of(mount));
        self.plan.mounts.insert(target.into(), bare);
    }

    pub fn remove(&mut self, target: &Path) {
        self.sources.remove(target);
        self.plan.mounts.remove(target);
    }
}

impl MountPlan {
    pub fn has_mounts_beneath(&self, path: &Path) -> bool {
        let mut later = self.mounts.range(path.to_owned()..).map(|(target, _)| target);
        later.find(|target| *target != path).is_some_and(|target| target.starts_with(path))
    }
}

fn access_of(mount: &Mount) -> Access {
    match mount.kind {
        MountKind::Bind { writable: true, .. } | MountKind::Device { .. } => Access::Write,
        MountKind::Bind { .. } => Access::Read,
        // It replaces a file that the policy lets the command read.
        MountKind::Text(_) if !mount.is_substitute => Access::Read,
        _ => Access::None,
    }
}

fn source_of(mount: &Mount) -> Option<(u64, u64)> {
    let MountKind::Bind { source, .. } = &mount.kind else { return None };
    source.symlink_metadata().ok().map(|found| (found.dev(), found.ino()))
}
