//! Sessions: one sandbox that runs many commands.
//!
//! [`Session`] is the same whoever holds the sandbox: this process, or the background process of a
//! named session (`named`). Either way the `driver` relays a command's streams in this process. The
//! holder forks commands inside one sandbox (`local`), or else runs each in its own (`launches`), or has
//! another machine run them (`remote`).

#[cfg(any(target_os = "linux", target_os = "macos"))]
mod detached;
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod driver;
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod file_hint;
mod file_records;
mod files;
mod grant;
mod info;
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod input;
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod launches;
#[cfg(target_os = "linux")]
mod local;
mod log;
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod named;
#[cfg(all(feature = "remote", any(target_os = "linux", target_os = "macos")))]
pub(crate) mod remote;
mod request;
#[cfg(any(target_os = "linux", target_os = "macos"))]
mod shell;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use files::{DirEntry, FileInfo, FileKind, FileReader, FileWriter};
pub use grant::Grant;
pub use info::{CommandInfo, SessionInfo};
pub use log::{Log, LogChunk, LogStream};
use request::Spec;
pub use request::{Ending, SessionRequest};

use crate::model::{Callback, CommandLimits};
use crate::workspace::Whereabouts;
use crate::{Child, Denial, Error, Output, Request, Stdio};

/// The way to a session's sandbox.
trait Link: Send + Sync {
    /// Starts a command. If `waits`, it may be supervised on this thread, and so have ended.
    fn spawn(&self, request: &SessionRequest, waits: bool) -> Result<Child, Error>;
    fn limits(&self, spec: &Spec) -> Result<CommandLimits, Error>;
    fn detach(&self, spec: &Spec) -> Result<u64, Error>;
    fn log(&self, id: u64, from: u64, wait: Duration) -> Result<Log, Error>;
    fn end(&self, id: u64, how: Ending) -> Result<(), Error>;
    fn allow(&self, grant: &Grant) -> Result<(), Error>;
    fn checkpoint(&self) -> Result<String, Error>;
    fn changes(&self) -> Result<Whereabouts, Error>;
    fn info(&self) -> Result<SessionInfo, Error>;
    /// Returns the lines that the user should see.
    fn stop(&self) -> Result<Vec<String>, Error>;
}

/// A session that this process holds.
#[cfg(any(target_os = "linux", target_os = "macos"))]
trait Held: Link + driver::Starter {
    fn has_ended(&self) -> bool;
    /// Returns whether a command's own process lives, and not only what one has left.
    fn has_running_command(&self) -> bool;
    fn last_command_ended(&self) -> std::time::Instant;
}

/// A process that exists only for the session passes `on_end`, which is called if that ends by itself.
#[cfg(any(target_os = "linux", target_os = "macos"))]
fn hold(request: &Request, _on_end: Option<fn()>) -> Result<Arc<dyn Held>, Error> {
    if let Some(_transport) = super::remote::transport(request)? {
        #[cfg(feature = "remote")]
        return Ok(Arc::new(remote::Remote::start_session(request, _transport)?));
    }
    #[cfg(target_os = "linux")]
    if request.backend.is_none()
        && std::env::var_os("SANDBOX_NO_FORK_SERVER").is_none()
        && !crate::sys::enclosure::is_gvisor()
    {
        return Ok(local::Local::start(request, _on_end)?);
    }
    Ok(launches::Launches::start(request)?)
}

/// Returns the request from which each of a session's jobs is resolved. It fixes the environment, so
/// that the policy means the same each time.
fn base_request(request: &Request) -> Request {
    let mut request = request.clone();
    (request.program, request.args) = ("sh".into(), Vec::new());
    [request.stdin, request.stdout, request.stderr] = [Stdio::null(), Stdio::null(), Stdio::null()];
    request.environment.get_or_insert_with(|| std::env::vars_os().collect());
    request
}

fn stopped() -> Error {
    Error::new(crate::ErrorKind::SessionEnded, "the session has been stopped; start a new one")
}

/// What `sandbox-kit`'s `Session` wraps, and documents.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Session {
    link: Arc<dyn Link>,
    _owner: Option<Arc<Owner>>,
    /// The callbacks that each command starts with.
    pub on_denial: Option<Callback<Denial>>,
    pub on_notice: Option<Callback<str>>,
}

/// Dropping it ends the session.
struct Owner(Arc<dyn Link>, Option<Callback<str>>);

#[allow(missing_docs, clippy::missing_errors_doc, reason = "`sandbox-kit` documents these")]
impl Session {
    /// The request's program and streams are not used.
    pub fn start(request: &Request) -> Result<Self, Error> {
        let (on_denial, on_notice) = (request.on_denial.clone(), request.on_notice.clone());
        let link = platform::start(request)?;
        let _owner = Some(Arc::new(Owner(link.clone(), on_notice.clone())));
        Ok(Self { link, _owner, on_denial, on_notice })
    }

    /// Forks the process that holds a new session, and returns the session's name. This process must
    /// have only one thread.
    pub fn start_named(
        request: &Request,
        name: Option<&str>,
        idle_timeout: Option<Duration>,
    ) -> Result<String, Error> {
        platform::start_named(request, name, idle_timeout)
    }

    pub fn connect(name: &str) -> Result<Self, Error> {
        Ok(Self { link: platform::connect(name)?, _owner: None, on_denial: None, on_notice: None })
    }

    pub fn list() -> Result<Vec<SessionInfo>, Error> {
        platform::list()
    }

    /// Gives a request the session's callbacks.
    pub fn adopt(&self, request: SessionRequest) -> SessionRequest {
        let Self { on_denial, on_notice, .. } = self;
        SessionRequest { on_denial: on_denial.clone(), on_notice: on_notice.clone(), ..request }
    }

    pub fn spawn(&self, request: &SessionRequest) -> Result<Child, Error> {
        self.link.spawn(request, false)
    }

    pub fn run(&self, request: &SessionRequest) -> Result<Output, Error> {
        Ok(self.link.spawn(request, !request.has_piped_stream())?.wait_with_output())
    }

    pub fn limits(&self, request: &SessionRequest) -> Result<CommandLimits, Error> {
        self.link.limits(&request.spec)
    }

    pub fn detach(&self, request: &SessionRequest) -> Result<u64, Error> {
        self.link.detach(&request.spec)
    }

    pub fn log(&self, id: u64, from: u64, wait: Duration) -> Result<Log, Error> {
        self.link.log(id, from, wait)
    }

    pub fn end(&self, id: u64, how: Ending) -> Result<(), Error> {
        self.link.end(id, how)
    }

    pub fn allow(&self, grant: &Grant) -> Result<(), Error> {
        self.link.allow(&grant.with_values(|| self.link.info())?)
    }

    pub fn checkpoint(&self) -> Result<String, Error> {
        self.link.checkpoint()
    }

    pub fn changes(&self) -> Result<Whereabouts, Error> {
        self.link.changes()
    }

    pub fn info(&self) -> Result<SessionInfo, Error> {
        self.link.info()
    }

    pub fn stop(&self) -> Result<Vec<String>, Error> {
        self.link.stop()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let observer = crate::Observer::new(None, self.1.take());
        let lines = self.0.stop().unwrap_or_else(|error| vec![error.to_string()]);
        lines.iter().for_each(|line| observer.tell_user(line));
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
mod platform {
    pub(super) use super::named::{connect, list, start as start_named};
    use super::*;

    pub(super) fn start(request: &Request) -> Result<Arc<dyn Link>, Error> {
        Ok(hold(request, None)?)
    }
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
mod platform {
    use super::*;

    fn unavailable<T>() -> Result<T, Error> {
        let message = "a session needs Linux or macOS; run each command in a sandbox of its own";
        Err(Error::new(crate::ErrorKind::Unavailable, message))
    }

    pub(super) fn start(_: &Request) -> Result<Arc<dyn Link>, Error> {
        unavailable()
    }

    pub(super) fn start_named(
        _: &Request,
        _: Option<&str>,
        _: Option<Duration>,
    ) -> Result<String, Error> {
        unavailable()
    }

    pub(super) fn connect(_: &str) -> Result<Arc<dyn Link>, Error> {
        unavailable()
    }

    pub(super) fn list() -> Result<Vec<SessionInfo>, Error> {
        Ok(Vec::new())
    }
}
