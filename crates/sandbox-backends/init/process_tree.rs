//! Reaps, signals and kills the init's descendants.

use crate::channel;
use crate::sys::{self, address, call};
use crate::wire::event;

const WNOHANG: usize = 1;
const WUNTRACED: usize = 2;
const ALL_CHILDREN: usize = 0x4000_0000;

fn wait(flags: usize) -> (isize, u32) {
    let mut status = 0_u32;
    let args = [usize::MAX, address(&mut status), flags | ALL_CHILDREN];
    // SAFETY: `status` is writable.
    (unsafe { call(sys::WAIT4, args) }, status)
}

/// Reaps every child that has exited, and returns the command's wait status if it is one of them.
pub fn reap(command: isize) -> Option<u32> {
    let mut ended = None;
    loop {
        match wait(WNOHANG | WUNTRACED) {
            (..=0, _) => return ended,
            (pid, _) if pid != command => {}
            (_, status) if status & 0xff == 0x7f => {
                channel::send(event::STOPPED, [u64::from(status >> 8 & 0xff), 0, 0, 0]);
            }
            (_, status) => ended = Some(status),
        }
    }
}

/// Returns whether the init has any child left.
pub fn has_children() -> bool {
    // `WNOWAIT` leaves the child unreaped. The call passes no `siginfo_t`, since it needs no
    // status.
    const WEXITED_WNOWAIT: usize = 4 | 0x0100_0000;
    // SAFETY: the call is passed no pointer.
    unsafe { call(sys::WAITID, [0, 0, 0, WEXITED_WNOWAIT | WNOHANG | ALL_CHILDREN]) >= 0 }
}

pub fn signal(signal: usize) {
    // SAFETY: the call is passed no pointer.
    if unsafe { call(sys::GETPID, []) } == 1 {
        // This is the init of a PID namespace, so every process that it can see is in the sandbox.
        return sys::kill(-1, signal);
    }
    // The id of an unreaped child cannot be reused, and neither can that of a group that it leads.
    for_each_child(|pid| {
        // SAFETY: the call is passed no pointer.
        if unsafe { call(sys::KILL, [-pid as usize, signal]) } < 0 || signal == sys::SIGKILL {
            sys::kill(pid, signal);
        }
    });
}

fn for_each_child(visit: impl Fn(isize)) {
    let path = c"/proc/thread-self/children".as_ptr() as usize;
    // SAFETY: `path` points to a C string literal.
    let fd = unsafe { call(sys::OPENAT, [0, path, sys::CLOEXEC]) } as usize;
    let (mut buffer, mut pid) = ([0; 512], 0);
    while let read @ 1.. = sys::read(fd, &mut buffer) {
        for byte in buffer.iter().take(read as usize) {
            if byte.is_ascii_digit() {
                pid = pid * 10 + isize::from(byte - b'0');
            } else if pid > 1 {
                visit(core::mem::take(&mut pid));
            }
        }
    }
    sys::close(fd);
}

/// Kills and reaps the whole process tree, sends `EXITED`, and exits.
pub fn kill_all_and_exit(command: isize, mut status: Option<u32>) -> ! {
    let mut survivors = 0;
    // The children of a killed process are reparented to the init, so each round kills one more
    // level.
    loop {
        let mut reaped = wait(WNOHANG);
        if reaped.0 == 0 {
            signal(sys::SIGKILL);
            reaped = wait(0);
        }
        match reaped {
            (sys::EINTR, _) => {}
            (..0, _) => break,
            (pid, reaped) if pid == command => status = status.or(Some(reaped)),
            _ => survivors += 1,
        }
    }
    const RUSAGE_CHILDREN: usize = usize::MAX;
    let mut usage = [0_u64; 18];
    // SAFETY: `usage` has the size of a `rusage`.
    unsafe { call(sys::GETRUSAGE, [RUSAGE_CHILDREN, address(&mut usage)]) };
    let cpu_micros = (usage[0] + usage[2]) * 1_000_000 + usage[1] + usage[3];
    let status = status.unwrap_or(sys::SIGKILL as u32);
    channel::send(event::EXITED, [status.into(), cpu_micros, usage[4], survivors]);
    channel::wait_for_release();
    sys::exit(0)
}
