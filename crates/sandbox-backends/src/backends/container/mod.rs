//! The `docker` and `podman` backends: the policy as a container's settings.
//!
//! With an engine on this kernel the container runs the library's init ([`local`]). With any other,
//! the engine starts the command and carries its streams ([`remote`]).

mod endpoint;
mod engine;
mod image;
mod lifecycle;
#[cfg(target_os = "linux")]
mod local;
mod mount_sources;
mod mounts;
mod remote;
mod settings;

use std::sync::OnceLock;

use sandbox_policy::{Guarantee, printable};

use super::Driver;
use crate::contract::Capabilities;
use crate::model::RootFs;
use crate::{Backend, Error, Guarantees, Job, Launch, Process};
use endpoint::Brand;
use engine::Engine;

const CAPABILITIES: Capabilities = Capabilities { root_fs: RootFs::Image, ..Capabilities::DEFAULT };

pub(super) const DOCKER: Driver =
    Driver { capabilities: CAPABILITIES, new: |_, _| Containers::boxed(Brand::Docker) };
pub(super) const PODMAN: Driver =
    Driver { capabilities: CAPABILITIES, new: |_, _| Containers::boxed(Brand::Podman) };

struct Containers {
    brand: Brand,
    engine: OnceLock<Result<Engine, Error>>,
}

impl Containers {
    fn boxed(brand: Brand) -> Box<dyn Backend> {
        Box::new(Self { brand, engine: OnceLock::new() })
    }

    fn engine(&self) -> Result<&Engine, Error> {
        self.engine.get_or_init(|| Engine::find(self.brand)).as_ref().map_err(Clone::clone)
    }
}

impl Backend for Containers {
    fn name(&self) -> &str {
        self.brand.name()
    }

    fn guarantees(&self, job: &Job) -> Result<Guarantees, Error> {
        let engine = self.engine()?;
        let mut guarantees = Guarantees::default();
        guarantees.enforced(Guarantees::OF_NAMESPACES);
        guarantees.enforced([Guarantee::Memory, Guarantee::Cpus, Guarantee::Pids]);
        if !engine.limits_swap {
            guarantees.approximate(Guarantee::Memory, "the engine cannot limit swap");
        }
        for limit in &engine.lacks {
            guarantees.missing(*limit, "the engine has no cgroup controller for it");
        }
        if let Some(link) = mounts::unpinned_symlinks(&job.mounts).next() {
            let note = format!(
                "an engine cannot hold the link {} in place; a change to it is announced after the run",
                printable(link)
            );
            guarantees.approximate(Guarantee::FsCarveOuts, note);
        }
        match engine.reach {
            #[cfg(target_os = "linux")]
            engine::Reach::Kernel => local::state_guarantees(&mut guarantees, job),
            _ => remote::state_guarantees(&mut guarantees, engine, job),
        }
        Ok(guarantees)
    }

    fn steps(&self, job: &Job) -> Result<Vec<String>, Error> {
        let (engine, image) = (self.engine()?, image::name(job)?);
        let mut steps = vec![format!("create a container of {image} on {}", engine.endpoint)];
        match engine.reach {
            #[cfg(target_os = "linux")]
            engine::Reach::Kernel => steps.extend(local::steps(engine, job)?),
            _ => steps.extend(remote::steps(engine, job)?),
        }
        steps.push("remove the container".into());
        Ok(steps)
    }

    /// Pulls nothing, so with no image at hand it has only the engine to try.
    fn probe(&self, job: &Job) -> Result<(), Error> {
        let engine = self.engine()?;
        match (engine.reach, image::at_hand(engine, job)?) {
            #[cfg(target_os = "linux")]
            (engine::Reach::Kernel, Some(image)) => local::probe(engine, job, &image),
            _ => Ok(()),
        }
    }

    fn launch(&self, launch: &Launch<'_>) -> Result<Box<dyn Process>, Error> {
        let engine = self.engine()?;
        match engine.reach {
            #[cfg(target_os = "linux")]
            engine::Reach::Kernel => local::launch(engine, launch),
            _ => remote::launch(engine, launch),
        }
    }
}
