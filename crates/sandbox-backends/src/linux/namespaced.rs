//! The code that the `namespaces` and `bubblewrap` backends share. Both give the command its own
//! namespaces and the job's mounts, with Landlock and seccomp on top. They differ only in which
//! program creates the namespaces and mounts.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::SystemTime;

use sandbox_policy::{Guarantee, NetworkMode};

use super::confine::{self, Confinement, Purpose, Setup};
use super::identity::{Identity, runs_as_root};
use super::init::{Init, InitProcess, Monitors, Script};
use super::limits::{self, Isolation, Limits, PrivateFiles, RunCgroups};
use super::mounts::{CarveOuts, GitConfigSymlinks, LiveMounts, make_process_files_writable};
use super::network::managed;
use super::seccomp::Filter;
use super::{accounts, audit, landlock, network, pids, ssh_config, stage};
use crate::contract::{Capabilities, Stages};
use crate::model::RootFs;
use crate::resolve::mount_plan::MountPlan;
use crate::resolve::mount_plan::retry::{MAX_ATTEMPTS, out_of_attempts};
use crate::workspace::git_config::GitConfigs;
use crate::{Backend, Error, Guarantees, Job, Launch, Process};

pub(crate) const CAPABILITIES: Capabilities = Capabilities {
    root_fs: RootFs::Mounts,
    audit: true,
    inline_signals: false,
    restricts_absent_paths: false,
    sessions: true,
    stages: Stages::CopiesAndOverlays,
    launch_grace: super::init::LAUNCH_GRACE,
    remedy: |guarantee| match guarantee {
        Guarantee::UnixSockets => Some("use a kernel with Landlock ABI 9"),
        other => limits::remedy(other),
    },
    ..Capabilities::DEFAULT
};

/// Starts an init in new namespaces that hold the planned mounts.
pub(crate) trait NamespaceMaker: Send + Sync {
    const NAME: &str;

    /// Runs the cheap checks, and fails if they show that the backend cannot work.
    fn check(&self, _job: &Job) -> Result<(), Error> {
        Ok(())
    }

    /// Describes the steps of [`start`](Self::start).
    fn first_steps(
        &self,
        job: &Job,
        plan: &MountPlan,
        identity: &Identity,
    ) -> Result<Vec<String>, Error>;

    /// Returns an init that is in all its namespaces, with its loopback interface up.
    fn start(&self, job: &Job, plan: &MountPlan, identity: &Identity) -> Result<Init, Error>;

    /// Adds the steps after which the init sees the planned mounts and the symlinks to the copies of
    /// git's config, and has an empty bounding set.
    fn before_fork(
        script: &mut Script,
        job: &Job,
        plan: &MountPlan,
        identity: &Identity,
        symlinks: Option<&GitConfigSymlinks<'_>>,
    );

    /// Adds the steps that the init runs while the command is being confined.
    fn after_fork(script: &mut Script, job: &Job, _plan: &MountPlan) {
        prepare_proc(script, job);
    }

    /// Adds the remedy to the error of a step that the host forbids.
    fn explain(error: Error) -> Error;
}

pub(crate) struct Namespaced<M> {
    pub maker: M,
    pub cgroups: RunCgroups,
}

impl<M: NamespaceMaker> Backend for Namespaced<M> {
    fn name(&self) -> &str {
        M::NAME
    }

    fn guarantees(&self, job: &Job) -> Result<Guarantees, Error> {
        self.maker.check(job)?;
        managed::check_ports(job)?;
        let mut guarantees = Guarantees::default();
        guarantees.enforced(Guarantees::OF_NAMESPACES).enforced([Guarantee::Stage]);
        network::state_guarantees(&mut guarantees, job, landlock::abi());
        self.limits(job).state(&mut guarantees);
        Ok(guarantees)
    }

    fn steps(&self, job: &Job) -> Result<Vec<String>, Error> {
        let (plan, identity) = (mount_plan(job, Purpose::DryRun), Identity::of(job));
        let mut steps = self.maker.first_steps(job, &plan, &identity)?;
        steps.extend(self.dry_run_script(job, &plan, &identity)?.into_steps());
        Ok(steps)
    }

    fn probe(&self, job: &Job) -> Result<(), Error> {
        let (plan, identity) = (mount_plan(job, Purpose::DryRun), Identity::of(job));
        let init = self.maker.start(job, &plan, &identity)?;
        let script = self.dry_run_script(job, &plan, &identity)?;
        InitProcess::dry_run(&init, &script).map_err(M::explain)
    }

    fn launch(&self, launch: &Launch<'_>) -> Result<Box<dyn Process>, Error> {
        let planned = mount_plan(launch.job(), Purpose::Launch(launch));
        let mut plan = Cow::Borrowed(&*planned);
        // A mount fails if the host removes or replaces its path at that moment, as git does with
        // its config. The command has not started by then.
        let mut attempts = 1;
        loop {
            let began = SystemTime::now();
            let error = match self.launch_once(launch, &plan, &planned) {
                // What the host holds says nothing of an overlay.
                launched if launch.job.stage.overlay().is_some() => return launched,
                Err(error) if launch.git_configs.was_replaced_during(&error) => error,
                Err(error) if plan.host_changed_under(&error, began) => {
                    plan.to_mut().follow_host();
                    error
                }
                launched => return launched,
            };
            if attempts == MAX_ATTEMPTS {
                return Err(out_of_attempts(&error));
            }
            attempts += 1;
        }
    }
}

impl<M: NamespaceMaker> Namespaced<M> {
    /// Mounts `plan`. All that was `planned` is watched, since a removed path may come back.
    fn launch_once(
        &self,
        launch: &Launch<'_>,
        plan: &MountPlan,
        planned: &MountPlan,
    ) -> Result<Box<dyn Process>, Error> {
        let (job, purpose) = (launch.job(), Purpose::Launch(launch));
        let identity = Identity::of(job);
        let symlinks = GitConfigSymlinks::plan(plan, launch.git_configs);
        let script = self.script(job, plan, &identity, symlinks.as_ref(), purpose)?;
        let init = Arc::new(self.maker.start(job, plan, &identity)?);
        let mut monitors = Monitors::default();
        let carve_outs = CarveOuts::new(planned, symlinks.as_ref(), launch);
        if job.is_session {
            let plan_of = |job: &Job| mount_plan(job, Purpose::DryRun).into_owned();
            monitors.followers.push(Box::new(LiveMounts::new(
                init.clone(),
                plan,
                &carve_outs,
                plan_of,
            )));
        }
        monitors.watchers.push(Box::new(carve_outs));
        monitors.watchers.extend(symlinks.map(|it| it.receiver(launch.git_configs)));
        stage::add_monitors(&mut monitors, launch);
        managed::add_monitors(&mut monitors, launch, &init)
            .and_then(|()| self.limits(job).add_monitors(&mut monitors, &init, launch.observer))
            // The cause may be that the prologue failed and the init exited. `auto` needs that
            // error instead.
            .map_err(|error| init.wait_for_prologue().err().map_or(error, M::explain))?;
        audit::add_monitors(&mut monitors, launch, audit::Root::Own);
        Ok(Box::new(InitProcess::start(init, &script, launch, monitors).map_err(M::explain)?))
    }

    fn limits<'a>(&'a self, job: &'a Job) -> Limits<'a> {
        Limits::new(job, &self.cgroups, Isolation::UserNamespace)
    }

    fn dry_run_script(
        &self,
        job: &Job,
        plan: &MountPlan,
        identity: &Identity,
    ) -> Result<Script, Error> {
        let configs = GitConfigs::read(job);
        let symlinks = GitConfigSymlinks::plan(plan, &configs);
        self.script(job, plan, identity, symlinks.as_ref(), Purpose::DryRun)
    }

    fn script(
        &self,
        job: &Job,
        plan: &MountPlan,
        identity: &Identity,
        symlinks: Option<&GitConfigSymlinks<'_>>,
        purpose: Purpose<'_>,
    ) -> Result<Script, Error> {
        let (mut filter, mut variables) = (Filter::baseline(), job.environment(M::NAME));
        managed::watch_connections(&mut filter, job);
        stage::watch_renames(&mut filter, job);
        managed::set_variables(&mut variables, job);
        let ruleset = landlock::for_mounts(job, plan, landlock::abi(), purpose)?;
        let (run_as, can_audit) = (identity.run_as(), CAPABILITIES.audit);
        Ok(confine::script(Setup {
            job,
            purpose,
            variables,
            limits: Some(self.limits(job).counting(PrivateFiles::Mounts(plan))),
            confinement: Some(Confinement {
                run_as,
                ruleset,
                filter,
                can_audit,
                enters_copy: false,
            }),
            before_fork: &|script| {
                pids::start_at_random(script);
                M::before_fork(script, job, plan, identity, symlinks);
            },
            after_fork: &|script| {
                M::after_fork(script, job, plan);
                managed::open_sockets(script, job);
            },
        }))
    }
}

/// Adds the steps that `/proc` needs once the sandbox's root is in place.
pub(crate) fn prepare_proc(script: &mut Script, job: &Job) {
    make_process_files_writable(script, "/proc".as_ref(), runs_as_root(job), has_own_network(job));
}

pub(crate) fn has_own_network(job: &Job) -> bool {
    job.policy().network_mode() != NetworkMode::Open || job.promises(Guarantee::Network)
}

/// Returns the job's mounts, plus the few that depend on the launch.
fn mount_plan<'a>(job: &'a Job, purpose: Purpose<'_>) -> Cow<'a, MountPlan> {
    let mut plan = Cow::Borrowed(&job.mounts);
    if let Some(terminal) = purpose.terminal() {
        plan.to_mut().add_console(&terminal.path);
    }
    let ssh = ssh_config::replaced_files(job, &Identity::of_caller());
    let replaced = [managed::replaced_files(job), accounts::replaced_files(job, job.variables())];
    for (path, text) in replaced.into_iter().flatten().chain(ssh) {
        plan.to_mut().replace_file(&path, text);
    }
    plan
}
