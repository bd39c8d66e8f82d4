//! Mends what `cp -a .git` leaves: a copy of the symlink that was mounted over a config file.
//!
//! During the run such a copy leads to the original's private config, so what git changes in one
//! repository it changes in both. After the run it leads nowhere.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, statat};
use sandbox_fs::{Dir, FileType, Permissions};
use sandbox_policy::{Access, printable};

use super::after_run::list;
use super::{ConfigFile, Copies, GitConfigs};
use crate::Job;
use crate::sys::thread::lock;
use crate::workspace::{Finding, RunTime, max_file_size};

/// The search is paid for in directory entries. Opening a directory costs as much as this many.
const DIRECTORY_COST: u64 = 16;
/// A new copy may lie beneath directories that have not changed, but every git command would pay
/// for a walk of them all. So that search grows with the run, and takes about a twentieth of it.
const UNCHANGED_BUDGET: u64 = 1000;
const UNCHANGED_BUDGET_PER_MILLISECOND: u64 = 50;
const MAX_BUDGET: u64 = 500_000;
/// The most bytes that are written in place of symlinks. Each file counts for at least a block.
const MAX_WRITTEN: usize = 64 << 20;
const BLOCK: usize = 4096;

/// A config file whose symlink was read, and what became of the copies of that symlink.
struct Original<'a> {
    file: &'a ConfigFile,
    /// The contents and the ctime of its private copy, if the command changed that.
    changed: Option<(Vec<u8>, (i64, i64))>,
    mended: Vec<String>,
    dangling: Vec<String>,
}

impl GitConfigs {
    /// Replaces each copied symlink with a real file. The process tree must be gone.
    pub(in crate::workspace) fn mend_copied_symlinks(
        &self,
        job: &Job,
        time: RunTime,
        findings: &mut Vec<Finding>,
    ) {
        let Copies::BehindSymlinks { directory: copies, tmp } = &*lock(&self.copies) else {
            return;
        };
        let mut originals = BTreeMap::new();
        for file in self.copyable().filter(|file| file.symlink_was_read(copies)) {
            let target = copies.path().join(file.copy_name());
            let changed =
                file.read_copy(copies).ok().flatten().map(|(text, it)| (text, it.changed));
            originals.insert(
                target,
                Original { file, changed, mended: Vec::new(), dangling: Vec::new() },
            );
        }
        if originals.is_empty() {
            return;
        }

        // A repository in the private `/tmp` is gone, and matters only for what it changed.
        if let Some(tmp) =
            tmp.as_ref().filter(|_| originals.values().any(|it| it.changed.is_some()))
        {
            // The host's directories may be mounted beneath it.
            let device = |directory: &Dir| directory.own_metadata().ok().map(|it| it.id.0);
            let open = |path: &Path| {
                let directory = tmp.open_beneath(path.strip_prefix(tmp.path()).ok()?).ok()?;
                (device(&directory) == device(tmp)).then_some(directory)
            };
            for_each_symlink([tmp.path().into()], open, time, |directory, name| {
                examine(&mut originals, directory, name, time);
            });
        }
        let roots = job.regions.iter().filter(|it| it.is_dir && it.access == Access::Write);
        let open =
            |path: &Path| (job.access(path) == Access::Write).then(|| job.stage.open(path).ok())?;
        let mut room = MAX_WRITTEN;
        for_each_symlink(roots.map(|it| it.path.clone()), open, time, |directory, name| {
            let Some((original, is_used)) = examine(&mut originals, directory, name, time) else {
                return;
            };
            let changed = original.changed.as_ref().filter(|_| is_used);
            let contents = &changed.map_or_else(|| original.file.base(), |(text, _)| text.clone());
            room = room.saturating_sub(contents.len().max(BLOCK));
            let is_mended = room > 0 && replace(job, directory, name, contents).is_ok();
            let names = if is_mended { &mut original.mended } else { &mut original.dangling };
            names.push(printable(directory.path().join(name)));
        });

        for Original { file, mended, dangling, .. } in originals.into_values() {
            let copied = format!("the command copied {} as a symlink", printable(&file.path));
            let lines = [
                list(mended).map(|names| format!("{copied}, so {names} was made a real file")),
                list(dangling).map(|names| {
                    format!("{copied}, which now dangles; copy the file over {names}")
                }),
            ];
            findings.extend(lines.into_iter().flatten().map(Finding::Notice));
        }
    }
}

impl ConfigFile {
    /// Returns whether the command may have followed or copied the symlink in `directory`.
    pub(super) fn symlink_was_read(&self, directory: &Dir) -> bool {
        let found = statat(directory, self.symlink_name(), AtFlags::SYMLINK_NOFOLLOW);
        !found.is_ok_and(|found| found.st_atime == 0)
    }
}

/// If the command made this symlink as a copy, returns its original, and whether git may have
/// changed the config through it. Those changes are then kept out of the original's merge.
fn examine<'a, 'b>(
    originals: &'a mut BTreeMap<PathBuf, Original<'b>>,
    directory: &Dir,
    name: &OsStr,
    time: RunTime,
) -> Option<(&'a mut Original<'b>, bool)> {
    // This comes first, since reading the symlink updates its access time.
    let found = statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    #[allow(clippy::unnecessary_cast, reason = "the types of these fields differ between systems")]
    let (made, accessed) = (
        (found.st_ctime as i64, found.st_ctime_nsec as i64),
        (found.st_atime as i64, found.st_atime_nsec as i64),
    );
    let original =
        originals.get_mut(&directory.read_link(name).ok()?).filter(|_| time.covers(made))?;
    let is_used = accessed > made && original.changed.as_ref().is_some_and(|it| it.1 >= made);
    if is_used {
        lock(&original.file.shared_with).get_or_insert_with(|| directory.path().join(name));
    }
    Some((original, is_used))
}

fn replace(job: &Job, directory: &Dir, name: &OsStr, contents: &[u8]) -> io::Result<()> {
    if contents.len() as u64 > max_file_size() {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let directory = job.creating_as_command(directory.try_clone()?);
    directory.replace(name, contents, Permissions::Exact(0o600))
}

/// Calls `visit` for the symlinks in the directories that changed during the run, shallowest first.
fn for_each_symlink(
    roots: impl IntoIterator<Item = PathBuf>,
    open: impl Fn(&Path) -> Option<Dir>,
    time: RunTime,
    mut visit: impl FnMut(&Dir, &OsStr),
) {
    let extra = UNCHANGED_BUDGET_PER_MILLISECOND.saturating_mul(time.elapsed().as_millis() as u64);
    let mut unchanged_budget = UNCHANGED_BUDGET.saturating_add(extra).min(MAX_BUDGET);
    let mut changed_budget = MAX_BUDGET;
    let mut pending: VecDeque<_> = roots.into_iter().map(|path| (path, true)).collect();
    while let Some((path, has_changed)) = pending.pop_front() {
        let budget = if has_changed { &mut changed_budget } else { &mut unchanged_budget };
        // What cannot be listed is left: a dangling symlink gives the command nothing.
        let Some(directory) = (*budget > 0).then(|| open(&path)).flatten() else { continue };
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
