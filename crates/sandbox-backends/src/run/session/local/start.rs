//! Starts a command in a session's sandbox.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sandbox_policy::printable;

use super::Local;
use super::command::{Command, Started};
use super::tree_guard::TreeGuard;
use crate::linux::init::StartError;
use crate::linux::task::{self, Action, Task};
use crate::resolve::{Program, check_strings};
use crate::run::session::driver::{Running, Start, Starter};
use crate::run::session::log::LogBuffer;
use crate::run::session::request::{Spec, Work};
use crate::run::session::shell::{self, Variables};
use crate::workspace::tracking::Recording;
use crate::{Error, ErrorKind, Observer};

/// Starts commands whose output goes to this log.
pub(super) struct Detached<'a>(pub &'a Local, pub &'a Arc<LogBuffer>);

impl Starter for Detached<'_> {
    fn open_terminal(&self) -> Result<File, Error> {
        self.0.open_terminal()
    }

    fn start(&self, start: Start<'_>) -> Result<Arc<dyn Running>, Error> {
        self.0.start_command(start, Some(self.1))
    }
}

impl Starter for Local {
    fn open_terminal(&self) -> Result<File, Error> {
        let failed = |cause| Error::setup("open a terminal", cause);
        let (socket, theirs) = UnixStream::pair().map_err(failed)?;
        let (null, output) =
            (crate::sys::open_null().map_err(failed)?, OwnedFd::from(theirs).into());
        let guard = self.admit(None)?;
        let task = Task {
            action: Action::OpenTerminal,
            cwd: Path::new("/"),
            streams: [&null, &output, &null],
            terminal: None,
            extra: None,
            timeout: Some(OPENING_TIMEOUT),
        };
        let (script, fds) = task.script();
        let reaper = guard.sandbox.server.reaper();
        let reaper = reaper.and_then(|reaper| reaper.start(&script, &fds).map(|()| reaper));
        let reaper = reaper.map_err(|error| guard.explain(error, None))?;
        match reaper.wait(Some(2 * OPENING_TIMEOUT)) {
            Ok((_, Some(ended))) if ended.exit.code.is_some() => {
                guard.sandbox.server.release(reaper)
            }
            _ => return Err(guard.explain(StartError::Lost, None)),
        }
        task::receive_terminal(&socket).map_err(failed)
    }

    fn start(&self, start: Start<'_>) -> Result<Arc<dyn Running>, Error> {
        self.start_command(start, None)
    }
}

const OPENING_TIMEOUT: Duration = Duration::from_secs(5);

impl Local {
    /// Makes the sandbox fit for one more process tree.
    fn admit(&self, observer: Option<&Observer>) -> Result<TreeGuard, Error> {
        let session = self.this.upgrade().ok_or_else(super::stopped)?;
        self.with_state(observer, |state, findings| {
            let allowed = state.allowed.flags();
            let checked = state.ready(findings)?;
            checked.add_tree(findings);
            Ok(TreeGuard::new(session, checked, allowed))
        })
    }

    /// In a session with secrets, returns `spec` with placeholders in place of their values.
    fn without_values(&self, spec: &Spec) -> Result<Option<Spec>, Error> {
        if self.policy.secrets().is_empty() {
            return Ok(None);
        }
        Ok(Some(spec.without_values(&*self.with_state(None, |it, _| Ok(it.first.clone()))?)))
    }

    fn start_command(
        &self,
        start: Start<'_>,
        log: Option<&Arc<LogBuffer>>,
    ) -> Result<Arc<dyn Running>, Error> {
        let Start { spec, streams, terminal, observer } = start;
        let concealed = self.without_values(spec)?;
        let spec = concealed.as_ref().unwrap_or(spec);
        let own = spec.policy(&self.policy)?;
        let policy = own.as_ref().unwrap_or(&self.policy);
        let notes = policy.notes().iter().filter(|note| !self.policy.notes().contains(note));
        notes.for_each(|note| observer.notice(note.clone()));
        let env = spec.allowed_env(policy);
        let name = if let Work::Program(program) = &spec.work { program } else { OsStr::new("sh") };
        check_strings(name, &spec.args, &env.iter().cloned().collect())?;
        if spec.cwd.as_ref().is_some_and(|cwd| cwd.as_encoded_bytes().contains(&0)) {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "the working directory contains a NUL byte",
            ));
        }

        let mut guard = self.admit(Some(observer))?;
        if spec.may_change_files() {
            guard.begin_recording(|| spec.label(), observer)?;
        }
        let timeout = policy.timeout().filter(|_| !spec.is_file_call());
        let is_shell = matches!(spec.work, Work::Shell(_));
        let cwd = spec.cwd.iter().filter(|_| !is_shell).map(|cwd| guard.job.cwd().join(cwd)).next();
        let variables = with_changes(&guard.variables, &env, cwd.as_deref());
        let job = guard.job.clone();
        let cwd = cwd.as_deref().unwrap_or(job.cwd());
        loop {
            let call = match &spec.work {
                Work::Shell(script) => {
                    let (script, cwd) = (script.as_deref(), spec.cwd.as_deref());
                    let input = shell::Input { script, args: &spec.args, cwd, env: &env };
                    Some(self.shell.call(input, &guard.variables)?)
                }
                _ => None,
            };
            // A shell that has a directory of its own must start even if the session's is gone.
            let cwd = if call.as_ref().is_some_and(shell::Call::has_directory) {
                Path::new("/")
            } else {
                cwd
            };
            let action = match (&spec.work, &call) {
                (Work::File(file_call), _) => Action::File(file_call),
                (_, Some(shell::Call { program: name, args, variables, .. })) => {
                    Action::Exec(Program { name, cwd, variables }, args)
                }
                _ => Action::Exec(Program { name, cwd, variables: &variables }, &spec.args),
            };
            let program = if let Action::Exec(program, _) = action { Some(program) } else { None };
            let extra = call.as_ref().map(|call| &call.output);
            let task = Task { action, cwd, streams: streams.each_ref(), terminal, extra, timeout };
            let (script, fds) = task.script();

            let reaper =
                guard.sandbox.server.reaper().map_err(|error| guard.explain(error, None))?;
            let label = program.map_or("a file call".into(), |it| printable(it.name));
            let tree = self.trees.add(label, &reaper, observer);
            let Err(error) = reaper.start(&script, &fds) else {
                guard.recording.iter().for_each(Recording::command_started);
                log.into_iter().for_each(|log| self.trees.add_log(tree.id, log));
                let started = Started { tree, reaper, timeout, call, log: log.cloned() };
                return Ok(Arc::new(Command::new(guard, started, start)));
            };
            self.trees.remove(&tree);
            let error = guard.explain(error, program);
            if !(error.kind() == ErrorKind::NotFound
                && call.as_ref().is_some_and(|it| self.shell.fall_back(it)))
            {
                return Err(error);
            }
        }
    }
}

fn with_changes(
    variables: &Arc<Variables>,
    env: &[(OsString, OsString)],
    cwd: Option<&Path>,
) -> Arc<Variables> {
    let mut variables = variables.clone();
    if let Some(cwd) = cwd.filter(|_| variables.contains_key(OsStr::new("PWD"))) {
        Arc::make_mut(&mut variables).insert("PWD".into(), cwd.into());
    }
    if !env.is_empty() {
        Arc::make_mut(&mut variables).extend(env.iter().cloned());
    }
    variables
}
