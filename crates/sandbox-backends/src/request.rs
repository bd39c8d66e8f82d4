//! What a caller asks for: a command, its policy and its streams.

use std::ffi::OsString;
use std::fmt;
use std::sync::Arc;

use sandbox_policy::Effective;

use crate::{Backend, Child, Denial, Error, Output, Plan, Stdio};

pub(crate) type Callback<T> = Arc<dyn Fn(&T) + Send + Sync>;
#[cfg(feature = "egress")]
pub(crate) type Ask = Arc<dyn Fn(&sandbox_policy::Host, u16) -> bool + Send + Sync>;

/// A command to run under a policy. `sandbox-kit`'s `Command` builds one, and can set more.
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
    #[doc(hidden)]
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
    #[doc(hidden)]
    pub foreground: bool,
    /// Keeps its captured output out of `Debug` and of errors.
    #[doc(hidden)]
    pub sensitive: bool,
    /// Called the first time that each thing is denied, on a thread of the library's.
    #[doc(hidden)]
    pub on_denial: Option<Callback<Denial>>,
    /// Called with each line that a user should see at once.
    #[doc(hidden)]
    pub on_notice: Option<Callback<str>>,
    /// Decides about a host and port that no rule names, on a thread where it may block.
    #[cfg(feature = "egress")]
    #[doc(hidden)]
    pub ask_host: Option<Ask>,
    /// A proxy that other runs use too, in place of one for this run.
    #[cfg(feature = "egress")]
    #[doc(hidden)]
    pub proxy: Option<sandbox_egress::Proxy>,
    #[cfg(feature = "learn")]
    pub(crate) recorder: Option<Arc<crate::learn::Recorder>>,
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
            #[cfg(feature = "learn")]
            recorder: None,
        }
    }

    /// What would be enforced, and how. It tries the backend's set-up, and runs nothing.
    ///
    /// # Errors
    /// What a run would be refused with.
    pub fn plan(&self) -> Result<Plan, Error> {
        Plan::new(self)
    }

    /// Starts the command.
    ///
    /// # Errors
    /// It did not start.
    pub fn spawn(&self) -> Result<Child, Error> {
        crate::run::spawn(self)
    }

    /// Runs the command to its end, minding it from this thread.
    ///
    /// # Errors
    /// It did not start.
    pub fn run(&self) -> Result<Output, Error> {
        crate::run::run(self)
    }
}

// Arguments, variables and input may be secret.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("program", &self.program).finish_non_exhaustive()
    }
}
