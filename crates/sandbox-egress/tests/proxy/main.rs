//! The proxy, through real sockets on loopback. No test uses the system's resolver.

#![allow(clippy::unwrap_used)]

mod chaining;
mod endings;
mod fixture;
mod http;
mod names;
mod sessions;
mod tunnels;
