//! Keeps the Almquist shells from failing in a call that waits for the supervisor.
//!
//! A signal can interrupt such a call. These shells install their `SIGCHLD` handler without
//! `SA_RESTART`, and do not expect `EINTR` from `fork` or `stat`, so one pipeline in a few dozen
//! would fail. The supervisor therefore adds `SA_RESTART`. It changes only the copy of the
//! `sigaction` that the C library passes to the kernel.

use super::{Action, Call, Filter, Test};

const SHELLS: [&str; 4] = ["dash", "ash", "busybox", "sh"];

impl Filter {
    /// Intercepts `rt_sigaction` for `SIGCHLD`. A filter needs this if it intercepts calls that
    /// normally cannot be interrupted.
    pub fn restart_in_shells(&mut self) {
        let no_action = [false, true].map(|high_half| Test { high_half, ..Test::equals(1, 0) });
        let for_children = vec![Test::equals(0, libc::SIGCHLD as u32)];
        self.rule(libc::SYS_rt_sigaction).cases =
            vec![(no_action.into(), Action::Allow), (for_children, Action::Notify)];
    }
}

/// Adds `SA_RESTART` to a shell's intercepted `rt_sigaction`, which then continues.
pub(super) fn add_sa_restart(call: &Call) -> Option<()> {
    let program = std::fs::read_link(format!("/proc/{}/exe", call.thread)).ok()?;
    SHELLS.contains(&program.file_name()?.to_str()?).then_some(())?;
    // The flags follow the handler's address.
    let (at, mut flags) = (call.args[1].checked_add(8)?, [0; 8]);
    call.read(at, &mut flags).ok().filter(|read| *read == flags.len())?;
    call.write(at, &(u64::from_ne_bytes(flags) | libc::SA_RESTART as u64).to_ne_bytes()).ok()
}
