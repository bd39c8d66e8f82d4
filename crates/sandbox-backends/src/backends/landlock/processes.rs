//! Stops the command from acting on processes outside the sandbox, and especially on its init.
//!
//! Landlock itself denies everything that needs ptrace access and, from ABI 6, signals too.

use std::os::fd::AsFd;

use libc::{EPERM, c_long};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, getpgid, pidfd_open};

use super::process_tree::ProcessTree;
use super::{Outcome, SUCCESS};
use crate::linux::landlock::ABI_SCOPES;
use crate::linux::seccomp::{Action, Call, Filter, Reply, Test};
use crate::sys::pidfd::send_signal;
use crate::sys::proc_status::Status;

/// These calls adjust the process or thread in their first argument, where 0 means the caller.
const SCHEDULING_AND_LIMIT_CALLS: &[c_long] = &[
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setscheduler,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setattr,
];

/// These calls take a target type and then an ID. Each is listed with the type that means one
/// process; the next value means a process group.
const PRIORITY_CALLS: [(c_long, u32); 2] = [(libc::SYS_setpriority, 0), (libc::SYS_ioprio_set, 1)];

/// These calls signal the process or thread in their first argument, or a thread of that process.
const DIRECTED_SIGNALS: &[c_long] =
    &[libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];

const F_SETSIG: u32 = 10;
const F_SETOWN_EX: u32 = 15;
const FIOSETOWN: u32 = 0x8901;
const SIOCSPGRP: u32 = 0x8902;

/// `shares_terminal` is true if one of the command's standard streams is a host terminal.
pub(super) fn add_filter_rules(
    filter: &mut Filter,
    tree: ProcessTree,
    abi: u32,
    shares_terminal: bool,
) {
    let refuse = Action::Errno(EPERM);
    for number in SCHEDULING_AND_LIMIT_CALLS {
        filter.when(*number, [Test::equals(0, 0)], Action::Allow).otherwise = Action::Notify;
    }
    for (number, process) in PRIORITY_CALLS {
        for own in [process, process + 1] {
            filter.when(number, [Test::equals(0, own), Test::equals(1, 0)], Action::Allow);
        }
        filter.when(number, [Test::equals(0, process)], Action::Notify).otherwise = refuse;
    }
    // No process may join the init's group, so the sandbox's groups contain only its own processes.
    filter.when(libc::SYS_setpgid, [Test::equals(1, tree.init as u32)], refuse);
    if abi >= ABI_SCOPES {
        return;
    }

    filter.when(libc::SYS_kill, [Test::equals(0, 0)], Action::Allow).otherwise = Action::Notify;
    for number in DIRECTED_SIGNALS.iter().chain(&[libc::SYS_pidfd_send_signal]) {
        filter.rule(*number).otherwise = Action::Notify;
    }
    // The owner of a file descriptor (`F_SETOWN`) is signalled when it becomes ready.
    let command = |command: u32| Test::equals(1, command);
    filter.when(libc::SYS_fcntl, [command(libc::F_SETOWN as u32)], Action::Notify);
    filter.when(libc::SYS_fcntl, [command(F_SETOWN_EX)], refuse);
    for request in [FIOSETOWN, SIOCSPGRP] {
        filter.when(libc::SYS_ioctl, [command(request)], refuse);
    }
    // A terminal makes its foreground process group the owner. That can be the init's group, and
    // the init blocks all signals but these two.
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
    // The ID is passed in a register, so it cannot change after this check.
    let continue_if_inside =
        |id: i32| if tree.contains(id) { Ok(Reply::Continue) } else { Err(Errno::SRCH) };
    Some(match call.number {
        libc::SYS_kill => kill(call, tree, first, second),
        libc::SYS_pidfd_send_signal => kill_by_pidfd(call, tree),
        libc::SYS_fcntl if second == libc::F_SETOWN => match third {
            0 => Ok(Reply::Continue),
            group @ ..0 if group_of(call.thread) == group.checked_neg() => Ok(Reply::Continue),
            owner => continue_if_inside(owner.saturating_abs()),
        },
        number
            if SCHEDULING_AND_LIMIT_CALLS.contains(&number)
                || DIRECTED_SIGNALS.contains(&number) =>
        {
            continue_if_inside(first)
        }
        number if PRIORITY_CALLS.iter().any(|it| it.0 == number) => continue_if_inside(second),
        _ => return None,
    })
}

fn kill(call: &Call, tree: ProcessTree, target: i32, signal: i32) -> Outcome {
    let own = Status::of(call.thread)?.number("Tgid:")?;
    let group = target.checked_neg().filter(|group| *group > 1);
    // The caller's PID and process group ID cannot be reused while it waits in this call.
    if target == own || target == 0 || group.is_some() && group == group_of(own) {
        return Ok(Reply::Continue);
    }
    if target > 0 {
        return signal_if_inside(
            tree,
            Status::of(target).or(Err(Errno::SRCH))?.number("Tgid:")?,
            signal,
        );
    }
    let is_target = |id: &i32| if target == -1 { *id != own } else { group_of(*id) == group };
    let members = tree.members().into_iter().filter(is_target);
    members
        .map(|id| signal_if_inside(tree, id, signal))
        .reduce(Result::or)
        .unwrap_or(Err(Errno::SRCH))
}

/// Emulates `pidfd_send_signal`. The call cannot continue, because another thread could replace the
/// file descriptor after the check.
fn kill_by_pidfd(call: &Call, tree: ProcessTree) -> Outcome {
    let [fd, signal, _, flags, ..] = call.args.map(|it| it as i32);
    if flags != 0 {
        return Err(Errno::INVAL);
    }
    let fdinfo = Status::read(&format!("/proc/{}/fdinfo/{fd}", call.thread));
    signal_if_inside(tree, fdinfo.and_then(|it| it.number("Pid:")).or(Err(Errno::BADF))?, signal)
}

/// Opens the pidfd before the check, so that no other process is signalled if the PID is reused.
fn signal_if_inside(tree: ProcessTree, process: i32, signal: i32) -> Outcome {
    let id = Pid::from_raw(process.max(0)).ok_or(Errno::SRCH)?;
    let pidfd = pidfd_open(id, PidfdFlags::empty())?;
    if !tree.contains(process) {
        return Err(Errno::SRCH);
    }
    send_signal(pidfd.as_fd(), signal).and(SUCCESS)
}

fn group_of(id: i32) -> Option<i32> {
    getpgid(Some(Pid::from_raw(id)?)).ok().map(|group| group.as_raw_nonzero().get())
}
