//! What only the other `sandbox-*` crates need of a session.

use std::io;
use std::path::Path;
use std::time::Duration;

use sandbox_backends::internal::{CommandLimits, Session as Inner};

use super::{Session, SessionCommand, request};
use crate::command::start::captured_stdio;
use crate::{Command, Error, Stdio};

/// Like [`Session::with`], for a command that has been configured already.
///
/// # Errors
/// The errors with which a run would be refused.
pub fn start_session(command: Command) -> Result<Session, Error> {
    Inner::start(&request(command)?).map(Session)
}

/// Starts a session in a background process, and returns its name.
///
/// # Errors
/// It did not start. This forks, so it also fails in a process that has more than one thread.
pub fn start_named_session(
    command: Command,
    name: Option<&str>,
    idle_timeout: Option<Duration>,
) -> Result<String, Error> {
    Inner::start_named(&request(command)?, name, idle_timeout)
}

/// Returns the limits that a command runs under, unless its session has ended.
pub fn limits_in_session(command: &SessionCommand) -> Option<CommandLimits> {
    command.session.limits(&command.request(captured_stdio())).ok()
}

/// Makes a command continue whenever `SIGTSTP` stops it.
pub fn never_suspend(command: &mut SessionCommand) {
    command.request.never_suspends = true;
}

/// Copies a file of the session to this process's standard output.
///
/// # Errors
/// As for [`Session::read`].
pub fn read_to_stdout(session: &Session, path: &Path) -> io::Result<()> {
    session.0.read_to(path, Stdio::inherit())
}

/// Creates or replaces a file of the session with this process's standard input.
///
/// # Errors
/// As for [`Session::write`].
pub fn write_from_stdin(session: &Session, path: &Path) -> io::Result<()> {
    session.0.write_from(path, Stdio::inherit(), false)
}
