//! Passes each successful access to the recorder while a policy is being learnt.

use std::path::Path;

use sandbox_policy::Access;
use sandbox_policy::learn::Usage;

use super::attempt::PathAttempt;
use super::calls::Intent;
use crate::contract::Recorder;
use crate::resolve::{FileKind, ResolvedPath};
use crate::{DenialKind, Operation};

/// Records an access that was not denied.
pub(super) fn record(recorder: &dyn Recorder, attempt: &PathAttempt<'_>) {
    let (resolved, kind, operation) = (attempt.resolved, attempt.kind(), attempt.operation());
    let exists = resolved.entry != FileKind::Absent;
    let usage = match operation {
        Operation::Create if !exists && resolved.has_directory => Usage::Create,
        _ if !exists => return,
        Operation::Look | Operation::Create => Usage::Look,
        // The open fails, but its error tells the command that this is a directory.
        Operation::Open if kind == DenialKind::Write && resolved.entry == FileKind::Directory => {
            Usage::Look
        }
        Operation::Connect => Usage::Connect,
        _ if matches!(attempt.intent, Intent::Remove | Intent::Replace) => Usage::Replace,
        _ if kind == DenialKind::Write => Usage::Write,
        _ => Usage::Read,
    };
    // Skip the sandbox's own devices, and accesses that the command does not need.
    let is_own = attempt.job.enforced_access(&resolved.path) == Access::None;
    let is_needless = usage != Usage::Read && attempt.is_routine();
    if !is_own && !is_needless && (usage == Usage::Look || attempt.has_permission()) {
        recorder.record_path(resolved, usage);
    }
}

/// Marks the first symlink in the path that the policy would hide. A learning run itself hides
/// none.
pub(super) fn with_hidden_symlink(
    recorder: &dyn Recorder,
    path: &Path,
    follow: bool,
    resolved: ResolvedPath,
) -> ResolvedPath {
    let look = |path: &Path| {
        let entry = FileKind::at(path);
        let hidden = matches!(entry, FileKind::Symlink(_)) && recorder.hides_symlink(path);
        (entry, hidden)
    };
    let via_symlink = if resolved.path == path {
        None
    } else {
        ResolvedPath::find(path, follow, look).via_symlink
    };
    ResolvedPath { via_symlink, ..resolved }
}
