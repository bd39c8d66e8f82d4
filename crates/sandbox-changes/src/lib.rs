#![doc = include_str!("../README.md")]
#![cfg(unix)]
#![forbid(unsafe_code)]
#![warn(unreachable_pub)]
#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

mod checkpoint;
mod codec;
mod content;
mod diff;
mod error;
mod git;
mod journal;
mod lock;
mod log;
mod node;
mod objects;
mod parallel;
mod plan;
mod progress;
mod prune;
mod scan;
mod snapshot;
mod stage;
mod store;
mod text;
mod transfer;
mod transition;
mod tree;
mod undo;
#[cfg_attr(not(target_os = "linux"), path = "watch_unsupported.rs")]
mod watch;
mod write;

pub use checkpoint::{Checkpoint, CheckpointKind, Recorded, Running};
pub use diff::{Change, ChangeKind, Counts, Diff, Review};
pub use error::{Error, ErrorKind};
pub use node::Omission;
pub use plan::{Restore, Restored};
pub use stage::{Layout, Stage, StageInfo};
pub use store::{Access, Store};

/// For the other `sandbox-*` crates. Any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::checkpoint::notes_since;
    pub use crate::plan::written_repositories;
    pub use crate::stage::{GitConfig, add_stage_note, apply_stage_merging, stage_notes};
    pub use crate::store::{set_note, workspace_of};
    pub use crate::transfer::{Incoming, Mirror, Original, Sink};
}
