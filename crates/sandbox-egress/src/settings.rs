//! The settings that all sessions of a proxy share.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use crate::upstream::Upstream;

type Resolver = Box<dyn Fn(&str) -> io::Result<Vec<IpAddr>> + Send + Sync>;

pub(crate) struct Settings {
    pub resolver: Resolver,
    pub upstream: Upstream,
    pub max_connections: usize,
    pub handshake_timeout: Duration,
}
