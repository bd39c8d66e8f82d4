//! The live sandbox of a session: a backend's process, whose command is the fork server.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use sandbox_policy::internal::format_size;

use super::trees::Trees;
use crate::backends::RunResources;
use crate::contract::{Follower, SHORT_RUN, SessionLaunch};
use crate::linux::init::ForkServer;
use crate::run::Selection;
use crate::run::session::shell::Variables;
use crate::run::supervise::release;
use crate::sys::counter::Counter;
use crate::sys::thread::{self, lock};
use crate::workspace::{BeforeRun, TemporaryDirectory};
use crate::{
    Error, ErrorKind, Guarantees, Job, Launch, Observer, Process, Report, Request, Termination,
};

const MAX_IDLE_REAPERS: usize = 4;

/// Why a sandbox has ended.
#[derive(Clone)]
pub(super) enum EndReason {
    /// Its commands end like this, and the next gets a new sandbox. The text completes "because".
    Replaced(Termination, String),
    /// The session has ended with it.
    Final(Error),
}

/// The session, as the thread that watches its sandbox needs it.
pub(super) trait Owner: Send + 'static {
    /// Does what is due while the sandbox lives, and returns the time until the next call.
    fn tick(&self, sandbox: &Sandbox) -> Option<Duration>;

    fn sandbox_ended(&self);
}

pub(super) struct Sandbox {
    pub server: ForkServer,
    pub observer: Observer,
    pub backend: String,
    pub guarantees: Guarantees,
    pub followers: Mutex<Vec<Box<dyn Follower>>>,
    /// The job that it was launched with, and the variables that a command of that job would get.
    job: Arc<Job>,
    variables: Variables,
    wake: Counter,
    /// The reason for which this process has ended it.
    requested_reason: OnceLock<EndReason>,
    /// The actual reason, which is set once every process has exited.
    end_reason: OnceLock<EndReason>,
    /// What the checks after the last command may still need.
    remains: Mutex<Option<(Arc<dyn Process>, RunResources)>>,
}

impl Sandbox {
    /// `is_holder` says that this process exists only for the session.
    pub fn launch(
        request: &Request,
        selection: Selection<'_>,
        job: &Arc<Job>,
        before: &BeforeRun,
        trees: &Arc<Trees>,
        is_holder: bool,
        owner: impl Owner,
    ) -> Result<Arc<Self>, Error> {
        let failed = |cause| Error::setup("start the session", cause);
        let watch = move |sandbox: Arc<Self>| sandbox.watch(&owner);
        let sender = thread::spawn_waiting("sandbox-session", watch).map_err(failed)?;

        // From the first command on, each line goes to the commands that it concerns.
        let is_launching = Arc::new(AtomicBool::new(true));
        let (on_notice, still_launching) = (request.on_notice.clone(), is_launching.clone());
        let tell = move |line: &str| {
            on_notice
                .iter()
                .filter(|_| still_launching.load(Ordering::Relaxed))
                .for_each(|it| it(line))
        };
        let observer = Observer::new(None, Some(Arc::new(tell)));
        let null = || crate::sys::open_null().map_err(failed);
        let (streams, wake) = ([null()?, null()?, null()?], Counter::new().map_err(failed)?);
        let chosen = selection.choose(job, |candidate| {
            if !candidate.capabilities.sessions {
                return Err(Error::new(ErrorKind::Unavailable, "it cannot hold a session"));
            }
            let (socket, theirs) = UnixStream::pair().map_err(failed)?;
            let session = SessionLaunch {
                socket: Arc::new(OwnedFd::from(theirs).into()),
                variables: Mutex::default(),
                followers: Mutex::default(),
            };
            let process = candidate.backend.launch(&Launch {
                job,
                streams: &streams,
                terminal: None,
                observer: &observer,
                git_configs: &before.git_configs,
                session: Some(&session),
                foreground: is_holder,
                signals: None,
                output_meter: None,
                #[cfg(feature = "egress")]
                proxy_options: request.proxy_options(),
                #[cfg(feature = "learn")]
                recorder: None,
            })?;
            let variables = std::mem::take(&mut *lock(&session.variables));
            Ok((process, socket, variables, session.followers))
        })?;
        let (process, socket, variables, followers) = chosen.result;
        let process: Arc<dyn Process> = process.into();
        is_launching.store(false, Ordering::Relaxed);
        observer.attach(&process);
        observer.set_wake_fd(wake.0.clone());
        let trees = Arc::downgrade(trees);
        observer.route(move || trees.upgrade().map(|it| it.concerned()).unwrap_or_default());

        let max_idle = if job.policy().pids().is_some() { 1 } else { MAX_IDLE_REAPERS };
        let sandbox = Arc::new(Self {
            server: ForkServer::new(socket, chosen.capabilities.root_fs.is_private(), max_idle),
            observer,
            backend: chosen.name,
            guarantees: chosen.guarantees,
            followers,
            job: job.clone(),
            variables,
            wake,
            requested_reason: OnceLock::new(),
            end_reason: OnceLock::new(),
            remains: Mutex::new(Some((process, chosen.resources))),
        });
        drop(sender.send(sandbox.clone()));
        Ok(sandbox)
    }

    /// Takes the warnings that the backend gave before there was a command.
    pub fn take_warnings(&self) -> Vec<String> {
        let mut report = Report::new(Termination::Exited);
        self.observer.complete(&mut report);
        report.warnings
    }

    /// Returns the environment of a command of `job`.
    pub fn variables_for(&self, job: &Job) -> Variables {
        let (before, now) = (self.job.variables(), job.variables());
        let is_withheld = |name: &OsStr| {
            job.needs_proxy()
                && !job.names_proxy()
                && name.as_encoded_bytes().to_ascii_lowercase().ends_with(b"_proxy")
        };
        let mut variables = self.variables.clone();
        variables.retain(|name, _| {
            !is_withheld(name) && (now.contains_key(name) || !before.contains_key(name))
        });
        let is_backends = |name: &OsStr| self.variables.get(name) != before.get(name);
        let own = now.iter().filter(|(name, _)| is_withheld(name) || !is_backends(name));
        variables.extend(own.map(|(name, value)| (name.clone(), value.clone())));
        variables
    }

    /// Resumes the periodic checks, which stop while there is no command.
    pub fn wake(&self) {
        if self.observer.is_idle() {
            self.observer.set_idle(false);
            self.wake.add(1);
        }
    }

    pub fn end_reason(&self) -> Option<&EndReason> {
        self.end_reason.get()
    }

    /// Kills every process, and waits for that. A sandbox that was already ending keeps its reason.
    pub fn end(&self, end_reason: Option<EndReason>) -> &EndReason {
        end_reason.into_iter().for_each(|end_reason| drop(self.requested_reason.set(end_reason)));
        self.observer.process().iter().for_each(|process| process.kill());
        self.end_reason.wait()
    }

    /// Frees the mounts, the cgroups or the container of a sandbox that has ended.
    pub fn release(&self) {
        lock(&self.followers).clear();
        if let Some((process, resources)) = lock(&self.remains).take() {
            release(process);
            drop(resources);
        }
    }

    fn watch(&self, owner: &impl Owner) {
        let Some(process) = self.observer.process() else { return };
        let mut ended = process.wait(Some(SHORT_RUN));
        if matches!(ended, Ok(None)) {
            TemporaryDirectory::sweep(&self.job);
            lock(&self.remains).iter().for_each(|(_, resources)| resources.sweep_stale());
        }
        while matches!(ended, Ok(None)) {
            self.wake.reset();
            ended = process.wait(owner.tick(self));
        }
        process.kill();
        drop(process);
        self.end_reason.get_or_init(|| self.find_end_reason());
        owner.sandbox_ended();
    }

    fn find_end_reason(&self) -> EndReason {
        let policy = self.job.policy();
        match (self.requested_reason.get(), self.observer.reason(), self.observer.replaced_path()) {
            (Some(end_reason), ..) => end_reason.clone(),
            (_, Some(reason @ Termination::OutOfMemory), _) => {
                let limit = policy.memory().map_or("its limit".into(), format_size);
                EndReason::Replaced(reason, format!("its processes used over {limit} of memory"))
            }
            (_, Some(reason @ Termination::NetworkDenied), _) => EndReason::Replaced(
                reason,
                "a connection was refused under --on-denial kill".into(),
            ),
            (_, _, Some(path)) => EndReason::Replaced(
                Termination::Cancelled,
                format!("{path} was replaced from outside"),
            ),
            _ => EndReason::Final(Error::new(
                ErrorKind::SessionEnded,
                "the session has ended: a process that starts and supervises its commands was killed, or \
                 has stopped answering; start a new session",
            )),
        }
    }
}
