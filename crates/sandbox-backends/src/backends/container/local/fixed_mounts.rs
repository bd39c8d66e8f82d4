//! Tells a session when its container must be replaced, since nothing in one may change a mount.

use sandbox_policy::printable;

use crate::contract::{Followed, Follower, Renewal};
use crate::resolve::mount_plan::MountPlan;
use crate::resolve::mount_plan::live::{Change, LivePlan};
use crate::{Error, ErrorKind};
use sandbox_fs::Metadata;
use std::path::PathBuf;

pub(super) struct FixedMounts {
    live: LivePlan,
    /// The file that each restricting mount was put on. The mount goes when that is replaced.
    covered: Vec<(PathBuf, Option<(u64, u64)>)>,
}

impl FixedMounts {
    pub fn new(plan: &MountPlan) -> Self {
        let covered = plan.protected_paths().map(|it| (it.host.clone(), identity(&it.host)));
        Self { live: LivePlan::new(plan.clone()), covered: covered.collect() }
    }
}

fn identity(path: &std::path::Path) -> Option<(u64, u64)> {
    Metadata::at(path).ok().map(|found| found.id)
}

impl Follower for FixedMounts {
    fn follow(&self, renewal: &Renewal<'_>) -> Result<Followed, Error> {
        let (job, mut checked) = (renewal.job, Vec::new());
        if let Some((path, _)) = renewal.granted.iter().find(|it| !self.live.grants(&it.0, it.1)) {
            let message = format!(
                "{} cannot be added to a running container; start a session with that grant",
                printable(path)
            );
            return Err(Error::new(ErrorKind::Unenforceable, message));
        }
        let is_replaced =
            |(path, id): &&(PathBuf, _)| identity(path).is_some_and(|it| Some(it) != *id);
        if let Some((path, _)) = self.covered.iter().find(is_replaced) {
            return Ok(Followed::NeedsNewSandbox(path.clone()));
        }
        for (target, mount) in &job.mounts.mounts {
            match self.live.change(target, mount) {
                None | Some(Change::Widens) => {}
                Some(Change::Restricts)
                    if job.git.protected.files.contains_key(target)
                        && job.is_only_guarded(target) =>
                {
                    checked.push(target.clone());
                }
                Some(_) => return Ok(Followed::NeedsNewSandbox(target.clone())),
            }
        }
        Ok(Followed::Except(checked))
    }
}
