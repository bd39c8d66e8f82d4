//! `Command`: building a confined command, and starting it.

#[cfg(feature = "tokio")]
pub(crate) mod asynchronous;
pub(crate) mod batch;
pub(crate) mod builder;
#[cfg(any(feature = "call", all(unix, feature = "snapshot")))]
pub(crate) mod inputs;
pub(crate) mod internal;
pub(crate) mod layers;
#[cfg(feature = "learn")]
mod learn;
#[cfg(feature = "egress")]
mod network;
mod run_tracker;
pub(crate) mod sandbox;
pub(crate) mod start;
