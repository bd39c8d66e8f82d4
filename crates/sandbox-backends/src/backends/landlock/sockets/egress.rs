//! Routes outbound traffic under a host allow-list: to the proxy, to the DNS server, or through a
//! transparent relay for programs that do not use the proxy.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use sandbox_egress::internal::{answer_dns, precheck, serve_proxy_stream};
use sandbox_egress::{Endpoint, Session};

use super::servers::Servers;
use crate::contract::egress::{self, Egress};
use crate::contract::{Followed, Follower, Renewal};
use crate::linux::init::{Monitors, Watcher};
use crate::linux::network::{accept_from, loopback_destination, managed};
use crate::sys::errno;
use crate::sys::sockaddr::{is_local, loopback_like};
use crate::sys::thread::lock;
use crate::{Error, Exit, Job, Launch};

const DNS_SERVER: SocketAddr = SocketAddr::V4(managed::DNS_ADDRESS);

/// A function that connects one of the command's sockets. It may block.
pub(super) type Relay = Box<dyn FnOnce(&OwnedFd) -> Result<(), Errno> + Send>;

pub(super) enum Route {
    /// Connect to this loopback port, on which the egress session listens.
    Service(u16),
    Relay(Relay),
}

pub(in super::super) struct EgressRouter {
    egress: Arc<Egress>,
    /// The proxy's address as the command sees it. Nothing listens there: each connection is
    /// relayed, so no other user of the host can reach the proxy, and it needs no credential.
    endpoint: Endpoint,
    /// The real TCP port of the DNS server, once it has been used.
    dns_port: Option<u16>,
}

impl EgressRouter {
    /// Returns `None` if the job needs no proxy.
    pub fn new(
        launch: &Launch<'_>,
        servers: &Arc<Mutex<Servers>>,
        monitors: &mut Monitors,
    ) -> Result<Option<Self>, Error> {
        let job = launch.job();
        // The command binds published ports itself, but a port that is in use must still fail the
        // run.
        egress::bind_published(job)?;
        if !job.needs_proxy() {
            return Ok(None);
        }
        let egress = Arc::new(Egress::new(launch)?);
        monitors.watchers.push(Box::new(FinishEgress(egress.clone())));
        monitors.followers.push(Box::new(FollowEgress(egress.clone(), servers.clone())));
        let address = (Ipv4Addr::LOCALHOST, job.policy().proxy_port()).into();
        Ok(Some(Self { egress, endpoint: Endpoint::without_credential(address), dns_port: None }))
    }

    pub fn set_variables(&self, variables: &mut BTreeMap<OsString, OsString>, job: &Job) {
        egress::set_variables(variables, job, &self.endpoint);
    }

    /// Returns the DNS response, if the datagram is addressed to the DNS server.
    pub(super) fn answer_dns(&self, to: SocketAddr, query: &[u8]) -> Option<Vec<u8>> {
        (canonical(to) == DNS_SERVER).then(|| answer_dns(self.session(), query))?
    }

    /// Returns `None` if the connection is left to the servers inside the sandbox.
    pub(super) fn route(
        &mut self,
        wanted: SocketAddr,
        is_served_inside: bool,
    ) -> Result<Option<Route>, Errno> {
        if canonical(wanted) == DNS_SERVER {
            return self.dns_port().map(|port| Some(Route::Service(port))).map_err(errno);
        }
        if canonical(wanted) == self.endpoint.address() {
            return Ok(Some(self.relay(wanted, serve_proxy_stream)));
        }
        let (session, ip, port) = (self.session(), wanted.ip().to_canonical(), wanted.port());
        let mut host = session.host_at(ip);
        if host.name().is_none() && is_local(ip) {
            let Some(destination) = loopback_destination(session, wanted, || is_served_inside)
            else {
                return Ok(None);
            };
            host = destination;
        }
        if precheck(session, &host, port).is_err() {
            return Err(if is_local(ip) { Errno::CONNREFUSED } else { Errno::NETUNREACH });
        }
        Ok(Some(
            self.relay(wanted, move |session, stream| session.serve_stream(stream, host, port)),
        ))
    }

    /// Connects the socket to a listener that takes no other client, and has `serve` serve it.
    fn relay(
        &self,
        wanted: SocketAddr,
        serve: impl FnOnce(&Session, TcpStream) -> io::Result<()> + Send + 'static,
    ) -> Route {
        let egress = self.egress.clone();
        let relay = move |socket: &OwnedFd| {
            let local = loopback_like(wanted.ip());
            let listener = TcpListener::bind((local.to_canonical(), 0)).map_err(errno)?;
            rustix::io::ioctl_fionbio(&listener, true)?;
            let real = SocketAddr::new(local, listener.local_addr().map_err(errno)?.port());
            let connected = rustix::net::connect(socket, &real);
            if matches!(connected, Ok(()) | Err(Errno::INPROGRESS)) {
                accept_from(&listener, rustix::net::getsockname(socket)?.try_into()?)
                    .and_then(|stream| serve(egress.session(), stream))
                    .or(Err(Errno::CONNREFUSED))?;
            }
            connected
        };
        Route::Relay(Box::new(relay))
    }

    fn dns_port(&mut self) -> io::Result<u16> {
        if let Some(port) = self.dns_port {
            return Ok(port);
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        self.session().serve_dns_over_tcp(listener)?;
        Ok(*self.dns_port.insert(port))
    }

    fn session(&self) -> &Session {
        self.egress.session()
    }
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

struct FinishEgress(Arc<Egress>);

impl Watcher for FinishEgress {
    fn finish(&mut self, exit: &mut Exit, _survivors: u64) {
        self.0.finish(exit);
    }
}

/// A port that a session publishes later is relayed, since its server may already listen on another.
struct FollowEgress(Arc<Egress>, Arc<Mutex<Servers>>);

impl Follower for FollowEgress {
    fn follow(&self, renewal: &Renewal<'_>) -> Result<Followed, Error> {
        managed::check_ports(renewal.job)?;
        let servers = self.1.clone();
        self.0.follow(renewal.job, move |port| {
            let address = lock(&servers).address_of(port)?;
            TcpStream::connect(address)
        })?;
        Ok(Followed::Wholly)
    }
}
