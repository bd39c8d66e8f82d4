//! Runs and sessions on another machine. `docs/remote.md` describes them.
//!
//! A transport leads to a `serve` there, which confines the commands. The `driver` relays their streams
//! here as it does a session's, so a run is a [`Remote`] that ends with its one command. Nothing that the
//! far side sends is trusted.

mod command;
mod connection;
mod diagnosis;
mod explain;
mod file_calls;
mod input;
mod link;
mod pipes;
mod policy;
mod start;
mod sync;
mod untrusted;
mod via;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use sandbox_policy::{Preset, printable};
use sandbox_protocol::messages::{Event, Sandbox, SessionStart};

use super::request::{Spec, Work};
use super::{SessionRequest, driver};
use crate::backends::registry;
use crate::contract::transport::Transport;
use crate::model::{CommandLimits, RootFs};
use crate::resolve::{Options, StageView};
use crate::run::{resolve_and_prepare, stage};
use crate::sys::thread::lock;
use crate::workspace::tracking::{Exchange, Tracker};
use crate::{Child, Error, ErrorKind, Job, Observer, Request};
use connection::Connection;
pub(crate) use explain::explain;
use policy::Paths;
use sync::WorkspaceSync;
use untrusted::EventLimiter;

/// The name that a connection's one session has over there.
const SESSION: &str = "session";

/// A connection, and the sandbox that it is for.
#[derive(Clone)]
pub(super) struct Remote(Arc<Shared>);

struct Shared {
    connection: Connection,
    transport: Box<dyn Transport>,
    sandbox: Sandbox,
    paths: Paths,
    /// The exchange with the copy of the workspace, or `None` if nothing is copied.
    workspace: Option<Mutex<WorkspaceSync>>,
    /// Whether it ends with its first command.
    is_run: bool,
    /// It has the callbacks of the request.
    observer: Observer,
    /// The lines that were shown here, which the far side may send again.
    notices: Vec<String>,
    started: Instant,
    last_name: AtomicU64,
    state: Mutex<State>,
    /// A second stop waits for the first.
    shutting_down: Mutex<()>,
}

struct State {
    /// Its policy includes what has been allowed.
    request: Request,
    has_allowed_host: bool,
    /// Whether the far side has a session, as a run with a terminal does too.
    has_session: bool,
    is_stopped: bool,
    last_ended: Instant,
    /// The observer of the latest file call, for the far side's lines about it.
    file_call: Option<Observer>,
}

/// Returns the transport that the request names, or `None` if it runs on this machine.
pub(crate) fn transport(request: &Request) -> Result<Option<Box<dyn Transport>>, Error> {
    if let Some(command) = &request.via {
        return Ok(Some(Box::new(via::Via::new(command, &request.policy)?)));
    }
    let named = registry::find(request.policy.backend())?.filter(|_| request.backend.is_none());
    match named.and_then(|it| it.driver().ok()?.capabilities.transport) {
        Some(new) => new(&request.policy).map(Some),
        None if request.remote_workspace.is_none() => Ok(None),
        None => Err(invalid("--remote-workspace names a directory on another machine; add --via")),
    }
}

/// Starts a run. If `waits`, it is supervised on this thread, and so has ended.
pub(crate) fn spawn(
    request: &Request,
    transport: Box<dyn Transport>,
    waits: bool,
) -> Result<Child, Error> {
    let mut command = SessionRequest::new(Work::Program(request.program.clone()));
    command.spec.args.clone_from(&request.args);
    command.streams = [&request.stdin, &request.stdout, &request.stderr].map(Clone::clone);
    (command.foreground, command.sensitive) = (request.foreground, request.sensitive);
    (command.on_denial, command.on_notice) = (request.on_denial.clone(), request.on_notice.clone());
    let remote = Remote::open(request, transport, true)?;
    let limits = CommandLimits::of(&request.policy);
    driver::spawn(&remote, &start::with_tail(&command, &limits), limits, false, waits)
}

impl Remote {
    pub fn start_session(request: &Request, transport: Box<dyn Transport>) -> Result<Self, Error> {
        let remote = Self::open(request, transport, false)?;
        remote.0.start_far_session()?;
        remote.0.workspace.iter().for_each(|it| lock(it).exchange.command_started());
        Ok(remote)
    }

    /// Connects, and copies the workspace.
    fn open(request: &Request, transport: Box<dyn Transport>, is_run: bool) -> Result<Self, Error> {
        check(request)?;
        let observer = Observer::new(request.on_denial.clone(), request.on_notice.clone());
        let mut tracker = Tracker::new(stage::if_watched(request));
        let view = match request.remote_workspace {
            Some(_) => StageView::default(),
            None => stage::enter_copy(&policy::local(request)?, &mut tracker)?,
        };
        let job = resolve(request, &view)?;
        let copies = request.remote_workspace.is_none()
            && job.workspace().is_some()
            && job.scratch.is_none();
        if !copies && request.remote_workspace.is_none() {
            crate::workspace::tracking::check_possible(&job)?;
        }
        let notices = first_notices(&job, request, copies);
        notices.iter().for_each(|line| observer.tell_user(line));

        let mut exchange = copies.then(|| Exchange::new(&job, tracker)).transpose()?;
        exchange.iter_mut().try_for_each(|it| it.scan(&job))?;
        let opened = transport.connect(&job, request.remote_workspace.as_deref(), &observer)?;
        let connection = Connection::open(opened, &request.policy, is_run)?;
        let mut workspace = exchange.map(|it| WorkspaceSync::new(it, view));
        let mirror =
            workspace.as_mut().map(|it| it.open(&connection, &job, &observer)).transpose()?;
        let paths = Paths::new(&job, mirror);
        let sandbox = policy::far(request, &job, &paths, &*transport)?;

        let started = Instant::now();
        let state = State {
            request: request.clone(),
            has_allowed_host: false,
            has_session: false,
            is_stopped: false,
            last_ended: started,
            file_call: None,
        };
        let shared = Arc::new(Shared {
            connection,
            transport,
            sandbox,
            paths,
            workspace: workspace.map(Mutex::new),
            is_run,
            observer,
            notices,
            started,
            last_name: AtomicU64::new(0),
            state: Mutex::new(state),
            shutting_down: Mutex::default(),
        });
        let (weak, limiter) = (Arc::downgrade(&shared), EventLimiter::default());
        shared.connection.client().on_event(move |event: Event| {
            if let Some(shared) = weak.upgrade() {
                let observer = lock(&shared.state).file_call.clone();
                limiter.pass_on(&event, &shared, observer.as_ref().unwrap_or(&shared.observer));
            }
        });
        Ok(Self(shared))
    }
}

impl Shared {
    fn start_far_session(&self) -> Result<(), Error> {
        let mut start = SessionStart::new(SESSION, self.sandbox.clone());
        start.shell = lock(&self.state).request.shell.as_ref().map(Into::into);
        self.connection.call(&start)?;
        lock(&self.state).has_session = true;
        Ok(())
    }

    /// Returns a name for a process or a file that has never been used.
    fn new_name(&self) -> String {
        self.last_name.fetch_add(1, std::sync::atomic::Ordering::Relaxed).to_string()
    }

    fn limits(&self, spec: &Spec) -> Result<CommandLimits, Error> {
        spec.limits(&lock(&self.state).request.policy)
    }
}

/// Resolves the request on this machine, which says what may leave it and what may come back.
fn resolve(request: &Request, stage: &StageView) -> Result<Arc<Job>, Error> {
    let options = Options { stage: Some(stage), ..Options::of_run(RootFs::Filtered) };
    // The agent preset's home is made with the cache. It records which `.env` files a command wrote.
    let needs_home = request.policy.preset() == Preset::Agent && request.remote_workspace.is_none();
    let options = if needs_home { options } else { options.without_cache() };
    resolve_and_prepare(&policy::local(request)?, options).map(Arc::new)
}

/// Refuses what only this machine could do.
fn check(request: &Request) -> Result<(), Error> {
    let policy = &request.policy;
    if let Some(secret) = policy.secrets().first() {
        let message = format!(
            "the secret {} cannot be used on another machine, since its value must not leave this one; \
             run the command that needs it here",
            secret.name()
        );
        return Err(Error::new(ErrorKind::Unenforceable, message));
    }
    #[cfg(feature = "egress")]
    if request.ask_host.is_some() || request.proxy.is_some() {
        return Err(invalid(
            "another machine cannot use this process's proxy, or ask it about hosts",
        ));
    }
    let is_copied = request.remote_workspace.is_none();
    if request.backend.is_some() {
        Err(invalid("a custom backend cannot run on another machine; drop it, or `via`"))
    } else if is_copied && policy.preset() == Preset::Scratch && policy.workspace().is_some() {
        Err(invalid(
            "the scratch preset copies no workspace to another machine; use another preset",
        ))
    } else if request.remote_workspace.as_ref().is_some_and(|it| it.as_os_str().is_empty()) {
        Err(invalid("--remote-workspace is empty; name a directory on the other machine"))
    } else {
        Ok(())
    }
}

/// Returns this machine's notices, less those about the policy's paths, which the far side gives.
fn first_notices(job: &Job, request: &Request, copies: bool) -> Vec<String> {
    if job.workspace().is_none() && request.remote_workspace.is_none() {
        return job
            .notices
            .iter()
            .filter(|it| it.starts_with("the current directory"))
            .cloned()
            .collect();
    }
    let linked = job.git.scope.linked.iter().filter(|_| copies).map(|it| {
        format!("git's directory {} lies outside the workspace, so it is not copied", printable(it))
    });
    linked.chain(request.policy.notes().iter().cloned()).collect()
}

fn invalid(message: &str) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}
