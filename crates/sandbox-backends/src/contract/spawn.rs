//! An ordinary child process as a [`Process`], for backends that have no init.

use std::ffi::OsStr;
use std::io;
use std::process::Command;

#[cfg(windows)]
use super::job_object as platform;
#[cfg(unix)]
use super::process_group as platform;
use sandbox_policy::printable;

use crate::{Error, ErrorKind, Guarantees, Job, Launch, Process};

impl Job {
    /// The command with its variables and its directory, as the backend of this name runs it.
    /// `wrapper` is a program with arguments that comes before it, or is empty.
    ///
    /// A wrapper gets the command's variables too, `PATH` among them, so name it by its full path.
    pub fn command(&self, backend: &str, wrapper: &[&OsStr]) -> Command {
        let own = [self.program()].into_iter().chain(self.args().iter().map(AsRef::as_ref));
        let mut words = wrapper.iter().copied().chain(own);
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env_clear().envs(self.environment(backend)).current_dir(self.cwd());
        command
    }
}

impl Launch<'_> {
    /// Starts an ordinary child process on the command's streams. [`Job::command`] makes one.
    ///
    /// On Unix it leads a new session and inherits no other descriptor, and its process group is
    /// killed when it ends, or this process does. On Windows a job object holds its tree. Either
    /// is kept to the policy's limits; [`Guarantees::spawned`] states how well.
    ///
    /// # Errors
    /// It did not start. A wrapper that is absent makes the backend
    /// [`Unavailable`](ErrorKind::Unavailable).
    pub fn spawn(&self, mut command: Command) -> Result<Box<dyn Process>, Error> {
        let stream = |index: usize| {
            self.streams[index].try_clone().map_err(|it| Error::setup("pass a stream on", it))
        };
        command.stdin(stream(0)?).stdout(stream(1)?).stderr(stream(2)?);
        Ok(Box::new(platform::start(command, self)?))
    }
}

impl Guarantees {
    /// States what [`Launch::spawn`] gives of the clean-up and the limits on this system.
    pub fn spawned(&mut self) -> &mut Self {
        platform::state_guarantees(self);
        self
    }
}

/// Explains why `command` did not start.
pub(super) fn error(job: &Job, command: &Command, cause: &io::Error) -> Error {
    if command.get_program() == job.program() {
        return job.exec_error(cause);
    }
    let kind = match cause.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => ErrorKind::Unavailable,
        _ => ErrorKind::Setup,
    };
    Error::new(kind, format!("cannot execute {}: {cause}", printable(command.get_program())))
}
