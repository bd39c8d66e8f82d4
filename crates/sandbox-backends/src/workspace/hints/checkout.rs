//! Names the tracked files that a checkout could not update, because they are protected, and
//! those that git takes for deleted, because they were set aside.
//!
//! Git goes on after such an error, and can exit with 0. It still records the new version in its
//! index, so the files show in a comparison of the index with the one from before the run.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_fs::{Dir, Metadata};
use sandbox_policy::{Access, Preset, printable};

use crate::Job;
use crate::model::hints::path_flag;
use crate::resolve::files;
use crate::resolve::git::index::{self, TrackedFile};
use crate::resolve::git::tracked;
use crate::workspace::Finding;
use crate::workspace::protected_names::{self, SET_ASIDE};

/// Git replaces its index by a rename, so an open file keeps the earlier one, which is read only if
/// that has happened.
pub(in crate::workspace) struct IndexBeforeRun {
    git_directory: Dir,
    file: File,
}

impl IndexBeforeRun {
    /// Returns `None`, with no system call, if the command can write the whole working tree and
    /// nothing is ever set aside in it.
    pub fn open(job: &Job) -> Option<Self> {
        (job.policy().preset() == Preset::Agent || protected_paths(job).next().is_some())
            .then_some(())?;
        let git_directory = tracked::git_directory(job.workspace()?)?;
        (job.access(git_directory.path()) == Access::Write).then_some(())?;
        Some(Self { file: git_directory.open_file("index").ok()?, git_directory })
    }

    pub fn files_left_behind(self, job: &Job) -> Option<Finding> {
        if self.file.metadata().ok()?.ino() == self.git_directory.metadata("index").ok()?.id.1 {
            return None;
        }
        let workspace = job.workspace()?;
        let protected: BTreeSet<_> = protected_paths(job).collect();
        let protector = |file: &Path| file.ancestors().find_map(|it| protected.get(it)).copied();
        let aside = set_aside_names(job);
        let is_aside = |file: &Path| aside.iter().any(|it| file.starts_with(it));
        let tracked =
            |bytes: &[u8]| index::files(bytes, |file| protector(file).is_some() || is_aside(file));
        let after = tracked(&self.git_directory.read("index", index::MAX_SIZE).ok()?)?;
        let mut bytes = Vec::new();
        self.file.take(index::MAX_SIZE).read_to_end(&mut bytes).ok()?;
        let before = tracked(&bytes)?;

        if let Some(lost) = before.keys().find(|it| is_aside(it) && !after.contains_key(*it)) {
            return Some(Finding::Notice(format!(
                "git's index has lost {}, which an earlier run set aside; unless that was meant, \
                 rename it back outside the sandbox, and stage it again or amend the commit",
                printable(lost)
            )));
        }
        let is_left_behind = |file: &&PathBuf| {
            let (old, new) = (before.get(*file), after.get(*file));
            if is_aside(file) || old.map(|it| &it.version) == new.map(|it| &it.version) {
                return false;
            }
            // A file that already differed from the index was staged or unstaged, not checked out.
            let found = files::metadata(&workspace.join(file)).ok();
            describes(old, found) && !describes(new, found)
        };
        let files: BTreeSet<_> = before.keys().chain(after.keys()).filter(is_left_behind).collect();
        let first = files.first()?;
        let others = match files.len() - 1 {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let root = workspace.join(protector(first)?);
        let remedy = match path_flag("--write", &root).filter(|_| job.is_only_guarded(&root)) {
            Some(flag) => format!("{flag} would allow that"),
            None => "do that outside the sandbox".into(),
        };
        // `git reset` and `git rm --cached` change only the index, and look the same from here.
        Some(Finding::Notice(format!(
            "git's index now differs from the protected {}{others}; if a checkout had to update the \
             working tree, {remedy}",
            printable(first),
        )))
    }
}

/// Returns the paths in the working tree that the command cannot write, relative to the workspace.
fn protected_paths(job: &Job) -> impl Iterator<Item = &Path> {
    let restricted = job.regions.iter().filter(|region| region.access != Access::Write);
    let relative = restricted.filter_map(|region| region.path.strip_prefix(job.workspace()?).ok());
    relative.filter(|path| path.parent().is_some() && !path.iter().any(|it| it == ".git"))
}

/// Returns the protected names that were absent at launch, and have a set-aside version beside them.
/// They are relative to the workspace.
fn set_aside_names(job: &Job) -> Vec<&Path> {
    let mut listings = BTreeMap::new();
    let has_version = |path: &&Path| {
        let Some((directory, name)) = path.parent().zip(path.file_name()) else { return false };
        let list = || Dir::open(directory).and_then(|it| it.entries()).unwrap_or_default();
        let entries = listings.entry(directory.to_owned()).or_insert_with(list);
        let start = [name.as_encoded_bytes(), SET_ASIDE.as_bytes()].concat();
        entries.iter().any(|it| it.0.as_encoded_bytes().starts_with(&start))
    };
    let found = protected_names::absent(job).filter(has_version);
    found.filter_map(|path| path.strip_prefix(job.workspace()?).ok()).collect()
}

/// Returns whether the index says of a file what is on disk, which may be that there is none.
fn describes(entry: Option<&TrackedFile>, found: Option<Metadata>) -> bool {
    // The index keeps the low 32 bits. It may give a size of 0, so the time alone is compared.
    entry.map(|it| it.modified) == found.map(|it| it.modified.0 as u32)
}
