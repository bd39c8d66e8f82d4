//! What a caller asks of a session: one command, and its streams.

use std::ffi::OsString;
use std::fmt;
use std::time::Duration;

use sandbox_policy::{Effective, Limit, OnMaxOutput, Policy, printable};
use serde::{Deserialize, Serialize};

use crate::model::{Callback, CommandLimits, FileCall, Stream};
use crate::{Denial, Error, Signal, Stdio};

/// A command to run in a session. `sandbox-kit`'s `SessionCommand` builds one, and documents its parts.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct SessionRequest {
    pub spec: Spec,
    pub streams: [Stdio; 3],
    pub foreground: bool,
    pub sensitive: bool,
    /// The rows and columns of a PTY that takes the place of the command's streams.
    pub terminal: Option<(u16, u16)>,
    pub never_suspends: bool,
    pub on_denial: Option<Callback<Denial>>,
    pub on_notice: Option<Callback<str>>,
}

/// The part of a request that goes to the holder of the sandbox.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spec {
    pub(crate) work: Work,
    pub args: Vec<OsString>,
    pub cwd: Option<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// For this and for `max_output`, zero means no limit.
    pub timeout: Option<Duration>,
    pub max_output: Option<u64>,
    pub on_max_output: Option<OnMaxOutput>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Work {
    Program(OsString),
    /// With no script, the shell is interactive.
    Shell(Option<OsString>),
    File(FileCall),
}

/// How a command's process tree is ended.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Ending {
    /// It gets this signal, and is not waited for.
    Signal(Signal),
    /// It gets `SIGTERM`, and is killed a second later.
    Terminate,
    /// It is killed.
    Kill,
}

#[allow(missing_docs)]
impl SessionRequest {
    pub fn program(program: OsString) -> Self {
        Self::new(Work::Program(program))
    }

    pub fn shell(script: Option<OsString>) -> Self {
        Self::new(Work::Shell(script))
    }

    pub(super) fn new(work: Work) -> Self {
        let spec = Spec {
            work,
            args: Vec::new(),
            cwd: None,
            env: Vec::new(),
            timeout: None,
            max_output: None,
            on_max_output: None,
        };
        Self::of_spec(spec)
    }

    pub(super) fn of_spec(spec: Spec) -> Self {
        Self {
            spec,
            streams: [Stdio::null(), Stdio::null(), Stdio::null()],
            foreground: false,
            sensitive: false,
            terminal: None,
            never_suspends: false,
            on_denial: None,
            on_notice: None,
        }
    }

    /// A file call leaves no process behind, so it can have the pipes that were made for it. The
    /// caller's own files are always relayed, since another command could take them from it.
    pub(super) fn needs_relay(&self) -> bool {
        !self.spec.is_file_call()
            || self
                .streams
                .iter()
                .any(|it| matches!(it.0, Stream::Inherit | Stream::File(_) | Stream::Capture))
    }

    pub(super) fn has_piped_stream(&self) -> bool {
        self.streams.iter().any(|stdio| matches!(stdio.0, Stream::Piped))
    }
}

impl Spec {
    pub(super) fn is_file_call(&self) -> bool {
        matches!(self.work, Work::File(_))
    }

    pub(super) fn may_change_files(&self) -> bool {
        !matches!(
            self.work,
            Work::File(FileCall::Read(_) | FileCall::Stat { .. } | FileCall::List(_))
        )
    }

    /// What `undo --list` calls it. Arguments and scripts may be secret.
    pub(super) fn label(&self) -> String {
        match &self.work {
            Work::Program(program) => format!("session exec {}", printable(program)),
            Work::Shell(_) => "session shell".into(),
            Work::File(call) => {
                format!("session write {}", call.paths().last().map(printable).unwrap_or_default())
            }
        }
    }

    pub(super) fn sets_limits(&self) -> bool {
        self.timeout.is_some() || self.max_output.is_some() || self.on_max_output.is_some()
    }

    /// Returns a copy with placeholders in place of the values of the job's secrets.
    pub(super) fn without_values(&self, job: &crate::Job) -> Self {
        let mut spec = self.clone();
        let script = if let Work::Shell(script) = &mut spec.work { script.as_mut() } else { None };
        for text in spec.env.iter_mut().map(|(_, value)| value).chain(&mut spec.args).chain(script)
        {
            job.conceal(text);
        }
        spec
    }

    /// Returns this command's variables, less those that the operator's policy has taken out of `own`,
    /// which is the result of [`policy`](Self::policy).
    pub(super) fn allowed_env(&self, own: &Effective) -> Vec<(OsString, OsString)> {
        let allowed = self.env.iter().filter_map(|(name, _)| own.env().set.get_key_value(name));
        allowed.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// Returns the limits that this command has in a session with that policy.
    pub(super) fn limits(&self, session: &Effective) -> Result<CommandLimits, Error> {
        if self.is_file_call() {
            return Ok(CommandLimits::default());
        }
        Ok(CommandLimits::of(self.policy(session)?.as_ref().unwrap_or(session)))
    }

    /// Returns the session's policy with this command's variables and limits, if it has any. The
    /// operator's policy binds them as it does any layer.
    pub(super) fn policy(&self, session: &Effective) -> Result<Option<Effective>, Error> {
        if !self.sets_limits() && self.env.is_empty() {
            return Ok(None);
        }
        let mut layer = Policy::default();
        layer.env.set = self.env.iter().cloned().collect();
        layer.limits.timeout = self.timeout.map(Limit::Max);
        layer.limits.max_output = self.max_output.map(Limit::Max);
        layer.limits.on_max_output = self.on_max_output;
        Ok(Some(session.with_layer("the command", layer)?))
    }
}

// Arguments, environment variables and input may be secret.
impl fmt::Debug for SessionRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionRequest").finish_non_exhaustive()
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spec").finish_non_exhaustive()
    }
}
