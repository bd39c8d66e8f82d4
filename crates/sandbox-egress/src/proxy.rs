//! The long-lived proxy, which serves any number of sessions on one thread.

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
/// The limit that is assumed if `RLIMIT_NOFILE` is higher or does not exist.
const MAX_DESCRIPTORS: u64 = 1 << 20;

/// Serves [`Session`](crate::Session)s, each under its own rules.
///
/// Creating or cloning a proxy is cheap. Its thread starts when a session first has a socket to
/// serve, and ends when the last clone and the last session are dropped. The methods need no async
/// runtime, and may be called from inside one.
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
    /// Replaces the system's resolver. `resolver` may block, and is called only for an allowed name
    /// or the upstream proxy's name.
    pub fn resolver(
        mut self,
        resolver: impl Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync + 'static,
    ) -> Self {
        self.0.resolver = Box::new(resolver);
        self
    }

    /// Forwards allowed connections through another proxy.
    pub fn upstream(mut self, upstream: Upstream) -> Self {
        self.0.upstream = upstream;
        self
    }

    /// The most connections that one session may have open; further ones are reset. The default is
    /// 4096.
    ///
    /// The limit is lowered if necessary, so that the proxy uses at most three quarters of the
    /// process's file descriptors, and one session at most three quarters of those.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.0.max_connections = count;
        self
    }

    /// How long a client may take to send a request's headers, a SOCKS handshake or a TLS
    /// ClientHello. The default is 30 s.
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        // hyper adds the timeout to the current time, and the sum must not overflow.
        self.0.handshake_timeout = timeout.min(Duration::from_secs(u32::MAX.into()));
        self
    }

    /// Creates the proxy.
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
    limit.min(MAX_DESCRIPTORS) as usize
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
