#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

// A module uses only those above it in this list:
//
//   sync          Locking without poisoning.
//   wire          Parsers for DNS, SOCKS5 and the TLS ClientHello.
//   authority     The host and port in a URL.
//   endpoint      A listener's address and credential.
//   refusal       What was refused, and why.
//   upstream      The caller's own proxy.
//   settings      What a `ProxyBuilder` configures.
//   worker        The thread that runs all tasks.
//   delivery      Whether the data that a program sent has left the proxy.
//   tasks         Counting and ending the tasks of one session.
//   relay         Copying between two sockets.
//   authorizer    Allowing or refusing a host.
//   dns_server    Answering DNS queries.
//   connector     Opening checked connections.
//   context       What the tasks of one session share.
//   tunnel        Opaque streams, and the check of their TLS server name.
//   socks         The SOCKS5 server.
//   http          The HTTP proxy.
//   intercept     Secrets and request rules, with the TLS that they need.
//   listen        The accept and receive loops.
//   session       `Session`, the API for one run.
//   proxy         `Proxy`, the API that makes sessions.
//   internal      What only the other `sandbox-*` crates use.

mod authority;
mod authorizer;
mod connector;
mod context;
mod delivery;
mod dns_server;
mod endpoint;
mod http;
#[cfg(feature = "intercept")]
mod intercept;
#[doc(hidden)]
pub mod internal;
mod listen;
mod proxy;
mod refusal;
mod relay;
mod session;
mod settings;
mod socks;
mod sync;
mod tasks;
mod tunnel;
mod upstream;
mod wire;
mod worker;

pub use endpoint::Endpoint;
#[cfg(feature = "intercept")]
pub use intercept::Interception;
pub use proxy::{Proxy, ProxyBuilder};
pub use refusal::{Refusal, RefusalCause};
pub use sandbox_policy::{Host, HostRule, HostRules, HostVerdict};
pub use session::{Session, SessionBuilder};
pub use upstream::{Upstream, UpstreamError};
