#![doc = include_str!("../README.md")]
// Shared code is judged dead or alive in the full build on Linux; smaller builds leave some unused.
#![cfg_attr(
    not(all(
        target_os = "linux",
        feature = "namespaces",
        feature = "landlock",
        feature = "bubblewrap",
        feature = "docker",
        feature = "host",
        feature = "egress"
    )),
    allow(dead_code, unused_imports)
)]

mod backend;
#[cfg(all(unix, feature = "docker"))]
mod container;
mod doctor;
#[cfg(feature = "egress")]
mod egress;
mod error;
#[cfg(unix)]
mod folder;
mod guarantees;
#[cfg(feature = "host")]
mod host;
mod job;
#[cfg(feature = "learn")]
mod learn;
#[cfg(target_os = "linux")]
mod linux;
mod output_file;
mod plan;
mod query;
mod report;
mod request;
mod run;
#[cfg(all(feature = "seatbelt", any(target_os = "macos", all(unix, test))))]
mod seatbelt;
mod select;
#[cfg(unix)]
mod signals;
mod spawned;
mod stdio;
mod summary;

pub use backend::{Backend, Exit, Launch, Process, Signal};
pub use doctor::{Diagnosis, Doctor};
pub use error::{Error, ErrorKind};
pub use guarantees::{Guarantees, Level};
pub use job::Job;
#[cfg(feature = "learn")]
pub use learn::Learnt;
pub use plan::Plan;
pub use query::{HostAnswer, PathAnswer};
pub use report::{Denial, DenialKind, Operation, Report, Termination};
pub use request::Request;
pub use run::{Child, Handle, Observer, Output};
pub use stdio::Stdio;

/// For the other `sandbox-*` crates. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::output_file::OutputFile;
}
