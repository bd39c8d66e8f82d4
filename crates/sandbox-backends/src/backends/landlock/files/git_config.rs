//! Redirects the command's changes to git's config files to private copies.
//!
//! A copy is made when the command first locks or writes the file. The lock file is redirected from
//! the start, so the command never opens the one that the host's git is about to rename.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use sandbox_fs::Dir;

use super::{Entry, Files};
use crate::sys::errno;
use crate::sys::thread::lock;
use crate::workspace::git_config::{ConfigFile, GitConfigs};

pub(in super::super) struct GitConfigCopies {
    pub configs: Arc<GitConfigs>,
    /// The run's private directory.
    pub directory: PathBuf,
    /// Held while a copy is made, so that two of the supervisor's threads do not both make it.
    pub copying: Mutex<()>,
}

impl GitConfigCopies {
    /// Decides from the last component alone, so that most paths need no other test.
    pub(super) fn may_name(path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"config"))
    }

    /// Returns the file whose lock `path` is on the host.
    pub(super) fn locked_by(&self, path: &Path) -> Option<&ConfigFile> {
        let is_lock = Self::may_name(path) && path.extension()? == "lock";
        is_lock.then(|| self.configs.copyable_at(&path.with_extension("")))?
    }

    /// Returns the private path that stands in for `path`, and whether that is the copy itself
    /// rather than its lock.
    pub(super) fn redirect(&self, path: &Path) -> Option<(PathBuf, bool)> {
        if let Some(file) = self.locked_by(path) {
            return Some((self.directory.join(file.copy_name() + ".lock"), false));
        }
        let file = Self::may_name(path).then(|| self.configs.copyable_at(path))??;
        file.is_copied().then(|| (self.directory.join(file.copy_name()), true))
    }

    /// Returns whether renaming `from` to `to` commits a lock file to its copy.
    pub(super) fn commits_lock(&self, from: &Entry, to: &Entry) -> bool {
        to.path.parent() == Some(&self.directory) && from.path == to.path.with_extension("lock")
    }

    /// Returns the file that the command would change by writing to `path`, a resolved path.
    fn changed_by(&self, path: &Path) -> Option<&ConfigFile> {
        if path.parent() != Some(&self.directory) {
            return Self::may_name(path).then(|| self.configs.copyable_at(path))?;
        }
        let name = path.file_name()?.to_str()?.strip_suffix(".lock")?;
        self.configs.copyable().find(|file| file.copy_name() == name)
    }
}

impl Files {
    /// Returns whether `entry` is a host's file that is read-only only until it is written to.
    pub(super) fn is_copied_on_write(&self, entry: &Entry) -> bool {
        self.git_config.as_ref().is_some_and(|it| it.configs.copyable_at(&entry.path).is_some())
    }

    /// Returns the entry to write in place of `entry`, after making the copy that this needs.
    pub(super) fn copy_on_write(&self, entry: Entry) -> Result<Entry, Errno> {
        let Some(copies) = &self.git_config else { return Ok(entry) };
        let Some(file) = copies.changed_by(&entry.path) else { return Ok(entry) };
        let _copying = lock(&copies.copying);
        if !file.is_copied() {
            let directory = Dir::open(&copies.directory).map_err(errno)?;
            copies.configs.copy_to(file, directory).map_err(errno)?;
        }
        self.entry_at(entry.path, entry.redirected, entry.must_be_directory, entry.is_dot_or_root)
    }
}
