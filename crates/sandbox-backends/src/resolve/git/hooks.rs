//! The part of a survey that goes through a directory of hooks.

use std::ffi::OsStr;
use std::path::Path;

use sandbox_fs::FileType;

use super::control::{Role, Verdict};
use super::lookup::Lookup;

/// The hooks of githooks(5).
const NAMES: &[&str] = &[
    "applypatch-msg",
    "commit-msg",
    "fsmonitor-watchman",
    "p4-changelist",
    "p4-post-changelist",
    "p4-pre-submit",
    "p4-prepare-changelist",
    "post-applypatch",
    "post-checkout",
    "post-commit",
    "post-index-change",
    "post-merge",
    "post-receive",
    "post-rewrite",
    "post-update",
    "pre-applypatch",
    "pre-auto-gc",
    "pre-commit",
    "pre-merge-commit",
    "pre-push",
    "pre-rebase",
    "pre-receive",
    "prepare-commit-msg",
    "proc-receive",
    "push-to-checkout",
    "reference-transaction",
    "sendemail-validate",
    "update",
];

/// Surveys a git directory's `hooks`, where all but git's samples counts as a hook.
pub(super) fn survey_own(lookup: &mut Lookup<'_>, git_directory: &Path) {
    let Some(entry) = lookup.find(git_directory, "hooks").filter(|it| it.is_dir()) else { return };
    let mut hooks = lookup.list(&entry.path).0;
    hooks.retain(|(name, kind)| {
        *kind != FileType::File || !name.as_encoded_bytes().ends_with(b".sample")
    });
    if lookup.inspect(&entry, Role::Hooks { only_samples: hooks.is_empty() }) == Verdict::Follow {
        hooks.iter().for_each(|(name, _)| survey_hook(lookup, &entry.path, name));
    }
}

/// Surveys a directory that `core.hooksPath` names, where only the names that git runs count.
pub(super) fn survey_configured(lookup: &mut Lookup<'_>, base: &Path, path: &Path) {
    // Husky generates hooks in `_`, each of which runs its namesake in the parent directory.
    for path in [path].into_iter().chain(path.parent().filter(|_| path.ends_with("_"))) {
        if let Some(entry) = lookup.find(base, path).filter(|it| it.is_dir())
            && lookup.inspect(&entry, Role::HooksPath) == Verdict::Follow
        {
            let listing = lookup.list(&entry.path);
            for name in NAMES.iter().filter(|name| listing.may_have(name)) {
                survey_hook(lookup, &entry.path, name.as_ref());
            }
        }
    }
}

fn survey_hook(lookup: &mut Lookup<'_>, directory: &Path, name: &OsStr) {
    if let Some(entry) = lookup.find(directory, name).filter(|it| !it.is_dir()) {
        lookup.inspect(&entry, Role::Code);
    }
}
