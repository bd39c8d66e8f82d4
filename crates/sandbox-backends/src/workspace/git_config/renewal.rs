//! Keeps a session's copies in step with the host's files, between its commands.

use std::io;
use std::time::Duration;

use sandbox_fs::{Dir, Permissions};

use super::host_file::{self, Lock};
use super::{ConfigFile, GitConfigs};
use crate::Job;
use crate::sys::thread::lock;

impl GitConfigs {
    /// Returns whether a copy has changed since the last merge.
    pub fn has_unmerged_changes(&self) -> bool {
        let copies = lock(&self.copies);
        self.files.iter().any(|file| {
            copies.in_use_for(file).is_some_and(|it| !matches!(file.read_copy(it), Ok(None)))
        })
    }

    /// Returns the configs of a job that was resolved again, which keep the copies that exist.
    /// `is_users` says that no command can have changed the host's files since the last check.
    pub(in crate::workspace) fn renew(&self, job: &Job, is_users: bool) -> Self {
        let mut new = Self { copies: self.copies.clone(), ..Self::read(job) };
        let copies = lock(&self.copies);
        for file in &mut new.files {
            let Some(old) =
                self.file_at(&file.path).filter(|it| it.is_copyable == file.is_copyable)
            else {
                continue;
            };
            if is_users {
                *lock(&old.last_checked) = Some(file.contents.clone());
            }
            if let Some(directory) = copies.holding(old) {
                // The next renewal tries again.
                drop(old.refresh_copy(job, directory, &file.contents));
            }
            *file = old.clone();
        }
        for gone in self.copyable().filter(|file| new.copyable_at(&file.path).is_none()) {
            for name in [gone.copy_name(), gone.symlink_name()] {
                copies.holding(gone).into_iter().for_each(|it| drop(it.remove_file(&name)));
            }
        }
        new
    }
}

impl ConfigFile {
    /// Puts the host's text in the copy, unless that has changes to merge or git is changing it.
    fn refresh_copy(&self, job: &Job, directory: &Dir, text: &[u8]) -> io::Result<()> {
        let name = self.copy_name();
        let read = || host_file::read_in(directory, name.as_ref()).map(|(text, _)| text);
        if read().is_ok_and(|it| it == text) {
            return Ok(());
        }
        let directory = job.creating_as_command(directory.try_clone()?);
        let _lock = Lock::take(directory.try_clone()?, name.as_ref(), Duration::ZERO)?;
        if !read().is_ok_and(|it| it != self.base()) {
            directory.replace(&name, text, Permissions::Exact(0o600))?;
            *lock(&self.later_base) = Some(text.into());
        }
        Ok(())
    }
}
