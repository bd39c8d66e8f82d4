//! Sends signals through a pidfd.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Errno;

/// Unlike rustix's wrapper, this takes any signal number, including 0 and the real-time ones.
pub(crate) fn send_signal(pidfd: BorrowedFd<'_>, signal: c_int) -> Result<(), Errno> {
    let pidfd = pidfd.as_raw_fd();
    // SAFETY: the `siginfo_t` is null, so the kernel reads no memory.
    let result = unsafe { libc::syscall(libc::SYS_pidfd_send_signal, pidfd, signal, 0_usize, 0) };
    super::checked(result).map(drop)
}
