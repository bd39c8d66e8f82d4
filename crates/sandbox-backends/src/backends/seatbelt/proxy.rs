//! The managed network without a network namespace. The proxy listens on the host's loopback, where
//! other processes can reach it too, so it requires the session's credential.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};

use sandbox_egress::Endpoint;
use sandbox_policy::{Host, HostRule};

use crate::contract::egress::{self, Egress};
use crate::{Error, Exit, Job, Launch};

pub(super) struct Proxy {
    egress: Egress,
    endpoint: Endpoint,
}

impl Proxy {
    /// Returns `None` if the job's connections are not filtered.
    pub fn start(launch: &Launch<'_>) -> Result<Option<Self>, Error> {
        if !launch.job().needs_proxy() {
            return Ok(None);
        }
        let egress = Egress::new(launch)?;
        // The proxy's thread inherits this signal mask, and so handles none of the calling
        // program's signals.
        let _blocked = crate::sys::signals::Blocked::all();
        let endpoint = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .and_then(|listener| egress.session().serve_proxy(listener))
            .map_err(|error| Error::setup("start the proxy on the loopback", error))?;
        Ok(Some(Self { egress, endpoint }))
    }

    /// Returns the proxy's port and the loopback ports that a rule allows, which clients reach
    /// directly.
    pub fn ports(&self, job: &Job) -> Vec<u16> {
        let hosts = job.policy().hosts();
        let named = hosts.allowed().iter().filter(|it| it.host().is_some_and(Host::is_localhost));
        let is_allowed = |port: &u16| hosts.check(&Host::localhost(), *port).is_allowed();
        named.filter_map(HostRule::port).filter(is_allowed).chain([self.port()]).collect()
    }

    pub fn variables(&self, job: &Job) -> BTreeMap<OsString, OsString> {
        let mut variables = BTreeMap::new();
        egress::set_variables(&mut variables, job, &self.endpoint);
        variables
    }

    pub fn finish(&self, exit: &Exit) {
        self.egress.finish(exit);
    }

    fn port(&self) -> u16 {
        self.endpoint.address().port()
    }
}
