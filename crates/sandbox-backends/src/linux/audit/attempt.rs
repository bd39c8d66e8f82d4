//! Whether the sandbox stands in the way of one attempt on one path, and what would let it pass.

use std::path::Path;

use rustix::fs::{self, AtFlags, CWD};
use sandbox_policy::{Access, printable};

use super::calls::Intent;
use super::root_view::RootView;
use super::routine::is_routine;
use crate::model::hints::{NO_RULE, path_flag};
use crate::resolve::{FileKind, ResolvedPath};
use crate::{Denial, DenialKind, Job, Operation};

pub(super) struct Case<'a> {
    pub job: &'a Job,
    pub view: &'a RootView,
    pub way: &'a ResolvedPath,
    pub intent: Intent,
}

impl Case<'_> {
    /// It is if the call would get further without the sandbox than it does within.
    pub fn is_denied(&self) -> bool {
        let way = self.way;
        let target = || self.view.reach(way.name());
        let access = || target().map_or(Access::None, |it| it.access);
        let can_add = || way.name().parent().is_some_and(|directory| self.is_writable(directory));
        let can_remove = || access() == Access::Write && can_add() && self.pin().is_none();
        match self.intent {
            Intent::Open { create: true, .. } | Intent::Create | Intent::Bind | Intent::Replace
                if target().is_none() =>
            {
                // Nothing can be made in these anywhere.
                let is_kernels = way.path.starts_with("/proc") || way.path.starts_with("/sys");
                way.has_directory && !is_kernels && !can_add()
            }
            _ if way.entry == FileKind::Absent => false,
            // These fail for the name's being there.
            Intent::Create | Intent::Bind => false,
            Intent::Open { write: true, .. } if way.entry == FileKind::Directory => false,
            Intent::Look | Intent::Enter | Intent::Ask { write: false }
                if !self.view.has_own_root() =>
            {
                self.view.conceals(way.name())
            }
            Intent::Look => target().is_none(),
            Intent::Ask { .. } if !self.has_permission() => false,
            Intent::Open { write: true, .. } | Intent::Ask { write: true } => {
                !target().is_some_and(|it| it.access == Access::Write || it.is_stream)
            }
            Intent::Change => access() != Access::Write,
            Intent::Remove | Intent::Replace => !can_remove(),
            _ => access() == Access::None,
        }
    }

    /// Enough of the denial to count it. A command can provoke millions.
    pub fn outline(&self) -> Denial {
        let denial = Denial::new(self.kind(), printable(self.way.name()), "");
        Denial { operation: Some(self.operation()), ..denial }
    }

    pub fn denial(&self) -> Denial {
        let (job, way, kind) = (self.job, self.way, self.kind());
        let mut rule = match self.obstacle() {
            _ if kind == DenialKind::UnixSocket => "not in network.unix_sockets".into(),
            path if job.enforced_access(path) >= self.needed() => NO_RULE.into(),
            path => job.describe_rule(path),
        };
        if !self.has_permission() {
            rule += "; the host would refuse it too";
        }
        let credential = job.is_credential(&way.path);
        let routine = !credential && self.is_routine();
        Denial { rule, fix: self.fix(), credential, routine, ..self.outline() }
    }

    fn fix(&self) -> Option<String> {
        let (job, way) = (self.job, self.way);
        if !self.has_permission() || job.is_credential(&way.path) {
            return None;
        }
        if self.intent == Intent::Connect {
            job.flag_for(&way.path, Access::Read, &way.path, way.name())?;
            return path_flag("--allow-socket", way.name());
        }
        match self.pin() {
            // Every carve-out beneath it would have to go.
            Some(_) => None,
            // A grant binds only what exists, and a granted file cannot be replaced.
            None if self.needs_directory() => {
                job.flag_for(&way.path, Access::Write, way.path.parent()?, way.name().parent()?)
            }
            None => job.flag_for(&way.path, self.needed(), &way.path, way.name()),
        }
    }

    pub fn is_routine(&self) -> bool {
        is_routine(self.way.name(), self.kind(), self.operation(), self.job.home.as_deref())
    }

    /// The path whose rule is in the way.
    fn obstacle(&self) -> &Path {
        let path = &self.way.path;
        let is_open = self.job.enforced_access(path) == Access::Write;
        let directory = path.parent().filter(|_| is_open && self.needs_directory());
        self.pin().or(directory).unwrap_or(path)
    }

    /// The carve-out that keeps a writable directory above it from being moved.
    fn pin(&self) -> Option<&Path> {
        let path = &self.way.path;
        let moves = matches!(self.intent, Intent::Remove | Intent::Replace);
        if !moves
            || self.way.entry != FileKind::Directory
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
            || self.way.entry == FileKind::Absent
    }

    fn needs_directory(&self) -> bool {
        let is_granted = |directory: &Path| self.job.enforced_access(directory) == Access::Write;
        self.changes_directory() && !self.way.path.parent().is_some_and(is_granted)
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.view.reach(path).is_some_and(|it| it.access == Access::Write)
    }

    /// Whether the host would let the caller do it.
    pub fn has_permission(&self) -> bool {
        let path = self.job.host_path_of(&self.way.path);
        let subject = path.parent().filter(|_| self.changes_directory()).unwrap_or(&path);
        let mode = match self.operation() {
            Operation::Execute => fs::Access::EXEC_OK,
            _ if self.kind() != DenialKind::Read => fs::Access::WRITE_OK,
            _ if self.intent == Intent::Look => return true,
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
            Intent::Look | Intent::Enter | Intent::Execute => DenialKind::Read,
            Intent::Ask { write: false } => DenialKind::Read,
            Intent::Open { write: false, .. } if self.way.entry != FileKind::Absent => {
                DenialKind::Read
            }
            _ => DenialKind::Write,
        }
    }

    pub fn operation(&self) -> Operation {
        match self.intent {
            Intent::Look | Intent::Ask { .. } => Operation::Look,
            Intent::Open { create: true, .. } | Intent::Replace
                if self.way.entry == FileKind::Absent =>
            {
                Operation::Create
            }
            Intent::Open { .. } | Intent::Enter => Operation::Open,
            Intent::Execute => Operation::Execute,
            Intent::Create | Intent::Bind => Operation::Create,
            Intent::Remove => Operation::Remove,
            Intent::Replace | Intent::Change => Operation::Change,
            Intent::Connect => Operation::Connect,
        }
    }
}
