//! Announces or quarantines the protected names, such as `.envrc`, that appear during a run. An editor
//! or a shell acts on them.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use sandbox_policy::{PathRule, printable};

use crate::Job;
use crate::resolve::git::{index, tracked};
use crate::resolve::{FileKind, StageView, is_write_guard};

/// What follows the name of a file that is quarantined.
pub(super) const SET_ASIDE: &str = ".set-aside";

/// Returns whether the rule is the preset's guard of such a name. `git_quarantine` judges those in
/// `.git`.
pub(super) fn guards_one(rule: &PathRule) -> bool {
    is_write_guard(rule) && !rule.path.parent().is_some_and(|it| it.ends_with(".git"))
}

/// Returns the protected names that do not exist at launch, and that the user has not granted.
pub(super) fn absent(job: &Job) -> impl Iterator<Item = &Path> {
    let paths = job.unbound_rules().filter(|rule| guards_one(rule)).map(|rule| &*rule.path);
    paths.filter(|path| !job.git.scope.is_granted(path))
}

/// Announces each of these protected names that exists now, after renaming it if `sets_aside`.
pub(super) fn announce_new(
    absent: &[PathBuf],
    stage: &StageView,
    sets_aside: bool,
    run: &str,
) -> Vec<String> {
    const RISK: &str = "an editor, a shell or an agent may run what it says";
    let exists = |path: &&PathBuf| FileKind::at(&stage.path(path)) != FileKind::Absent;
    let announce = |path: &PathBuf| {
        let appeared = format!("{} appeared during {run}", printable(path));
        match sets_aside.then(|| set_aside(path, stage)) {
            None => format!("{appeared}, and was not protected in it; {RISK}, so review it"),
            Some(Ok(name)) if is_tracked(path) => format!(
                "{appeared}, and {RISK}; it was set aside as {}, but git tracks it, so review it and \
                 rename it back outside the sandbox before the next commit deletes it",
                printable(name)
            ),
            Some(Ok(name)) => format!(
                "{appeared}, and {RISK}; it was set aside as {}, so review it and rename it back",
                printable(name)
            ),
            Some(Err(error)) => {
                format!("{appeared}, and cannot be set aside ({error}); {RISK}, so review it")
            }
        }
    };
    absent.iter().filter(exists).map(announce).collect()
}

/// Returns whether the index of the repository around `path` has it, or a file in it.
fn is_tracked(path: &Path) -> bool {
    let files = path.ancestors().skip(1).find_map(|top| {
        let bytes = tracked::git_directory(top)?.read("index", index::MAX_SIZE).ok()?;
        let relative = path.strip_prefix(top).ok()?;
        index::files(&bytes, |file| file.starts_with(relative))
    });
    files.is_some_and(|it| !it.is_empty())
}

/// Returns a new name for a file that is quarantined.
pub(super) fn quarantine_name(name: &OsStr) -> OsString {
    sandbox_fs::random_name([name, SET_ASIDE.as_ref()].into_iter().collect::<OsString>())
}

fn set_aside(path: &Path, stage: &StageView) -> io::Result<OsString> {
    let (directory, name) = stage.open_parent(path)?;
    let new_name = quarantine_name(name);
    directory.unlock()?;
    directory.rename(name, &directory, &new_name).map(|()| new_name)
}
