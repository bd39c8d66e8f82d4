//! Says when the sandbox is the likely cause of a failure, and names the flag.
//!
//! Without the audit, no denied call is observed. So these go by how the command ended, by the
//! words of its command line, and by the files that it left.

mod background;
mod checkout;
mod credentials;
mod hooks;
mod identity;
#[cfg(target_os = "linux")]
mod kernel;
mod lfs;
mod local_remote;
mod masks;
mod repository;
mod ssh_and_gpg;

use std::path::Path;

use super::{Finding, Finished};
use crate::model::RootFs;
use crate::model::hints::shell_quote;
use crate::resolve::git::parser::{self, Entry};
use crate::resolve::git::tracked;
use crate::{Exit, Job};
pub(super) use background::ended_with_run;
pub(super) use checkout::IndexBeforeRun;
pub(super) use lfs::missing_lfs_hook;
pub(super) use masks::staged_empty;

/// Git's exit code for a fatal error.
const GIT_FATAL: i32 = 128;

/// A command that did not succeed.
struct Failure<'a> {
    job: &'a Job,
    exit: &'a Exit,
    /// The words of the command line and of any script in it, without their directories.
    words: Vec<&'a str>,
}

impl Failure<'_> {
    fn mentions(&self, words: &[&str]) -> bool {
        self.words.iter().any(|word| words.contains(word))
    }

    /// Returns the entries of the user's git config, and those of the workspace's repository.
    fn git_settings(&self) -> (Vec<Entry>, Vec<Entry>) {
        let entries_of = |text: &[u8]| parser::parse(text).map(|it| it.entries).unwrap_or_default();
        let files = self.job.user_config.files.iter().filter(|file| file.tool.name == "git");
        let users = files.flat_map(|file| entries_of(&file.text)).collect();
        let own = self.job.workspace().and_then(tracked::git_directory);
        let own = own.and_then(|it| it.read("config", parser::MAX_SIZE).ok());
        (users, entries_of(&own.unwrap_or_default()))
    }
}

/// Returns the flag that lifts the protection of `path`, relative to the workspace if it lies in that.
pub(super) fn write_flag(job: &Job, path: &Path) -> String {
    let relative = job.workspace().and_then(|it| path.strip_prefix(it).ok());
    format!("--write {}", shell_quote(relative.unwrap_or(path)))
}

/// Returns at most one hint, and none for a command that succeeded.
pub(super) fn explain_failure(job: &Job, command: &Finished<'_>) -> Option<Finding> {
    let exit = command.exit;
    if exit.code == Some(0) || job.root_fs == RootFs::Unconfined || job.is_learning {
        return None;
    }
    let failure = Failure { job, exit, words: command.words() };
    let hints = [
        #[cfg(target_os = "linux")]
        kernel::other_architecture,
        #[cfg(target_os = "linux")]
        kernel::nested_sandbox,
        repository::above_workspace,
        hooks::husky,
        lfs::protected_hooks,
        hooks::protected,
        local_remote::not_granted,
        ssh_and_gpg::ssh,
        ssh_and_gpg::signing,
        identity::missing_in_mirror,
        masks::masked_file,
        credentials::filtered_config,
        masks::in_the_way,
    ];
    hints.iter().find_map(|hint| hint(&failure)).map(Finding::Hint)
}
