//! What the `docker` and `podman` backends do beyond the conformance suite, against real engines.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "its helpers are test code too")]

mod confinement;
mod engine_proxy;
mod jobs;
mod lifecycle;
mod refusals;
mod remote_engines;
mod support;
