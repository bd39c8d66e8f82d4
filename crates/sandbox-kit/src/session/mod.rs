//! One sandbox that runs many commands. They share its `/tmp`, its loopback and its processes.
//!
//! ```no_run
//! use sandbox_kit::Session;
//!
//! let session = Session::with(|it| it.workspace("app"))?;
//! session.write("a.py", "print(1)")?;
//! session.shell("cd src && export A=1").status()?;
//! let server = session.command("python3").args(["-m", "http.server"]).detach()?;
//! assert_eq!(session.command("python3").arg("a.py").output()?.stdout, b"1\n");
//! session.terminate(server)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#[cfg(feature = "tokio")]
mod asynchronous;
mod command;
mod files;
pub(crate) mod internal;

use std::ffi::OsStr;
use std::sync::Arc;
use std::time::Duration;

use sandbox_backends::Request;
use sandbox_backends::internal::{Ending, Session as Inner, SessionRequest};
pub use sandbox_backends::{
    CommandInfo, DirEntry, FileInfo, FileKind, FileReader, FileWriter, Grant, Log, LogChunk,
    LogStream, SessionInfo,
};

use crate::command::layers::LayerStack;
use crate::command::start::captured_stdio;
use crate::{Command, Error, Policy, Preset, Signal};
pub use command::SessionCommand;

/// A live sandbox. Any number of threads can use it at once, and clones refer to the same one.
///
/// Its limits on memory, CPU and processes bind all its commands together. Its timeout and its output
/// cap bind each command. A session that this process has started ends when the last clone is dropped,
/// or when this process dies. From then on every call fails with
/// [`SessionEnded`](crate::ErrorKind::SessionEnded), and a command that was running has that error in
/// its report.
#[derive(Clone, Debug)]
pub struct Session(Inner);

impl Session {
    /// Starts a session under `policy`. The preset is `agent` unless that names another.
    ///
    /// # Errors
    /// The errors with which a run would be refused.
    pub fn start(policy: Policy) -> Result<Self, Error> {
        Self::with(|command| command.policy(policy))
    }

    /// Starts a session with the policy, the backend and the callbacks that `configure` gives a
    /// command. Its program and its streams are not used.
    ///
    /// # Errors
    /// The errors with which a run would be refused.
    pub fn with(configure: impl FnOnce(&mut Command) -> &mut Command) -> Result<Self, Error> {
        let mut command = Command::new("");
        configure(&mut command);
        internal::start_session(command)
    }

    /// Connects to a session that `sandbox-runner session start` has started. Dropping the result does
    /// not end it.
    ///
    /// # Errors
    /// There is no session of that name.
    pub fn connect(name: &str) -> Result<Self, Error> {
        Inner::connect(name).map(Self)
    }

    /// Describes this user's named sessions. Of one that does not answer, only the name is known.
    ///
    /// # Errors
    /// The state directory cannot be read.
    pub fn list() -> Result<Vec<SessionInfo>, Error> {
        Inner::list()
    }

    /// Gives the file calls and the later commands of this clone a callback, as
    /// [`Command::on_notice`] does.
    pub fn on_notice(&mut self, callback: impl Fn(&str) + Send + Sync + 'static) -> &mut Self {
        self.0.on_notice = Some(Arc::new(callback));
        self
    }

    /// Creates a command that runs `program` without a shell, in the session's own directory and
    /// environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> SessionCommand {
        SessionCommand::new(&self.0, SessionRequest::program(program.as_ref().into()))
    }

    /// Creates a command that runs `script` in the session's shell, which keeps its directory,
    /// variables, functions, aliases and options from one call to the next.
    pub fn shell(&self, script: impl AsRef<OsStr>) -> SessionCommand {
        SessionCommand::new(&self.0, SessionRequest::shell(Some(script.as_ref().into())))
    }

    /// Creates a command that runs the same shell interactively. Give it a
    /// [`terminal`](SessionCommand::terminal), or run it in the
    /// [`foreground`](SessionCommand::foreground).
    pub fn interactive_shell(&self) -> SessionCommand {
        SessionCommand::new(&self.0, SessionRequest::shell(None))
    }

    /// Returns the output of a detached command, or of what a command has left in the background, from
    /// the position `from`. That is 0 at first, and then [`Log::next`]. If there is none yet, this waits
    /// for it, for at most `wait`.
    ///
    /// # Errors
    /// The command has no log.
    pub fn log(&self, id: u64, from: u64, wait: Duration) -> Result<Log, Error> {
        self.0.log(id, from, wait)
    }

    /// Sends a signal to a command's process group, and to what it has left in the background.
    ///
    /// # Errors
    /// There has been no command with this id. It is not an error if the command has ended.
    pub fn signal(&self, id: u64, signal: Signal) -> Result<(), Error> {
        self.0.end(id, Ending::Signal(signal))
    }

    /// Sends `SIGTERM` to a command's process tree, kills it a second later, and waits until it is gone.
    ///
    /// # Errors
    /// As for [`signal`](Self::signal).
    pub fn terminate(&self, id: u64) -> Result<(), Error> {
        self.0.end(id, Ending::Terminate)
    }

    /// Kills a command's process tree, and waits until it is gone.
    ///
    /// # Errors
    /// As for [`signal`](Self::signal).
    pub fn kill(&self, id: u64) -> Result<(), Error> {
        self.0.end(id, Ending::Kill)
    }

    /// Widens the session, also for the processes that are running.
    ///
    /// # Errors
    /// The operator's policy or a deny rule forbids a part of the grant, or the backend cannot add it.
    /// The parts before that one stay allowed.
    pub fn allow(&self, grant: &Grant) -> Result<(), Error> {
        self.0.allow(grant)
    }

    /// Records the workspace as it is now, and returns the checkpoint's id. After the first one, this reads
    /// only the paths that have changed.
    ///
    /// # Errors
    /// The session is on a stage or has no workspace, or the workspace is too large.
    pub fn checkpoint(&self) -> Result<String, Error> {
        self.0.checkpoint()
    }

    /// Returns the checkpoints and stages of the session's workspace. They can be shown, undone and forked
    /// while the session goes on.
    ///
    /// # Errors
    /// The session has ended, or has no workspace.
    #[cfg(all(unix, feature = "changes"))]
    pub fn changes(&self) -> Result<crate::Changes, Error> {
        self.0.changes().map(|it| crate::Changes::at(it, self.0.on_notice.clone()))
    }

    /// Describes the session.
    ///
    /// # Errors
    /// It has ended.
    pub fn info(&self) -> Result<SessionInfo, Error> {
        self.0.info()
    }

    /// Ends the session with all its processes, and waits for the clean-up. Returns what the last checks
    /// have found, as lines for the user.
    ///
    /// # Errors
    /// A named session has already ended, or the changes of one on another machine could not be brought
    /// back or applied.
    pub fn stop(&self) -> Result<Vec<String>, Error> {
        self.0.stop()
    }
}

impl Command {
    /// Chooses the shell of a [`Session`]: `bash`, `zsh` or `sh`, or the path of one. By default it is
    /// `bash`, or else `sh`.
    pub fn session_shell(&mut self, program: impl AsRef<OsStr>) -> &mut Self {
        let program = program.as_ref().to_owned();
        self.setting(move |request| request.shell = Some(program.clone()))
    }
}

fn request(mut command: Command) -> Result<Request, Error> {
    // An operator who names a preset has chosen the default for sessions too.
    if LayerStack::operator_policy().is_none_or(|it| it.preset() == Preset::default()) {
        command.stack.default_preset.get_or_insert(Preset::Agent);
    }
    command.request(captured_stdio())
}
