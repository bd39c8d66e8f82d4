//! Turns the options in a request into the library's builders.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use sandbox_kit::internal::{OPERATOR_VARIABLE, add_callers_operator, set_parent_dir};
use sandbox_kit::policy::{Limit, Limits, OnMaxOutput, printable};
use sandbox_kit::session::SessionCommand;
use sandbox_kit::{Command, Policy, Session, Signal};
use sandbox_protocol::{Error, ErrorKind, OsText, messages};

use super::{Result, errors};
use crate::options::PolicyOptions;

/// Gives `command` the policy and the caller that `sandbox` describes.
pub fn apply(sandbox: &messages::Sandbox, mut command: Command) -> Result<Command> {
    let bad_policy = |error: sandbox_kit::policy::Error| errors::not_started(error.into());
    if let Some(directory) = &sandbox.parent_dir {
        set_parent_dir(&mut command, path(directory)?);
    }
    if sandbox.parent_env.is_some() {
        let variables = variables("parent_env", &sandbox.parent_env)?;
        check_operator(&variables)?;
        command.parent_env(variables);
    }
    if let Some(preset) = &sandbox.preset {
        command.preset(preset.parse().map_err(bad_policy)?);
    }
    for layer in sandbox.layers.iter().flatten() {
        let policy = Policy::from_json(layer.policy.as_str()).map_err(bad_policy)?;
        match layer.operator {
            Some(true) => add_callers_operator(&mut command, printable(&layer.name), policy),
            _ => drop(command.named_policy(printable(&layer.name), policy)),
        }
    }
    for file in strings(&sandbox.policy_files)? {
        command.policy_file(file);
    }
    if let Some(policy) = &sandbox.policy {
        command.policy(Policy::from_json(policy.as_str()).map_err(bad_policy)?);
    }
    match strings(&sandbox.flags)? {
        flags if flags.is_empty() => Ok(command),
        flags => parse_flags(&flags)?.apply(command, None).map_err(errors::not_started),
    }
}

/// The server applies only its own `SANDBOX_POLICY`. A caller that has another is refused, since it would
/// otherwise run without that.
fn check_operator(variables: &[(OsString, OsString)]) -> Result<()> {
    let own = std::env::var_os(OPERATOR_VARIABLE).unwrap_or_default();
    let is_other = |(name, value): &(OsString, OsString)| {
        name == OPERATOR_VARIABLE && !value.is_empty() && *value != own
    };
    if !variables.iter().any(is_other) {
        return Ok(());
    }
    let message = format!(
        "parent_env has another {OPERATOR_VARIABLE} than the server; start a server with that value"
    );
    Err(Error::new(ErrorKind::InvalidPolicy, message))
}

fn parse_flags(flags: &[OsString]) -> Result<PolicyOptions> {
    crate::cli::parse_alone(flags).map_err(|error| {
        let text = error.to_string();
        let first = text.lines().next().unwrap_or_default().trim_start_matches("error: ");
        errors::invalid(format!("flags: {}", printable(first)))
    })
}

/// Sets what both builders have methods for.
macro_rules! set_common {
    ($command:ident, $wanted:ident) => {
        if let Some(directory) = &$wanted.cwd {
            $command.current_dir(directory.to_os_string()?);
        }
        for (name, value) in variables("env", &$wanted.env)? {
            $command.env(name, value);
        }
        if let Some(milliseconds) = $wanted.timeout_ms {
            $command.timeout(Duration::from_millis(milliseconds));
        }
        if let Some(bytes) = $wanted.max_output {
            $command.max_output(bytes);
        }
        for flag in $wanted.flags.iter().flatten() {
            match flag.split_once('=') {
                Some(("--timeout", text)) => $command.timeout(bound(Limits::parse_timeout(text))?),
                Some(("--max-output", text)) => {
                    $command.max_output(bound(Limits::parse_max_output(text))?)
                }
                _ => return Err(errors::invalid("flags: give --timeout=T or --max-output=SIZE")),
            };
        }
    };
}

/// The builders take zero for no limit.
fn bound<T: Default + PartialEq>(
    parsed: std::result::Result<Limit<T>, sandbox_kit::policy::Error>,
) -> Result<T> {
    parsed.map(|limit| limit.get().unwrap_or_default()).map_err(errors::invalid)
}

/// Builds a command that has a sandbox of its own.
pub fn run(sandbox: &messages::Sandbox, wanted: &messages::Command) -> Result<Command> {
    if wanted.script.is_some() || wanted.interactive == Some(true) {
        return Err(errors::invalid("only a session has a shell; start one, or run sh -c in argv"));
    }
    let argv = strings(&wanted.argv)?;
    let (program, args) = argv.split_first().ok_or_else(no_program)?;
    let mut command = apply(sandbox, Command::new(program))?;
    command.args(args);
    set_common!(command, wanted);
    if let Some(action) = on_max_output(wanted)? {
        let mut layer = Policy::default();
        layer.limits.on_max_output = Some(action);
        command.named_policy("the command", layer);
    }
    Ok(command)
}

pub fn in_session(session: &Session, wanted: &messages::Command) -> Result<SessionCommand> {
    let mut argv = strings(&wanted.argv)?.into_iter();
    let mut command = match (&wanted.script, wanted.interactive == Some(true)) {
        (Some(_), true) => return Err(errors::invalid("give script or interactive, not both")),
        (Some(script), false) => session.shell(script.to_os_string()?),
        (None, true) => session.interactive_shell(),
        (None, false) => session.command(argv.next().ok_or_else(no_program)?),
    };
    command.args(argv);
    set_common!(command, wanted);
    if let Some(action) = on_max_output(wanted)? {
        command.on_max_output(action);
    }
    Ok(command)
}

fn no_program() -> Error {
    errors::invalid("argv is empty; give a program and its arguments")
}

fn on_max_output(wanted: &messages::Command) -> Result<Option<OnMaxOutput>> {
    let parsed = wanted.on_max_output.as_deref().map(str::parse).transpose();
    parsed.map_err(|error| errors::invalid(format!("on_max_output: {error}")))
}

/// Returns `None` for `SIGKILL`, which the library has other calls for.
pub fn signal(signal: messages::Signal) -> Result<Option<Signal>> {
    use messages::Signal as Wire;
    Ok(Some(match signal {
        Wire::Hangup => Signal::Hangup,
        Wire::Interrupt => Signal::Interrupt,
        Wire::Quit => Signal::Quit,
        Wire::Terminate => Signal::Terminate,
        Wire::User1 => Signal::User1,
        Wire::User2 => Signal::User2,
        Wire::Suspend => Signal::Suspend,
        Wire::Continue => Signal::Continue,
        Wire::Kill => return Ok(None),
        _ => return Err(errors::unsupported("signal")),
    }))
}

pub fn path(text: &OsText) -> Result<PathBuf> {
    text.to_os_string().map(Into::into)
}

pub fn strings(list: &Option<Vec<OsText>>) -> Result<Vec<OsString>> {
    list.iter().flatten().map(OsText::to_os_string).collect()
}

/// An error does not quote the entry, since it may be secret.
fn variables(field: &str, list: &Option<Vec<OsText>>) -> Result<Vec<(OsString, OsString)>> {
    let split = |(index, entry): (usize, OsString)| {
        let parts = clap_lex::OsStrExt::split_once(entry.as_os_str(), "=");
        let parts = parts.map(|(name, value)| (name.into(), value.into()));
        parts.ok_or_else(|| errors::invalid(format!("{field}[{index}] is not NAME=VALUE")))
    };
    strings(list)?.into_iter().enumerate().map(split).collect()
}
