//! A group of commands that share a base policy and can be killed together.

use std::ffi::OsStr;
use std::sync::Arc;

use super::run_tracker::RunTracker;
use crate::{Command, Handle, Policy};

/// Creates [`Command`]s that start from one policy, and tracks their runs. It works with every
/// backend. Clones refer to the same sandbox, and dropping one kills nothing.
///
/// ```no_run
/// use sandbox_kit::{Policy, Sandbox, Termination};
///
/// let sandbox = Sandbox::new(Policy::default());
/// let mut server = sandbox.command("sleep").arg("600").spawn()?;
/// sandbox.command("make").arg("test").env("CI", "1").status()?;
/// sandbox.shutdown();
/// assert_eq!(server.wait().termination, Termination::Cancelled);
/// # Ok::<(), sandbox_kit::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sandbox {
    base: Command,
    tracker: Arc<RunTracker>,
}

impl Sandbox {
    /// A sandbox whose commands have `policy` as their first layer.
    pub fn new(policy: Policy) -> Self {
        Self::with(|command| command.policy(policy))
    }

    /// A sandbox whose commands all have the settings that `configure` makes, such as a policy
    /// file, a backend or a callback.
    pub fn with(configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let (mut base, tracker) = (Command::new(""), Arc::<RunTracker>::default());
        configure(&mut base);
        base.tracker = Some(tracker.clone());
        Self { base, tracker }
    }

    /// Creates a command in this sandbox. Changes to the command do not affect the sandbox.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.base.clone();
        command.program = program.as_ref().into();
        command
    }

    /// The runs that have started and not ended.
    pub fn running(&self) -> Vec<Handle> {
        self.tracker.running()
    }

    /// Kills every run of this sandbox, including those that are still starting, and waits until
    /// they are cleaned up. After this, the sandbox's commands refuse to start.
    pub fn shutdown(&self) {
        self.tracker.shutdown();
    }
}
