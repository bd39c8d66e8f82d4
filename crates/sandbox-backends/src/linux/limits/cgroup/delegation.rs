//! Finds a cgroup v2 beneath which a run may have one of its own.
//!
//! Only the root cgroup may both hold processes and hand controllers down, and the caller's own
//! holds at least the caller.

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

/// Where the processes of a borrowed cgroup wait until its last run has ended.
pub(super) const CALLERS: &str = "sandbox-callers";
const SUBTREE: &str = "cgroup.subtree_control";

/// A cgroup that hands controllers down.
pub(super) struct Parent {
    pub path: PathBuf,
    /// Those of the wanted ones that it does hand down.
    pub controllers: Vec<Controller>,
    /// Keeps others from giving a borrowed cgroup back before the run has made its own in it.
    pub turn: Option<File>,
    _loan: Option<Loan>,
    pub scope: Option<Scope>,
}

pub(super) fn find(own: &Membership) -> Option<Parent> {
    let (home, wanted) = (home(own), &own.controllers[..]);
    if !home.join("cgroup.type").exists() {
        return Parent::prepare(home, wanted);
    }
    let above = home.parent().filter(|above| above.starts_with(&own.top) && is_delegated(above));
    // Beside the caller nothing has to move, but whatever limits it has would be left behind.
    let beside = above.filter(|_| !has_limits(home) && pids_limit(home).is_none());
    // Root needs nobody's leave for its own cgroup, unless systemd manages that.
    let may_borrow =
        above.is_some() || is_delegated(home) || group::is_run(home) || !systemd::is_running();
    beside
        .and_then(|above| Parent::prepare(above, wanted))
        .or_else(|| may_borrow.then(|| Parent::borrow(home, wanted))?)
        .or_else(|| in_new_scope(own))
}

fn in_new_scope(own: &Membership) -> Option<Parent> {
    let lineage = || own.path.ancestors().take_while(|it| it.starts_with(&own.top));
    // A service may be confined in ways that no file shows; a session or a terminal is a scope.
    if !systemd::is_running() || own.path.extension()? != "scope" || lineage().any(has_limits) {
        return None;
    }
    available(&own.top, &own.controllers)?;
    let scope = Scope::start(own, lineage().filter_map(pids_limit).min()).ok()?;
    let parent = Parent::borrow(scope.path(), &own.controllers)?;
    Some(Parent { scope: Some(scope), ..parent })
}

impl Parent {
    fn prepare(path: &Path, wanted: &[Controller]) -> Option<Self> {
        let controllers = available(path, wanted).filter(|_| can_move_within(path))?;
        hand_down(path, &controllers).ok()?;
        Some(Self { path: path.into(), controllers, turn: None, _loan: None, scope: None })
    }

    /// Moves the processes of `home` one level down, where its limits still bind them.
    fn borrow(home: &Path, wanted: &[Controller]) -> Option<Self> {
        let controllers = available(home, wanted).filter(|_| can_move_within(home))?;
        // Declared first, so that a failure gives up the turn before it gives the cgroup back.
        let loan = Some(Loan(home.into()));
        let turn = Some(take_turn(home, PATIENT)?);
        drop(fs::create_dir(home.join(CALLERS)));
        move_all(home, &home.join(CALLERS)).ok()?;
        hand_down(home, &controllers).ok()?;
        Some(Self { path: home.into(), controllers, turn, _loan: loan, scope: None })
    }
}

/// Dropping it puts a borrowed cgroup back as it was, unless another run still needs it.
struct Loan(PathBuf);

impl Drop for Loan {
    fn drop(&mut self) {
        give_back(&self.0, PATIENT);
    }
}

/// Clears away what killed runs have left in the places that [`find`] chooses from.
pub(super) fn sweep(own: &Membership) {
    let home = home(own);
    if home != own.path {
        give_back(home, 1);
    }
    group::sweep(home);
    home.parent().filter(|above| above.starts_with(&own.top)).into_iter().for_each(group::sweep);
}

/// The caller's cgroup, or the one that it was moved down from.
fn home(own: &Membership) -> &Path {
    own.path.parent().filter(|_| own.path.ends_with(CALLERS)).unwrap_or(&own.path)
}

fn give_back(home: &Path, attempts: u32) {
    let callers = home.join(CALLERS);
    let Some(_turn) = take_turn(home, attempts).filter(|_| callers.exists()) else { return };
    group::sweep(home);
    if group::runs_in(home).next().is_none() {
        let names = Controller::ALL.map(|controller| format!("-{}", controller.name()));
        let emptied =
            write(home.join(SUBTREE), names.join(" ")).and_then(|()| move_all(&callers, home));
        // What cannot be undone now is tried again by the next run.
        drop(emptied.and_then(|()| fs::remove_dir(&callers)));
    }
}

/// Bounded, since anything that can read the file can hold its lock.
const PATIENT: u32 = 2500;

fn take_turn(home: &Path, attempts: u32) -> Option<File> {
    let file = kernel_file::open(CWD, home.join(SUBTREE), OFlags::WRONLY).ok()?;
    let locked = |attempt: u32| {
        std::thread::sleep(Duration::from_millis(2) * attempt.min(1));
        flock(&file, FlockOperation::NonBlockingLockExclusive).is_ok()
    };
    (0..attempts).any(locked).then_some(file)
}

fn move_all(from: &Path, to: &Path) -> io::Result<()> {
    // Those not yet moved may fork meanwhile.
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

/// Those of `wanted` that this file names.
fn listed(path: PathBuf, wanted: &[Controller]) -> Vec<Controller> {
    let names = read(path).unwrap_or_default();
    let named = |it: &Controller| names.split_whitespace().any(|name| name == it.name());
    wanted.iter().copied().filter(named).collect()
}

fn available(path: &Path, wanted: &[Controller]) -> Option<Vec<Controller>> {
    Some(listed(path.join("cgroup.controllers"), wanted)).filter(|found| !found.is_empty())
}

fn hand_down(path: &Path, controllers: &[Controller]) -> io::Result<()> {
    if listed(path.join(SUBTREE), controllers) == controllers {
        return Ok(());
    }
    let names: Vec<_> = controllers.iter().map(|it| format!("+{}", it.name())).collect();
    write(path.join(SUBTREE), names.join(" "))
}

/// Moving a process takes the right to write this file of the cgroup that holds both ends.
pub(super) fn can_move_within(path: &Path) -> bool {
    rustix::fs::access(path.join("cgroup.procs"), Access::WRITE_OK).is_ok()
}

/// Whether someone has handed this cgroup over for the caller to arrange.
fn is_delegated(path: &Path) -> bool {
    let ours = |path: &Path| fs::metadata(path).is_ok_and(|it| it.uid() == geteuid().as_raw());
    let marked = |name| rustix::fs::getxattr(path, name, &mut [0_u8; 1][..]) == Ok(1);
    // That one is delegated to the user's own systemd, which made the cgroups beneath it.
    let has_manager = systemd::is_running() && path.join("init.scope").exists();
    let is_managers = systemd::is_running() && path.parent().is_some_and(ours);
    let given = !geteuid().is_root() && !is_managers;
    ours(path) && !has_manager && (given || marked("user.delegate") || marked("trusted.delegate"))
}

/// Any but the one on processes.
fn has_limits(path: &Path) -> bool {
    let files =
        ["memory.max", "memory.high", "memory.swap.max", "cpu.max", "io.max", "cpuset.cpus"];
    let mut values = files.iter().filter_map(|name| read(path.join(name)).ok());
    values.any(|value| value.split_whitespace().next().is_some_and(|first| first != "max"))
}

fn pids_limit(path: &Path) -> Option<u64> {
    read(path.join("pids.max")).ok()?.trim().parse().ok()
}
