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
        configure(&socket, libc::SIOCSIFFLAGS, "lo", &(libc::IFF_UP as u16).to_ne_bytes());
        // With 127.0.0.1 alone, glibc takes the machine to have no IPv4.
        let address = [&(libc::AF_INET as u16).to_ne_bytes()[..], &[0, 0, 127, 0, 1, 1]].concat();
        configure(&socket, libc::SIOCSIFADDR, "lo:1", &address);
        Some(Self { before })
    }
}

fn configure(socket: &UdpSocket, setting: libc::c_ulong, interface: &str, value: &[u8]) {
    let mut request = [0_u8; size_of::<libc::ifreq>()];
    request[..interface.len()].copy_from_slice(interface.as_bytes());
    request[libc::IFNAMSIZ..][..value.len()].copy_from_slice(value);
    // SAFETY: `request` has the size of an `ifreq`.
    let result = unsafe { libc::ioctl(socket.as_raw_fd(), setting as _, &request) };
    assert_eq!(result, 0, "the interface {interface} could not be configured");
}

impl Drop for OwnNetwork {
    fn drop(&mut self) {
        move_into_link_name_space(self.before.as_fd(), Some(LinkNameSpaceType::Network))
            .expect("the earlier namespace");
    }
}
