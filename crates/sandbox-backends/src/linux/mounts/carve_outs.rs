//! Restores a carve-out (a denied or read-only path inside a granted one) when the host replaces
//! its mount point.
//!
//! For example, `sed -i .env` on the host renames a new file over the old one, and the kernel then
//! detaches every mount on the old file.

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use sandbox_policy::printable;

use super::ReadOnlyBind;
use crate::linux::init::{Init, Script, Watcher};
use crate::resolve::mount_plan::{Mount, MountKind, MountPlan};
use crate::sys::mountinfo;
use crate::{Observer, Termination};

const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct CarveOuts {
    mounts: Vec<ProtectiveMount>,
    /// The init's `mountinfo`, which signals each change to the sandbox's mounts. Recreating a path
    /// that was removed earlier changes no mount, so there are periodic checks as well.
    mount_table: Option<File>,
    observer: Observer,
}

struct ProtectiveMount {
    /// The protected path on the host.
    host_path: PathBuf,
    /// The mount point in the sandbox.
    target: PathBuf,
    hides: bool,
}

impl CarveOuts {
    pub fn new(plan: &MountPlan, observer: &Observer) -> Self {
        let protective = |(target, mount): (&PathBuf, &Mount)| {
            let host_path = plan.covered_path(target)?;
            let writable =
                matches!(plan.parent_mount(target)?.1.kind, MountKind::Bind { writable: true, .. });
            let hides = match &mount.kind {
                MountKind::Mask | MountKind::Empty => true,
                MountKind::Bind { source, writable: false } if writable && *source == host_path => {
                    false
                }
                _ => return None,
            };
            Some(ProtectiveMount { host_path, target: target.clone(), hides })
        };
        let mounts = plan.mounts.iter().filter_map(protective).collect();
        Self { mounts, mount_table: None, observer: observer.clone() }
    }

    fn restore(&self, init: &Init, mount: &ProtectiveMount, is_dir: bool) {
        let mut script = Script::new();
        script.step("restore the mount over a replaced path");
        // The mount is `nodev`, so this `/dev/null` cannot be opened.
        let source = if mount.hides { Path::new("/dev/null") } else { &mount.target };
        ReadOnlyBind { source, target: &mount.target }.add_to(&mut script);
        let shown = printable(&mount.host_path);
        if !(mount.hides && is_dir) && init.run(script).is_ok() {
            self.observer
                .warn(format!("{shown} was replaced during the run, and its mount was restored"));
        } else if mount.host_path.symlink_metadata().is_ok() && init.is_running() {
            self.observer.notice(format!(
                "the run was ended: {shown} was replaced from outside, which detached the mount that protected it"
            ));
            self.observer.end(Termination::Cancelled);
        }
    }
}

impl Watcher for CarveOuts {
    fn check(&mut self, init: &Init) -> Option<Duration> {
        if self.mounts.is_empty() {
            return None;
        }
        let began = Instant::now();
        if self.mount_table.is_none() {
            self.mount_table = File::open(format!("/proc/{}/mountinfo", init.pid()?)).ok();
        }
        let table = mountinfo::read(self.mount_table.as_ref()?).ok()?;
        let mounted: HashSet<_> = mountinfo::parse(&table).map(|it| it.mount_point).collect();
        for mount in &self.mounts {
            if !mounted.contains(mount.target.as_path())
                && let Ok(found) = mount.host_path.symlink_metadata()
            {
                self.restore(init, mount, found.is_dir());
            }
        }
        // A long table is read less often, so that the checks use under 1% of a CPU.
        Some(MIN_INTERVAL.max(began.elapsed() * 100).min(MAX_INTERVAL))
    }

    fn wake_fd(&self) -> Option<PollFd<'_>> {
        self.mount_table.as_ref().map(|table| PollFd::new(table, PollFlags::PRI))
    }
}
