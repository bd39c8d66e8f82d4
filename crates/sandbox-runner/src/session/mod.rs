//! The `session` commands.

mod commands;
mod list;
mod logs;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand};
use sandbox_kit::internal::{read_to_stdout, start_named_session, write_from_stdin};
use sandbox_kit::policy::{HostRule, Limit, Limits, printable};
use sandbox_kit::session::Grant;
use sandbox_kit::{Error, Session};

use crate::cli::parse_alone;
use crate::console;
use crate::options::PolicyOptions;
use commands::{ExecArgs, KillArgs, ShellArgs};

#[derive(Debug, Subcommand)]
#[command(args_override_self = true)]
pub enum SessionAction {
    /// Start a session, and print its name. The preset is agent unless another is chosen
    #[command(args_override_self = true)]
    Start(Box<StartArgs>),
    /// Run a program in a session
    Exec(ExecArgs),
    /// Run a script in a session's shell, which keeps its state between calls, or use it interactively
    Shell(ShellArgs),
    /// Print the output of a detached command, or of what a command left in the background
    Logs(logs::LogsArgs),
    /// End a command and all that it started
    Kill(KillArgs),
    /// Copy a file, as a command sees it, to standard output
    Read(FileArgs),
    /// Create or replace a file, as a command would, with standard input
    Write(FileArgs),
    /// Let a live session reach more hosts, ports or paths, or renew a secret
    Allow(AllowArgs),
    /// Record a session's workspace, and print the id for `diff --since` and `undo --to`
    Checkpoint {
        /// The session's name
        name: String,
    },
    /// List the sessions, and the commands that are running in them
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End a session and all its processes
    Stop {
        /// The session's name
        name: String,
    },
}

#[derive(Debug, Args)]
pub struct StartArgs {
    /// The name by which the other commands find it [default: a new one]
    #[arg(long)]
    name: Option<String>,
    /// End it after this long with no command running; 0 or none means never
    #[arg(long, value_name = "T", default_value = "1h", value_parser = Limits::parse_timeout, allow_hyphen_values = true)]
    idle_timeout: Limit<Duration>,
    /// Its shell: bash, zsh or sh, or the path of one [default: bash, or else sh]
    #[arg(long)]
    shell: Option<OsString>,
    #[command(flatten)]
    policy: PolicyOptions,
}

#[derive(Debug, Args)]
pub struct FileArgs {
    /// The session's name
    name: String,
    /// The file, relative to the session's directory
    path: PathBuf,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("grant").required(true).multiple(true)))]
pub struct AllowArgs {
    /// The session's name
    name: String,
    /// Allow example.com, *.example.com, example.com:22, localhost:5432, an address or a range
    #[arg(long, value_name = "RULE", group = "grant")]
    allow_host: Vec<HostRule>,
    /// Expose a server in the session on the same port of the host's loopback
    #[arg(long, value_name = "PORT", group = "grant")]
    publish: Vec<u16>,
    /// Grant read access
    #[arg(long, value_name = "PATH", group = "grant")]
    read: Vec<PathBuf>,
    /// Grant read and write access
    #[arg(long, value_name = "PATH", group = "grant")]
    write: Vec<PathBuf>,
    /// Renew a secret of the session's, from its file or from your variable
    #[arg(long, value_name = "NAME", group = "grant")]
    secret: Vec<String>,
}

/// Parses what follows `session`, if it is one of the commands that must be fast. Building clap's full
/// parser would take longer than they do.
pub fn parse_quickly(args: &[OsString]) -> Option<SessionAction> {
    let (action, args) = args.split_first()?;
    let plain = match args {
        [name, dashes, words @ ..] if dashes == "--" => {
            name.to_str().filter(|it| !it.starts_with('-')).zip(Some(words))
        }
        _ => None,
    };
    match (action.to_str()?, plain) {
        ("exec", Some((name, command @ [_, ..]))) => {
            Some(SessionAction::Exec(ExecArgs::plain(name, command)))
        }
        ("shell", Some((name, [script]))) => {
            Some(SessionAction::Shell(ShellArgs::plain(name, script)))
        }
        ("exec", _) => parse_alone(args).ok().map(SessionAction::Exec),
        ("shell", _) => parse_alone(args).ok().map(SessionAction::Shell),
        ("start", _) => parse_alone(args).ok().map(SessionAction::Start),
        _ => None,
    }
}

pub fn dispatch(action: SessionAction) -> Result<i32, Error> {
    match action {
        SessionAction::Start(args) => start(&args),
        SessionAction::Exec(args) => commands::exec(&args),
        SessionAction::Shell(args) => commands::shell(&args),
        SessionAction::Logs(args) => logs::logs(&args),
        SessionAction::Kill(args) => commands::kill(&args),
        SessionAction::Read(FileArgs { name, path }) => {
            file_status("read", &path, read_to_stdout(&connect(&name)?, &path))
        }
        SessionAction::Write(FileArgs { name, path }) => {
            file_status("write", &path, write_from_stdin(&connect(&name)?, &path))
        }
        SessionAction::Allow(args) => allow(&args),
        SessionAction::Checkpoint { name } => console::print(connect(&name)?.checkpoint()?),
        SessionAction::List { json } => list::list(json),
        SessionAction::Stop { name } => {
            connect(&name)?.stop()?.into_iter().for_each(console::message);
            Ok(0)
        }
    }
}

fn connect(name: &str) -> Result<Session, Error> {
    let mut session = Session::connect(name)?;
    session.on_notice(|notice| console::message(notice));
    Ok(session)
}

fn start(args: &StartArgs) -> Result<i32, Error> {
    let mut command = args.policy.command(&[])?;
    command.on_notice(|notice| console::message(notice));
    if let Some(shell) = &args.shell {
        command.session_shell(shell);
    }
    console::print(start_named_session(command, args.name.as_deref(), args.idle_timeout.get())?)
}

fn allow(args: &AllowArgs) -> Result<i32, Error> {
    let mut grant = Grant::new();
    args.read.iter().for_each(|path| _ = grant.read(path));
    args.write.iter().for_each(|path| _ = grant.write(path));
    args.allow_host.iter().for_each(|rule| _ = grant.allow_host(rule.clone()));
    args.secret.iter().for_each(|name| _ = grant.secret(name));
    args.publish.iter().for_each(|port| _ = grant.publish(*port));
    connect(&args.name)?.allow(&grant).map(|()| 0)
}

fn file_status(verb: &str, path: &Path, result: io::Result<()>) -> Result<i32, Error> {
    match result.map_err(io::Error::downcast::<Error>) {
        Ok(()) => Ok(0),
        Err(Ok(error)) => Err(error),
        // The status of a `cat` that `SIGPIPE` has ended.
        Err(Err(error)) if error.kind() == io::ErrorKind::BrokenPipe => Ok(141),
        Err(Err(error)) => {
            console::message(format!("cannot {verb} {}: {error}", printable(path)));
            Ok(1)
        }
    }
}
