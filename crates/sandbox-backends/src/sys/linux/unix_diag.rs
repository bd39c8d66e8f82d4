//! Asks the kernel for the addresses that a Unix socket file was bound to. See `sock_diag(7)`.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const HEADER_BYTES: usize = 16;
/// The size of a `unix_diag_msg`, which the attributes follow.
const MESSAGE_BYTES: usize = 16;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const UDIAG_SHOW_NAME_AND_VFS: u32 = 3;
const UNIX_DIAG_NAME: u16 = 0;
const UNIX_DIAG_VFS: u16 = 1;

/// Returns the path that was given to `bind` for the socket file with these numbers, if a socket in
/// this network namespace has that file. The file keeps that address when it is renamed.
pub(crate) fn bound_path(device: u64, inode: u64) -> io::Result<Option<PathBuf>> {
    let (family, protocol) = (AddressFamily::NETLINK, Some(netlink::SOCK_DIAG));
    let socket = rustix::net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    rustix::net::send(&socket, &request(), SendFlags::empty())?;
    // The kernel reports its own form of a device number, and the low half of an inode number.
    let device = rustix::fs::major(device) << 20 | rustix::fs::minor(device);
    let wanted = [inode as u32, device].map(u32::to_ne_bytes).concat();
    let mut buffer = vec![0; 64 << 10];
    loop {
        let receive = || rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty());
        let (length, _) = rustix::io::retry_on_intr(receive)?;
        let mut messages = &buffer[..length];
        while let [a, b, c, d, e, f, ..] = *messages {
            let length = u32::from_ne_bytes([a, b, c, d]) as usize;
            let body = messages.get(HEADER_BYTES..length).ok_or(io::ErrorKind::InvalidData)?;
            match i32::from(u16::from_ne_bytes([e, f])) {
                libc::NLMSG_DONE if body.starts_with(&[0; 4]) => return Ok(None),
                libc::NLMSG_DONE | libc::NLMSG_ERROR => {
                    return Err(io::ErrorKind::Unsupported.into());
                }
                _ if attribute(body, UNIX_DIAG_VFS) == Some(&wanted) => {
                    let name = attribute(body, UNIX_DIAG_NAME).unwrap_or_default();
                    let path = name.split(|byte| *byte == 0).next().unwrap_or_default();
                    return Ok(Some(OsStr::from_bytes(path).into()));
                }
                _ => messages = messages.get(length.next_multiple_of(4)..).unwrap_or_default(),
            }
        }
    }
}

/// Returns a `nlmsghdr` and a `unix_diag_req` that ask for the sockets in every state.
fn request() -> Vec<u8> {
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let mut request = Vec::from(40_u32.to_ne_bytes());
    request.extend([SOCK_DIAG_BY_FAMILY, flags].map(u16::to_ne_bytes).as_flattened());
    request.extend([0; 8]);
    request.extend([libc::AF_UNIX as u8, 0, 0, 0]);
    let (states, inode, cookie) = (u32::MAX, 0, 0);
    let fields = [states, inode, UDIAG_SHOW_NAME_AND_VFS, cookie, cookie];
    request.extend(fields.map(u32::to_ne_bytes).as_flattened());
    request
}

fn attribute(message: &[u8], wanted: u16) -> Option<&[u8]> {
    let mut rest = message.get(MESSAGE_BYTES..)?;
    while let [a, b, c, d, ..] = *rest {
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = rest.get(4..length)?;
        if u16::from_ne_bytes([c, d]) == wanted {
            return Some(value);
        }
        rest = rest.get(length.next_multiple_of(4)..)?;
    }
    None
}
