//! Merges a run's copies into the host's files, and says what was dropped.

use std::fmt::Display;
use std::io;
use std::path::Path;

use sandbox_fs::{Dir, Metadata};
use sandbox_policy::printable;

use super::document::{Document, Key, Settings};
use super::host_file::{self, Locked};
use super::merge::{self, Context, MAX_CHANGES};
use super::{ConfigFile, Copies, GitConfigs, remotes};
use crate::Job;
use crate::resolve::git::urls::UrlRules;
use crate::sys::thread::lock;
use crate::workspace::hints::write_flag;
use crate::workspace::{Finding, Finished, RunTime};

/// The most keys or changes that one line names.
const MAX_LISTED: usize = 40;

/// `git init` tests the filesystem by flipping the executable bit of the mode that `lstat` gives for
/// its config. Behind a symlink, that sets the copy to this mode and makes the test fail.
const MODE_AFTER_GIT_INIT: u32 = 0o677;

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
    /// Checks the host's files, and merges the copies into them.
    pub(in crate::workspace) fn merge(
        &self,
        job: &Job,
        time: RunTime,
        findings: &mut Vec<Finding>,
    ) {
        let copies = lock(&self.copies);
        for file in &self.files {
            findings.extend(file.check_after_run(job, time));
            let Some(directory) = copies.in_use_for(file) else { continue };
            let lines = file.merge_copy(job, directory).unwrap_or_else(|error| {
                vec![format!("dropped the command's changes to {}: {error}", printable(&file.path))]
            });
            findings.extend(lines.into_iter().map(Finding::Notice));
        }
    }

    pub(in crate::workspace) fn explain_failure(
        &self,
        job: &Job,
        command: &Finished<'_>,
    ) -> Option<Finding> {
        let words = command.exit.code.filter(|code| *code != 0).map(|_| command.words())?;
        let may_write_config =
            words.contains(&"git") && words.iter().any(|it| CONFIG_WRITING_COMMANDS.contains(it));
        let has_copies = !matches!(*lock(&self.copies), Copies::None);
        let file = self.files.iter().filter(|_| may_write_config).find(|file| {
            !(file.is_copyable && has_copies)
                && file.path.ends_with("config")
                && file.is_only_guarded
        })?;
        let flag = write_flag(job, &file.path);
        Some(Finding::Hint(format!(
            "git's config is read-only; if git had to change it, add `{flag}`"
        )))
    }
}

impl Copies {
    /// Returns the directory of the file's copy, if the command may have changed that.
    pub(super) fn in_use_for(&self, file: &ConfigFile) -> Option<&Dir> {
        self.holding(file).filter(|directory| {
            !matches!(self, Self::BehindSymlinks { .. }) || file.symlink_was_read(directory)
        })
    }

    /// Returns the directory of the file's copy, if it has one.
    pub(super) fn holding(&self, file: &ConfigFile) -> Option<&Dir> {
        match self {
            Self::BehindSymlinks { directory, .. } if file.is_copyable => Some(directory),
            Self::OnWrite(Some(directory)) if file.is_copied() => Some(directory),
            _ => None,
        }
    }
}

impl ConfigFile {
    /// What the copy began as, or held at the last merge.
    pub(super) fn base(&self) -> Vec<u8> {
        lock(&self.later_base).as_ref().unwrap_or(&self.contents).clone()
    }

    /// Returns the contents and the metadata of the copy in `directory`, if the command changed it.
    pub(super) fn read_copy(&self, directory: &Dir) -> io::Result<Option<(Vec<u8>, Metadata)>> {
        match host_file::read_in(directory, self.copy_name().as_ref()) {
            // No symlink led to it, or the command emptied its temporary directories.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => Ok(Some(read?).filter(|(text, _)| *text != self.base())),
        }
    }

    /// Merges the copy in `directory` into the host's file, and returns the lines to announce.
    fn merge_copy(&self, job: &Job, directory: &Dir) -> io::Result<Vec<String>> {
        let Some((text, found)) = self.read_copy(directory)? else { return Ok(Vec::new()) };
        let base = Document::parse(&self.base()).map(|it| it.settings());
        // A session's next merge starts from here, whatever comes of this one.
        *lock(&self.later_base) = Some(text.clone());
        let base = base?;
        let mut copy = Document::parse(&text)?.settings();
        let mut lines = Vec::new();
        let filemode = Key::new("core", None, "filemode");
        if found.mode == MODE_AFTER_GIT_INIT && copy.get(&filemode) != base.get(&filemode) {
            copy.remove(&filemode);
            copy.extend(base.get(&filemode).map(|values| (filemode, values.clone())));
            lines.push(
                "`git init` in an existing repository turned core.filemode off until the run ended, \
                 so git missed changes of the executable bit"
                    .into(),
            );
        }
        if let Some(other) = lock(&self.shared_with).take() {
            lines.extend(list(merge::difference(&base, &copy).keys()).map(|keys| {
                format!(
                    "dropped the command's changes to {keys} in {}, since they may have been meant \
                     for its copy {}; copy a repository with `cp -aL` or `git clone`",
                    printable(&self.path),
                    printable(&other)
                )
            }));
        } else {
            lines.extend(self.merge(job, &base, &copy)?);
        }
        Ok(lines)
    }

    fn merge(&self, job: &Job, base: &Settings, copy: &Settings) -> io::Result<Vec<String>> {
        if base == copy {
            return Ok(Vec::new());
        }
        let locked = Locked::open(&self.path, &job.stage)?;
        let (text, lines) = self.merged(job, base, copy, &locked.contents)?;
        if let Some(text) = text {
            locked.rewrite(text.clone())?;
            *lock(&self.last_checked) = Some(text);
        }
        Ok(lines)
    }

    /// Returns what is to become of the host's text, if that changes, and the lines to announce.
    pub fn merge_texts(
        &self,
        job: &Job,
        [base, copy, host]: [&[u8]; 3],
    ) -> io::Result<(Option<Vec<u8>>, Vec<String>)> {
        self.merged(
            job,
            &Document::parse(base)?.settings(),
            &Document::parse(copy)?.settings(),
            host,
        )
    }

    fn merged(
        &self,
        job: &Job,
        base: &Settings,
        copy: &Settings,
        host: &[u8],
    ) -> io::Result<(Option<Vec<u8>>, Vec<String>)> {
        let changed: usize = merge::difference(base, copy).values().map(|it| it.len().max(1)).sum();
        if changed > MAX_CHANGES {
            return Err(io::Error::other(format!("it changed more than {MAX_CHANGES} values")));
        }
        let document = Document::parse(host)?;
        let before = document.settings();
        let merged = self.with_context(job, |context| merge::merge(base, copy, &before, context));
        let after = merge::apply(&before, &merged.changes);
        let text = (after != before).then(|| document.edited(&merged.changes));
        // Whatever is odd about the host's file, git must read from it just what was merged.
        if let Some(text) = &text
            && Document::parse(text)?.settings() != after
        {
            return Err(io::Error::other("the host's file cannot be edited safely"));
        }

        let (shown, flag) = (printable(&self.path), write_flag(job, &self.path));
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
        Ok((text, lines.into_iter().flatten().collect()))
    }

    pub(super) fn with_context<T>(&self, job: &Job, then: impl FnOnce(&Context<'_>) -> T) -> T {
        let was_writable = |path: &Path| job.is_untrusted(path);
        let is_main = self.path.ends_with(".git/config");
        let working_tree = self.path.ancestors().nth(2).filter(|_| is_main);
        let urls = UrlRules { was_writable: &was_writable, working_tree };
        let mut beneath_git = self.path.iter().skip_while(|name| *name != ".git");
        let is_submodule = !is_main && beneath_git.any(|name| name == "modules");
        let shared = &self.shared_settings(job).unwrap_or_default();
        then(&Context { urls, shared, is_submodule })
    }

    /// For a `config.worktree`, reads the `config` of its repository.
    fn shared_settings(&self, job: &Job) -> Option<Settings> {
        let directory = self.path.parent().filter(|_| self.path.ends_with("config.worktree"))?;
        let common =
            directory.parent().filter(|it| it.ends_with("worktrees")).and_then(Path::parent);
        let text = host_file::read(&common.unwrap_or(directory).join("config"), &job.stage).ok()?;
        Some(Document::parse(&text).ok()?.settings())
    }
}

/// Joins the items with commas, or returns `None` if there are none.
pub(in crate::workspace) fn list(items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let mut items = items.into_iter();
    let listed: Vec<_> = items.by_ref().take(MAX_LISTED).map(|it| it.to_string()).collect();
    let rest = match items.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    (!listed.is_empty()).then(|| listed.join(", ") + &rest)
}
