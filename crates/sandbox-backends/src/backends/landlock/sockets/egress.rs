//! Routes outbound traffic under a host allow-list: to the proxy, to the DNS server, or through a
//! transparent relay for programs that do not use the proxy.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::io::Errno;
use sandbox_egress::{Endpoint, Session};

use crate::contract::egress::{self, Egress};
use crate::linux::init::{Monitors, Watcher};
use crate::linux::network::{accept_from, loopback_destination, managed};
use crate::sys::errno;
use crate::sys::sockaddr::{is_local, loopback_like};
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
    /// The proxy's address as the command sees it. Other users of the host can reach the real port,
    /// so the proxy requires a credential.
    endpoint: Endpoint,
    /// The real port of each service that has been used.
    services: BTreeMap<SocketAddr, u16>,
}

impl EgressRouter {
    /// Returns `None` if the job needs no proxy.
    pub fn new(launch: &Launch<'_>, monitors: &mut Monitors) -> Result<Option<Self>, Error> {
        let job = launch.job();
        // The command binds published ports itself, but a port that is in use must still fail the
        // run.
        egress::bind_published(job)?;
        if !job.needs_proxy() {
            return Ok(None);
        }
        let egress = Arc::new(Egress::new(launch)?);
        monitors.watchers.push(Box::new(FinishEgress(egress.clone())));
        let endpoint =
            Endpoint::with_credential((Ipv4Addr::LOCALHOST, job.policy().proxy_port()).into())
                .map_err(|error| Error::setup("make a credential for the proxy", error))?;
        Ok(Some(Self { egress, endpoint, services: BTreeMap::new() }))
    }

    pub fn set_variables(&self, variables: &mut BTreeMap<OsString, OsString>, job: &Job) {
        egress::set_variables(variables, job, &self.endpoint);
    }

    /// Returns the DNS response, if the datagram is addressed to the DNS server.
    pub(super) fn answer_dns(&self, to: SocketAddr, query: &[u8]) -> Option<Vec<u8>> {
        (canonical(to) == DNS_SERVER).then(|| self.session().answer_dns(query))?
    }

    /// Returns `None` if the connection is left to the servers inside the sandbox.
    pub(super) fn route(
        &mut self,
        wanted: SocketAddr,
        is_served_inside: bool,
    ) -> Result<Option<Route>, Errno> {
        if [self.endpoint.address(), DNS_SERVER].contains(&canonical(wanted)) {
            return self
                .service(canonical(wanted))
                .map(|port| Some(Route::Service(port)))
                .map_err(errno);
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
        if session.screen(&host, port).is_err() {
            return Err(if is_local(ip) { Errno::CONNREFUSED } else { Errno::NETUNREACH });
        }
        let egress = self.egress.clone();
        let relay = move |socket: &OwnedFd| {
            let local = loopback_like(wanted.ip());
            let listener = TcpListener::bind((local.to_canonical(), 0)).map_err(errno)?;
            rustix::io::ioctl_fionbio(&listener, true)?;
            let real = SocketAddr::new(local, listener.local_addr().map_err(errno)?.port());
            let connected = rustix::net::connect(socket, &real);
            if matches!(connected, Ok(()) | Err(Errno::INPROGRESS)) {
                accept_from(&listener, rustix::net::getsockname(socket)?.try_into()?)
                    .and_then(|stream| egress.session().serve_stream(stream, host, port))
                    .or(Err(Errno::CONNREFUSED))?;
            }
            connected
        };
        Ok(Some(Route::Relay(Box::new(relay))))
    }

    fn service(&mut self, virtual_address: SocketAddr) -> io::Result<u16> {
        if let Some(port) = self.services.get(&virtual_address) {
            return Ok(*port);
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        match virtual_address {
            DNS_SERVER => self.session().serve_dns_over_tcp(listener)?,
            _ => self.session().serve_proxy_as(listener, &self.endpoint)?,
        }
        self.services.insert(virtual_address, port);
        Ok(port)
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
