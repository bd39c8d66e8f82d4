//! The file descriptor numbers that datagram sockets get.
//!
//! A seccomp filter cannot tell what a file descriptor refers to. Keeping those sockets at a few
//! numbers lets it report their transfers, and few others.

use std::os::fd::AsFd;

use libc::{F_DUPFD, F_DUPFD_CLOEXEC, c_long};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::Sockets;
use super::table::Socket;
use crate::backends::landlock::Outcome;
use crate::linux::seccomp::{Action, Call, Filter, Reply, Test};
use crate::sys::errno;
use crate::sys::proc_status::descriptor_link;

/// The first number and the size of each range, which is a power of two. The first range holds the
/// highest numbers that `select` and the usual `RLIMIT_NOFILE` allow. The others serve a lower hard
/// limit, and are small because ordinary files get those numbers too.
const RANGES: [(u32, u32); 5] = [(896, 128), (480, 16), (240, 8), (96, 4), (56, 2)];

/// Reports a call if its first argument is a reserved number, and `tests` hold.
pub(super) fn report(filter: &mut Filter, syscall: c_long, tests: &[Test]) {
    for (first, size) in RANGES {
        let is_reserved = Test::masked(0, !(size - 1), first);
        filter.when(syscall, [tests, &[is_reserved]].concat(), Action::Notify);
    }
}

pub(super) fn report_duplication(filter: &mut Filter) {
    report(filter, libc::SYS_dup, &[]);
    for command in [F_DUPFD, F_DUPFD_CLOEXEC] {
        report(filter, libc::SYS_fcntl, &[Test::equals(1, command as u32)]);
    }
}

/// Completes the call with the socket at a reserved number of at least `least`, if one is free.
pub(super) fn install(
    call: &Call,
    socket: &Socket,
    least: u32,
    close_on_exec: bool,
) -> Option<Reply> {
    let is_free = |number: &i32| rustix::fs::lstat(descriptor_link(call.thread, *number)).is_err();
    let give = |(first, size): (u32, u32)| {
        let number = (first.max(least)..first + size).rev().map(|it| it as i32).find(is_free)?;
        call.reply_with_fd(socket.fd.as_fd(), Some(number), close_on_exec).ok()
    };
    let [highest, lower @ ..] = RANGES;
    give(highest)
        .or_else(|| with_raised_fd_limit(call, highest.0 + highest.1, || give(highest)))
        .or_else(|| lower.into_iter().find_map(give))
}

/// Like [`install`], but falls back to the lowest free number, where only `sendto` can send.
pub(super) fn install_anywhere(call: &Call, socket: &Socket, close_on_exec: bool) -> Outcome {
    let lowest = || call.reply_with_fd(socket.fd.as_fd(), None, close_on_exec).map_err(errno);
    install(call, socket, 0, close_on_exec).map_or_else(lowest, Ok)
}

impl Sockets {
    /// Gives the duplicate of a datagram socket a reserved number too. Returns `None` for any call
    /// but `dup` and its `fcntl` forms.
    pub(super) fn duplicate(&self, call: &Call) -> Option<Reply> {
        let command = call.args[1] as i32;
        let (least, close_on_exec) = match call.number {
            libc::SYS_dup => (0, false),
            libc::SYS_fcntl if matches!(command, F_DUPFD | F_DUPFD_CLOEXEC) => {
                (call.args[2] as u32, command == F_DUPFD_CLOEXEC)
            }
            _ => return None,
        };
        let socket = self.table.get(call, call.args[0]).ok().flatten();
        let socket = socket.filter(|it| it.is_receive_only);
        let installed = socket.and_then(|it| install(call, &it, least, close_on_exec));
        Some(installed.unwrap_or(Reply::Continue))
    }
}

/// Runs `work` with the process's soft `RLIMIT_NOFILE` raised to `needed`, if it is lower and the
/// hard limit allows that.
fn with_raised_fd_limit<T>(
    call: &Call,
    needed: u32,
    work: impl FnOnce() -> Option<T>,
) -> Option<T> {
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", call.thread)).ok()?;
    let row = limits.lines().find_map(|line| line.strip_prefix("Max open files"))?;
    let mut values = row.split_whitespace().map(|it| it.parse::<u64>().ok());
    values.next()?.filter(|soft| *soft < needed.into())?;
    let raised = Rlimit { current: Some(needed.into()), maximum: Some(values.next()??) };
    let thread = Pid::from_raw(call.thread).filter(|_| call.is_pending())?;
    let set = |limit| prlimit(Some(thread), Resource::Nofile, limit).ok();
    let before = set(raised)?;
    let result = work();
    // The command has resumed by now, and may have set its own limit.
    set(before).filter(|meanwhile| *meanwhile != raised).and_then(set);
    result
}
