//! After a run, renames the files that the command created in a git directory and that could make
//! git run the command's code on the host.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::FileType;
use sandbox_policy::{Access, printable};

use super::Finding;
use crate::Job;
use crate::resolve::git::layout::{self, ControlFile, Role};
use crate::resolve::git::{Repository, config};
use crate::sys::directory::random_name;

impl Repository {
    /// Renames the files that the run created and that could redirect git on the host.
    pub(super) fn quarantine(&self, job: &Job, findings: &mut Vec<Finding>) {
        let config = self.directory.join("config");
        if job.access(&self.directory) != Access::Write || job.access(&config) == Access::Write {
            return;
        }
        // The command may have removed search permission from a directory.
        layout::visit(&self.directory, |parent, name| parent.unlock_child(name), &mut |file| {
            let path = file.path();
            let granted = job
                .rules()
                .rules()
                .iter()
                .any(|it| !it.preset && it.kind.is_grant() && it.path == path);
            if !self.known.contains(&path) && !granted && !self.is_standard(file) {
                findings.push(Finding::Notice(rename_aside(file)));
            }
        });
    }

    fn is_standard(&self, file: &ControlFile<'_>) -> bool {
        let text = || file.directory.read(file.name, 1 << 16);
        match file.role {
            Role::Redirection => false,
            Role::WorktreeCommondir => text().is_some_and(|text| text.trim_ascii() == b"../.."),
            Role::WorktreeGitdir => true,
            Role::Config => {
                text().is_some_and(|text| config::is_harmless(&text))
                    && config::core_worktree_in(file.directory, file.name)
                        .is_none_or(|checkout| checkout.starts_with(&self.workspace))
            }
            Role::Hooks => file.directory.unlock_child(file.name).is_ok_and(|hooks| {
                let is_sample = |name: &std::ffi::OsString| {
                    name.as_bytes().ends_with(b".sample")
                        && hooks.kind(name) == Some(FileType::RegularFile)
                };
                hooks.names().iter().all(is_sample)
            }),
        }
    }
}

fn rename_aside(file: &ControlFile<'_>) -> String {
    let new_name = random_name([file.name, OsStr::new("set-aside")].join(OsStr::new(".")));
    let made = format!(
        "the run made {}, which could have git run its code outside",
        printable(file.path())
    );
    match file.directory.rename(file.name, file.directory, &new_name) {
        Ok(()) => format!("{made}; it was set aside as {}", printable(new_name)),
        Err(error) => {
            format!("{made}, and it cannot be set aside ({error}); remove it before you run git")
        }
    }
}
