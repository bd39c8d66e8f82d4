//! Merges a run's copies into the host's files, and says what was dropped and what appeared.

use std::fmt::Display;
use std::io;
use std::path::Path;

use sandbox_fs::Dir;
use sandbox_policy::printable;

use super::document::{Document, Settings};
use super::host_file::{self, Locked};
use super::merge::{self, Context, MAX_CHANGES};
use super::urls::UrlRules;
use super::{ConfigFile, Copies, GitConfigs, copied_symlinks, remotes};
use crate::model::hints::shell_quote;
use crate::sys::thread::lock;
use crate::workspace::{Finding, RunTime};
use crate::{Exit, Job};

/// The most keys or changes that one line names.
const MAX_LISTED: usize = 40;

/// The git subcommands that routinely write the repository's config.
const CONFIG_WRITING_COMMANDS: &[&str] = &[
    "branch",
    "checkout",
    "config",
    "init",
    "lfs",
    "maintenance",
    "push",
    "remote",
    "sparse-checkout",
    "submodule",
    "switch",
    "worktree",
];

impl GitConfigs {
    /// Replaces the symlinks that the command copied from over a config file with real files.
    pub(in crate::workspace) fn mend_copied_symlinks(
        &self,
        job: &Job,
        time: RunTime,
        findings: &mut Vec<Finding>,
    ) {
        if let Copies::BehindSymlinks(directory) = &*lock(&self.copies) {
            copied_symlinks::mend(job, self.copyable(), directory, time, findings);
        }
    }

    /// Checks the host's files, and merges the copies into them. The process tree must be gone.
    pub(in crate::workspace) fn merge(&self, job: &Job, exit: &Exit, findings: &mut Vec<Finding>) {
        let copies = lock(&self.copies);
        for file in &self.files {
            let mut notices = Vec::from_iter(file.check_host(job));
            match file
                .read_copy(&copies)
                .and_then(|it| it.map(|it| file.merge(job, &it)).transpose())
            {
                Ok(lines) => notices.extend(lines.into_iter().flatten()),
                Err(error) => notices.push(format!(
                    "the command's changes to {} were dropped: {error}",
                    printable(&file.path)
                )),
            }
            findings.extend(notices.into_iter().map(Finding::Notice));
        }
        let is_read_only = |file: &&ConfigFile| {
            (!file.is_copyable || matches!(*copies, Copies::None))
                && file.path.ends_with(".git/config")
                && file.is_only_guarded
        };
        if exit.code.is_some_and(|code| code != 0)
            && may_write_config(job)
            && let Some(file) = self.files.iter().find(is_read_only)
        {
            findings.push(Finding::Hint(format!(
                "git's config is read-only; if git had to change it, add `{}`",
                file.write_flag(job)
            )));
        }
    }
}

impl ConfigFile {
    /// Announces what is not harmless among the settings that the host's file has gained. The user
    /// may have added them, or a command through the lock file or while a mount was detached.
    fn check_host(&self, job: &Job) -> Option<String> {
        let appeared = host_file::read(&self.path).and_then(|now| {
            if now == self.contents {
                return Ok(None);
            }
            let before =
                Document::parse(&self.contents).map(|it| it.settings()).unwrap_or_default();
            let now = Document::parse(&now)?.settings();
            Ok(self.with_context(job, |context| {
                list(merge::harmful_additions(&before, &now, context))
            }))
        });
        let shown = || printable(&self.path);
        match appeared {
            Ok(keys) => Some(format!(
                "{} appeared in {} during the run, and may have git run code; check that you set it",
                keys?,
                shown()
            )),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => Some(format!(
                "cannot check {} after the run ({error}); look at it before you run git",
                shown()
            )),
        }
    }

    /// What the copy began as.
    fn base(&self) -> &[u8] {
        self.copied_later.get().unwrap_or(&self.contents)
    }

    /// Returns the contents of the copy, if there is one and the command changed it.
    fn read_copy(&self, copies: &Copies) -> io::Result<Option<Vec<u8>>> {
        let directory: &Dir = match copies {
            Copies::BehindSymlinks(directory) if self.is_copyable => directory,
            Copies::OnWrite(Some(directory)) if self.is_copied() => directory,
            _ => return Ok(None),
        };
        let copy = match directory.open_file(self.copy_name()) {
            // No symlink led to it, or the command emptied its temporary directories.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => host_file::read_all(&opened?, self.base().len() as u64)?,
        };
        Ok(Some(copy).filter(|copy| copy != self.base()))
    }

    /// Merges the copy into the host's file, and returns the lines to announce.
    fn merge(&self, job: &Job, copy: &[u8]) -> io::Result<Vec<String>> {
        let (base, copy) =
            (Document::parse(self.base())?.settings(), Document::parse(copy)?.settings());
        let changed: usize =
            merge::difference(&base, &copy).values().map(|it| it.len().max(1)).sum();
        if changed == 0 {
            return Ok(Vec::new());
        }
        if changed > MAX_CHANGES {
            return Err(io::Error::other(format!("it changed more than {MAX_CHANGES} values")));
        }
        let locked = Locked::open(&self.path)?;
        let document = Document::parse(&locked.contents)?;
        let before = document.settings();
        let merged = self.with_context(job, |context| merge::merge(&base, &copy, &before, context));
        let after = merge::apply(&before, &merged.changes);
        if after != before {
            let text = document.edited(&merged.changes);
            // Whatever is odd about the host's file, git must read from it just what was merged.
            if Document::parse(&text)?.settings() != after {
                return Err(io::Error::other("the host's file cannot be edited safely"));
            }
            locked.rewrite(text)?;
        }

        let (shown, flag) = (printable(&self.path), self.write_flag(job));
        let lines = [
            list(&merged.dropped).map(|keys| {
                format!("dropped the command's changes to {keys} in {shown}, which are not known to be harmless; `{flag}` would allow them")
            }),
            list(&merged.conflicts).map(|keys| {
                format!("dropped the command's changes to {keys} in {shown}, which changed outside too")
            }),
            // All are named, since a command could hide one change behind many.
            Some(remotes::describe_changes(&before, &after))
                .filter(|changes| !changes.is_empty())
                .map(|changes| format!("the command changed {shown}: {}", changes.join("; "))),
        ];
        Ok(lines.into_iter().flatten().collect())
    }

    fn with_context<T>(&self, job: &Job, then: impl FnOnce(&Context<'_>) -> T) -> T {
        let was_writable = |path: &Path| job.is_untrusted(path);
        let is_main = self.path.ends_with(".git/config");
        let working_tree = self.path.ancestors().nth(2).filter(|_| is_main);
        let urls = UrlRules { was_writable: &was_writable, working_tree };
        then(&Context { urls, shared: &self.shared_settings().unwrap_or_default() })
    }

    /// For a `config.worktree`, reads the `config` of its repository.
    fn shared_settings(&self) -> Option<Settings> {
        let directory = self.path.parent().filter(|_| self.path.ends_with("config.worktree"))?;
        let common =
            directory.parent().filter(|it| it.ends_with("worktrees")).and_then(Path::parent);
        let text = host_file::read(&common.unwrap_or(directory).join("config")).ok()?;
        Some(Document::parse(&text).ok()?.settings())
    }

    fn write_flag(&self, job: &Job) -> String {
        let relative = job.workspace().and_then(|it| self.path.strip_prefix(it).ok());
        format!("--write {}", shell_quote(relative.unwrap_or(&self.path)))
    }
}

/// Joins the items with commas, or returns `None` if there are none.
fn list(items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let mut items = items.into_iter();
    let listed: Vec<_> = items.by_ref().take(MAX_LISTED).map(|it| it.to_string()).collect();
    let rest = match items.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    (!listed.is_empty()).then(|| listed.join(", ") + &rest)
}

/// Returns whether the command is git, or a shell script that calls git, with a subcommand that
/// writes the config.
fn may_write_config(job: &Job) -> bool {
    let words = || job.args().iter().filter_map(|arg| arg.to_str()).flat_map(str::split_whitespace);
    (Path::new(job.program()).ends_with("git") || words().any(|word| word == "git"))
        && words().any(|word| CONFIG_WRITING_COMMANDS.contains(&word))
}
