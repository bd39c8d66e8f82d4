//! Runs a container on this kernel. Its entrypoint is the library's init, which connects to a
//! socket that is bind-mounted beside it. The command is then started and supervised as under
//! `namespaces`, and the engine is needed only to remove the container.

mod cgroup;
mod fixed_mounts;
mod handshake;
mod mount_checks;
mod script;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use sandbox_policy::Guarantee;

use super::engine::Engine;
use super::image::{self, Image};
use super::lifecycle::{self, Container};
use super::mount_sources::{Bind, MountSources};
use super::mounts;
use super::settings::{self, HOSTNAME, Settings};
use crate::linux::confine::Purpose;
use crate::linux::init::{Init, InitProcess, Monitors};
use crate::linux::landlock;
use crate::linux::network::{self, managed};
use crate::resolve::mount_plan::retry::{MAX_ATTEMPTS, out_of_attempts};
use crate::resolve::mount_plan::{MountKind, MountPlan};
use crate::{
    Error, ErrorKind, Exit, Guarantees, Job, Launch, Observer, Process, Signal, Termination,
};
use handshake::InitSocket;
use script::Features;

pub(super) fn state_guarantees(guarantees: &mut Guarantees, job: &Job) {
    network::state_guarantees(guarantees, job, landlock::abi());
}

pub(super) fn steps(engine: &Engine, job: &Job) -> Result<Vec<String>, Error> {
    let plan = mount_plan(job, &job.mounts);
    let variables = job.environment(engine.kind.name());
    let features = Features { abi: landlock::abi(), can_inspect: true };
    let script = script::write(job, &plan, variables, features, Purpose::DryRun)?;
    let start = "start the init in it, and check each mount against its source".to_owned();
    Ok(mounts::steps(&plan).chain([start]).chain(script.into_steps()).collect())
}

pub(super) fn probe(engine: &Engine, job: &Job, image: &Image) -> Result<(), Error> {
    let started = StartedContainer::start(engine, job, image, None)?;
    let variables = image.environment(job, engine.kind.name());
    let script = script::write(job, &started.plan, variables, started.features, Purpose::DryRun)?;
    InitProcess::dry_run(&started.init, &script)
}

pub(super) fn launch(engine: &Engine, launch: &Launch<'_>) -> Result<Box<dyn Process>, Error> {
    let (job, observer) = (launch.job(), launch.observer);
    let image = image::find_or_pull(engine, launch)?;
    let started = StartedContainer::start(engine, job, &image, Some(launch))?;
    let mut monitors = Monitors::default();
    monitors.watchers.push(Box::new(mount_checks::MountWatcher::new(
        &started.init,
        started.protective_mounts.clone(),
        observer,
    )?));
    if job.is_session {
        monitors.followers.push(Box::new(fixed_mounts::FixedMounts::new(&job.mounts)));
    }
    let counters = cgroup::CgroupCounters::open(&started.init, job, observer);
    counters.end_on_oom(&started.init)?;
    monitors.watchers.push(Box::new(counters));
    managed::add_monitors(&mut monitors, launch, &started.init)?;
    let variables = image.environment(job, engine.kind.name());
    let script =
        script::write(job, &started.plan, variables, started.features, Purpose::Launch(launch))?;
    let command = InitProcess::start(started.init.clone(), &script, launch, monitors)?;
    Ok(Box::new(LocalProcess { command, started, observer: observer.clone() }))
}

fn mount_plan(job: &Job, mounts: &MountPlan) -> MountPlan {
    let mut plan = mounts::with_pins_in_a_copy(mounts);
    mount_checks::add_read_only_submounts(&mut plan);
    if is_filtered(job) {
        let hosts = format!("127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {HOSTNAME}\n");
        plan.put("/etc/hosts", MountKind::Text(hosts.into()), false);
        plan.put("/etc/resolv.conf", MountKind::Text("nameserver 127.0.0.1\n".into()), false);
    }
    plan
}

fn is_filtered(job: &Job) -> bool {
    cfg!(feature = "egress") && job.needs_proxy()
}

/// A container whose init is waiting for its script. The fields must be dropped in this order.
struct StartedContainer {
    init: Arc<Init>,
    container: Container,
    _sources: MountSources,
    plan: MountPlan,
    protective_mounts: Vec<mount_checks::ProtectiveMount>,
    features: Features,
}

impl StartedContainer {
    fn start(
        engine: &Engine,
        job: &Job,
        image: &Image,
        launch: Option<&Launch<'_>>,
    ) -> Result<Self, Error> {
        let mut plan = job.mounts.clone();
        let mut attempts = 1;
        loop {
            // An engine needs each path to exist, and the host may remove or unmount one at any time.
            plan.follow_host();
            let for_engine = mount_plan(job, &plan);
            let before = mounts::protected_files(&for_engine);
            let error = match Self::start_with(engine, job, image, launch, for_engine) {
                Err(error) if error.kind() != ErrorKind::Cancelled => error,
                started => return started,
            };
            // A change just before the first look shows only as a plan that is out of date.
            if mounts::protected_files(&mount_plan(job, &plan)) == before && !plan.follow_host() {
                return Err(error);
            }
            if attempts == MAX_ATTEMPTS {
                return Err(out_of_attempts(&error));
            }
            attempts += 1;
        }
    }

    fn start_with(
        engine: &Engine,
        job: &Job,
        image: &Image,
        launch: Option<&Launch<'_>>,
        plan: MountPlan,
    ) -> Result<Self, Error> {
        let sources = MountSources::build(engine, job, &plan)?;
        let init_socket = InitSocket::open(sources.directory.handle())?;
        let mut settings = Settings::new(engine, job, image, &plan, &sources.binds)?;
        init_socket.configure(&mut settings, engine)?;
        if let Some(terminal) = launch.and_then(|launch| launch.terminal) {
            // The PTY is mounted where `ttyname` can find it.
            let (source, target) = (terminal.path.clone(), "/dev/console".into());
            settings.mount(engine, &Bind { source, target, writable: false })?;
        }
        if !job.promises(Guarantee::Network) {
            // As on every backend, an open network is the host's own.
            settings.host.network_mode = Some("host".into());
            settings.container.hostname = None;
        } else if is_filtered(job) {
            // The init has no `CAP_NET_BIND_SERVICE` with which to bind the DNS port.
            let any_port = ("net.ipv4.ip_unprivileged_port_start".into(), "0".into());
            settings.host.sysctls = Some(HashMap::from([any_port]));
        }
        if job.policy().cwd().is_none()
            && job.workspace().is_none()
            && plan.covered_path(job.cwd()).is_none()
        {
            // The engine creates the directory, as an empty replacement for the caller's hidden
            // one.
            settings.container.working_dir = Some(settings::path_string(job.cwd())?);
        }

        let container = Container::create(engine, settings, launch.map(Launch::observer))?;
        let init = Arc::new(init_socket.start_and_accept(&container, settings::run_as(job).0)?);
        let protective_mounts = mount_checks::verify(&init, &plan, &sources.binds)?;
        let features = Features::of(&init, job)?;
        if job.policy().memory().is_some()
            || job.policy().cpus().is_some()
            || job.policy().pids().is_some()
        {
            container.check_limits()?;
        }
        Ok(Self { init, container, _sources: sources, plan, protective_mounts, features })
    }
}

struct LocalProcess {
    // This is dropped first, so that the process tree exits before its container is removed.
    command: InitProcess,
    started: StartedContainer,
    observer: Observer,
}

impl LocalProcess {
    /// The OOM killer may choose the init.
    fn init_ran_out_of_memory(&self) -> bool {
        let (container, name) = (&self.started.container, self.started.container.name.clone());
        self.started.init.shut_down();
        let stopped = container
            .engine
            .call(|api| async move { lifecycle::wait_until_stopped(&api, &name).await });
        stopped.is_ok() && container.ran_out_of_memory()
    }
}

impl Process for LocalProcess {
    fn wait(&self, timeout: Option<Duration>) -> io::Result<Option<Exit>> {
        match self.command.wait(timeout) {
            Err(_) if self.init_ran_out_of_memory() => {
                self.observer.end(Termination::OutOfMemory);
                Ok(Some(Exit { signal: Some(libc::SIGKILL), ..Exit::default() }))
            }
            Err(error) => {
                Err(io::Error::other(format!("its container was stopped from outside ({error})")))
            }
            result => result,
        }
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        self.command.signal(signal)
    }

    fn terminate(&self) {
        self.command.terminate();
    }

    fn kill(&self) {
        self.command.kill();
    }
}
