//! A container on another kernel, where the library's init cannot be reached. The engine starts the
//! command under its own init, and carries its streams and signals.

mod program;
mod streams;

use std::ffi::OsStr;
use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bollard::query_parameters::KillContainerOptions;
use sandbox_policy::{Guarantee, NetworkMode, printable};

use super::engine::{Answer, Engine, Reach, cause, has_status};
use super::lifecycle::Container;
use super::mount_sources::MountSources;
use super::settings::{self, Settings};
use super::{image, mounts};
use crate::resolve::mount_plan::{MountKind, MountPlan};
use crate::sys::thread::lock;
use crate::{
    Error, ErrorKind, Exit, Guarantees, Job, Launch, Observer, Process, Signal, Termination,
};

/// Linux's, whatever the caller's system.
const SIGKILL: i32 = 9;

pub(super) fn state_guarantees(guarantees: &mut Guarantees, engine: &Engine, job: &Job) {
    let elsewhere = "the engine is on another machine or in a virtual one";
    if !job.needs_managed_network() {
        guarantees.enforced([Guarantee::Network]);
    } else {
        guarantees
            .missing(Guarantee::Network, format!("{elsewhere}, so the network is off or open"));
    }
    guarantees.approximate(Guarantee::TreeKill, format!("{elsewhere}: if the caller is killed, the container runs on until a later run sweeps it"));
    if guarantees.note(Guarantee::Memory).is_none() {
        let note = "at the limit the kernel kills one process, and not every engine reports that";
        guarantees.approximate(Guarantee::Memory, note);
    }
    if engine.reach == Reach::Files
        && job.mounts.mounts.values().any(|mount| matches!(mount.kind, MountKind::Bind { .. }))
    {
        guarantees
            .approximate(Guarantee::UnixSockets, "a socket in a granted directory may be reached");
    } else {
        guarantees.enforced([Guarantee::UnixSockets]);
    }
    if guarantees.note(Guarantee::FsCarveOuts).is_none() {
        guarantees.approximate(Guarantee::FsCarveOuts, format!("{elsewhere}: a file that is replaced from outside during the run loses its protection"));
    }
}

pub(super) fn steps(engine: &Engine, job: &Job) -> Result<Vec<String>, Error> {
    let start = "attach to it, and start the command under the engine's init".to_owned();
    Ok(mounts::steps(&mount_plan(engine, job)?).chain([start]).collect())
}

/// A remote engine would bind its own machine's files of the same names.
fn mount_plan(engine: &Engine, job: &Job) -> Result<MountPlan, Error> {
    if engine.reach != Reach::Nothing {
        // A virtual machine's shared directories may not know two copies for the same.
        return Ok(mounts::with_pins_in_place(&job.mounts));
    }
    let mut plan = job.mounts.clone();
    // A preset's conveniences, such as the git identity, are left behind. What was asked for is not.
    let is_convenience = |source: &std::path::Path| {
        job.rules().decide(source).rule.is_some_and(|rule| rule.preset)
            && job.home.as_ref().is_some_and(|home| source.starts_with(home))
            && job.workspace().is_none_or(|workspace| !source.starts_with(workspace))
            && job.policy().workspace_roots().is_empty()
            && !job.bind_mounts.iter().any(|mount| source.starts_with(&mount.source))
    };
    for mount in plan.mounts.values() {
        if let MountKind::Bind { source, .. } = &mount.kind
            && !is_convenience(source)
        {
            let message = format!(
                "the engine at {} is on another machine, which has no {}; grant no local path (use \
                 `--no-workspace` or `--preset scratch`), or use a local engine",
                engine.endpoint,
                printable(source)
            );
            return Err(Error::new(ErrorKind::Unenforceable, message));
        }
    }
    plan.mounts.retain(|_, mount| mount.kind == MountKind::Private);
    Ok(plan)
}

pub(super) fn launch(engine: &Engine, launch: &Launch<'_>) -> Result<Box<dyn Process>, Error> {
    let job = launch.job();
    let plan = mount_plan(engine, job)?;
    let sources = MountSources::build(&plan)?;
    let image = image::obtain(engine, launch)?;
    let variables = image.environment(job, engine.brand.name());
    let streams = streams::Streams::new(launch)
        .map_err(|it| Error::setup("open the command's streams", it))?;

    let mut settings = Settings::new(engine, job, &image, &plan, &sources.binds)?;
    let words = [job.program()].into_iter().chain(job.args().iter().map(|it| &**it));
    let assignments =
        variables.iter().map(|(name, value)| text(&[&**name, value].join(OsStr::new("="))));
    let body = &mut settings.container;
    body.entrypoint = Some(words.map(text).collect::<Result<_, _>>()?);
    body.cmd = Some(Vec::new());
    body.env = Some(assignments.collect::<Result<_, _>>()?);
    body.working_dir = Some(settings::text(job.cwd())?);
    settings.host.console_size = streams.terminal_size();
    body.tty = Some(settings.host.console_size.is_some());
    [body.open_stdin, body.stdin_once, body.attach_stdin] = [Some(true); 3];
    [body.attach_stdout, body.attach_stderr] = [Some(true); 2];
    settings.host.init = Some(true);
    // An allow list that was waived, as well as a network that is open.
    if job.policy().network_mode() != NetworkMode::Off {
        settings.host.network_mode = Some("bridge".into());
    }

    let container = Container::create(engine, settings, Some(launch.observer))?;
    container.check_limits()?;
    program::check(&container, job, &variables)?;
    let (ending, ended) = channel();
    let relay = streams
        .attach(&container, ending)
        .map_err(|it| engine.failed("attach to the container", &it))?;
    container.start().wait().map_err(|error| engine.failed("start the container", &error))?;
    let observer = launch.observer.clone();
    Ok(Box::new(RemoteProcess { ended: Mutex::new(ended), relay, container, sources, observer }))
}

/// It may be a secret, so the error does not show it.
fn text(word: &OsStr) -> Result<String, Error> {
    let message =
        "an argument or variable is not UTF-8, which only an engine on this machine can pass on";
    word.to_str().map(Into::into).ok_or_else(|| Error::new(ErrorKind::InvalidArgument, message))
}

struct RemoteProcess {
    /// Gives the container's status once it has stopped and its output is delivered.
    ended: Mutex<Receiver<Answer<i64>>>,
    relay: Arc<streams::Relay>,
    container: Container,
    sources: MountSources,
    observer: Observer,
}

impl RemoteProcess {
    /// By name, since the numbers are Linux's. A container that has stopped is no error.
    fn send(&self, signal: &str) -> super::engine::Pending<()> {
        let (name, options) =
            (self.container.name.clone(), KillContainerOptions { signal: signal.into() });
        self.container.engine.begin(|api| async move {
            match api.kill_container(&name, Some(options)).await {
                Err(error) if has_status(&error, 404) || has_status(&error, 409) => Ok(()),
                result => result,
            }
        })
    }
}

impl Process for RemoteProcess {
    fn wait(&self, timeout: Option<Duration>) -> io::Result<Option<Exit>> {
        let lost = |why: String| {
            io::Error::other(format!(
                "the engine at {} failed: {why}",
                self.container.engine.endpoint
            ))
        };
        let status = match lock(&self.ended).recv_timeout(timeout.unwrap_or(Duration::MAX)) {
            Ok(status) => status.map_err(|error| lost(cause(&error)))?,
            Err(RecvTimeoutError::Timeout) => return Ok(None),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(lost("its answer made no sense".into()));
            }
        };
        self.sources.announce_changed_links(&self.observer);
        if self.container.ran_out_of_memory() {
            self.observer.end(Termination::OutOfMemory);
        }
        // The engine's init gives a signal as a shell does.
        Ok(Some(match i32::try_from(status).unwrap_or(128 + SIGKILL) {
            status @ 129..=192 => Exit { signal: Some(status - 128), ..Exit::default() },
            status => Exit { code: Some(status), ..Exit::default() },
        }))
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        let name = match signal {
            Signal::Hangup => "HUP",
            Signal::Interrupt => "INT",
            Signal::Quit => "QUIT",
            Signal::Terminate => "TERM",
            Signal::User1 => "USR1",
            Signal::User2 => "USR2",
            Signal::Continue => "CONT",
            // Nothing would say that the command had stopped.
            Signal::Suspend => return Err(io::ErrorKind::Unsupported.into()),
        };
        self.send(name).wait().map_err(|error| io::Error::other(cause(&error)))
    }

    fn terminate(&self) {
        drop(self.send("TERM"));
    }

    fn kill(&self) {
        // If this is lost, the removal kills it.
        if !self.relay.is_over() {
            drop(self.send("KILL"));
            self.container.expect_stop();
        }
        self.relay.give_up(128 + i64::from(SIGKILL));
    }
}

impl Drop for RemoteProcess {
    fn drop(&mut self) {
        self.relay.give_up(0);
    }
}
