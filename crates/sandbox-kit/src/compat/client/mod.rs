//! The client side of the `wm-sandbox-exec-v1` protocol, which wraps each command in a runner.
//!
//! ```no_run
//! use sandbox_kit::client::{Resource, Spawner, needs_network};
//! use sandbox_kit::policy::Envelope;
//!
//! let mut envelope = Envelope::new("gh", ["pr", "list"]);
//! envelope.net = needs_network(&[Resource::Network], &[]);
//! let output = Spawner::detect().require_runner(true).command(&envelope)?.output()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod runner;

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sandbox_policy::{Envelope, printable};

pub use self::runner::{NoRunner, Runner, Source};
use crate::{Error, ErrorKind};

/// Something that a tool declares it reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource {
    /// Other hosts.
    Network,
    /// Files.
    Filesystem,
    /// A resource that the sandbox does not control.
    Other,
}

/// Whether a tool that declares these reads and writes needs the network.
pub fn needs_network(reads: &[Resource], writes: &[Resource]) -> bool {
    reads.contains(&Resource::Network) || writes.contains(&Resource::Network)
}

/// Builds commands that are wrapped in a runner, or unconfined if there is no runner. Clones share
/// the count of unconfined commands.
#[derive(Clone, Debug)]
pub struct Spawner {
    runner: Result<Runner, NoRunner>,
    required: bool,
    degraded: Arc<AtomicU64>,
}

impl Spawner {
    /// Creates a spawner from the result of [`Runner::find`].
    pub fn detect() -> Self {
        Self::new(Runner::find())
    }

    /// Creates a spawner from a runner, or from the reason why there is none.
    pub fn new(runner: Result<Runner, NoRunner>) -> Self {
        Self { runner, required: false, degraded: Arc::default() }
    }

    /// Makes the lack of a runner an error.
    #[must_use]
    pub fn require_runner(self, required: bool) -> Self {
        Self { required, ..self }
    }

    /// The runner.
    ///
    /// # Errors
    /// There is no runner, for the reason given.
    pub fn runner(&self) -> Result<&Runner, &NoRunner> {
        self.runner.as_ref()
    }

    /// The number of unconfined commands that this spawner has built.
    pub fn degraded(&self) -> u64 {
        self.degraded.load(Ordering::Relaxed)
    }

    /// Builds `RUNNER --exec ENVELOPE`. Without a runner it builds the program itself,
    /// **unconfined**, with the workspace as its working directory. That is counted, and logged as
    /// a warning through the `log` crate.
    ///
    /// # Errors
    /// The envelope is malformed, or a runner is required and there is none.
    pub fn command(&self, envelope: &Envelope) -> Result<Command, Error> {
        let json = envelope
            .to_json()
            .map_err(|error| Error::new(ErrorKind::InvalidArgument, error.to_string()))?;
        let program = printable(&envelope.program);
        match &self.runner {
            Ok(runner) => {
                let mut command = Command::new(runner.path());
                command.arg("--exec").arg(json);
                Ok(command)
            }
            Err(why) if self.required => {
                let message = format!("{program} needs a sandbox runner, but {why}");
                Err(Error::new(ErrorKind::Unavailable, message))
            }
            Err(why) => {
                let count = self.degraded.fetch_add(1, Ordering::Relaxed) + 1;
                log::warn!("{program} will run unconfined ({count} so far), because {why}");
                let mut command = Command::new(&envelope.program);
                command.args(&envelope.args);
                if let Some(workspace) = &envelope.workspace {
                    command.current_dir(workspace);
                }
                Ok(command)
            }
        }
    }
}
