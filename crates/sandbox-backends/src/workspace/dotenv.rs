//! After a run, records the `.env` files that the command wrote, so that later runs do not mask them.
//!
//! The kernel does not say who wrote a file, so this goes by when it changed.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use sandbox_fs::{Dir, FileType, Metadata, Permissions};
use sandbox_policy::{Access, printable};

use super::{Finding, RunTime};
use crate::Job;
use crate::model::hints::path_flag;
use crate::resolve::dotenv::{LISTINGS, WRITTEN, is_example, record_name, search};

/// A later change is more likely the user's, who adds a key while a server or a watcher runs.
const COMMANDS_TIME: Duration = Duration::from_secs(60);

/// Saving the listings costs about as much as listing this many directories again.
const WORTH_SAVING: usize = 32;

pub(super) fn record_written(job: &Job, time: RunTime, findings: &mut Vec<Finding>) {
    let (Some(home), before) = (&job.private_home, &job.dotenv) else { return };
    // The command cannot have written the workspace's own files.
    if job.stage.workspace().is_some() {
        return;
    }
    let search = search::search(&before.roots, &before.denied, &before.search.listings);
    let directory = || Dir::open(&home.directory);
    if before.search.listed + search.listed >= WORTH_SAVING {
        let save =
            |it: Dir| it.replace(LISTINGS, search.listings.as_bytes(), Permissions::Exact(0o600));
        drop(directory().and_then(save));
    }

    let files = search.files.iter().filter(|it| !is_example(it));
    let files: Vec<_> = files.filter_map(|path| Some((path, Metadata::at(path).ok()?))).collect();
    let is_new = |(path, file): &&(&PathBuf, Metadata)| {
        file.file_type == FileType::File
            && time.covers(file.changed)
            && !before.secret.contains(*path)
            && job.enforced_access(path) == Access::Write
    };
    let (written, late): (Vec<_>, Vec<_>) = files
        .iter()
        .filter(is_new)
        .partition(|(_, file)| !time.after(COMMANDS_TIME).covers(file.changed));
    if let Some((path, _)) = late.first() {
        findings.push(Finding::Notice(format!(
            "{} changed late in a long run, so it is taken for yours and may be masked from now on; {} would show it",
            printable(path),
            path_flag("--read", path).as_deref().unwrap_or("--read")
        )));
    }
    let Some((first, _)) = written.first() else { return };
    let record = || {
        let records = directory()?.create_dirs(WRITTEN, 0o700)?;
        let present: BTreeSet<_> = files.iter().map(|(_, file)| record_name(file)).collect();
        // Another run may have recorded a file since the search.
        for (name, _) in records
            .entries()?
            .iter()
            .filter(|(name, _)| !present.contains(&*name.to_string_lossy()))
        {
            if records.metadata(name).is_ok_and(|it| !time.covers(it.changed)) {
                drop(records.remove_file(name));
            }
        }
        for (path, file) in &written {
            drop(records.symlink(path, record_name(file)));
        }
        io::Result::Ok(())
    };
    if record().is_ok() {
        findings.push(Finding::Warning(format!(
            "{} was written during the run, so it is taken for the command's and is not masked until \
             it changes outside",
            printable(first)
        )));
    }
}
