//! Starts one command on the far side, with one request.

use std::fs::File;
use std::sync::Arc;

use sandbox_policy::OnMaxOutput;
use sandbox_protocol::OsText;
use sandbox_protocol::messages::{self, ProcessStart, TerminalSize};

use super::command::Command;
use super::input::{Input, Keyboard};
use super::{Remote, SESSION, Shared, file_calls};
use crate::Error;
use crate::model::{CommandLimits, Stream};

use crate::run::session::driver::{Running, Start, Starter};
use crate::run::session::request::{Spec, Work};
use crate::run::session::{SessionRequest, stopped};
use crate::run::streams::same_file;
use crate::sys::thread::lock;

impl Starter for Remote {
    fn start(&self, start: Start<'_>) -> Result<Arc<dyn Running>, Error> {
        let (remote, Start { spec, streams, terminal, observer }) = (&self.0, start);
        if lock(&remote.state).is_stopped {
            return Err(stopped());
        } else if !remote.is_run && remote.syncs_around(spec) {
            remote.push(observer)?;
        }
        let failed = |cause| Error::setup("take the command's streams", cause);
        let copy = |index: usize| streams[index].try_clone().map_err(failed);
        if let Work::File(call) = &spec.work {
            return file_calls::start(remote, call, [copy(0)?, copy(1)?], start);
        }

        let is_terminal = |file: &File| terminal.is_some_and(|it| same_file(file, &it.device));
        let keyboard = match terminal.filter(|_| is_terminal(&streams[0])) {
            None => Keyboard::None,
            Some(_) if streams.iter().all(is_terminal) => Keyboard::Raw,
            Some(terminal) if terminal.on_demand => Keyboard::Withheld,
            Some(_) => Keyboard::Lines,
        };
        let mut input = Input::new(copy(0)?, keyboard).map_err(failed)?;
        let mut request = ProcessStart::new(remote.new_name(), remote.command(spec));
        request.input = input.take_whole().map(Into::into);
        request.open_stdin = Some(request.input.is_none());
        request.terminal = input.size().map(|(rows, columns)| TerminalSize::new(rows, columns));
        request.no_suspend = request.terminal.as_ref().map(|_| true);
        request.merge_stderr =
            Some(request.terminal.is_none() && same_file(&streams[1], &streams[2]));
        // Only a command in a session can have a terminal.
        if remote.is_run && request.terminal.is_some() {
            remote.start_far_session()?;
        }
        match lock(&remote.state).has_session {
            true => request.session = Some(SESSION.into()),
            false => request.sandbox = Some(remote.sandbox.clone()),
        }

        let (connection, timeout) = (&remote.connection, remote.limits(spec)?.timeout);
        let explain = |error: sandbox_protocol::Error| {
            let error = connection.explain(&error).error;
            Error::new(error.kind(), remote.paths.here(error.to_string()))
        };
        let outputs = [copy(1)?, copy(2)?];
        let wait = |pending| connection.wait_for(&pending, timeout.is_some());
        let process = connection.client().start_with(&request, wait).map_err(explain)?;
        remote
            .workspace
            .iter()
            .filter(|_| remote.is_run)
            .for_each(|it| lock(it).exchange.command_started());
        let command = Command::new(remote, start, Some(process), timeout)?;
        command
            .relay(input, outputs)
            .map_err(|it| Error::setup("start a thread to relay the command", it))?;
        Ok(command)
    }
}

impl Shared {
    /// Under `--checkpoint` a session exchanges its changes around each command, so that `undo` works.
    pub(super) fn syncs_around(&self, spec: &Spec) -> bool {
        spec.may_change_files() && lock(&self.state).request.policy.checkpoint()
    }

    pub(super) fn command(&self, spec: &Spec) -> messages::Command {
        let (mut command, mut argv) = (messages::Command::new(), Vec::<OsText>::new());
        match &spec.work {
            Work::Program(program) => argv.push(self.paths.there(program).into()),
            Work::Shell(Some(script)) => command.script = Some(script.into()),
            _ => command.interactive = Some(true),
        }
        argv.extend(spec.args.iter().map(Into::into));
        command.cwd = spec.cwd.as_ref().map(|it| self.paths.there(it).into());
        let env = spec.env.iter().map(|(name, value)| [&**name, value].join("=".as_ref()).into());
        command.env = Some(env.collect());
        // A time that is rounded down to zero would mean no limit.
        command.timeout_ms =
            spec.timeout.map(|it| it.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX));
        command.max_output = spec.max_output;
        command.on_max_output = spec.on_max_output.map(|it| it.to_string());
        command.argv(argv)
    }
}

/// A capture keeps the tail of what passes the cap, so the far side must send that.
pub(super) fn with_tail(request: &SessionRequest, limits: &CommandLimits) -> SessionRequest {
    let mut request = request.clone();
    let captures = request.streams[1..].iter().all(|it| matches!(it.0, Stream::Capture));
    if captures && limits.max_output.is_some() && limits.on_max_output == OnMaxOutput::Truncate {
        request.spec.on_max_output = Some(OnMaxOutput::KeepTail);
    }
    request
}
