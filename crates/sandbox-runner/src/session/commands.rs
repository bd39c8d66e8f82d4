//! `session exec`, `shell` and `kill`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use sandbox_kit::env::{self, Env, Inherit};
use sandbox_kit::internal::limits_in_session;
use sandbox_kit::policy::{Limit, Limits, OnMaxOutput};
use sandbox_kit::session::SessionCommand;
use sandbox_kit::{Error, ErrorKind, Report, Session, Signal};

use super::connect;
use crate::report_file::ReportFile;
use crate::{console, run, summary};

/// The session refuses a script of this length, so a longer one is never run in part.
const MAX_SCRIPT: u64 = 1 << 20;

#[derive(Debug, Args)]
pub struct ExecArgs {
    #[command(flatten)]
    options: CommandOptions,
    /// The program and its arguments; no shell is involved
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(Debug, Args)]
pub struct ShellArgs {
    #[command(flatten)]
    options: CommandOptions,
    /// The script, as one argument. Without it, standard input is the script or the keyboard
    #[arg(last = true)]
    script: Option<OsString>,
}

#[derive(Debug, Default, Args)]
struct CommandOptions {
    /// The session's name
    name: String,
    /// The working directory, relative to the session's
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Set an environment variable, or pass on yours of this name
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// End this command's processes after this long, as in 30s or 5m; 0 or none lifts the session's limit
    #[arg(long, value_name = "T", value_parser = Limits::parse_timeout, allow_hyphen_values = true)]
    timeout: Option<Limit<Duration>>,
    /// Standard output and error together, as in 64M
    #[arg(long, value_name = "SIZE", value_parser = Limits::parse_max_output, allow_hyphen_values = true)]
    max_output: Option<Limit<u64>>,
    /// What to do when the output exceeds that: truncate, keep-tail or kill
    #[arg(long, value_name = "ACTION")]
    on_max_output: Option<OnMaxOutput>,
    /// Write what happened as JSON, however the command ends
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print the command's id and return, leaving its output and its report to `session logs`
    #[arg(long, conflicts_with = "report")]
    detach: bool,
}

#[derive(Debug, Args)]
pub struct KillArgs {
    /// The session's name
    name: String,
    /// The command's id
    id: u64,
    /// Send only this signal: HUP, INT, QUIT, TERM, USR1, USR2, TSTP, CONT or KILL [default: TERM, and
    /// KILL a second later]
    #[arg(long, value_name = "SIG", value_parser = parse_signal)]
    signal: Option<SignalArg>,
}

/// The value of `--signal`. The library has a call of its own for `SIGKILL`.
#[derive(Clone, Copy, Debug)]
enum SignalArg {
    Kill,
    Other(Signal),
}

impl ExecArgs {
    pub fn plain(name: &str, command: &[OsString]) -> Self {
        Self {
            options: CommandOptions { name: name.into(), ..Default::default() },
            command: command.into(),
        }
    }
}

impl ShellArgs {
    pub fn plain(name: &str, script: &OsString) -> Self {
        Self {
            options: CommandOptions { name: name.into(), ..Default::default() },
            script: Some(script.clone()),
        }
    }
}

pub fn exec(args: &ExecArgs) -> Result<i32, Error> {
    args.options.run(|session| {
        let mut command = session.command(args.command.first().cloned().unwrap_or_default());
        command.args(args.command.iter().skip(1));
        Ok(command)
    })
}

pub fn shell(args: &ShellArgs) -> Result<i32, Error> {
    args.options.run(|session| match &args.script {
        Some(script) => Ok(session.shell(script)),
        None if io::stdin().is_terminal() => {
            // The session's timeout and cap are meant for one command, not for an hour at the keyboard.
            let mut command = session.interactive_shell();
            command.timeout(Duration::ZERO).max_output(0);
            Ok(command)
        }
        None => {
            let mut script = Vec::new();
            let failed = |cause| {
                Error::new(ErrorKind::InvalidArgument, format!("cannot read the script: {cause}"))
            };
            io::stdin().take(MAX_SCRIPT).read_to_end(&mut script).map_err(failed)?;
            #[cfg(unix)]
            let script: OsString = std::os::unix::ffi::OsStringExt::from_vec(script);
            #[cfg(not(unix))]
            let script = String::from_utf8_lossy(&script).into_owned();
            Ok(session.shell(script))
        }
    })
}

pub fn kill(args: &KillArgs) -> Result<i32, Error> {
    let session = connect(&args.name)?;
    match args.signal {
        None => session.terminate(args.id),
        Some(SignalArg::Kill) => session.kill(args.id),
        Some(SignalArg::Other(signal)) => session.signal(args.id, signal),
    }
    .map(|()| 0)
}

impl CommandOptions {
    fn run(
        &self,
        make: impl FnOnce(&Session) -> Result<SessionCommand, Error>,
    ) -> Result<i32, Error> {
        let file = self.report.as_deref().map(ReportFile::open).transpose()?;
        let command = connect(&self.name).and_then(|session| Ok(self.apply(make(&session)?)));
        if self.detach {
            return console::print(command?.detach()?);
        }
        let report = command.and_then(|mut command| {
            let report = command.foreground(true).status()?;
            summary::print(
                &report,
                || limits_in_session(&command),
                "a session started with --audit",
            );
            Ok(report)
        });
        Ok(run::finish(&report.unwrap_or_else(Report::from), file))
    }

    fn apply(&self, mut command: SessionCommand) -> SessionCommand {
        if let Some(directory) = &self.cwd {
            command.current_dir(directory);
        }
        // The builder takes zero for no limit.
        if let Some(limit) = self.timeout {
            command.timeout(limit.get().unwrap_or_default());
        }
        if let Some(limit) = self.max_output {
            command.max_output(limit.get().unwrap_or_default());
        }
        if let Some(action) = self.on_max_output {
            command.on_max_output(action);
        }
        for entry in &self.env {
            if let Some((name, value)) = clap_lex::OsStrExt::split_once(entry.as_os_str(), "=") {
                command.env(name, value);
                continue;
            }
            // The filter is that of a run, so a pattern passes no secret.
            let mut policy = Env::default();
            (policy.inherit, policy.pass) = (Some(Inherit::None), vec![entry.clone()]);
            for (name, value) in env::filter(std::env::vars_os(), &policy).into_variables() {
                command.env(name, value);
            }
        }
        command
    }
}

fn parse_signal(text: &str) -> Result<SignalArg, &'static str> {
    let text = text.trim().to_uppercase();
    Ok(SignalArg::Other(match text.trim_start_matches("SIG") {
        "HUP" | "1" => Signal::Hangup,
        "INT" | "2" => Signal::Interrupt,
        "QUIT" | "3" => Signal::Quit,
        "KILL" | "9" => return Ok(SignalArg::Kill),
        "USR1" | "10" => Signal::User1,
        "USR2" | "12" => Signal::User2,
        "TERM" | "15" => Signal::Terminate,
        "CONT" | "18" => Signal::Continue,
        "TSTP" | "20" => Signal::Suspend,
        _ => return Err("choose HUP, INT, QUIT, TERM, USR1, USR2, TSTP, CONT or KILL"),
    }))
}
