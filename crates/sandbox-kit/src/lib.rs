#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]

#[cfg(all(unix, feature = "changes"))]
pub mod changes;
mod command;
mod compat;
#[cfg(feature = "session")]
pub mod session;

#[cfg(all(unix, feature = "changes"))]
pub use changes::Changes;
#[cfg(feature = "tokio")]
pub use command::asynchronous::AsyncChild;
pub use command::batch::{Batch, Progress};
pub use command::builder::Command;
pub use command::sandbox::Sandbox;
#[cfg(feature = "call")]
pub use compat::call;
#[cfg(feature = "client")]
pub use compat::client;
#[cfg(feature = "import")]
pub use compat::import::import;
#[cfg(all(unix, feature = "snapshot"))]
pub use compat::snapshot;
#[cfg(feature = "learn")]
pub use sandbox_backends::Learnt;
pub use sandbox_backends::{
    Changed, Child, Denial, DenialKind, Diagnosis, Doctor, Error, ErrorKind, Guarantees, Handle,
    HostAnswer, LeftOut, Level, Operation, Output, PathAnswer, Plan, Report, RequestAnswer, Signal,
    Stdio, Termination,
};
#[cfg(feature = "egress")]
pub use sandbox_egress as egress;
pub use sandbox_env as env;
pub use sandbox_policy as policy;
pub use sandbox_policy::{Guarantee, Policy, Preset};
#[cfg(feature = "session")]
pub use session::Session;
#[cfg(feature = "tokio")]
pub use tokio_util::sync::CancellationToken;

/// The types needed to implement a backend of your own.
pub mod backend {
    pub use sandbox_backends::{Backend, Exit, Job, Launch, Observer, Process};
}

/// For the other `sandbox-*` crates. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use sandbox_backends::internal::*;

    pub use crate::command::internal::*;
    pub use crate::command::layers::OPERATOR_VARIABLE;
    #[cfg(feature = "session")]
    pub use crate::session::internal::*;
}
