//! Says when Git LFS could not install its hooks. Most of its commands try that in silence, and
//! without `pre-push` a push succeeds and uploads no large file.

use std::path::Path;

use sandbox_fs::Dir;
use sandbox_policy::printable;

use super::hooks::read_only_hooks;
use super::{Failure, write_flag};
use crate::Job;
use crate::workspace::{Finding, Finished};

pub(super) fn protected_hooks(failure: &Failure<'_>) -> Option<String> {
    if !(failure.mentions(&["lfs", "git-lfs"]) && failure.mentions(&["install", "update"])) {
        return None;
    }
    let hooks = read_only_hooks(failure.job).find(|hooks| lacks_pre_push(hooks))?;
    Some(format!("git's hooks are read-only; {}", cure(failure.job, hooks)))
}

/// Announces a repository that has large files and no hook, if the run stored one or pushed.
pub(in crate::workspace) fn missing_lfs_hook(job: &Job, command: &Finished<'_>) -> Option<Finding> {
    let needs_hook = |hooks: &&Path| {
        let Ok(lfs) = Dir::open(hooks.with_file_name("lfs")) else { return false };
        // Each new object passes through `tmp`.
        let has_stored = lfs.metadata("tmp").is_ok_and(|it| command.time.covers(it.modified));
        (has_stored || command.words().contains(&"push"))
            && lfs.child("objects").and_then(|it| it.entries()).is_ok_and(|it| !it.is_empty())
            && lacks_pre_push(hooks)
    };
    let hooks = read_only_hooks(job).find(needs_hook)?;
    // `core.hooksPath` may name another directory that has it.
    let has_other = job.git.protected.files.keys().any(|it| it.ends_with("pre-push"));
    (!has_other).then(|| {
        Finding::Notice(format!(
            "Git LFS has no hook in {}, which is read-only, so a push uploads no large file; {}",
            printable(hooks),
            cure(job, hooks)
        ))
    })
}

fn lacks_pre_push(hooks: &Path) -> bool {
    Dir::open(hooks).and_then(|it| it.metadata("pre-push")).is_err()
}

fn cure(job: &Job, hooks: &Path) -> String {
    format!("run `git lfs install --local` outside, or with `{}`", write_flag(job, hooks))
}
