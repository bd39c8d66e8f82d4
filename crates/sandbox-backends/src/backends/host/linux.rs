//! The `host` backend on Linux. It confines nothing, but the init still manages the process tree.

use std::sync::Arc;

use sandbox_policy::Guarantee;

use super::{NAME, unconfined};
use crate::backends::RunResources;
use crate::linux::confine::{self, Purpose, Setup};
use crate::linux::init::{Init, InitProcess, Monitors, Script};
use crate::linux::limits::{Isolation, Limits, RunCgroups};
use crate::{Backend, Error, Guarantees, Job, Launch, Process};

pub(super) struct Host {
    cgroups: RunCgroups,
}

impl Host {
    pub fn new(resources: &RunResources) -> Self {
        Self { cgroups: resources.cgroups.clone() }
    }

    fn limits<'a>(&'a self, job: &'a Job) -> Limits<'a> {
        Limits::new(job, &self.cgroups, Isolation::Unconfined)
    }

    fn script(&self, job: &Job, purpose: Purpose<'_>) -> Script {
        confine::script(Setup {
            job,
            purpose,
            variables: job.environment(NAME),
            limits: Some(self.limits(job)),
            confinement: None,
            before_fork: &|_| {},
            after_fork: &|_| {},
        })
    }
}

impl Backend for Host {
    fn name(&self) -> &str {
        NAME
    }

    fn guarantees(&self, job: &Job) -> Result<Guarantees, Error> {
        let mut guarantees = unconfined();
        let gap = "an unconfined command can kill the init that would kill its process tree";
        guarantees.approximate(Guarantee::TreeKill, gap);
        self.limits(job).state(&mut guarantees);
        Ok(guarantees)
    }

    fn steps(&self, job: &Job) -> Result<Vec<String>, Error> {
        Ok(self.script(job, Purpose::DryRun).into_steps())
    }

    fn probe(&self, job: &Job) -> Result<(), Error> {
        InitProcess::dry_run(&Init::spawn()?, &self.script(job, Purpose::DryRun))
    }

    fn launch(&self, launch: &Launch<'_>) -> Result<Box<dyn Process>, Error> {
        let init = Arc::new(Init::spawn()?);
        let script = self.script(launch.job(), Purpose::Launch(launch));
        let mut monitors = Monitors::default();
        self.limits(launch.job()).add_monitors(&mut monitors, &init, launch.observer)?;
        Ok(Box::new(InitProcess::start(init, &script, launch, monitors)?))
    }
}
