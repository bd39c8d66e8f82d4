//! Sockets that belong to a sandbox's network namespace and are used from outside it.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Weak;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, SocketType};

use crate::linux::init::{Init, Script, Tag};

/// A loopback connection blocks only if the server's backlog is full.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns a new TCP socket in the address family of `address`. The init creates it, since a
/// multithreaded process cannot enter a user namespace.
pub(super) fn socket_for(init: &Init, address: SocketAddr) -> io::Result<OwnedFd> {
    let (family, tag) = match address {
        SocketAddr::V4(_) => (AddressFamily::INET, Tag::Ipv4Socket),
        SocketAddr::V6(_) => (AddressFamily::INET6, Tag::Ipv6Socket),
    };
    let mut script = Script::new();
    script.step("create a socket inside the sandbox");
    let socket = script.socket(family, SocketType::STREAM);
    script.send(socket, tag);
    script.close(socket);
    init.run(script).map_err(io::Error::other)?;
    init.take(tag).ok_or_else(|| io::Error::other("the init sent no socket"))
}

/// Connects to the server on `port` of the sandbox's loopback interface, over IPv4 or else IPv6.
pub(super) fn connect(init: &Weak<Init>, port: u16) -> io::Result<TcpStream> {
    let connect = |address: SocketAddr| {
        let socket = socket_for(&*init.upgrade().ok_or(io::ErrorKind::NotConnected)?, address)?;
        set_socket_timeout(&socket, Timeout::Send, Some(CONNECT_TIMEOUT))?;
        rustix::net::connect(&socket, &address)?;
        io::Result::Ok(socket.into())
    };
    connect((Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| connect((Ipv6Addr::LOCALHOST, port).into()))
}
