//! Who is at the other end of a Unix socket.

use std::os::unix::net::UnixStream;

#[cfg(target_os = "linux")]
pub(crate) fn pid(socket: &UnixStream) -> Option<i32> {
    super::socket::peer_credentials(socket).ok().map(|it| it.pid()).filter(|pid| *pid != 0)
}

#[cfg(target_os = "macos")]
pub(crate) fn pid(socket: &UnixStream) -> Option<i32> {
    nix::sys::socket::getsockopt(socket, nix::sys::socket::sockopt::LocalPeerPid).ok()
}

/// Returns whether Seatbelt confines a process. An error counts as confined.
#[cfg(target_os = "macos")]
pub(crate) fn is_sandboxed(pid: i32) -> bool {
    unsafe extern "C" {
        fn sandbox_check(pid: libc::pid_t, operation: *const libc::c_char, kind: i32, ...) -> i32;
    }
    // SAFETY: with a null operation and no filter, the call reads no further argument.
    unsafe { sandbox_check(pid, std::ptr::null(), 0) != 0 }
}
