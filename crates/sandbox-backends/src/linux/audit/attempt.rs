//! Decides whether the sandbox denies one access to one path, and which flag would allow it.

use std::path::Path;

use rustix::fs::{self, AtFlags, CWD};
use sandbox_policy::{Access, printable};

use super::calls::Intent;
use super::root_view::RootView;
use super::routine::is_routine;
use crate::model::hints::{NO_RULE, path_flag};
use crate::resolve::{FileKind, ResolvedPath};
use crate::{Denial, DenialKind, Job, Operation};

/// One access that the command attempted, with its path resolved.
pub(super) struct PathAttempt<'a> {
    pub job: &'a Job,
    pub view: &'a RootView,
    pub resolved: &'a ResolvedPath,
    pub intent: Intent,
}

impl PathAttempt<'_> {
    /// Returns whether the call would get further outside the sandbox than it does inside.
    pub fn is_denied(&self) -> bool {
        let resolved = self.resolved;
        let target = || self.view.lookup(resolved.name());
        let access = || target().map_or(Access::None, |it| it.access);
        let can_add =
            || resolved.name().parent().is_some_and(|directory| self.is_writable(directory));
        let can_remove =
            || access() == Access::Write && can_add() && self.pinning_carve_out().is_none();
        match self.intent {
            Intent::Open { create: true, .. } | Intent::Create | Intent::Bind | Intent::Replace
                if target().is_none() =>
            {
                // No file can be created in these filesystems, even outside the sandbox.
                let is_pseudo_filesystem =
                    resolved.path.starts_with("/proc") || resolved.path.starts_with("/sys");
                resolved.has_directory && !is_pseudo_filesystem && !can_add()
            }
            _ if resolved.entry == FileKind::Absent => false,
            // These fail anyway, because the file exists.
            Intent::Create | Intent::Bind => false,
            Intent::Open { write: true, .. } if resolved.entry == FileKind::Directory => false,
            Intent::Stat | Intent::Chdir | Intent::CheckAccess { write: false }
                if !self.view.has_own_root() =>
            {
                self.view.conceals(resolved.name())
            }
            Intent::Stat => target().is_none(),
            Intent::CheckAccess { .. } if !self.has_permission() => false,
            Intent::Open { write: true, .. } | Intent::CheckAccess { write: true } => {
                !target().is_some_and(|it| it.access == Access::Write || it.is_stream)
            }
            Intent::Change => access() != Access::Write,
            Intent::Remove | Intent::Replace => !can_remove(),
            _ => access() == Access::None,
        }
    }

    /// Returns only as much of the denial as is needed to count it, since a command can cause
    /// millions.
    pub fn summary(&self) -> Denial {
        let denial = Denial::new(self.kind(), printable(self.resolved.name()), "");
        Denial { operation: Some(self.operation()), ..denial }
    }

    pub fn denial(&self) -> Denial {
        let (job, resolved, kind) = (self.job, self.resolved, self.kind());
        let mut rule = match self.denying_path() {
            _ if kind == DenialKind::UnixSocket => "not in network.unix_sockets".into(),
            path if job.enforced_access(path) >= self.needed() => NO_RULE.into(),
            path => job.describe_rule(path),
        };
        if !self.has_permission() {
            rule += "; the host would refuse it too";
        }
        let credential = job.is_credential(&resolved.path);
        let routine = !credential && self.is_routine();
        Denial { rule, fix: self.fix(), credential, routine, ..self.summary() }
    }

    fn fix(&self) -> Option<String> {
        let (job, resolved) = (self.job, self.resolved);
        if !self.has_permission() || job.is_credential(&resolved.path) {
            return None;
        }
        if self.intent == Intent::Connect {
            if job.policy().operator_needs(sandbox_policy::Guarantee::UnixSockets) {
                return None;
            }
            job.flag_for(&resolved.path, Access::Read, &resolved.path, resolved.name())?;
            return path_flag("--allow-socket", resolved.name());
        }
        match self.pinning_carve_out() {
            // Moving the directory would require removing every carve-out beneath it.
            Some(_) => None,
            // A grant can bind-mount only a path that exists, and a bind-mounted file cannot be
            // replaced, so the flag must name the directory.
            None if self.needs_directory() => job.flag_for(
                &resolved.path,
                Access::Write,
                resolved.path.parent()?,
                resolved.name().parent()?,
            ),
            None => job.flag_for(&resolved.path, self.needed(), &resolved.path, resolved.name()),
        }
    }

    pub fn is_routine(&self) -> bool {
        is_routine(self.resolved.name(), self.kind(), self.operation(), self.job.home.as_deref())
    }

    /// Returns the path whose rule causes the denial.
    fn denying_path(&self) -> &Path {
        let path = &self.resolved.path;
        let is_open = self.job.enforced_access(path) == Access::Write;
        let directory = path.parent().filter(|_| is_open && self.needs_directory());
        self.pinning_carve_out().or(directory).unwrap_or(path)
    }

    /// Returns the carve-out, if any, that prevents moving or removing this writable directory.
    fn pinning_carve_out(&self) -> Option<&Path> {
        let path = &self.resolved.path;
        let moves = matches!(self.intent, Intent::Remove | Intent::Replace);
        if !moves
            || self.resolved.entry != FileKind::Directory
            || self.job.enforced_access(path) < Access::Write
        {
            return None;
        }
        let regions = &self.job.regions;
        let beneath = regions[regions.partition_point(|it| it.path <= *path)..].iter();
        let mut beneath = beneath.take_while(|it| it.path.starts_with(path));
        beneath.find(|it| it.access < Access::Write).map(|it| &*it.path)
    }

    fn changes_directory(&self) -> bool {
        matches!(self.intent, Intent::Remove | Intent::Replace)
            || self.resolved.entry == FileKind::Absent
    }

    fn needs_directory(&self) -> bool {
        let is_granted = |directory: &Path| self.job.enforced_access(directory) == Access::Write;
        self.changes_directory() && !self.resolved.path.parent().is_some_and(is_granted)
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.view.lookup(path).is_some_and(|it| it.access == Access::Write)
    }

    /// Returns whether the host's file permissions allow the caller this access.
    pub fn has_permission(&self) -> bool {
        let path = self.job.host_path_of(&self.resolved.path);
        let subject = path.parent().filter(|_| self.changes_directory()).unwrap_or(&path);
        let mode = match self.operation() {
            Operation::Execute => fs::Access::EXEC_OK,
            _ if self.kind() != DenialKind::Read => fs::Access::WRITE_OK,
            _ if self.intent == Intent::Stat => return true,
            _ => fs::Access::READ_OK,
        };
        let refused = [rustix::io::Errno::ACCESS, rustix::io::Errno::ROFS].map(Err);
        !refused.contains(&fs::accessat(CWD, subject, mode, AtFlags::EACCESS))
    }

    fn needed(&self) -> Access {
        if self.kind() == DenialKind::Write { Access::Write } else { Access::Read }
    }

    pub fn kind(&self) -> DenialKind {
        match self.intent {
            Intent::Connect => DenialKind::UnixSocket,
            Intent::Stat | Intent::Chdir | Intent::Execute => DenialKind::Read,
            Intent::CheckAccess { write: false } => DenialKind::Read,
            Intent::Open { write: false, .. } if self.resolved.entry != FileKind::Absent => {
                DenialKind::Read
            }
            _ => DenialKind::Write,
        }
    }

    pub fn operation(&self) -> Operation {
        match self.intent {
            Intent::Stat | Intent::CheckAccess { .. } => Operation::Look,
            Intent::Open { create: true, .. } | Intent::Replace
                if self.resolved.entry == FileKind::Absent =>
            {
                Operation::Create
            }
            Intent::Open { .. } | Intent::Chdir => Operation::Open,
            Intent::Execute => Operation::Execute,
            Intent::Create | Intent::Bind => Operation::Create,
            Intent::Remove => Operation::Remove,
            Intent::Replace | Intent::Change => Operation::Change,
            Intent::Connect => Operation::Connect,
        }
    }
}
