//! A network namespace with only a loopback interface, for a backend that makes none.

#![allow(unsafe_code)]

use std::fs::File;
use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// While this lives, the calling thread and all that it starts have no route to another host.
pub struct OwnNetwork {
    before: File,
}

impl OwnNetwork {
    /// Returns `None` without `CAP_SYS_ADMIN`.
    pub fn enter() -> Option<Self> {
        let before = File::open("/proc/thread-self/ns/net").expect("this thread's namespace");
        // SAFETY: the call is passed no pointer.
        (unsafe { libc::unshare(libc::CLONE_NEWNET) } == 0).then_some(())?;
        let socket = UdpSocket::bind("0.0.0.0:0").expect("a socket");
        let mut request = [0_u8; size_of::<libc::ifreq>()];
        request[..2].copy_from_slice(b"lo");
        request[libc::IFNAMSIZ..][..2].copy_from_slice(&(libc::IFF_UP as u16).to_ne_bytes());
        // SAFETY: `request` has the size of an `ifreq`.
        let result = unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) };
        assert_eq!(result, 0, "the loopback interface did not come up");
        Some(Self { before })
    }
}

impl Drop for OwnNetwork {
    fn drop(&mut self) {
        move_into_link_name_space(self.before.as_fd(), Some(LinkNameSpaceType::Network))
            .expect("the earlier namespace");
    }
}
