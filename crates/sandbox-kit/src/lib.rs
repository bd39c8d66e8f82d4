#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

#[cfg(feature = "tokio")]
mod asynchronous;
#[cfg(feature = "call")]
pub mod call;
#[cfg(feature = "client")]
pub mod client;
mod command;
#[cfg(feature = "envelope")]
mod exec;
#[cfg(feature = "import")]
mod import;
mod layers;
#[cfg(feature = "learn")]
mod learn;
#[cfg(feature = "egress")]
mod network;
mod sandbox;
#[cfg(any(feature = "call", all(unix, feature = "snapshot")))]
mod settled;
#[cfg(all(unix, feature = "snapshot"))]
pub mod snapshot;
mod start;

#[cfg(feature = "tokio")]
pub use asynchronous::AsyncChild;
pub use command::Command;
#[cfg(feature = "import")]
pub use import::import;
pub use sandbox::Sandbox;
#[cfg(feature = "learn")]
pub use sandbox_backends::Learnt;
#[doc(hidden)]
pub use sandbox_backends::internal;
pub use sandbox_backends::{
    Child, Denial, DenialKind, Diagnosis, Doctor, Error, ErrorKind, Guarantees, Handle, HostAnswer,
    Level, Operation, Output, PathAnswer, Plan, Report, Signal, Stdio, Termination,
};
#[cfg(feature = "egress")]
pub use sandbox_egress as egress;
pub use sandbox_env as env;
pub use sandbox_policy as policy;
pub use sandbox_policy::{Guarantee, Policy, Preset};
#[cfg(feature = "tokio")]
pub use tokio_util::sync::CancellationToken;

/// What it takes to plug in a backend of your own.
pub mod backend {
    pub use sandbox_backends::{Backend, Exit, Job, Launch, Observer, Process};
}
