//! What a caller asks for: a command, its policy and its streams.

use std::ffi::OsString;
use std::fmt;
use std::sync::Arc;

use sandbox_policy::Effective;

#[cfg(feature = "egress")]
use crate::contract::egress::AskHost;
use crate::model::{Callback, Invocation, RootFs};
use crate::{Backend, Child, Denial, Error, Job, Output, Stdio, resolve};

/// A command to run under a policy. `sandbox-kit`'s `Command` builds one.
#[derive(Clone)]
#[non_exhaustive]
pub struct Request {
    /// A path, or a name to look up on the command's `PATH`.
    pub program: OsString,
    /// Its arguments.
    pub args: Vec<OsString>,
    /// What it may do.
    pub policy: Effective,
    /// The variables that the policy filters, if not those of this process.
    pub environment: Option<Vec<(OsString, OsString)>>,
    /// Its standard input.
    pub stdin: Stdio,
    /// Its standard output.
    pub stdout: Stdio,
    /// Its standard error.
    pub stderr: Stdio,
    /// A backend of the caller's own, in place of the one that the policy names.
    pub backend: Option<Arc<dyn Backend>>,
    /// Runs it as this process's foreground job: signals are passed on to it, and it gets a private
    /// terminal if this process has one. Signal handlers are replaced for as long as it runs.
    pub foreground: bool,
    /// Keeps its captured output out of `Debug` and of errors.
    pub sensitive: bool,
    /// Called the first time that each thing is denied, on a thread of the library's.
    pub on_denial: Option<Callback<Denial>>,
    /// Called with each line that a user should see at once.
    pub on_notice: Option<Callback<str>>,
    /// Decides about a host and port that no rule names, on a thread where it may block.
    #[cfg(feature = "egress")]
    pub ask_host: Option<AskHost>,
    /// A proxy that other runs use too, in place of one for this run.
    #[cfg(feature = "egress")]
    pub proxy: Option<sandbox_egress::Proxy>,
}

impl Request {
    /// Runs `program` with no arguments, on this process's streams.
    pub fn new(program: impl Into<OsString>, policy: Effective) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            policy,
            environment: None,
            stdin: Stdio::inherit(),
            stdout: Stdio::inherit(),
            stderr: Stdio::inherit(),
            backend: None,
            foreground: false,
            sensitive: false,
            on_denial: None,
            on_notice: None,
            #[cfg(feature = "egress")]
            ask_host: None,
            #[cfg(feature = "egress")]
            proxy: None,
        }
    }

    /// Starts the command.
    ///
    /// # Errors
    /// It did not start.
    pub fn spawn(&self) -> Result<Child, Error> {
        super::spawn(self, Default::default())
    }

    /// Runs the command to its end, minding it from this thread.
    ///
    /// # Errors
    /// It did not start.
    pub fn run(&self) -> Result<Output, Error> {
        super::run(self, Default::default())
    }

    pub(crate) fn resolve(
        &self,
        root_fs: RootFs,
        use_cache: bool,
        learning_for: Option<&Job>,
    ) -> Result<Job, Error> {
        let (program, args, policy) = (&self.program, &self.args, &self.policy);
        let invocation =
            Invocation { program, args, policy, environment: self.environment.as_deref() };
        resolve::resolve(invocation, resolve::Options { root_fs, use_cache, learning_for })
    }
}

// Arguments, variables and input may be secret.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("program", &self.program).finish_non_exhaustive()
    }
}
