//! While a policy is being learnt: tells the recorder of each attempt that succeeds.

use std::path::Path;

use sandbox_policy::Access;
use sandbox_policy::learn::Usage;

use super::attempt::Case;
use super::calls::Intent;
use crate::contract::Recorder;
use crate::resolve::{FileKind, ResolvedPath};
use crate::{DenialKind, Operation};

/// `case` is not denied.
pub(super) fn record(recorder: &dyn Recorder, case: &Case<'_>) {
    let (way, kind, operation) = (case.way, case.kind(), case.operation());
    let exists = way.entry != FileKind::Absent;
    let usage = match operation {
        Operation::Create if !exists && way.has_directory => Usage::Create,
        _ if !exists => return,
        Operation::Look | Operation::Create => Usage::Look,
        // It fails, and tells the command that this is a directory.
        Operation::Open if kind == DenialKind::Write && way.entry == FileKind::Directory => {
            Usage::Look
        }
        Operation::Connect => Usage::Connect,
        _ if matches!(case.intent, Intent::Remove | Intent::Replace) => Usage::Replace,
        _ if kind == DenialKind::Write => Usage::Write,
        _ => Usage::Read,
    };
    // The sandbox's own devices, and what the command does as well without.
    let is_own = case.job.enforced_access(&way.path) == Access::None;
    let is_needless = usage != Usage::Read && case.is_routine();
    if !is_own && !is_needless && (usage == Usage::Look || case.has_permission()) {
        recorder.record_path(way, usage);
    }
}

/// Marks the first link on the way that the policy would hide. The run itself hides none.
pub(super) fn with_hidden_link(
    recorder: &dyn Recorder,
    path: &Path,
    follow: bool,
    way: ResolvedPath,
) -> ResolvedPath {
    let look = |path: &Path| {
        let entry = FileKind::at(path);
        let hidden = matches!(entry, FileKind::Symlink(_)) && recorder.hides_symlink(path);
        (entry, hidden)
    };
    let via_symlink =
        if way.path == path { None } else { ResolvedPath::find(path, follow, look).via_symlink };
    ResolvedPath { via_symlink, ..way }
}
