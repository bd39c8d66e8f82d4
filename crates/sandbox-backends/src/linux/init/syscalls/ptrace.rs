//! The `ptrace` calls that briefly attach to a thread. The thread may exit at any time, so each
//! call tolerates failure.

use super::{Pid, call};
use crate::linux::init::script::Script;
use crate::linux::init::wire::op;

/// What a thread does after a call whose arguments were replaced.
#[derive(Clone, Copy, Debug)]
pub(crate) enum AfterCall {
    /// It takes the result for that of its own call.
    Return = 0,
    /// It makes its own call again.
    Repeat = 1,
}

impl Script {
    pub fn ptrace_seize(&mut self, thread: Pid) {
        let options = libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEEXEC;
        call!(self, SYS_ptrace, libc::PTRACE_SEIZE, thread.0, 0, options).tolerate_all();
    }

    pub fn ptrace_interrupt(&mut self, thread: Pid) {
        call!(self, SYS_ptrace, libc::PTRACE_INTERRUPT, thread.0, 0, 0).tolerate_all();
    }

    /// Waits until the thread has stopped or exited, and leaves it for the init's main loop to
    /// reap.
    pub fn wait_for_stop(&mut self, thread: Pid) {
        let flags = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT | libc::__WALL;
        let information = self.bytes(&[0; size_of::<libc::siginfo_t>()]);
        call!(self, SYS_waitid, libc::P_PID, thread.0, information, flags, 0).tolerate_all();
    }

    /// Sends a signal to one thread. Unlike the calls above, it fails the script.
    pub fn tkill(&mut self, thread: Pid, signal: i32) {
        call!(self, SYS_tkill, thread.0, signal);
    }

    /// Lets a stopped thread restart its system call with the arguments `new` in place of `old`. The
    /// init restores them and detaches once the call has ended.
    pub fn replace_arguments(
        &mut self,
        thread: Pid,
        old: [u64; 4],
        new: [u64; 4],
        after: AfterCall,
    ) {
        let words: Vec<_> = old.into_iter().chain(new).map(Into::into).collect();
        let words = self.struct_of_words(&words);
        self.push(op::REPLACE_ARGUMENTS, &[thread.0, words, (after as u32).into()]);
    }
}
