//! The `ptrace` calls that briefly attach to a thread. The thread may exit at any time, so each
//! call tolerates failure.

use super::{Pid, call};
use crate::linux::init::script::Script;

impl Script {
    pub fn ptrace_seize(&mut self, thread: Pid) {
        call!(self, SYS_ptrace, libc::PTRACE_SEIZE, thread.0, 0, 0).tolerate_all();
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

    /// Sets the registers that hold the first two arguments of a system call.
    pub fn ptrace_set_arguments(&mut self, thread: Pid, values: [u64; 2]) {
        if cfg!(target_arch = "x86_64") {
            const RDI_AND_RSI: [usize; 2] = [14 * 8, 13 * 8];
            for (register, value) in RDI_AND_RSI.into_iter().zip(values) {
                call!(self, SYS_ptrace, libc::PTRACE_POKEUSER, thread.0, register, value)
                    .tolerate_all();
            }
        } else {
            const NT_PRSTATUS: usize = 1;
            let registers = self.struct_of_words(&values.map(Into::into));
            let vector = self.struct_of_words(&[registers, size_of_val(&values).into()]);
            call!(self, SYS_ptrace, libc::PTRACE_SETREGSET, thread.0, NT_PRSTATUS, vector)
                .tolerate_all();
        }
    }

    pub fn ptrace_detach(&mut self, thread: Pid) {
        call!(self, SYS_ptrace, libc::PTRACE_DETACH, thread.0, 0, 0).tolerate_all();
    }
}
