//! Restarts the system call of a thread that a debugger or `strace` is tracing.
//!
//! A thread can have only one tracer, so that tracer must change its registers. The supervisor
//! interrupts the call with a signal that is ignored by default, which stops the thread. When the
//! tracer resumes it, the init has the tracer make a `PTRACE_POKEUSER` for each argument first.
//!
//! The thread keeps the changed registers after the call. Only x86-64 has `PTRACE_POKEUSER`.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;

use super::Files;
use super::restart::{Arguments, CallState};
use crate::linux::init::syscalls::AfterCall;
use crate::linux::init::{Pid, Script};
use crate::linux::seccomp::{Action, Call, Filter, Reply, Test};
use crate::sys::proc_status::Status;

const IS_SUPPORTED: bool = cfg!(target_arch = "x86_64");
/// Debuggers pass this signal on without stopping.
const SIGNAL: i32 = libc::SIGURG;
/// The offsets of `rdi`, `rsi`, `rdx` and `r10` in `struct user`.
const ARGUMENT_REGISTERS: Arguments = [14 * 8, 13 * 8, 12 * 8, 7 * 8];
const MAX_EDITS: usize = 256;
/// How often one call is interrupted for a tracer that drops the signal.
const MAX_ATTEMPTS: u32 = 4;

/// Reports the `ptrace` calls that resume a thread with the signal.
pub(super) fn add_filter_rules(filter: &mut Filter) {
    let requests = [libc::PTRACE_CONT, libc::PTRACE_SYSCALL, libc::PTRACE_SINGLESTEP];
    for request in requests.into_iter().filter(|_| IS_SUPPORTED) {
        let tests = [Test::equals(0, request as _), Test::equals(3, SIGNAL as u32)];
        filter.when(libc::SYS_ptrace, tests, Action::Notify);
    }
}

/// The changes that wait for a tracer, oldest first.
#[derive(Default)]
pub(super) struct TraceeEdits(VecDeque<Edit>);

struct Edit {
    thread: i32,
    interrupted: CallState,
    wanted: Arguments,
    attempts: u32,
}

impl TraceeEdits {
    fn take(&mut self, thread: i32) -> Option<Edit> {
        self.0.remove(self.0.iter().position(|edit| edit.thread == thread)?)
    }

    fn put(&mut self, edit: Edit) {
        if self.0.len() == MAX_EDITS {
            self.0.pop_front();
        }
        self.0.push_back(edit);
    }
}

impl Files {
    /// Interrupts the call, so that its thread stops for its tracer.
    pub(super) fn restart_traced(&mut self, call: &Call, wanted: Arguments) -> Option<Reply> {
        let (thread, status) = (call.thread, Status::whole(call.thread).ok()?);
        let tracer = status.number("TracerPid:").ok().filter(|it| self.tree.contains(*it))?;
        let interrupted = CallState::of_caller(call)?;
        let earlier = self.tracee_edits.take(thread).filter(|it| it.interrupted == interrupted);
        let attempts = earlier.map_or(0, |it| it.attempts) + 1;
        // After `vfork` a tracer cannot run until its child has called `execve`.
        let is_stuck = || shares_memory(call, tracer, interrupted.stack_pointer) != Some(false);
        if !IS_SUPPORTED || attempts > MAX_ATTEMPTS || status.blocks(SIGNAL) || is_stuck() {
            return None;
        }
        let mut script = Script::new();
        script.step("interrupt a traced thread");
        script.tkill(Pid::from_raw(thread), SIGNAL);
        self.init.run(script).ok()?;
        self.tracee_edits.put(Edit { thread, interrupted, wanted, attempts });
        Some(Reply::RESTART_ALWAYS)
    }

    /// Handles a tracer's call that resumes a thread. Returns `None` once nothing is left to change.
    pub(super) fn edit_tracee(&mut self, call: &Call) -> Option<Reply> {
        let edit = self.tracee_edits.take(call.args[1] as i32)?;
        let Edit { thread, interrupted, wanted, .. } = edit;
        let now = CallState::of(thread)?;
        let index = (0..wanted.len()).find(|at| now.arguments[*at] != wanted[*at])?;
        self.tracee_edits.put(edit);
        // The thread may have stopped elsewhere, such as in the handler of another signal.
        (CallState { arguments: interrupted.arguments, ..now } == interrupted).then_some(())?;
        let request = libc::PTRACE_POKEUSER as u64;
        let poke = [request, thread as u64, ARGUMENT_REGISTERS[index], wanted[index]];
        let is_own_tracee = Status::of(thread).ok()?.number("TracerPid:") == Ok(call.thread);
        is_own_tracee.then(|| self.restart_untraced(call, poke, AfterCall::Repeat))?
    }
}

/// Returns whether `other` sees a word that is written to the caller's memory. The word is below
/// the stack pointer, in the part that a restart uses, and is put back. Containers forbid `kcmp`.
fn shares_memory(call: &Call, other: i32, stack_pointer: u64) -> Option<bool> {
    let (address, mark) = (stack_pointer.checked_sub(256)?, crate::sys::random().to_ne_bytes());
    let memory = File::open(format!("/proc/{other}/mem")).ok()?;
    let (before, mut seen) = (call.read_exactly(address, mark.len()).ok()?, [0; 8]);
    call.write(address, &mark).ok()?;
    let is_shared = memory.read_exact_at(&mut seen, address).is_ok() && seen == mark;
    call.write(address, &before).ok().and(Some(is_shared))
}
