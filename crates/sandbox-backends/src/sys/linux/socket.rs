//! Socket options that rustix lacks.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;

use nix::sys::socket::{UnixCredentials, getsockopt, setsockopt, sockopt};

/// Reads `SO_PEERCRED`. The process id is 0 for a peer outside this PID namespace.
pub(crate) fn peer_credentials(socket: &impl AsFd) -> io::Result<UnixCredentials> {
    Ok(getsockopt(socket, sockopt::PeerCredentials)?)
}

/// Sets `SO_BINDTODEVICE`. Once a socket has a device, changing it requires a capability.
pub(crate) fn bind_to_loopback_device(socket: &impl AsFd) -> io::Result<()> {
    Ok(setsockopt(socket, sockopt::BindToDevice, &OsString::from("lo"))?)
}
