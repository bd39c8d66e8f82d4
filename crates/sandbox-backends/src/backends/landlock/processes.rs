//! Keeps the command from acting on a process that is not the sandbox's, its init above all.
//!
//! Landlock itself refuses all that takes the right to trace, and from ABI 6 signals too.

use std::os::fd::AsFd;

use libc::{EPERM, c_long};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, getpgid, pidfd_open};

use super::process_tree::ProcessTree;
use super::{DONE, Outcome};
use crate::linux::landlock::ABI_SCOPES;
use crate::linux::seccomp::{Action, Call, Filter, Reply, Test};
use crate::sys::pidfd::send_signal;
use crate::sys::proc_status::Status;

/// Each tunes the process or thread that its first argument names, or with 0 the caller.
const TUNING: &[c_long] = &[
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setscheduler,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setattr,
];

/// Each takes a kind of target, then its id. With the kind that is one process; the next is a group.
const PRIORITIES: [(c_long, u32); 2] = [(libc::SYS_setpriority, 0), (libc::SYS_ioprio_set, 1)];

/// Each signals the process or thread that its first argument names, or a thread of that process.
const DIRECTED_SIGNALS: &[c_long] =
    &[libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];

const F_SETSIG: u32 = 10;
const F_SETOWN_EX: u32 = 15;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;

/// `shares_terminal` says that a stream of the command's is a terminal of the host's.
pub(super) fn watch(filter: &mut Filter, tree: ProcessTree, abi: u32, shares_terminal: bool) {
    let refuse = Action::Errno(EPERM);
    for number in TUNING {
        filter.when(*number, [Test::equals(0, 0)], Action::Allow).otherwise = Action::Notify;
    }
    for (number, process) in PRIORITIES {
        for own in [process, process + 1] {
            filter.when(number, [Test::equals(0, own), Test::equals(1, 0)], Action::Allow);
        }
        filter.when(number, [Test::equals(0, process)], Action::Notify).otherwise = refuse;
    }
    // So a process group of the sandbox's holds nothing else.
    filter.when(libc::SYS_setpgid, [Test::equals(1, tree.init as u32)], refuse);
    if abi >= ABI_SCOPES {
        return;
    }

    filter.when(libc::SYS_kill, [Test::equals(0, 0)], Action::Allow).otherwise = Action::Notify;
    for number in DIRECTED_SIGNALS.iter().chain(&[libc::SYS_pidfd_send_signal]) {
        filter.rule(*number).otherwise = Action::Notify;
    }
    // The owner of a descriptor is signalled when it becomes ready.
    let command = |command: u32| Test::equals(1, command);
    filter.when(libc::SYS_fcntl, [command(libc::F_SETOWN as u32)], Action::Notify);
    filter.when(libc::SYS_fcntl, [command(F_SETOWN_EX)], refuse);
    for request in [FIOSETOWN, SIOCSPGRP] {
        filter.when(libc::SYS_ioctl, [command(request)], refuse);
    }
    // A terminal makes its foreground group the owner. That can be the init's, which blocks the rest.
    for signal in [libc::SIGKILL, libc::SIGSTOP] {
        filter.when(libc::SYS_fcntl, [command(F_SETSIG), Test::equals(2, signal as u32)], refuse);
    }
    if shares_terminal {
        let signalling = Test::masked(2, libc::O_ASYNC as u32, libc::O_ASYNC as u32);
        filter.when(libc::SYS_fcntl, [command(libc::F_SETFL as u32), signalling], refuse);
        filter.when(libc::SYS_ioctl, [command(libc::FIOASYNC as u32)], refuse);
    }
}

pub(super) fn handle(call: &Call, tree: ProcessTree) -> Option<Outcome> {
    let [first, second, third, ..] = call.args.map(|it| it as i32);
    // The id is in a register, so the kernel will see the one that was checked.
    let if_own = |id: i32| if tree.holds(id) { Ok(Reply::Continue) } else { Err(Errno::SRCH) };
    Some(match call.number {
        libc::SYS_kill => kill(call, tree, first, second),
        libc::SYS_pidfd_send_signal => kill_by_descriptor(call, tree),
        libc::SYS_fcntl if second == libc::F_SETOWN => match third {
            0 => Ok(Reply::Continue),
            group @ ..0 if group_of(call.thread) == group.checked_neg() => Ok(Reply::Continue),
            owner => if_own(owner.saturating_abs()),
        },
        number if TUNING.contains(&number) || DIRECTED_SIGNALS.contains(&number) => if_own(first),
        number if PRIORITIES.iter().any(|it| it.0 == number) => if_own(second),
        _ => return None,
    })
}

fn kill(call: &Call, tree: ProcessTree, target: i32, signal: i32) -> Outcome {
    let own = Status::of(call.thread)?.number("Tgid:")?;
    let group = target.checked_neg().filter(|group| *group > 1);
    // Neither of these can pass to another process while the caller waits.
    if target == own || target == 0 || group.is_some() && group == group_of(own) {
        return Ok(Reply::Continue);
    }
    if target > 0 {
        return send(tree, Status::of(target).or(Err(Errno::SRCH))?.number("Tgid:")?, signal);
    }
    let is_meant = |id: &i32| if target == -1 { *id != own } else { group_of(*id) == group };
    let members = tree.members().into_iter().filter(is_meant);
    members.map(|id| send(tree, id, signal)).reduce(Result::or).unwrap_or(Err(Errno::SRCH))
}

/// Another thread can put another process behind the descriptor, so the call cannot continue.
fn kill_by_descriptor(call: &Call, tree: ProcessTree) -> Outcome {
    let [fd, signal, _, flags, ..] = call.args.map(|it| it as i32);
    if flags != 0 {
        return Err(Errno::INVAL);
    }
    let about = Status::read(&format!("/proc/{}/fdinfo/{fd}", call.thread));
    send(tree, about.and_then(|it| it.number("Pid:")).or(Err(Errno::BADF))?, signal)
}

/// The pidfd comes first: if the id passes to another process after that, nothing is signalled.
fn send(tree: ProcessTree, process: i32, signal: i32) -> Outcome {
    let id = Pid::from_raw(process.max(0)).ok_or(Errno::SRCH)?;
    let pidfd = pidfd_open(id, PidfdFlags::empty())?;
    if !tree.holds(process) {
        return Err(Errno::SRCH);
    }
    send_signal(pidfd.as_fd(), signal).and(DONE)
}

fn group_of(id: i32) -> Option<i32> {
    getpgid(Some(Pid::from_raw(id)?)).ok().map(|group| group.as_raw_nonzero().get())
}
