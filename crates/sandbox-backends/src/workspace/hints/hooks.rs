//! Explains why a manager of git's hooks could not install them.

use std::path::Path;

use super::{Failure, write_flag};
use crate::Job;

const MANAGERS: [&str; 4] = ["lefthook", "pre-commit", "pre_commit", "prek"];

pub(super) fn protected(failure: &Failure<'_>) -> Option<String> {
    // In `pip install pre-commit` the words have the other order.
    let installs =
        |pair: &[&str]| MANAGERS.contains(&pair[0]) && ["install", "uninstall"].contains(&pair[1]);
    failure.words.windows(2).any(installs).then_some(())?;
    let flag = write_flag(failure.job, read_only_hooks(failure.job).next()?);
    Some(format!(
        "git's hooks are read-only, since git runs them outside; install them there, or add `{flag}`"
    ))
}

/// The `prepare` script of a project that uses Husky writes its protected hooks again in `npm install`.
pub(super) fn husky(failure: &Failure<'_>) -> Option<String> {
    let job = failure.job;
    let installs = failure.mentions(&["npm", "pnpm", "yarn", "bun"])
        && (failure.mentions(&["install", "i", "ci", "prepare"]) || failure.words.len() == 1);
    let mut protected = job.git.protected.files.keys();
    let hint =
        "Husky's hooks are read-only; if it failed to install them again, add `--env HUSKY=0`";
    (installs
        && failure.exit.code.is_some()
        && protected.any(|it| it.ends_with(".husky/_") && job.is_only_guarded(it)))
    .then(|| hint.into())
}

pub(super) fn read_only_hooks(job: &Job) -> impl Iterator<Item = &Path> {
    let protected = job.git.protected.files.keys();
    protected.filter(|it| it.ends_with("hooks") && job.is_only_guarded(it)).map(|it| &**it)
}
