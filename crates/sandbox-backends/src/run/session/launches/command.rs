//! Presents a run as a command of a session.

use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sandbox_fs::Permissions;
use sandbox_policy::printable;

use super::{Directories, Shared};
use crate::run::Handle;
use crate::run::session::driver::{Finish, Running};
use crate::run::session::request::Work;
use crate::run::session::{file_hint, shell, stopped};
use crate::sys::thread::{self, lock};
use crate::{Child, Error, Exit, Job, Observer, Process, Request, Signal};

pub(super) struct Command {
    id: u64,
    session: Arc<Shared>,
    child: Child,
    /// A pipe that gives end of file when the run has ended.
    ended: PipeReader,
    observer: Observer,
    rest: Mutex<Option<Rest>>,
}

/// What only [`Running::finish`] needs.
pub(super) struct Rest {
    pub job: Arc<Job>,
    pub work: Work,
    pub call: Option<(shell::Call, StateFile)>,
    pub allowed: Vec<String>,
    pub _directories: Arc<Directories>,
}

impl Command {
    pub fn spawn(
        session: &Arc<Shared>,
        request: &Request,
        observer: &Observer,
    ) -> Result<Self, Error> {
        let failed = |cause| Error::setup("start a thread to wait for the command", cause);
        let (ended, running) = io::pipe().map_err(failed)?;
        let wait = move |run: Handle| drop((run.wait(), running));
        let sender = thread::spawn_waiting("sandbox-command", wait).map_err(failed)?;
        let child = request.spawn()?;
        drop(sender.send(child.handle()));

        // If the session was stopped meanwhile, dropping the child kills it.
        let mut state = session.state()?;
        state.last_id += 1;
        let id = state.last_id;
        state.live.insert(id, (printable(&request.program), child.handle()));
        let (session, observer) = (session.clone(), observer.clone());
        Ok(Self { id, session, child, ended, observer, rest: Mutex::default() })
    }

    pub fn with(self, rest: Rest) -> Arc<Self> {
        *lock(&self.rest) = Some(rest);
        Arc::new(self)
    }
}

impl Process for Command {
    fn wait(&self, timeout: Option<Duration>) -> io::Result<Option<Exit>> {
        let run = self.child.handle();
        let report = timeout.map_or_else(|| Some(run.wait()), |it| run.wait_timeout(it));
        Ok(report.map(|_| Exit::default()))
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        self.child.signal(signal)
    }

    fn kill(&self) {
        self.child.kill();
    }
}

impl Running for Command {
    fn id(&self) -> u64 {
        self.id
    }

    fn readiness(&self) -> (BorrowedFd<'_>, Option<Duration>) {
        (self.ended.as_fd(), None)
    }

    fn finish(&self) -> Finish {
        let (mut report, observer) = (self.child.handle().wait(), &self.observer);
        let mut state = lock(&self.session.state);
        state.last_ended = Instant::now();
        // Only a stop takes a command off the list before this.
        report.error = report.error.or(state.live.remove(&self.id).is_none().then(stopped));
        drop(state);
        observer.absorb(&mut report);
        report.command_id = Some(self.id);

        let policy = self.session.policy();
        if policy.memory().is_some() || policy.cpus().is_some() || policy.pids().is_some() {
            let gap =
                "the limits on memory, CPU and processes bind each command of this session alone";
            observer.warn(gap.into());
        }
        if let Some(Rest { job, work, call, allowed, .. }) = lock(&self.rest).take() {
            report.allowed = allowed;
            let unsaved = call.and_then(|(call, _file)| self.session.shell.finish(call));
            unsaved.into_iter().for_each(|line| observer.notice(line.into()));
            if let Work::File(call) = &work {
                let exit = Exit { code: report.exit_code, ..Exit::default() };
                file_hint::explain(&job, call, &exit).iter().for_each(|it| observer.tell_user(it));
            }
        }
        Finish { report, keep_output: None }
    }
}

/// The name of the file in which a shell saves its state, since a run inherits no file descriptor.
/// The runner reads the file that it created, whatever a command does to the name.
pub(super) struct StateFile(Arc<Directories>, String);

impl StateFile {
    pub fn create(directories: &Arc<Directories>) -> Result<(Self, File), Error> {
        let (directory, name) =
            (directories.temporary.handle(), format!(".shell-{:016x}", crate::sys::random()));
        let created = directory.create_file(&name, Permissions::Exact(0o600));
        let opened = created.and_then(|_| directory.open_file(&name));
        let file = opened.map_err(|it| Error::setup("make a file for the shell's state", it))?;
        Ok((Self(directories.clone(), name), file))
    }

    pub fn path(&self) -> PathBuf {
        self.0.temporary.path().join(&self.1)
    }
}

impl Drop for StateFile {
    fn drop(&mut self) {
        drop(self.0.temporary.handle().remove_file(&self.1));
    }
}
