//! Turns a command of a session into a request for a run, and starts it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sandbox_policy::{Access, printable};

use super::command::{Command, Rest, StateFile};
use super::{Directories, Launches, file_calls};
use crate::contract::Terminal;
use crate::resolve::check_strings;

use crate::run::in_session::InSession;
use crate::run::session::driver::{Running, Start, Starter};
use crate::run::session::request::{Spec, Work};
use crate::run::session::shell::{self, Variables};
use crate::run::session::stopped;
use crate::{Error, ErrorKind, Job, Request};

impl Starter for Launches {
    fn start(&self, start: Start<'_>) -> Result<Arc<dyn Running>, Error> {
        loop {
            let (request, rest) = self.prepare(start)?;
            let error = match Command::spawn(&self.0, &request, start.observer) {
                Ok(started) => return Ok(started.with(rest)),
                Err(error) => error,
            };
            let has_other_shell =
                || rest.call.as_ref().is_some_and(|(call, _)| self.0.shell.fall_back(call));
            if !(error.kind() == ErrorKind::NotFound && has_other_shell()) {
                return Err(error);
            }
        }
    }
}

impl Launches {
    fn prepare(&self, start: Start<'_>) -> Result<(Request, Rest), Error> {
        let (Start { spec, streams, terminal, observer }, first) = (start, &self.0.first);
        let spec = &spec.without_values(first);
        let state = self.0.state()?;
        let (mut request, job) = (state.request.clone(), state.job.clone());
        let (directories, allowed) =
            (state.directories.clone().ok_or_else(stopped)?, state.allowed.flags());
        drop(state);

        // The variables are added to the finished job, as they are in a session with a fork server.
        let own = spec.policy(&request.policy)?;
        let env = spec.allowed_env(own.as_ref().unwrap_or(&request.policy));
        check_strings("sh".as_ref(), &[], &env.iter().cloned().collect())?;
        let timeout = if spec.is_file_call() { Some(Duration::ZERO) } else { spec.timeout };
        let limits = Spec { timeout, env: Vec::new(), ..spec.clone() };
        request.policy = limits.policy(&request.policy)?.unwrap_or(request.policy);

        let mut variables = session_variables(first, &directories);
        let (mut cwd, mut call) = (first.cwd().to_owned(), None);
        match &spec.work {
            Work::Shell(script) => {
                let (file, output) = StateFile::create(&directories)?;
                let (script, own) = (script.as_deref(), spec.cwd.as_deref());
                let input = shell::Input { script, args: &spec.args, cwd: own, env: &env };

                let made = self.0.shell.call_with(
                    input,
                    &Arc::new(variables),
                    Some(file.path()),
                    output,
                )?;
                (request.program, request.args) = (made.program.clone(), made.args.clone());
                variables = made.variables.clone();
                if made.has_directory() {
                    cwd = "/".into();
                }
                call = Some((made, file));
            }
            Work::Program(program) => {
                (request.program, request.args) = (program.clone(), spec.args.clone());
                if let Some(own) = &spec.cwd {
                    cwd = working_directory(&job, own)?;
                    variables.entry("PWD".into()).and_modify(|it| *it = cwd.clone().into());
                }
                variables.extend(env);
            }
            Work::File(file_call) => {
                (request.program, request.args) = file_calls::command(file_call)
            }
        }

        let failed = |cause| Error::setup("take the command's streams", cause);
        let stream = |index: usize| streams[index].try_clone().map(Into::into).map_err(failed);
        (request.stdin, request.stdout, request.stderr) = (stream(0)?, stream(1)?, stream(2)?);
        let terminal = terminal.map(named_terminal).transpose().map_err(failed)?;
        let (denials, notices, known) = (observer.clone(), observer.clone(), first.clone());
        request.on_denial = Some(Arc::new(move |denial| denials.tell_of_denial(denial)));
        // The session said these once, when it started.
        let is_new = move |line: &str| !known.notices.iter().any(|it| it == line);
        request.on_notice = Some(Arc::new(move |line| {
            if is_new(line) {
                notices.tell_user(line);
            }
        }));
        request.foreground = false;
        let (first, observer) = (first.clone(), observer.clone());
        request.in_session =
            Some(Arc::new(InSession { first, cwd, variables, terminal, observer }));
        Ok((
            request,
            Rest { job, work: spec.work.clone(), call, allowed, _directories: directories },
        ))
    }
}

fn session_variables(first: &Job, directories: &Directories) -> Variables {
    let mut variables = first.variables().clone();
    // The job keeps a TMPDIR only where the policy sets it, or lets it be written.
    variables.entry("TMPDIR".into()).or_insert_with(|| directories.temporary.path().into());
    variables
}

/// The runner enters the directory before the command is confined, so it checks the policy itself.
fn working_directory(job: &Job, written: &OsStr) -> Result<PathBuf, Error> {
    let is_shown = |path: &PathBuf| path.is_dir() && job.access(path) != Access::None;
    job.cwd().join(written).canonicalize().ok().filter(is_shown).ok_or_else(|| {
        let message = format!(
            "cannot enter {}: it is not a directory that the session can read",
            printable(Path::new(written))
        );
        Error::new(ErrorKind::InvalidArgument, message)
    })
}

/// A terminal that came from another process has no path, which a profile needs.
fn named_terminal(terminal: &Terminal) -> io::Result<Terminal> {
    use std::os::unix::ffi::OsStringExt;
    let path = OsString::from_vec(rustix::termios::ttyname(&terminal.device, Vec::new())?.into());
    Ok(Terminal { device: terminal.device.try_clone()?, path: path.into(), ..*terminal })
}
