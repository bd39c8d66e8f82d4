//! Restarts a thread's system call with other arguments.
//!
//! No other process can make a `chdir` or an `execve` for the thread, and the real path is longer
//! than the one that it gave. The new path is therefore written below the thread's stack pointer,
//! and the init attaches with ptrace to point the argument at it for that one call. The init does
//! this because a tracer receives `SIGCHLD`. The restarted call is checked like any other.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::Files;
use crate::linux::init::syscalls::AfterCall;
use crate::linux::init::{Fd, Pid, Script};
use crate::linux::seccomp::{Call, Reply};

/// The number of bytes below the stack pointer that a function may use without moving it.
const RED_ZONE: u64 = 128;
/// The most that is written below the stack pointer. Some runtimes have stacks of a few kilobytes.
const MAX_STACK_BYTES: u64 = 1024;
/// The same for the main thread's stack, which holds nothing below the stack pointer.
pub(super) const MAX_MAIN_STACK_BYTES: u64 = 64 << 10;

const MAX_WAIT_FOR_SLEEP: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_micros(50);

/// The first arguments of a system call, which are all that a restart can change.
pub(super) type Arguments = [u64; 4];

pub(super) fn arguments_of(call: &Call) -> Arguments {
    std::array::from_fn(|index| call.args[index])
}

impl Files {
    /// Restarts the call with `path` as its argument at `index`.
    pub(super) fn restart_with_path(
        &mut self,
        call: &Call,
        index: usize,
        path: &Path,
    ) -> Option<Reply> {
        let mut arguments = arguments_of(call);
        arguments[index] = BelowStack::of(call)?.push_c_string(path.as_os_str())?;
        self.restart(call, arguments)
    }

    /// Returns `None` if the host forbids ptrace, or the thread has a tracer that cannot help.
    pub(super) fn restart(&mut self, call: &Call, arguments: Arguments) -> Option<Reply> {
        self.restart_untraced(call, arguments, AfterCall::Return)
            .or_else(|| self.restart_traced(call, arguments))
    }

    pub(super) fn restart_untraced(
        &self,
        call: &Call,
        arguments: Arguments,
        after: AfterCall,
    ) -> Option<Reply> {
        let (mut script, thread, listener) =
            (Script::new(), Pid::from_raw(call.thread), Fd::received(0));
        script.step("restart a system call with other arguments");
        script.ptrace_seize(thread);
        script.if_succeeded(|script| {
            script.ptrace_interrupt(thread);
            script.seccomp_restart_call(listener, call.id).tolerate_all();
            script.wait_for_stop(thread);
            script.replace_arguments(thread, arguments_of(call), arguments, after);
        });
        script.close(listener).tolerate_all();
        self.init.run_with(script, &[call.listener()]).ok()?;
        (!call.is_pending()).then_some(Reply::Taken)
    }
}

/// What `/proc/PID/syscall` shows of a thread that is blocked or stopped in a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CallState {
    pub number: libc::c_long,
    pub arguments: Arguments,
    pub stack_pointer: u64,
}

impl CallState {
    /// A caller shows as running until it has gone to sleep, and whenever a signal wakes it.
    pub fn of_caller(call: &Call) -> Option<Self> {
        let deadline = Instant::now() + MAX_WAIT_FOR_SLEEP;
        loop {
            let text = Self::read(call.thread)?;
            if text != "running\n" || !call.is_pending() || Instant::now() > deadline {
                return Self::parse(&text);
            }
            sleep(RETRY_INTERVAL);
        }
    }

    pub fn of(thread: i32) -> Option<Self> {
        Self::parse(&Self::read(thread)?)
    }

    fn read(thread: i32) -> Option<String> {
        std::fs::read_to_string(format!("/proc/{thread}/syscall")).ok()
    }

    fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split_whitespace();
        let number = fields.next()?.parse().ok()?;
        let word = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
        let words = fields.map(word).collect::<Option<Vec<_>>>()?;
        Some(Self { number, arguments: *words.first_chunk()?, stack_pointer: *words.get(6)? })
    }
}

/// The unused memory below a thread's stack pointer.
pub(super) struct BelowStack<'a> {
    call: &'a Call,
    top: u64,
    used: u64,
    limit: u64,
}

impl<'a> BelowStack<'a> {
    pub fn of(call: &'a Call) -> Option<Self> {
        let top = CallState::of_caller(call)?.stack_pointer.checked_sub(RED_ZONE)?;
        Some(Self { call, top, used: 0, limit: MAX_STACK_BYTES })
    }

    pub fn push(&mut self, bytes: &[u8]) -> Option<u64> {
        self.used += (bytes.len() as u64).next_multiple_of(8);
        if self.used > self.limit && self.is_main_stack() == Some(true) {
            self.limit = MAX_MAIN_STACK_BYTES;
        }
        let address = self.top.checked_sub(self.used).filter(|_| self.used <= self.limit)?;
        self.call.write(address, bytes).ok().and(Some(address))
    }

    pub fn push_c_string(&mut self, string: &OsStr) -> Option<u64> {
        self.push(&[string.as_bytes(), &[0]].concat())
    }

    fn is_main_stack(&self) -> Option<bool> {
        let maps = std::fs::read(format!("/proc/{}/maps", self.call.thread)).ok()?;
        let row = maps.split(|byte| *byte == b'\n').rfind(|row| row.ends_with(b" [stack]"))?;
        let (start, end) = str::from_utf8(row).ok()?.split(' ').next()?.split_once('-')?;
        let address = |text| u64::from_str_radix(text, 16).ok();
        Some((address(start)?..address(end)?).contains(&self.top))
    }
}
