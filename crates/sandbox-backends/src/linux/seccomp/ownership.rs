//! Makes a `chown` that only the sandbox prevents succeed with no effect.
//!
//! `cp -p`, `tar` and `rsync -a` restore owners whenever their ids say that they may, and fail if
//! they cannot. `CAP_CHOWN` would be no cure: root would also need the capabilities to use the files
//! that it gave away, and could then give another user a setuid program.

use libc::{EPERM, S_ISUID, c_long};
use rustix::process::{Gid, getegid, geteuid, getgroups};

use super::{Action, Filter, Test};
use crate::Job;
use crate::linux::identity::runs_as_root;
use crate::model::RootFs;
use crate::sys::syscall_numbers::FCHMODAT2;

/// The id that tells `chown` to keep the present one.
const UNCHANGED: u32 = u32::MAX;
const DEFAULT_OVERFLOW_GID: u32 = 65534;
/// Each group adds cases to the filter, whose size the kernel limits.
const MAX_GROUPS: usize = 16;
const IGNORE: Action = Action::Errno(0);

/// Each call, and the position of its user argument. The group follows it.
const CHOWN_CALLS: &[(c_long, u32)] = &[
    (libc::SYS_fchown, 1),
    (libc::SYS_fchownat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, 1),
];

/// Each call, and the position of its mode argument.
const CHMOD_CALLS: &[(c_long, u32)] = &[
    (libc::SYS_fchmod, 1),
    (libc::SYS_fchmodat, 2),
    (FCHMODAT2, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1),
];

impl Filter {
    /// Call this after every other rule for these calls. A `chown` that is not ignored keeps the
    /// action that it has now.
    pub fn ignore_impossible_chown(&mut self, job: &Job) {
        let (user, group) = (geteuid().as_raw(), getegid().as_raw());
        let others =
            || getgroups().into_iter().flatten().map(Gid::as_raw).filter(|it| *it != group);
        if runs_as_root(job) {
            let groups: Vec<_> = [UNCHANGED, group].into_iter().chain(others()).collect();
            self.ignore_other_owners(&groups[..groups.len().min(MAX_GROUPS)]);
            self.deny_setuid_bit();
        } else if user != 0 && job.root_fs == RootFs::Mounts && others().next().is_some() {
            let overflow = overflow_gid();
            if overflow != group {
                self.ignore_group(user, overflow);
            }
        }
    }

    /// Without capabilities, root can only keep a file and give it one of its own `groups`.
    fn ignore_other_owners(&mut self, groups: &[u32]) {
        for &(syscall, at) in CHOWN_CALLS {
            let rule = self.rule(syscall);
            let real = std::mem::replace(&mut rule.otherwise, IGNORE);
            for user in [UNCHANGED, 0] {
                let tests =
                    |group: &u32| vec![Test::equals(at, user), Test::equals(at + 1, *group)];
                rule.cases.extend(groups.iter().map(|group| (tests(group), real)));
            }
        }
    }

    /// After an ignored `chown`, a program that was meant to be setuid to another user would become
    /// setuid to root.
    fn deny_setuid_bit(&mut self) {
        for &(syscall, at) in CHMOD_CALLS {
            self.when(syscall, [Test::masked(at, S_ISUID, S_ISUID)], Action::Errno(EPERM));
        }
    }

    /// An ordinary user's namespace maps one group. `stat` and `getgroups` show each other one as
    /// the overflow id, which `chown` rejects. A group that is asked for by its real id still fails.
    fn ignore_group(&mut self, user: u32, group: u32) {
        for &(syscall, at) in CHOWN_CALLS {
            for user in [UNCHANGED, user] {
                self.when(syscall, [Test::equals(at, user), Test::equals(at + 1, group)], IGNORE);
            }
        }
    }
}

fn overflow_gid() -> u32 {
    let text = std::fs::read_to_string("/proc/sys/kernel/overflowgid").unwrap_or_default();
    text.trim().parse().unwrap_or(DEFAULT_OVERFLOW_GID)
}
