//! After a run, ends the hard links that the command may have made to a protected or denied file.
//!
//! The command cannot link to such a file. But when the host replaces one, it can link to the new
//! file while that has a temporary name, or before the mount over it is restored. The link's name
//! is unknown, so the protected path gets a fresh copy of the file instead.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::geteuid;
use sandbox_fs::{Dir, FileType, Metadata, Permissions};
use sandbox_policy::{Access, printable};

use super::{Finding, RunTime, max_file_size};
use crate::Job;
use crate::resolve::Region;

const MAX_FILE_SIZE: u64 = 256 << 20;
/// The most entries that are checked in a protected directory that was replaced.
const MAX_ENTRIES: usize = 20_000;

pub(super) fn break_all(job: &Job, time: RunTime, findings: &mut Vec<Finding>) {
    let mut check = Check { job, time, findings };
    let mut parent: Option<Dir> = None;
    for path in job.region_lists().flat_map(carve_outs) {
        let Some((directory, name)) = path.parent().zip(path.file_name()) else { continue };
        let checked = match parent.take().filter(|open| open.path() == directory) {
            Some(open) => Ok(open),
            None => Dir::open(directory),
        }
        .and_then(|open| check.carve_out(parent.insert(open), name));
        check.report(path, checked);
    }
}

/// Returns the paths of the regions that are not writable, directly within one that is.
fn carve_outs(regions: &[Region]) -> impl Iterator<Item = &Path> {
    let mut above: Vec<&Region> = Vec::new();
    regions.iter().filter_map(move |region| {
        while above.pop_if(|top| !region.path.starts_with(&top.path)).is_some() {}
        let within_writable = above.last().is_some_and(|top| top.access == Access::Write);
        above.push(region);
        within_writable.then_some(&*region.path)
    })
}

struct Check<'a> {
    job: &'a Job,
    time: RunTime,
    findings: &'a mut Vec<Finding>,
}

impl Check<'_> {
    fn carve_out(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
        let found = parent.metadata(name)?;
        if found.file_type != FileType::Directory {
            self.file(parent, name, found);
        } else if self.time.covers(found.changed) {
            let directory = parent.child(name)?;
            // The host may add links of its own to a directory that stayed protected throughout.
            if directory.creation_time()?.is_none_or(|created| self.time.covers(created)) {
                self.tree(&directory)?;
            }
        }
        Ok(())
    }

    fn tree(&mut self, top: &Dir) -> io::Result<()> {
        let (mut pending, mut count) = (vec![PathBuf::new()], 0);
        while let Some(relative) = pending.pop() {
            let directory = top.open_beneath(&relative)?;
            for (name, kind) in directory.entries()? {
                count += 1;
                if count > MAX_ENTRIES {
                    return Err(io::Error::other(format!("it has over {MAX_ENTRIES} entries")));
                } else if kind == FileType::Directory {
                    pending.push(relative.join(name));
                } else {
                    let checked =
                        directory.metadata(&name).map(|it| self.file(&directory, &name, it));
                    self.report(&directory.path().join(name), checked);
                }
            }
        }
        Ok(())
    }

    fn file(&mut self, parent: &Dir, name: &OsStr, found: Metadata) {
        // Making a link updates the ctime, and nothing can set that back.
        if found.file_type != FileType::File || found.links < 2 || !self.time.covers(found.changed)
        {
            return;
        }
        let path = parent.path().join(name);
        // A link from just before the run can bear the same clock tick as its start.
        if self.job.access(&path) == Access::Write || self.job.linked_files.contains(&found) {
            return;
        }
        let linked = format!("{} got a hard link during the run", printable(path));
        self.findings.push(Finding::Notice(match replace_with_copy(parent, name, found) {
            Ok(()) => {
                format!("{linked}; it is now a separate file, and the link keeps the old one")
            }
            Err(error) => format!(
                "{linked}, through which later commands may reach it; replace it with a copy of \
                 itself, which the runner cannot ({error})"
            ),
        }));
    }

    fn report(&mut self, path: &Path, checked: io::Result<()>) {
        match checked {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                let line = format!("cannot check {} for new hard links: {error}", printable(path));
                self.findings.push(Finding::Notice(line));
            }
            _ => {}
        }
    }
}

/// To a run that is still alive this is one more replacement, and that run then makes this check.
fn replace_with_copy(parent: &Dir, name: &OsStr, found: Metadata) -> io::Result<()> {
    let limit = MAX_FILE_SIZE.min(max_file_size());
    if found.size > limit {
        return Err(io::Error::other(format!("it is larger than {limit} bytes")));
    }
    let file = parent.open_file(name)?;
    // The mode and the owner must be those of the very file that is copied.
    let found = Metadata::of_file(&file)?;
    let mut parent = parent.try_clone()?;
    if geteuid().is_root() {
        parent = parent.creating_as(found.uid, found.gid);
    }
    parent.replace(name, io::Read::take(file, limit), Permissions::Exact(found.mode & 0o777))
}
