//! Finds a cgroup v2 beneath which a run can create its own cgroup.
//!
//! Only the root cgroup may both contain processes and enable controllers for its children, and the
//! caller's cgroup contains at least the caller. To use that cgroup, a run borrows it: it moves the
//! processes into a child cgroup, and the last run moves them back.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Access, CWD, FlockOperation, OFlags, flock};
use rustix::process::geteuid;

use super::membership::Membership;
use super::systemd::{self, Scope};
use super::{Controller, group};
use crate::sys::kernel_file::{self, read, write};

/// The child cgroup that holds the processes of a borrowed cgroup until its last run has ended.
pub(super) const CALLERS: &str = "sandbox-callers";
const SUBTREE: &str = "cgroup.subtree_control";

/// A cgroup that enables controllers for its children.
pub(super) struct Parent {
    pub path: PathBuf,
    /// The wanted controllers that it enables.
    pub controllers: Vec<Controller>,
    /// Keeps other runs from restoring a borrowed cgroup before this run has created its child
    /// there.
    pub lock: Option<File>,
    _guard: Option<BorrowGuard>,
    pub scope: Option<Scope>,
}

pub(super) fn find(own: &Membership) -> Option<Parent> {
    let (home, wanted) = (home(own), &own.controllers[..]);
    if !home.join("cgroup.type").exists() {
        return Parent::prepare(home, wanted);
    }
    let above =
        home.parent().filter(|above| above.starts_with(&own.mount_point) && is_delegated(above));
    // A sibling of the caller's cgroup requires moving no process, but would escape that cgroup's
    // limits.
    let sibling_parent = above.filter(|_| !has_limits(home) && pids_limit(home).is_none());
    // Root may rearrange its own cgroup without delegation, unless systemd manages it.
    let may_borrow =
        above.is_some() || is_delegated(home) || group::is_run(home) || !systemd::is_running();
    sibling_parent
        .and_then(|above| Parent::prepare(above, wanted))
        .or_else(|| may_borrow.then(|| Parent::borrow(home, wanted))?)
        .or_else(|| in_new_scope(own))
}

fn in_new_scope(own: &Membership) -> Option<Parent> {
    let ancestors = || own.path.ancestors().take_while(|it| it.starts_with(&own.mount_point));
    // A service may be confined in ways that no file shows. A login session or a terminal is a
    // scope.
    if !systemd::is_running() || own.path.extension()? != "scope" || ancestors().any(has_limits) {
        return None;
    }
    available(&own.mount_point, &own.controllers)?;
    let scope = Scope::start(own, ancestors().filter_map(pids_limit).min()).ok()?;
    let parent = Parent::borrow(scope.path(), &own.controllers)?;
    Some(Parent { scope: Some(scope), ..parent })
}

impl Parent {
    fn prepare(path: &Path, wanted: &[Controller]) -> Option<Self> {
        let controllers = available(path, wanted).filter(|_| can_move_within(path))?;
        enable_controllers(path, &controllers).ok()?;
        Some(Self { path: path.into(), controllers, lock: None, _guard: None, scope: None })
    }

    /// Moves the processes of `home` into a child cgroup, where its limits still apply to them.
    fn borrow(home: &Path, wanted: &[Controller]) -> Option<Self> {
        let controllers = available(home, wanted).filter(|_| can_move_within(home))?;
        // This is declared first, so that a failure releases the lock before it restores the
        // cgroup.
        let guard = Some(BorrowGuard(home.into()));
        let lock = Some(lock_subtree(home, LOCK_ATTEMPTS)?);
        drop(kernel_file::create_directory(&home.join(CALLERS)));
        move_all(home, &home.join(CALLERS)).ok()?;
        enable_controllers(home, &controllers).ok()?;
        Some(Self { path: home.into(), controllers, lock, _guard: guard, scope: None })
    }
}

/// Restores a borrowed cgroup when it is dropped, unless another run still needs that cgroup.
struct BorrowGuard(PathBuf);

impl Drop for BorrowGuard {
    fn drop(&mut self) {
        restore(&self.0, LOCK_ATTEMPTS);
    }
}

/// Removes what killed runs have left in the cgroups that [`find`] chooses from.
pub(super) fn sweep(own: &Membership) {
    let home = home(own);
    if home != own.path {
        restore(home, 1);
    }
    group::sweep(home);
    home.parent()
        .filter(|above| above.starts_with(&own.mount_point))
        .into_iter()
        .for_each(group::sweep);
}

/// Returns the caller's cgroup or, if that is [`CALLERS`], the borrowed cgroup above it.
fn home(own: &Membership) -> &Path {
    own.path.parent().filter(|_| own.path.ends_with(CALLERS)).unwrap_or(&own.path)
}

fn restore(home: &Path, attempts: u32) {
    let callers = home.join(CALLERS);
    let Some(_lock) = lock_subtree(home, attempts).filter(|_| callers.exists()) else { return };
    group::sweep(home);
    if group::runs_in(home).next().is_none() {
        let names = Controller::ALL.map(|controller| format!("-{}", controller.name()));
        let emptied =
            write(home.join(SUBTREE), names.join(" ")).and_then(|()| move_all(&callers, home));
        // If this fails, the next run tries again.
        drop(emptied.and_then(|()| fs::remove_dir(&callers)));
    }
}

/// The wait for the lock is bounded, since any process that can read the file can hold its lock.
const LOCK_ATTEMPTS: u32 = 2500;

fn lock_subtree(home: &Path, attempts: u32) -> Option<File> {
    let file = kernel_file::open(CWD, home.join(SUBTREE), OFlags::WRONLY).ok()?;
    let locked = |attempt: u32| {
        std::thread::sleep(Duration::from_millis(2) * attempt.min(1));
        flock(&file, FlockOperation::NonBlockingLockExclusive).is_ok()
    };
    (0..attempts).any(locked).then_some(file)
}

fn move_all(from: &Path, to: &Path) -> io::Result<()> {
    // Processes that have not been moved yet may fork in the meantime.
    for round in 0..100 {
        let pids = read(from.join("cgroup.procs"))?;
        if pids.is_empty() {
            return Ok(());
        }
        std::thread::sleep(Duration::from_micros(50) * round);
        for pid in pids.lines() {
            match write(to.join("cgroup.procs"), pid) {
                Err(error) if error.raw_os_error() != Some(libc::ESRCH) => return Err(error),
                _ => {}
            }
        }
    }
    Err(io::ErrorKind::ResourceBusy.into())
}

/// Returns the controllers in `wanted` that this file lists.
fn listed(path: PathBuf, wanted: &[Controller]) -> Vec<Controller> {
    let names = read(path).unwrap_or_default();
    let named = |it: &Controller| names.split_whitespace().any(|name| name == it.name());
    wanted.iter().copied().filter(named).collect()
}

fn available(path: &Path, wanted: &[Controller]) -> Option<Vec<Controller>> {
    Some(listed(path.join("cgroup.controllers"), wanted)).filter(|found| !found.is_empty())
}

fn enable_controllers(path: &Path, controllers: &[Controller]) -> io::Result<()> {
    if listed(path.join(SUBTREE), controllers) == controllers {
        return Ok(());
    }
    let names: Vec<_> = controllers.iter().map(|it| format!("+{}", it.name())).collect();
    write(path.join(SUBTREE), names.join(" "))
}

/// Migrating a process requires write access to `cgroup.procs` in the common ancestor of both
/// cgroups.
pub(super) fn can_move_within(path: &Path) -> bool {
    rustix::fs::access(path.join("cgroup.procs"), Access::WRITE_OK).is_ok()
}

/// Returns whether this cgroup has been delegated to the caller.
fn is_delegated(path: &Path) -> bool {
    let ours = |path: &Path| fs::metadata(path).is_ok_and(|it| it.uid() == geteuid().as_raw());
    let marked = |name| rustix::fs::getxattr(path, name, &mut [0_u8; 1][..]) == Ok(1);
    // A cgroup with `init.scope` is delegated to the user's systemd, which also manages the cgroups
    // beneath it.
    let has_manager = systemd::is_running() && path.join("init.scope").exists();
    let is_managers = systemd::is_running() && path.parent().is_some_and(ours);
    let given = !geteuid().is_root() && !is_managers;
    ours(path) && !has_manager && (given || marked("user.delegate") || marked("trusted.delegate"))
}

/// Returns whether the cgroup has any limit other than `pids.max`.
fn has_limits(path: &Path) -> bool {
    let files =
        ["memory.max", "memory.high", "memory.swap.max", "cpu.max", "io.max", "cpuset.cpus"];
    let mut values = files.iter().filter_map(|name| read(path.join(name)).ok());
    values.any(|value| value.split_whitespace().next().is_some_and(|first| first != "max"))
}

fn pids_limit(path: &Path) -> Option<u64> {
    read(path.join("pids.max")).ok()?.trim().parse().ok()
}
