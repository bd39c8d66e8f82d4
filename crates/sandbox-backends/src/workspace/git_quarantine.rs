//! After a run: renames what the command made in a git directory that would have the host's git run
//! its code.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::FileType;
use sandbox_policy::{Access, printable};

use super::Finding;
use crate::model::hints::shell_quote;
use crate::resolve::git::layout::{self, Part, Role};
use crate::resolve::git::{Repository, config};
use crate::sys::directory::random_name;
use crate::{Exit, Job};

/// The git commands that write the repository's config as a matter of course.
const WRITING_CONFIG: &[&str] = &[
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

impl Repository {
    /// Sets aside what the run has made that would send the host's git elsewhere.
    pub(super) fn quarantine(&self, job: &Job, exit: &Exit, findings: &mut Vec<Finding>) {
        let config = self.directory.join("config");
        if job.access(&self.directory) != Access::Write || job.access(&config) == Access::Write {
            return;
        }
        // The command may have taken away the permission to search a directory.
        layout::visit(&self.directory, |parent, name| parent.unlock_child(name), &mut |part| {
            let path = part.path();
            let granted = job
                .rules()
                .rules()
                .iter()
                .any(|it| !it.preset && it.kind.is_grant() && it.path == path);
            if !self.known.contains(&path) && !granted && !self.is_standard(part) {
                findings.push(Finding::Notice(set_aside(part)));
            }
        });
        if exit.code.is_some_and(|code| code != 0) && may_write_config(job) && config.exists() {
            let flag = shell_quote(config.strip_prefix(&self.workspace).unwrap_or(&config));
            findings.push(Finding::Hint(format!(
                "git's config is read-only; if git had to change it, add `--write {flag}`"
            )));
        }
    }

    fn is_standard(&self, part: &Part<'_>) -> bool {
        let text = || part.directory.read(part.name, 1 << 16);
        match part.role {
            Role::Redirection => false,
            Role::WorktreePointer => text().is_some_and(|text| text.trim_ascii() == b"../.."),
            Role::BackLink => true,
            Role::Config => {
                text().is_some_and(|text| config::runs_nothing(&text))
                    && config::checkout_in(part.directory, part.name)
                        .is_none_or(|checkout| checkout.starts_with(&self.workspace))
            }
            Role::Hooks => part.directory.unlock_child(part.name).is_ok_and(|hooks| {
                let is_sample = |name: &std::ffi::OsString| {
                    name.as_bytes().ends_with(b".sample")
                        && hooks.kind(name) == Some(FileType::RegularFile)
                };
                hooks.names().iter().all(is_sample)
            }),
        }
    }
}

fn set_aside(part: &Part<'_>) -> String {
    let new_name = random_name([part.name, OsStr::new("set-aside")].join(OsStr::new(".")));
    let made = format!(
        "the run made {}, which could have git run its code outside",
        printable(part.path())
    );
    match part.directory.rename(part.name, part.directory, &new_name) {
        Ok(()) => format!("{made}; it was set aside as {}", printable(new_name)),
        Err(error) => {
            format!("{made}, and it cannot be set aside ({error}); remove it before you run git")
        }
    }
}

/// Whether the command is git, or a shell's script with git in it, doing such a thing.
fn may_write_config(job: &Job) -> bool {
    let words = || job.args().iter().filter_map(|arg| arg.to_str()).flat_map(str::split_whitespace);
    (Path::new(job.program()).ends_with("git") || words().any(|word| word == "git"))
        && words().any(|word| WRITING_CONFIG.contains(&word))
}
