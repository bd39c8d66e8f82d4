//! TCP. A server inside gets a port that the kernel chooses, and is known to the command by the one
//! that it asked for. So it neither collides with a server of the host's nor passes for one.

use std::net::SocketAddr;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType, getsockname, sockopt};

use super::Sockets;
use super::connect::heeding_signals;
use super::egress::Route;
use super::servers::Server;
use super::table::Socket;
use crate::backends::landlock::{DONE, Outcome};
use crate::linux::seccomp::{Call, Reply};
use crate::sys::sockaddr::{Address, is_local, loopback_like};

impl Sockets {
    pub(super) fn bind_stream(&mut self, socket: &Socket, wanted: SocketAddr) -> Result<(), Errno> {
        let port = match wanted.port() {
            port if port == 0 || self.published.contains(&port) => port,
            // With the port of a server that is there already, the kernel says whether they clash.
            port => self.servers.listening_on(port)?.unwrap_or(0),
        };
        rustix::net::bind(&socket.fd, &SocketAddr::new(wanted.ip(), port))?;
        if port != wanted.port() {
            self.alias(libc::SYS_getsockname, socket, Address::Inet(wanted));
        }
        Ok(())
    }

    pub(super) fn listen(&mut self, call: &Call) -> Outcome {
        let Some(socket) =
            self.table.get(call, call.args[0])?.filter(|it| it.kind != SocketType::DGRAM)
        else {
            return Ok(Reply::Continue);
        };
        if socket.family == AddressFamily::UNIX {
            // Clients learn which process called this.
            self.table.release(&socket);
            return Ok(Reply::Continue);
        }
        rustix::net::listen(&socket.fd, call.args[1] as i32)?;
        self.table.release(&socket);
        let real = SocketAddr::try_from(getsockname(&socket.fd)?)?;
        let shown = match self.alias_of(libc::SYS_getsockname, socket.inode) {
            Some(Address::Inet(shown)) => shown.port(),
            _ => real.port(),
        };
        let takes_ipv4 =
            real.ip() == std::net::Ipv6Addr::UNSPECIFIED && !sockopt::ipv6_v6only(&socket.fd)?;
        self.servers.add(&socket.fd, Server::Tcp { real, shown, takes_ipv4 }).and(DONE)
    }

    pub(super) fn connect_inet(
        &mut self,
        call: &Call,
        socket: Socket,
        wanted: SocketAddr,
    ) -> Outcome {
        if !self.is_confined && socket.kind == SocketType::DGRAM {
            return rustix::net::connect(&socket.fd, &wanted).and(DONE);
        }
        if !self.is_confined {
            return self.dial(call, socket, move |call, it| heeding_signals(call, it, &wanted));
        }
        let (is_local, local) = (is_local(wanted.ip()), loopback_like(wanted.ip()));
        let inside = self.servers.listening_at((local, wanted.port()).into())?.filter(|_| is_local);
        let route =
            self.outside.as_mut().map(|it| it.route(wanted, inside.is_some())).transpose()?;
        let real = match route.flatten() {
            Some(Route::Relay(relay)) => {
                self.alias(libc::SYS_getpeername, &socket, Address::Inet(wanted));
                return self.dial(call, socket, move |_, it| relay(&it.fd));
            }
            Some(Route::Service(port)) => port,
            None => inside.ok_or(if is_local { Errno::CONNREFUSED } else { Errno::NETUNREACH })?,
        };
        if real != wanted.port() {
            self.alias(
                libc::SYS_getpeername,
                &socket,
                Address::Inet((local, wanted.port()).into()),
            );
        }
        let real = SocketAddr::new(local, real);
        self.dial(call, socket, move |call, it| heeding_signals(call, it, &real))
    }
}
