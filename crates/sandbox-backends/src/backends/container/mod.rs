//! The `docker` and `podman` backends, which turn the policy into a container's settings.
//!
//! If the container runs on this kernel, it runs the library's init ([`local`]). Otherwise
//! the engine starts the command and relays its standard streams ([`remote`]).

mod endpoint;
mod engine;
mod image;
mod lifecycle;
#[cfg(target_os = "linux")]
mod local;
mod mount_sources;
mod mounts;
mod remote;
mod runtime;
mod settings;
mod stale;

use std::sync::OnceLock;

use sandbox_policy::{Effective, Guarantee, printable};

use super::Driver;
use crate::contract::{Capabilities, Stages, image_name};
use crate::model::RootFs;
use crate::{Backend, Error, ErrorKind, Guarantees, Job, Launch, Process};
use endpoint::EngineKind;
use engine::Engine;

const CAPABILITIES: Capabilities = Capabilities {
    root_fs: RootFs::Image,
    sessions: true,
    stages: Stages::Copies,
    ..Capabilities::DEFAULT
};

pub(super) const DOCKER: Driver = Driver {
    capabilities: CAPABILITIES,
    new: |policy, _| Containers::boxed(EngineKind::Docker, policy),
};
pub(super) const PODMAN: Driver = Driver {
    capabilities: CAPABILITIES,
    new: |policy, _| Containers::boxed(EngineKind::Podman, policy),
};

struct Containers {
    kind: EngineKind,
    runtime: Option<String>,
    engine: OnceLock<Result<Engine, Error>>,
}

impl Containers {
    fn boxed(kind: EngineKind, policy: &Effective) -> Box<dyn Backend> {
        Box::new(Self { kind, runtime: policy.runtime().map(Into::into), engine: OnceLock::new() })
    }

    fn engine(&self) -> Result<&Engine, Error> {
        let find = || Engine::find(self.kind, self.runtime.as_deref());
        self.engine.get_or_init(find).as_ref().map_err(Clone::clone)
    }
}

impl Backend for Containers {
    fn name(&self) -> &str {
        self.kind.name()
    }

    fn guarantees(&self, job: &Job) -> Result<Guarantees, Error> {
        let engine = self.engine()?;
        let mut guarantees = Guarantees::default();
        guarantees.enforced(Guarantees::OF_NAMESPACES).enforced([Guarantee::Stage]);
        guarantees.enforced([Guarantee::Memory, Guarantee::Cpus, Guarantee::Pids]);
        if !engine.limits_swap {
            guarantees.approximate(Guarantee::Memory, "the engine cannot limit swap");
        }
        for limit in &engine.unsupported_limits {
            guarantees.missing(*limit, "the engine has no cgroup controller for it");
        }
        if let Some(link) = job.mounts.pinned_symlinks().next() {
            let note = format!(
                "an engine cannot hold the symlink {} in place; a change to it is announced after the run",
                printable(link)
            );
            guarantees.approximate(Guarantee::FsCarveOuts, note);
        }
        match engine.location {
            #[cfg(target_os = "linux")]
            engine::Location::SameKernel => local::state_guarantees(&mut guarantees, job),
            _ => remote::state_guarantees(&mut guarantees, engine, job),
        }
        Ok(guarantees)
    }

    fn steps(&self, job: &Job) -> Result<Vec<String>, Error> {
        let (engine, image) = (self.engine()?, image_name(job.policy())?);
        let with = self.runtime.as_ref().map_or(String::new(), |name| format!(" with {name}"));
        let mut steps = vec![format!("create a container of {image}{with} on {}", engine.endpoint)];
        match engine.location {
            #[cfg(target_os = "linux")]
            engine::Location::SameKernel => steps.extend(local::steps(engine, job)?),
            _ => steps.extend(remote::steps(engine, job)?),
        }
        steps.push("remove the container".into());
        Ok(steps)
    }

    /// A probe never pulls, so it tests only the engine if the image is not present.
    fn probe(&self, job: &Job) -> Result<(), Error> {
        let engine = self.engine()?;
        match (engine.location, image::find_local(engine, job)?) {
            #[cfg(target_os = "linux")]
            (engine::Location::SameKernel, Some(image)) => local::probe(engine, job, &image),
            _ => Ok(()),
        }
    }

    fn launch(&self, launch: &Launch<'_>) -> Result<Box<dyn Process>, Error> {
        let engine = self.engine()?;
        match engine.location {
            #[cfg(target_os = "linux")]
            engine::Location::SameKernel => local::launch(engine, launch),
            _ if launch.session.is_some() => Err(Error::new(
                ErrorKind::Unavailable,
                "a session needs a container on this kernel, which can run its fork server; on another kernel, use the kubernetes backend",
            )),
            _ => remote::launch(engine, launch),
        }
    }
}
