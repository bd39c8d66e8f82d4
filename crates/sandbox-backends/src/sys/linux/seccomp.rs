//! The kernel's interface for seccomp user notification, as in seccomp_unotify(2).

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use libc::{seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// From Linux 5.19: once the supervisor has received a call, only a fatal signal interrupts it.
pub(crate) const WAIT_KILLABLE_RECV: libc::c_ulong = 1 << 5;

pub(crate) fn supports_killable_wait() -> bool {
    static IS_SUPPORTED: OnceLock<bool> = OnceLock::new();
    *IS_SUPPORTED.get_or_init(|| listener_errno(WAIT_KILLABLE_RECV) == Some(libc::EFAULT))
}

/// Returns whether an outer filter keeps this process from having a listener of its own.
pub(crate) fn refuses_listeners() -> bool {
    listener_errno(0) == Some(libc::EBUSY)
}

/// Asks for a listener with a null program, which fails with `EFAULT` if the flags are accepted.
fn listener_errno(flags: libc::c_ulong) -> Option<i32> {
    let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // SAFETY: the program is null, so nothing is installed.
    unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, 0_usize) };
    io::Error::last_os_error().raw_os_error()
}

/// The file descriptor on which a filter's notifications arrive. It is readable while a call waits,
/// and hangs up when no process is left under the filter.
pub(crate) struct Listener(OwnedFd);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        Self(fd)
    }

    /// From Linux 6.6 the calling thread and the supervisor can hand one CPU back and forth, which
    /// saves waking another CPU for each call. An older kernel ignores this.
    pub fn set_sync_wake_up(&self, enabled: bool) {
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(self.0.as_raw_fd(), SET_FLAGS, u64::from(enabled)) };
    }

    /// Waits for a notification. Fails if the notifying call is interrupted in the meantime.
    pub fn receive(&self) -> io::Result<seccomp_notif> {
        // SAFETY: all zeros is a valid `seccomp_notif`, and the only one that the kernel accepts.
        let mut notification: seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request writes a `seccomp_notif`.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notification) }?;
        Ok(notification)
    }

    /// Returns whether the thread of this notification is still waiting for its reply.
    pub fn is_valid(&self, mut id: u64) -> bool {
        // SAFETY: the request reads a `u64`.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.is_ok()
    }

    /// Returns whether no process is left under the filter.
    pub fn has_hung_up(&self) -> bool {
        let mut fds = [PollFd::new(self, PollFlags::empty())];
        poll(&mut fds, Some(&Timespec::default())).is_ok()
            && fds[0].revents().contains(PollFlags::HUP)
    }

    /// Installs a file descriptor in the waiting thread, and returns its number there.
    pub fn add_fd(&self, mut request: seccomp_notif_addfd) -> io::Result<i32> {
        // SAFETY: the request reads a `seccomp_notif_addfd`.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
    }

    pub fn send(&self, mut response: seccomp_notif_resp) -> io::Result<()> {
        // SAFETY: the request reads a `seccomp_notif_resp`.
        unsafe { self.ioctl(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) }.map(drop)
    }

    /// # Safety
    /// `T` must be the structure that `request` takes.
    unsafe fn ioctl<T>(&self, request: libc::Ioctl, argument: &mut T) -> io::Result<i32> {
        // SAFETY: the caller pairs the request with its structure, which lives through the call.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) } {
            -1 => Err(io::Error::last_os_error()),
            result => Ok(result),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
