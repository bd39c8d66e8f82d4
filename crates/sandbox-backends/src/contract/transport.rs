//! What a backend provides if its commands run under a `serve` on another machine.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use sandbox_policy::{HostRule, Limits, Policy, printable};

use crate::resolve::controlling_places;
use crate::{Error, ErrorKind, Job, Observer, Report, Termination};

/// The environment variable that sets how long either side may be silent.
const TIMEOUT_VARIABLE: &str = "SANDBOX_REMOTE_TIMEOUT";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(100);

/// A way to reach a `serve`. Each run and each session has a connection of its own.
pub(crate) trait Transport: Send + Sync {
    /// Starts the process that carries the connection. `job` is resolved on this machine.
    /// `remote_workspace` is the directory over there that is used in place of a copy.
    fn connect(
        &self,
        job: &Job,
        remote_workspace: Option<&Path>,
        observer: &Observer,
    ) -> Result<Connection, Error>;

    /// Says why a live session cannot be allowed these hosts, if it cannot.
    fn check_later_host(&self, _rule: &HostRule) -> Result<(), &'static str> {
        Ok(())
    }

    /// Changes a layer of the policy, the operator's too, before it is sent.
    fn adjust_layer(&self, _layer: &mut Policy) {}

    /// Returns a layer to send after all others.
    fn last_layer(&self) -> Policy {
        Policy::default()
    }

    /// Changes a report that has come back.
    fn adjust_report(&self, _report: &mut Report) {}
}

pub(crate) struct Connection {
    /// What messages call the far side.
    pub name: String,
    /// It comes from [`spawn`], and its standard input and output lead to `serve`.
    pub process: Child,
    pub far_side: Box<dyn FarSide>,
}

/// What a connection holds on the other machine. It is dropped once the process has ended.
pub(crate) trait FarSide: Send + Sync {
    /// Says why the connection was lost or never came about, if this knows more than the transport said.
    fn explain_loss(&self, _loss: &Loss<'_>) -> Option<Explanation> {
        None
    }
}

/// What is known here of a lost connection.
#[derive(Clone, Copy)]
pub(crate) struct Loss<'a> {
    /// Whether `serve` had answered.
    pub was_connected: bool,
    /// How the process ended, unless it had to be killed.
    pub status: Option<ExitStatus>,
    /// The end of its standard error. It is not escaped.
    pub stderr: &'a str,
}

#[derive(Clone)]
pub(crate) struct Explanation {
    pub error: Error,
    /// The ending that a running command gets in place of the error, whose message is then a notice.
    pub termination: Option<Termination>,
}

/// Returns how long either side may be silent before the other gives it up.
pub(crate) fn silence_timeout() -> Result<Duration, Error> {
    let Some(text) = std::env::var_os(TIMEOUT_VARIABLE).filter(|it| !it.is_empty()) else {
        return Ok(DEFAULT_TIMEOUT);
    };
    let parsed = Limits::parse_timeout(&text.to_string_lossy()).ok().and_then(|it| it.get());
    let is_usable =
        |it: &Duration| (SHORTEST_TIMEOUT..=Duration::from_secs(24 * 3600)).contains(it);
    parsed.filter(is_usable).ok_or_else(|| {
        let message = format!("{TIMEOUT_VARIABLE} must be a time from 100ms to 24h, such as 30s");
        Error::new(ErrorKind::InvalidArgument, message)
    })
}

/// Finds a transport's program, which runs unconfined, where no sandboxed command could have written.
pub(crate) fn find_program(job: &Job, name: &OsStr) -> Result<PathBuf, Error> {
    let is_path = name.as_encoded_bytes().contains(&b'/');
    let candidates = match is_path {
        true => std::path::absolute(name).into_iter().collect(),
        false => search_path().into_iter().map(|it| it.join(name)).collect::<Vec<_>>(),
    };
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let found: Vec<_> = candidates.into_iter().filter(is_program).collect();
    let message = match (found.iter().find(|it| is_trusted(job, it)), found.first()) {
        (Some(path), _) => return Ok(path.clone()),
        (None, Some(path)) => format!(
            "{} would run unconfined, and a sandboxed command could have put it there; keep it \
             outside the workspace and all else that runs may write",
            printable(path)
        ),
        (None, None) if is_path => format!("{} is not a program that exists", printable(name)),
        (None, None) => format!("the program {} is not on PATH; install it", printable(name)),
    };
    Err(Error::new(ErrorKind::Unavailable, message))
}

/// Returns a command for that program. It has no terminal to prompt on, gets no signal from this
/// process's, and finds its own helpers only where they can be trusted too.
pub(crate) fn command(job: &Job, program: &Path) -> Command {
    let mut command = Command::new(program);
    let trusted = search_path().into_iter().filter(|it| is_trusted(job, it));
    // An empty `PATH` would mean the current directory.
    let path = std::env::join_paths(trusted).ok().filter(|it| !it.is_empty());
    command.env("PATH", path.unwrap_or_else(|| SYSTEM_PATH.into()));
    // The operator's policy travels in the protocol. Its path means nothing over there.
    command.env_remove("SANDBOX_POLICY");
    crate::sys::session_leader::lead_new_session(&mut command);
    command
}

/// Starts such a command with a pipe for each of its streams.
pub(crate) fn spawn(mut command: Command) -> Result<Child, Error> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().map_err(|cause| {
        let message = format!("cannot execute {}: {cause}", printable(command.get_program()));
        Error::new(ErrorKind::Unavailable, message)
    })
}

const SYSTEM_PATH: &str = "/usr/bin:/bin";

/// Returns the absolute directories on this process's `PATH`, never the command's.
fn search_path() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| SYSTEM_PATH.into());
    std::env::split_paths(&path).filter(|it| it.is_absolute()).collect()
}

fn is_trusted(job: &Job, path: &Path) -> bool {
    job.can_trust_program_at(&controlling_places(path).1)
}
