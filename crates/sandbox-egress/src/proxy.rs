//! The long-lived part: one thread that serves any number of sessions.

use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;
use std::{fmt, io};

use sandbox_policy::HostRules;

use crate::session::SessionBuilder;
use crate::settings::Settings;
use crate::upstream::Upstream;
use crate::worker::Worker;

const DEFAULT_MAX_CONNECTIONS: usize = 4096;
const DEFAULT_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// The budget where the system sets no limit on descriptors, or a vast one.
const MOST_DESCRIPTORS: u64 = 1 << 20;

/// Serves [`Session`](crate::Session)s, each under its own rules.
///
/// Making or cloning one costs an allocation. Its thread starts when a session first has something to
/// serve, and ends once the last clone and the last session are gone. No method needs an async runtime,
/// and none minds being called from one.
#[derive(Clone)]
pub struct Proxy(Worker);

/// The settings of a [`Proxy`].
#[must_use]
pub struct ProxyBuilder(Settings);

impl Proxy {
    /// A proxy that uses the system's resolver and connects directly.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the settings of [`Proxy::new`].
    pub fn builder() -> ProxyBuilder {
        ProxyBuilder(Settings {
            resolver: Box::new(|name| {
                Ok((name, 0).to_socket_addrs()?.map(|found| found.ip()).collect())
            }),
            upstream: Upstream::default(),
            max_connections: DEFAULT_MAX_CONNECTIONS,
            handshake_timeout: DEFAULT_HANDSHAKE_TIMEOUT,
        })
    }

    /// Begins a session under `rules`.
    pub fn session(&self, rules: HostRules) -> SessionBuilder {
        SessionBuilder::new(self.0.clone(), rules)
    }
}

impl Default for Proxy {
    fn default() -> Self {
        Self::new()
    }
}

impl ProxyBuilder {
    /// Replaces the system's resolver. It is called on a thread where it may block, and only for a name that
    /// is allowed or is the upstream proxy's.
    pub fn resolver(
        mut self,
        resolver: impl Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync + 'static,
    ) -> Self {
        self.0.resolver = Box::new(resolver);
        self
    }

    /// Sends allowed connections on through another proxy.
    pub fn upstream(mut self, upstream: Upstream) -> Self {
        self.0.upstream = upstream;
        self
    }

    /// The most connections that one session may have open; further ones are reset. The default is 4096.
    ///
    /// It is lowered where needed, so that the proxy leaves a quarter of the process's descriptors alone and
    /// one session leaves a quarter of the rest to the others.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.0.max_connections = count;
        self
    }

    /// How long a client may take over a request's head, a SOCKS handshake or a TLS hello. The default is 30 s.
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        // hyper adds it to the present instant, which must not overflow.
        self.0.handshake_timeout = timeout.min(Duration::from_secs(u32::MAX.into()));
        self
    }

    /// Makes the proxy.
    pub fn build(mut self) -> Proxy {
        let descriptors_per_connection = 2;
        let capacity = descriptor_limit() / 4 * 3 / descriptors_per_connection;
        self.0.max_connections = self.0.max_connections.min(capacity / 4 * 3);
        Proxy(Worker::new(self.0, capacity))
    }
}

fn descriptor_limit() -> usize {
    #[cfg(unix)]
    let limit =
        rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
    #[cfg(not(unix))]
    let limit = u64::MAX;
    limit.min(MOST_DESCRIPTORS) as usize
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("upstream", &self.0.settings.upstream).finish_non_exhaustive()
    }
}

impl fmt::Debug for ProxyBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProxyBuilder").field("upstream", &self.0.upstream).finish_non_exhaustive()
    }
}
