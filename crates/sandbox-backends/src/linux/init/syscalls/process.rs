//! Calls on a process's session, streams, namespaces and resources.

use nix::sched::CloneFlags;
use rustix::thread::CpuSet;

use super::{Pid, call};
use crate::Signal;
use crate::linux::init::script::{AddedOp, Fd, Script};

#[derive(Clone, Copy, Debug)]
pub(crate) enum StdStream {
    Input,
    Output,
    Error,
}

impl Script {
    /// `dup3`, which leaves the stream open across the exec.
    pub fn set_stream(&mut self, stream: StdStream, fd: Fd) {
        call!(self, SYS_dup3, fd, stream as i32, 0);
    }

    pub fn setsid(&mut self) -> AddedOp<'_> {
        call!(self, SYS_setsid)
    }

    /// `setpgid(0, 0)`.
    pub fn new_process_group(&mut self) {
        call!(self, SYS_setpgid, 0, 0);
    }

    pub fn getpid(&mut self) -> Pid {
        Pid(self.call_for_result(libc::SYS_getpid, &[]))
    }

    pub fn set_controlling_terminal(&mut self, terminal: Fd) {
        call!(self, SYS_ioctl, terminal, libc::TIOCSCTTY, 0);
    }

    pub fn tcsetpgrp(&mut self, terminal: Fd, group: Pid) -> AddedOp<'_> {
        call!(self, SYS_ioctl, terminal, libc::TIOCSPGRP, self.struct_of_words(&[group.0]))
    }

    pub fn kill(&mut self, target: Pid, signal: Signal) -> AddedOp<'_> {
        call!(self, SYS_kill, target.0, signal.number())
    }

    pub fn unshare(&mut self, namespaces: CloneFlags) {
        call!(self, SYS_unshare, namespaces.bits());
    }

    pub fn sched_setaffinity(&mut self, cpus: impl IntoIterator<Item = usize>) {
        let mut mask = [0_u8; CpuSet::MAX_CPU / 8];
        cpus.into_iter().for_each(|cpu| mask[cpu / 8] |= 1 << (cpu % 8));
        call!(self, SYS_sched_setaffinity, 0, mask.len(), self.bytes(&mask));
    }

    /// Sets the soft and the hard `RLIMIT_NPROC`.
    pub fn set_process_rlimit(&mut self, limit: u64) {
        let limits = self.struct_of_words(&[limit.into(), limit.into()]);
        call!(self, SYS_prlimit64, 0, libc::RLIMIT_NPROC, limits, 0);
    }

    /// Exits with status 0.
    pub fn exit(&mut self) {
        call!(self, SYS_exit_group, 0);
    }
}
