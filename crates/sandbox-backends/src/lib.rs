#![doc = include_str!("../README.md")]
// Smaller builds leave some shared code unused, so only the full build on Linux reports dead code.
#![cfg_attr(
    not(all(
        target_os = "linux",
        feature = "namespaces",
        feature = "landlock",
        feature = "bubblewrap",
        feature = "docker",
        feature = "host",
        feature = "kubernetes",
        feature = "egress",
        feature = "secrets",
        feature = "session",
        feature = "changes",
        feature = "remote"
    )),
    allow(dead_code, unused_imports)
)]

// Each layer uses only those above it. `cargo xtask layers` checks that.
mod sys;

mod model;

mod resolve;

mod workspace;

mod contract;

#[cfg(target_os = "linux")]
mod linux;

mod backends;

mod run;

mod doctor;
mod explain;
#[cfg(feature = "learn")]
mod learn;

pub use contract::{Backend, Launch, Observer, Process};
pub use doctor::{Diagnosis, Doctor};
pub use explain::{HostAnswer, PathAnswer, Plan, RequestAnswer};
#[cfg(feature = "learn")]
pub use learn::Learnt;
pub use model::{
    Changed, Denial, DenialKind, Error, ErrorKind, Exit, Guarantees, LeftOut, Level, Operation,
    Report, Signal, Stdio, Termination,
};
pub use resolve::Job;
// `sandbox-kit` makes these part of its API. In `internal` no semver check would see them.
#[cfg(feature = "session")]
pub use run::session::{
    CommandInfo, DirEntry, FileInfo, FileKind, FileReader, FileWriter, Grant, Log, LogChunk,
    LogStream, SessionInfo,
};
pub use run::{Child, Handle, Output, Request};

/// For the other `sandbox-*` crates. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::backends::registry::supports_audit;
    pub use crate::explain::conceal_secrets;
    pub use crate::model::CommandLimits;
    pub use crate::resolve::check_operator_allows_writing;
    pub use crate::resolve::interception::managed_variables;
    pub use crate::resolve::{trusted_path, was_writable};
    #[cfg(feature = "session")]
    pub use crate::run::session::{Ending, Session, SessionRequest};
    #[cfg(unix)]
    pub use crate::sys::file_size_limit::FileSizeGuard;
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    pub use crate::sys::static_build::use_built_in_name_services;
    #[cfg(unix)]
    pub use crate::workspace::Inventory;
    #[cfg(all(unix, feature = "changes"))]
    pub use crate::workspace::tracking::WorkspaceChanges;
    #[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
    pub use crate::workspace::tracking::{Mirror, Sink};
    pub use crate::workspace::{OutputFile, Whereabouts};
}
