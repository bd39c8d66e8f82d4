#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

mod connector;
mod endpoint;
mod gate;
mod http;
mod listen;
mod names;
mod proxy;
mod refusal;
mod relay;
mod session;
mod socks;
mod tasks;
mod tunnel;
mod upstream;
mod wire;

pub use endpoint::Endpoint;
pub use proxy::{Proxy, ProxyBuilder};
pub use refusal::{Refusal, RefusalCause};
pub use sandbox_policy::{Host, HostRule, HostRules, HostVerdict};
pub use session::{Session, SessionBuilder};
pub use upstream::{Upstream, UpstreamError};

/// Locks a mutex whose data is valid after any statement, so that a panic elsewhere cannot spoil it.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
