//! Gives the command private copies of git's config files, and merges their harmless changes into
//! the host's files afterwards. `docs/git-config.md` describes the design.
//!
//! A backend decides how the command comes to see a copy. One that cannot leaves the file
//! read-only.

mod after_run;
mod copied_symlinks;
mod document;
mod host_changes;
mod host_file;
mod merge;
mod remotes;
mod renewal;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::process::geteuid;
use sandbox_fs::{Dir, Metadata, Permissions};
use sandbox_policy::Access;

use super::max_file_size;
use crate::Job;
use crate::resolve::{Region, StageView, git_config_copies};
use crate::sys::thread::lock;
pub(super) use after_run::list;

/// The most that one run's copies hold at its start.
const MAX_TOTAL_SIZE: u64 = 16 << 20;

/// The config files that one run must not write directly.
pub(crate) struct GitConfigs {
    /// Sorted by path, so a `config` is merged before the `config.worktree` files that go with it.
    files: Vec<Arc<ConfigFile>>,
    copies: Arc<Mutex<Copies>>,
    stage: StageView,
}

pub(crate) struct ConfigFile {
    pub path: PathBuf,
    /// What the host's file held before the command started.
    contents: Vec<u8>,
    metadata: Option<Metadata>,
    /// Whether only the preset protects it, so that `--write` would lift that.
    is_only_guarded: bool,
    is_copyable: bool,
    /// What the copy began as, if it was made at the command's first write, or what it held at the
    /// last merge.
    later_base: Mutex<Option<Vec<u8>>>,
    /// What the host's file held when it was last found changed.
    last_checked: Mutex<Option<Vec<u8>>>,
    /// A copied symlink through which another repository may have changed the copy.
    shared_with: Mutex<Option<PathBuf>>,
}

/// Where the backend keeps the copies.
#[derive(Default)]
enum Copies {
    /// It makes none.
    #[default]
    None,
    /// It made them all at the start, and mounted a symlink to each. `tmp` is the private `/tmp`.
    BehindSymlinks { directory: Dir, tmp: Option<Dir> },
    /// It makes each at the command's first write.
    OnWrite(Option<Dir>),
}

impl GitConfigs {
    /// Reads the job's protected config files. One that cannot be read is not copied, and whatever
    /// it holds after the run counts as new.
    pub fn read(job: &Job) -> Self {
        let read_only = job.regions.iter().filter(|region| is_read_only_config(region));
        let mut paths: BTreeMap<_, _> = read_only.map(|it| (it.path.clone(), false)).collect();
        paths.extend(job.protected_git_configs().into_iter().map(|path| (path, true)));
        let mut room = if paths.is_empty() { 0 } else { room_for_copies(job) };
        let read = |(path, is_only_guarded): (PathBuf, bool)| {
            let (contents, metadata, may_copy) = read_for_copying(job, &path).unwrap_or_default();
            let size = contents.len() as u64;
            let is_copyable = may_copy && size < room && is_only_guarded;
            room -= if is_copyable { size } else { 0 };
            Arc::new(ConfigFile {
                path,
                contents,
                metadata,
                is_only_guarded,
                is_copyable,
                later_base: Mutex::default(),
                last_checked: Mutex::default(),
                shared_with: Mutex::default(),
            })
        };
        Self {
            files: paths.into_iter().map(read).collect(),
            copies: Arc::default(),
            stage: job.stage.clone(),
        }
    }

    /// Returns the files of which the command may have a copy.
    pub fn copyable(&self) -> impl Iterator<Item = &ConfigFile> {
        self.files.iter().map(|file| &**file).filter(|file| file.is_copyable)
    }

    pub fn copyable_at(&self, path: &Path) -> Option<&ConfigFile> {
        self.file_at(path).map(|file| &**file).filter(|file| file.is_copyable)
    }

    /// `path` may be the file's place in a stage that is a copy.
    fn file_at(&self, path: &Path) -> Option<&Arc<ConfigFile>> {
        let path = &*self.stage.out_of_copy(path);
        let index = self.files.binary_search_by(|file| file.path.as_path().cmp(path)).ok()?;
        self.files.get(index)
    }

    /// Records that `directory`, opened under its path in the sandbox, holds the copies and the
    /// symlinks to them.
    pub fn copied_behind_symlinks(&self, directory: Dir, tmp: Option<Dir>) {
        *lock(&self.copies) = Copies::BehindSymlinks { directory, tmp };
    }

    /// Records that the backend calls [`copy_to`](Self::copy_to) when a copy is needed.
    pub fn copied_on_write(&self) {
        if let copies @ Copies::None = &mut *lock(&self.copies) {
            *copies = Copies::OnWrite(None);
        }
    }

    /// Copies the host's file, as it is now, into `directory`.
    pub fn copy_to(&self, file: &ConfigFile, directory: Dir) -> io::Result<()> {
        let contents = host_file::read(&file.path, &self.stage)?;
        if contents.len() as u64 > max_file_size() {
            return Err(rustix::io::Errno::FBIG.into());
        }
        directory.replace(file.copy_name(), &*contents, Permissions::Exact(0o600))?;
        lock(&file.later_base).get_or_insert(contents);
        *lock(&self.copies) = Copies::OnWrite(Some(directory));
        Ok(())
    }
}

impl ConfigFile {
    pub fn contents(&self) -> &[u8] {
        &self.contents
    }

    pub fn copy_name(&self) -> String {
        git_config_copies::copy_name(&self.path)
    }

    pub fn symlink_name(&self) -> String {
        self.copy_name() + ".symlink"
    }

    /// Returns whether [`GitConfigs::copy_to`] has copied this file.
    pub fn is_copied(&self) -> bool {
        lock(&self.later_base).is_some()
    }
}

/// Returns whether this is a repository's config file that a rule of the user's or the operator's
/// keeps read-only. The command gets no copy of it, but could still reach the host's lock file.
fn is_read_only_config(region: &Region) -> bool {
    let Region { path, access: Access::Read, is_dir: false } = region else { return false };
    let is_config = path.file_name().is_some_and(|it| it == "config" || it == "config.worktree");
    is_config && path.iter().any(|name| name.as_encoded_bytes().ends_with(b".git"))
}

/// A write beyond either of these limits would be cut short, and the merge would then take the
/// missing keys for removed.
fn room_for_copies(job: &Job) -> u64 {
    let memory = job.policy().memory().map_or(u64::MAX, |limit| limit / 16);
    MAX_TOTAL_SIZE.min(max_file_size()).min(memory)
}

/// Returns the file's contents and metadata, and whether the command may have a copy. Git has no use
/// for one in a directory without a `HEAD`, which is no repository.
fn read_for_copying(job: &Job, path: &Path) -> io::Result<(Vec<u8>, Option<Metadata>, bool)> {
    let (directory, name) = job.stage.open_parent(path)?;
    let (contents, found) = host_file::read_in(&directory, name)?;
    Ok((contents, Some(found), directory.metadata("HEAD").is_ok() && command_may_read(job, &found)))
}

/// Root can read a file that its command, which has no capabilities, cannot.
fn command_may_read(job: &Job, file: &Metadata) -> bool {
    file.mode & 0o004 != 0
        || !geteuid().is_root()
        || file.uid == job.non_root_owner().map_or(0, |owner| owner.user)
}
