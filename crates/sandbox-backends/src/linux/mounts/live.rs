//! Brings the mounts of a session's sandbox in line with its latest job.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sandbox_policy::{Access, printable};

use super::carve_outs::{CarveOuts, ProtectiveMount, Watched, open_mount_table};
use super::{GitConfigSymlinks, late};
use crate::contract::{Followed, Follower, Renewal};
use crate::linux::identity::Identity;
use crate::linux::init::{Init, Script};
use crate::resolve::mount_plan::live::{Change, LivePlan};
use crate::resolve::mount_plan::{Entry, Mount, MountKind, MountPlan};
use crate::sys::mountinfo;
use crate::sys::thread::lock;
use crate::{Error, ErrorKind, Job};

/// Each change of a filtered copy stacks one more mount on its path.
const MAX_STACKED: usize = 1000;

pub(crate) struct LiveMounts {
    init: Arc<Init>,
    live: Mutex<LivePlan>,
    watched: Arc<Mutex<Watched>>,
    plan_of: fn(&Job) -> MountPlan,
}

impl LiveMounts {
    pub fn new(
        init: Arc<Init>,
        plan: &MountPlan,
        carve_outs: &CarveOuts,
        plan_of: fn(&Job) -> MountPlan,
    ) -> Self {
        let (live, watched) = (Mutex::new(LivePlan::new(plan.clone())), carve_outs.watched.clone());
        Self { init, live, watched, plan_of }
    }

    fn run(&self, add: impl FnOnce(&mut Script)) -> Result<(), Error> {
        let mut script = Script::new();
        script.step("change the session's mounts");
        add(&mut script);
        self.init.run(script)
    }

    fn unmount(&self, target: &Path) {
        (0..MAX_STACKED).find(|_| self.run(|script| script.detach_mount(target)).is_err());
    }

    /// Forgets the carve-outs whose paths are gone, and removes those that the job no longer has.
    fn drop_carve_outs(&self, live: &mut LivePlan, new: &MountPlan, job: &Job) {
        let unplanned = live.plan.mounts.iter().filter(|it| !new.mounts.contains_key(it.0));
        let unplanned: Vec<_> =
            unplanned.filter_map(|it| ProtectiveMount::of(&live.plan, it, None)).collect();
        for ProtectiveMount { host_path, target, .. } in unplanned {
            let host_path = &*job.stage.out_of_copy(&host_path);
            if job.stage.path(host_path).symlink_metadata().is_err() {
                live.remove(&target);
            } else if !live.plan.has_mounts_beneath(&target)
                && !new.has_mounts_beneath(&target)
                && target.parent().is_some_and(|it| live.access(it) <= job.access(host_path))
            {
                self.unmount(&target);
                live.remove(&target);
            }
        }
    }

    fn restrict(&self, live: &MountPlan, planned: (&PathBuf, &Mount)) -> bool {
        let Some(mount) = ProtectiveMount::of(live, planned, None) else { return false };
        // A mount over this path would hide those that are, or should be, beneath it.
        (planned.1.kind == MountKind::Cover || !live.has_mounts_beneath(planned.0))
            && planned.1.entries.is_empty()
            && mount.mount(&self.init, planned.1.is_dir)
    }

    /// Mounts a text, or a host path read-only. Landlock would deny writing in a new mount.
    fn show(&self, live: &MountPlan, target: &Path, mount: &Mount) -> Result<(), Error> {
        let unsupported = || Error::new(ErrorKind::Unenforceable, "");
        let (top, parent) = live.parent_mount(target).ok_or_else(unsupported)?;
        let tree = match &mount.kind {
            MountKind::Bind { source, writable: false } => Some(late::clone_from_host(source)?),
            MountKind::Text(_) => None,
            _ => return Err(unsupported()),
        };
        match parent.kind {
            MountKind::Empty | MountKind::Private => {
                // Nothing can be mounted on a file that the host has removed.
                self.unmount(target);
                let entry = if mount.is_dir { Entry::Directory } else { Entry::File };
                self.run(|script| late::create_entry(script, top, target, &entry))?;
            }
            MountKind::Bind { .. } => {}
            _ => return Err(unsupported()),
        }
        match (tree, &mount.kind) {
            (Some(tree), _) => {
                let mut script = Script::new();
                script.step(mount.kind.describe(target));
                late::attach_received(&mut script, target);
                self.init.run_with(script, &[tree.as_fd()])
            }
            (_, MountKind::Text(text)) => self.run(|script| late::mount_text(script, target, text)),
            _ => Err(unsupported()),
        }
    }

    /// Adds the new pins and symlinks. Returns a path that could not be pinned.
    fn complete(&self, live: &mut MountPlan, new: &MountPlan) -> Option<PathBuf> {
        for (top, planned) in &new.mounts {
            let Some(mount) = live.mounts.get_mut(top).filter(|it| it.kind == planned.kind) else {
                continue;
            };
            let pins = planned.pins.iter().rev().filter(|(it, _)| !mount.pins.contains_key(*it));
            let pins: Vec<_> = pins.map(|(path, is_dir)| (&**path, *is_dir)).collect();
            if !pins.is_empty() && self.run(|script| late::pin(script, top, &pins)).is_err() {
                return Some(pins[0].0.into());
            }
            mount.pins.extend(planned.pins.clone());
            for (path, entry) in &planned.entries {
                if matches!(entry, Entry::Symlink(_)) && !mount.entries.contains_key(path) {
                    // Without it, the real path still works.
                    drop(self.run(|script| late::create_entry(script, top, path, entry)));
                    mount.entries.insert(path.clone(), entry.clone());
                }
            }
        }
        None
    }
}

impl Follower for LiveMounts {
    fn follow(&self, renewal: &Renewal<'_>) -> Result<Followed, Error> {
        let (live, watched) = (&mut *lock(&self.live), &mut *lock(&self.watched));
        let new = (self.plan_of)(renewal.job);
        let symlinks = GitConfigSymlinks::plan(&new, renewal.git_configs);
        (watched.job, watched.git_configs) = (renewal.job.clone(), renewal.git_configs.clone());
        self.drop_carve_outs(live, &new, renewal.job);

        let mut restricted = Vec::new();
        for (target, mount) in &new.mounts {
            let is_leaf =
                || !new.has_mounts_beneath(target) && !live.plan.has_mounts_beneath(target);
            // That would mount the workspace's own file, and not the overlay's.
            let is_staged = matches!(&mount.kind, MountKind::Bind { source, .. } if renewal.job.stage.holds(source));
            let shows = || is_leaf() && !is_staged && self.show(&live.plan, target, mount).is_ok();
            match live.change(target, mount) {
                None => continue,
                Some(Change::Restricts) => {
                    let is_symlink = symlinks.as_ref().is_some_and(|it| it.replaces(target));
                    // Until it has its symlink, and if it gets none, the file is read-only.
                    if !self.restrict(&live.plan, (target, mount)) {
                        return Ok(Followed::NeedsNewSandbox(target.clone()));
                    }
                    restricted.push((&**target, is_symlink));
                }
                Some(Change::Refreshes) if shows() => {}
                Some(Change::Refreshes) if live.plan.mounts.contains_key(target) => {
                    return Ok(Followed::NeedsNewSandbox(target.clone()));
                }
                // A carve-out is lifted only by a grant.
                Some(Change::Widens)
                    if (!live.plan.mounts.contains_key(target)
                        && live.plan.covered_path(target).is_none()
                        || renewal.granted.iter().any(|(path, _)| target.starts_with(path)))
                        && shows() => {}
                // The sandbox stays narrower than its policy.
                Some(_) => continue,
            }
            live.insert(target, mount);
        }
        // The host may have made a pinned directory anew, so those above a new carve-out are pinned again.
        for (target, _) in &restricted {
            let above = live.plan.mounts.values_mut();
            above.for_each(|mount| mount.pins.retain(|pin, _| !target.starts_with(pin)));
        }
        let new_symlinks = |target: &Path| restricted.contains(&(target, true));
        let new_symlinks =
            GitConfigSymlinks::plan(&new, renewal.git_configs).and_then(|it| it.only(new_symlinks));
        if let Some(new_symlinks) = new_symlinks
            && self
                .run(|script| new_symlinks.add_to(script, Identity::of(renewal.job).run_as()))
                .is_ok()
        {
            drop(new_symlinks.receiver(renewal.git_configs).start(&self.init));
        }
        if let Some(path) = self.complete(&mut live.plan, &new) {
            return Ok(Followed::NeedsNewSandbox(path));
        }

        let protective = |it| ProtectiveMount::of(&live.plan, it, symlinks.as_ref());
        watched.mounts = live.plan.mounts.iter().filter_map(protective).collect();
        let table = open_mount_table(&self.init).and_then(|it| mountinfo::read(&it));
        let table = table.map_err(|error| match error.kind() {
            // The kernel gives these for an init that is exiting, or has exited.
            io::ErrorKind::InvalidInput | io::ErrorKind::NotFound => {
                Error::new(ErrorKind::SessionEnded, "the session's sandbox has ended")
            }
            _ => Error::setup("read the session's mounts", error),
        })?;
        // A mount follows the file that the host renames, to a name that may need none.
        for path in watched.moved(&table).iter().filter(|it| !live.plan.mounts.contains_key(*it)) {
            if path.parent().is_some_and(|it| {
                live.access(it) <= renewal.job.access(&renewal.job.host_path_of(path))
            }) {
                self.unmount(path);
            }
        }
        if let Some(path) = watched.restore(&self.init, &table) {
            return Ok(Followed::NeedsNewSandbox(path.into()));
        }
        match renewal.granted.iter().find(|(path, access)| !live.grants(path, *access)) {
            Some((path, access)) => Err(refusal(path, *access)),
            None => Ok(Followed::Wholly),
        }
    }
}

fn refusal(path: &Path, access: Access) -> Error {
    let why = match access {
        Access::Write => "where it can write was fixed at its start",
        _ => "it holds or lies in another path that has a rule, or no mount of it can be made",
    };
    let message = format!(
        "{} cannot be added to a live session on this backend: {why}; start a session with that \
         grant, or one with `--backend landlock`, which can add any path",
        printable(path)
    );
    Error::new(ErrorKind::Unenforceable, message)
}
