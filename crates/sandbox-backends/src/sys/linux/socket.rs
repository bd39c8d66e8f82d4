//! Socket calls that rustix lacks. Its credentials cannot hold the process id 0.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use nix::sys::socket::{UnixCredentials, getsockopt, setsockopt, sockopt};

/// Reads `SO_PEERCRED`. The process id is 0 for a peer outside this PID namespace.
pub(crate) fn peer_credentials(socket: &impl AsFd) -> io::Result<UnixCredentials> {
    Ok(getsockopt(socket, sockopt::PeerCredentials)?)
}

/// Waits for data on a socket that has `SO_PASSCRED`, and returns who wrote it, without taking it.
/// The process id is 0 for a writer outside this PID namespace.
pub(crate) fn peek_sender(socket: &impl AsFd) -> Option<UnixCredentials> {
    /// The credentials come first, and leave no room for file descriptors.
    #[repr(C)]
    struct Control(libc::cmsghdr, libc::ucred);

    // SAFETY: all zeros is valid for both, since they hold only integers and pointers.
    let (mut message, mut control): (libc::msghdr, Control) = unsafe { std::mem::zeroed() };
    message.msg_control = (&raw mut control).cast();
    message.msg_controllen = size_of::<Control>() as _;
    let mut byte = 0_u8;
    let mut buffer = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    (message.msg_iov, message.msg_iovlen) = (&raw mut buffer, 1);
    let flags = libc::MSG_PEEK | libc::MSG_CMSG_CLOEXEC;
    // SAFETY: `message` points only to these locals, each writable for the length that it states.
    let read = unsafe { libc::recvmsg(socket.as_fd().as_raw_fd(), &mut message, flags) };
    let Control(header, sender) = control;
    (read == 1
        && (header.cmsg_level, header.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_CREDENTIALS))
        .then(|| sender.into())
}

/// Sets `SO_BINDTODEVICE`. Once a socket has a device, changing it requires a capability.
pub(crate) fn bind_to_loopback_device(socket: &impl AsFd) -> io::Result<()> {
    Ok(setsockopt(socket, sockopt::BindToDevice, &OsString::from("lo"))?)
}

#[test]
fn the_sender_is_known_and_its_data_stays() {
    use std::io::{Read, Write};
    let (mut writer, mut reader) = std::os::unix::net::UnixStream::pair().unwrap();
    rustix::net::sockopt::set_socket_passcred(&reader, true).unwrap();
    writer.write_all(b"x").unwrap();
    drop(writer);
    assert_eq!(peek_sender(&reader), Some(UnixCredentials::new()));
    assert_eq!(reader.read(&mut [0; 2]).unwrap(), 1);
    assert_eq!(peek_sender(&reader), None);
}
