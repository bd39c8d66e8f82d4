//! Checkpoints and stages. `sandbox-changes` keeps them; this module tells it what a policy allows, and
//! has git's files checked. `docs/changes.md` describes the design.

mod changes;
#[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
mod exchange;
#[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
mod mirrors;
mod rules;
mod stores;
mod tracker;

use std::ffi::{OsStr, OsString};

use sandbox_changes::ErrorKind as Kind;
use sandbox_policy::internal::checkpoint_is_operators;
use sandbox_policy::printable;

use super::Whereabouts;
use crate::{Error, ErrorKind, Job};
pub use changes::WorkspaceChanges;
#[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
pub(crate) use exchange::Exchange;
pub(crate) use stores::forget;
pub(super) use stores::stored;
pub(crate) use tracker::{Recording, Tracker};
#[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
pub use {mirrors::Mirror, sandbox_changes::internal::Sink};

/// Refuses a checkpoint or a stage for which there is no workspace, or no place.
pub(crate) fn check_possible(job: &Job) -> Result<(), Error> {
    let policy = job.policy();
    if policy.stage().is_none() && (!policy.checkpoint() || checkpoint_is_operators(policy)) {
        return Ok(());
    }
    Whereabouts::of(job)?.state.map(drop).ok_or_else(stores::no_state_directory)
}

/// Returns what `undo --list` calls a command.
pub(crate) fn label(program: &OsStr, args: &[OsString]) -> String {
    let words = [program].into_iter().chain(args.iter().take(100).map(|it| &**it));
    words.map(printable).collect::<Vec<_>>().join(" ")
}

fn to_error(error: sandbox_changes::Error) -> Error {
    let (kind, remedy) = match error.kind() {
        Kind::Conflict => (
            ErrorKind::Conflict,
            "; --force goes ahead, and keeps what it overwrites in a checkpoint",
        ),
        Kind::TooLarge => (
            ErrorKind::Setup,
            "; leave some out with --exclude (changes.exclude), or raise --max-checkpoint-size \
             (changes.max_size)",
        ),
        Kind::NotFound | Kind::InvalidInput | Kind::InUse => (ErrorKind::InvalidArgument, ""),
        _ => (ErrorKind::Setup, ""),
    };
    Error::new(kind, format!("{error}{remedy}"))
}
