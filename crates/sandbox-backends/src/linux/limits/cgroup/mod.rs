//! The cgroups of one run. Only the command joins them, so the init is never counted or killed.

mod delegation;
mod group;
mod membership;
mod systemd;
mod watch;

use std::fs::File;
use std::io;
use std::sync::{Arc, OnceLock};

use rustix::fs::OFlags;
use sandbox_policy::Effective;

use delegation::Parent;
pub(super) use group::Group;
use membership::Membership;
use systemd::Scope;

use crate::linux::confine::Purpose;
use crate::linux::init::{Monitors, Script};
use crate::{Denial, Error, Observer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Version {
    V1,
    V2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Controller {
    Memory,
    Pids,
    Cpu,
}

impl Controller {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Pids, Self::Cpu];

    fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "pids",
            Self::Cpu => "cpu",
        }
    }

    fn is_limited(self, policy: &Effective) -> bool {
        match self {
            Self::Memory => policy.memory().is_some(),
            Self::Pids => policy.pids().is_some(),
            Self::Cpu => policy.cpus().is_some(),
        }
    }
}

/// The cgroups of one run, which the backends that `auto` tries share. They are made when a backend
/// first asks, since only making them shows whether they can be had. The last clone removes them.
#[derive(Clone, Default)]
pub(crate) struct RunCgroups(Arc<OnceLock<Cgroups>>);

impl RunCgroups {
    pub(super) fn get(&self, policy: &Effective) -> &Cgroups {
        self.0.get_or_init(|| Cgroups::make(policy))
    }

    /// Removes the cgroups of other runs whose caller was killed.
    pub fn sweep_stale(&self) {
        let known = self.0.get().map(|cgroups| cgroups.own.clone());
        for own in known.filter(|own| !own.is_empty()).unwrap_or_else(membership::find) {
            match own.version {
                Version::V1 => group::sweep(&own.path),
                Version::V2 => delegation::sweep(&own),
            }
        }
    }
}

/// As many of a policy's limits as cgroups can keep here. Dropping it removes them.
#[derive(Default)]
pub(super) struct Cgroups {
    /// Each with the file that a process joins it by. First, since it goes before its parent.
    groups: Vec<(Arc<Group>, Arc<File>)>,
    parent: Option<Parent>,
    /// Where the caller was, if that was looked up.
    own: Vec<Membership>,
}

impl Cgroups {
    pub(super) fn make(policy: &Effective) -> Self {
        let mut made = Self::default();
        if !Controller::ALL.iter().any(|controller| controller.is_limited(policy)) {
            return made;
        }
        made.own = membership::find();
        for mut own in made.own.clone() {
            own.controllers.retain(|controller| controller.is_limited(policy));
            if own.controllers.is_empty() {
                continue;
            }
            if own.version == Version::V1 {
                // A thread that moves itself by `tasks` spares the kernel a lock on every process.
                made.add(Group::make(&own.path, own.version, &own.controllers, policy), "tasks");
            } else if let Some(mut parent) = delegation::find(&own) {
                let group = Group::make(&parent.path, own.version, &parent.controllers, policy);
                parent.turn = None;
                made.parent = made.add(group, "cgroup.procs").map(|()| parent);
            }
        }
        made
    }

    /// A cgroup that cannot be had leaves its limits to the fallbacks, which the report states.
    fn add(&mut self, group: io::Result<Group>, entrance: &str) -> Option<()> {
        let group = group.ok()?;
        let entrance = group.open(entrance, OFlags::WRONLY).ok()?;
        self.groups.push((Arc::new(group), Arc::new(entrance)));
        Some(())
    }

    pub(super) fn with(&self, controller: Controller) -> Option<&Arc<Group>> {
        self.groups.iter().map(|(group, _)| group).find(|group| group.has(controller))
    }

    /// The scope that the init has to be moved to before its child can join.
    fn distant_scope(&self) -> Option<&Scope> {
        self.parent.as_ref()?.scope.as_ref().filter(|scope| scope.is_out_of_reach())
    }

    pub(super) fn admit(&self, init: impl Fn() -> Result<i32, Error>) -> Result<(), Error> {
        let Some(scope) = self.distant_scope() else { return Ok(()) };
        scope.admit(init()?).map_err(|it| Error::setup("have systemd move the init to a scope", it))
    }

    /// In the command, which has one thread.
    pub(super) fn join(&self, script: &mut Script, purpose: Purpose<'_>) {
        for (group, entrance) in &self.groups {
            let names: Vec<_> = group.controllers.iter().map(|it| it.name()).collect();
            script.step(format!("join a cgroup that limits {}", names.join(", ")));
            match (group.version, purpose) {
                (Version::V1, _) => {
                    let tasks = script.attach(entrance);
                    script.write(tasks, b"0");
                }
                // Only a launch has its init admitted. The scope's holder has shown that it works.
                (Version::V2, Purpose::DryRun) if self.distant_scope().is_some() => {}
                (Version::V2, _) => script.join_cgroup(&group.directory, entrance),
            }
        }
    }

    pub(super) fn watch(&self, monitors: &mut Monitors, policy: &Effective, observer: &Observer) {
        if let Some((group, limit)) = self.with(Controller::Memory).zip(policy.memory()) {
            let watch = watch::MemoryWatch::new(group.clone(), limit, observer);
            monitors.watchers.push(Box::new(watch));
        }
        if let Some((group, limit)) = self.with(Controller::Pids).zip(policy.pids()) {
            let (group, observer) = (group.clone(), observer.clone());
            let denial = Denial::of_fork(limit);
            monitors.watchers.push(Box::new(watch::PidsWatch { group, denial, observer }));
        }
    }
}
