//! Blocks SIGPIPE on the caller's thread during a call. A Rust program ignores that signal, but a C
//! program is killed by it. The library's own threads block it themselves.

use std::mem::zeroed;
use std::ptr::null_mut;

/// While this guard exists, a write to a broken pipe on this thread fails with `EPIPE` and kills
/// nothing.
pub(crate) struct SigpipeGuard {
    was_blocked: bool,
    was_pending: bool,
}

impl SigpipeGuard {
    pub fn new() -> Self {
        // SAFETY: the sets are plain data, and each is written before it is read.
        unsafe {
            let (mut blocked, mut pending) = (zeroed(), zeroed());
            libc::pthread_sigmask(libc::SIG_BLOCK, &sigpipe_set(), &mut blocked);
            libc::sigpending(&mut pending);
            let holds = |set| libc::sigismember(set, libc::SIGPIPE) == 1;
            Self { was_blocked: holds(&blocked), was_pending: holds(&pending) }
        }
    }
}

impl Drop for SigpipeGuard {
    fn drop(&mut self) {
        // SAFETY: the set and the zero timeout outlive the calls, which only read them.
        unsafe {
            // This discards a SIGPIPE that the call raised. One that was already pending belongs to
            // the host program.
            if !self.was_pending {
                libc::sigtimedwait(&sigpipe_set(), null_mut(), &zeroed());
            }
            if !self.was_blocked {
                libc::pthread_sigmask(libc::SIG_UNBLOCK, &sigpipe_set(), null_mut());
            }
        }
    }
}

fn sigpipe_set() -> libc::sigset_t {
    // SAFETY: the set is plain data, which `sigemptyset` initializes.
    unsafe {
        let mut set = zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGPIPE);
        set
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    #[test]
    fn a_broken_pipe_does_not_end_a_host_with_the_default_action() {
        // SAFETY: no handler is installed, and no other test here writes to a pipe.
        let before = unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let (_, mut writer) = std::io::pipe().unwrap();
        let guard = super::SigpipeGuard::new();
        assert_eq!(writer.write(b"x").unwrap_err().kind(), std::io::ErrorKind::BrokenPipe);
        drop(guard);
        assert!(!super::SigpipeGuard::new().was_blocked);
        // SAFETY: this restores the disposition that was in place before.
        unsafe { libc::signal(libc::SIGPIPE, before) };
    }
}
