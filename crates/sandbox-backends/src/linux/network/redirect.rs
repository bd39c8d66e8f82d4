//! Supports programs that ignore proxy settings, by making their `connect` calls for them.
//!
//! A connection to an allowed host is made to a listener inside the namespace instead, and the
//! accepted end is passed to the proxy. Confinement does not depend on this module: a call that is
//! left to the kernel finds no route out, and the proxy checks each connection again.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{Shutdown, SocketType, sockopt};
use sandbox_egress::Session;
use sandbox_egress::internal::precheck;
use sandbox_policy::{Host, HostVerdict};

use super::managed::Network;
use super::namespace_sockets;
use crate::linux::seccomp::{Call, Handler, Reply};
use crate::sys::proc_net;
use crate::sys::sockaddr::{Address, is_local, loopback_like};
use crate::sys::thread::lock;

/// A handshake on loopback is normally over before `connect` returns.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Redirector {
    network: Arc<Network>,
    /// The IPv4 and the IPv6 listener. Each is created on first use.
    listeners: [Option<TcpListener>; 2],
}

impl Handler for Redirector {
    fn handle(&mut self, call: &Call) -> Option<Reply> {
        if call.number != libc::SYS_connect {
            return None;
        }
        self.connect(call).unwrap_or_else(|error| {
            // The kernel reports a bad file descriptor or address itself.
            let is_bad_argument =
                matches!(error.raw_os_error(), Some(libc::EBADF | libc::ENOTSOCK | libc::EFAULT));
            if !is_bad_argument && call.is_pending() {
                let warning = format!("a connection that bypassed the proxy failed: {error}");
                self.network.observer.warn(warning);
            }
            None
        })
    }
}

impl Redirector {
    pub fn new(network: Arc<Network>) -> Self {
        Self { network, listeners: [None, None] }
    }

    fn connect(&mut self, call: &Call) -> io::Result<Option<Reply>> {
        let mut name = [0; size_of::<libc::sockaddr_in6>()];
        let length = name.len().min(call.args[2] as u32 as usize);
        let length = call.read(call.args[1], &mut name[..length])?;
        let Some(wanted) = Address::parse(&name[..length]).and_then(Address::into_destination)
        else {
            return Ok(None);
        };
        let Some(host) = self.host_outside(call, wanted) else { return Ok(None) };
        let socket = Arc::new(TcpStream::from(call.get_fd(call.args[0] as i32)?));
        // Programs connect datagram sockets merely to learn their own address.
        if sockopt::socket_type(&*socket)? != SocketType::STREAM {
            return Ok(None);
        }
        if precheck(self.network.session(), &host, wanted.port()).is_err() {
            // A name resolves to a loopback address, where a server inside might accept the
            // connection if the call continued.
            return Ok(host.name().map(|_| Reply::Errno(libc::ECONNREFUSED)));
        }

        let network = self.network.clone();
        let local = loopback_like(wanted.ip());
        let listener = self.listener(local.to_canonical())?;
        // Some programs call again to learn whether the first call has finished.
        let is_repeat = socket.peer_addr().is_ok();
        let result =
            network.pending_connect.run(&socket, (local, listener.local_addr()?.port()).into());
        if matches!(result, Ok(()) | Err(Errno::INPROGRESS)) && !is_repeat {
            let served = accept_from(listener, socket.local_addr()?)
                .and_then(|stream| network.session().serve_stream(stream, host, wanted.port()));
            if let Err(error) = served {
                network.observer.warn(format!("a connection was dropped: {error}"));
                return Ok(Some(Reply::Errno(libc::ECONNREFUSED)));
            }
        }
        Ok(Some(
            result.map_or_else(|errno| Reply::Errno(errno.raw_os_error()), |()| Reply::Value(0)),
        ))
    }

    /// Returns the host that `wanted` stands for, or `None` if it is a server inside the sandbox.
    fn host_outside(&self, call: &Call, wanted: SocketAddr) -> Option<Host> {
        let session = self.network.session();
        let (address, port) = (wanted.ip().to_canonical(), wanted.port());
        let host = session.host_at(address);
        if host.name().is_some() || !is_local(address) {
            return Some(host);
        }
        if self.network.own.iter().any(|own| own.port() == port) {
            return None;
        }
        loopback_destination(session, wanted, || has_listener(call.thread, port))
    }

    fn listener(&mut self, like: IpAddr) -> io::Result<&TcpListener> {
        match &mut self.listeners[usize::from(like.is_ipv6())] {
            Some(listener) => Ok(listener),
            vacant => {
                let any: IpAddr = match like {
                    IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
                    IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
                };
                let socket: OwnedFd =
                    namespace_sockets::socket_for(&self.network.init, (any, 0).into())?;
                rustix::net::bind(&socket, &SocketAddr::new(any, 0))?;
                rustix::net::listen(&socket, libc::SOMAXCONN)?;
                rustix::io::ioctl_fionbio(&socket, true)?;
                Ok(vacant.insert(socket.into()))
            }
        }
    }
}

/// The socket that is being connected, and whether the run has ended. The command shares the socket
/// and can make `connect` block for minutes, which must not delay the end of the run.
#[derive(Default)]
pub(super) struct PendingConnect(Mutex<(Option<Arc<TcpStream>>, bool)>);

impl PendingConnect {
    fn run(&self, socket: &Arc<TcpStream>, address: SocketAddr) -> Result<(), Errno> {
        match &mut *lock(&self.0) {
            (_, true) => return Err(Errno::CONNABORTED),
            (current, false) => *current = Some(socket.clone()),
        }
        let result = rustix::net::connect(&**socket, &address);
        lock(&self.0).0 = None;
        result
    }

    /// Aborts the `connect` in progress, and makes later ones fail.
    pub fn abort(&self) {
        lock(&self.0).1 = true;
        let current = || lock(&self.0).0.clone();
        while let Some(socket) = current() {
            let _ = rustix::net::shutdown(&*socket, Shutdown::Both);
            std::thread::yield_now();
        }
    }
}

/// Returns the host that a connection to a loopback address is meant for, or `None` for a server
/// inside the sandbox. `is_served_inside` returns whether the command listens on that port itself.
pub(crate) fn loopback_destination(
    session: &Session,
    wanted: SocketAddr,
    is_served_inside: impl FnOnce() -> bool,
) -> Option<Host> {
    let ip = wanted.ip().to_canonical();
    // A failure would not tell the command which family the host's server has, so both are tried.
    let is_localhost = ip.is_ipv6() || ip.is_unspecified() || ip == Ipv4Addr::LOCALHOST;
    let host = if is_localhost { Host::localhost() } else { session.host_at(ip) };
    match session.rules().check(&host, wanted.port()) {
        HostVerdict::Allowed(rule) if rule.port().is_some() => Some(host),
        // A rule that allows every port must not redirect connections to the command's own servers.
        verdict => (verdict.is_allowed() && !is_served_inside()).then_some(host),
    }
}

/// Accepts the connection from `source`. Any other was made to the listener directly, and is
/// closed.
pub(crate) fn accept_from(listener: &TcpListener, source: SocketAddr) -> io::Result<TcpStream> {
    let deadline = Instant::now() + HANDSHAKE_TIMEOUT;
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        match listener.accept() {
            Ok((stream, peer)) => {
                if (peer.ip(), peer.port()) == (source.ip().to_canonical(), source.port()) {
                    return Ok(stream);
                }
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let left = Timespec::try_from(left).map_err(io::Error::other)?;
                poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&left))?;
            }
            Err(error) => return Err(error),
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// Returns whether a socket listens on `port` in the network namespace of `thread`.
fn has_listener(thread: i32, port: u16) -> bool {
    proc_net::tables(thread, "tcp").into_iter().flatten().any(|rows| {
        // Each table lists its listeners first.
        let mut listeners =
            rows.map_while(Result::ok).take_while(|row| row.state == proc_net::LISTEN);
        listeners.any(|row| row.local_port == port)
    })
}

#[cfg(test)]
mod tests {
    use rustix::net::AddressFamily;

    use super::*;

    #[test]
    fn a_connect_that_hangs_is_ended_with_the_run() {
        // A listener whose backlog is full leaves further handshakes unanswered.
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        rustix::net::listen(&listener, 0).unwrap();
        let address = listener.local_addr().unwrap();
        let _queued = TcpStream::connect(address).unwrap();

        let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        let (socket, pending_connect) =
            (Arc::new(TcpStream::from(socket)), PendingConnect::default());
        std::thread::scope(|scope| {
            let call = scope.spawn(|| pending_connect.run(&socket, address));
            while socket.local_addr().unwrap().port() == 0 {
                std::thread::yield_now();
            }
            pending_connect.abort();
            assert_eq!(call.join().unwrap(), Err(Errno::CONNRESET));
        });
        assert_eq!(pending_connect.run(&socket, address), Err(Errno::CONNABORTED));
    }
}
