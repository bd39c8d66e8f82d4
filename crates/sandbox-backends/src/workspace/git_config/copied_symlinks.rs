//! Mends what `cp -a .git` leaves: a copy of the symlink that was mounted over a config file, which
//! leads nowhere once the run has ended.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsStr;
use std::path::PathBuf;

use rustix::fs::{AtFlags, statat};
use sandbox_fs::{Dir, FileType, Permissions};
use sandbox_policy::{Access, printable};

use super::ConfigFile;
use crate::Job;
use crate::workspace::{Finding, RunTime};

/// The search is paid for in directory entries. Opening a directory costs as much as this many.
const DIRECTORY_COST: u64 = 16;
/// A new copy may lie beneath directories that have not changed, but every git command would pay
/// for a walk of them all. So that search grows with the run, and takes about a twentieth of it.
const UNCHANGED_BUDGET: u64 = 1000;
const UNCHANGED_BUDGET_PER_MILLISECOND: u64 = 50;
const MAX_BUDGET: u64 = 500_000;

/// `copies` is the directory that holds the copies and the symlinks to them.
pub(super) fn mend<'a>(
    job: &Job,
    files: impl Iterator<Item = &'a ConfigFile>,
    copies: &Dir,
    time: RunTime,
    findings: &mut Vec<Finding>,
) {
    let was_read = |file: &&ConfigFile| {
        let found = statat(copies, file.symlink_name(), AtFlags::SYMLINK_NOFOLLOW);
        !found.is_ok_and(|found| found.st_atime == 0)
    };
    let by_target: BTreeMap<_, _> =
        files.filter(was_read).map(|file| (copies.path().join(file.copy_name()), file)).collect();
    if by_target.is_empty() {
        return;
    }
    for_each_new_symlink(job, time, |directory, name| {
        let file = directory.read_link(name).ok().and_then(|target| by_target.get(&target));
        findings.extend(file.map(|file| Finding::Notice(replace(job, directory, name, file))));
    });
}

fn replace(job: &Job, directory: &Dir, name: &OsStr, file: &ConfigFile) -> String {
    let replaced = directory.try_clone().and_then(|mut directory| {
        if let Some(owner) = job.non_root_owner().filter(|_| rustix::process::geteuid().is_root()) {
            directory = directory.creating_as(owner.user, owner.group);
        }
        directory.replace(name, file.contents(), Permissions::Exact(0o600))
    });
    let (copy, original) = (printable(directory.path().join(name)), printable(&file.path));
    let copied = format!("{copy} was copied as a symlink, and shared its settings with {original}");
    match replaced {
        Ok(()) => format!("{copied}; it is now a file with the settings from before the run"),
        Err(error) => {
            format!("{copied}; copy that file over it, which the runner cannot ({error})")
        }
    }
}

/// Calls `visit` for the symlinks in the writable directories that changed during the run,
/// shallowest first.
fn for_each_new_symlink(job: &Job, time: RunTime, mut visit: impl FnMut(&Dir, &OsStr)) {
    let extra = UNCHANGED_BUDGET_PER_MILLISECOND.saturating_mul(time.elapsed().as_millis() as u64);
    let mut unchanged_budget = UNCHANGED_BUDGET.saturating_add(extra).min(MAX_BUDGET);
    let mut changed_budget = MAX_BUDGET;
    let roots = job.regions.iter().filter(|it| it.is_dir && it.access == Access::Write);
    let mut pending: VecDeque<(PathBuf, bool)> = roots.map(|it| (it.path.clone(), true)).collect();
    while let Some((path, has_changed)) = pending.pop_front() {
        let budget = if has_changed { &mut changed_budget } else { &mut unchanged_budget };
        if *budget == 0 || job.access(&path) != Access::Write {
            continue;
        }
        // What cannot be listed is left: a dangling symlink gives the command nothing.
        let Ok(directory) = Dir::open(&path) else { continue };
        let entries = directory.entries().unwrap_or_default();
        *budget = budget.saturating_sub(DIRECTORY_COST + entries.len() as u64);
        let is_in_git = path.iter().any(|name| name == ".git");
        for (name, kind) in entries {
            if kind == FileType::Symlink && has_changed {
                visit(&directory, &name);
            } else if kind == FileType::Directory {
                *budget = budget.saturating_sub(1);
                let has_changed = directory.metadata(&name).is_ok_and(|it| time.covers(it.changed));
                pending.extend((has_changed || !is_in_git).then(|| (path.join(name), has_changed)));
            }
        }
    }
}
