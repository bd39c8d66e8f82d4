//! Many commands under one base policy, which can be ended together.

use std::ffi::OsStr;
use std::sync::Arc;

use super::run_tracker::RunTracker;
use crate::{Command, Handle, Policy};

/// Hands out [`Command`]s that start from one policy, and keeps track of their runs. It works with
/// every backend. Clones are the same sandbox; dropping one ends nothing.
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

    /// A sandbox whose commands start out as `configure` leaves a new one: with a policy file, a
    /// backend or a callback, say.
    pub fn with(configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let (mut base, tracker) = (Command::new(""), Arc::<RunTracker>::default());
        configure(&mut base);
        base.tracker = Some(tracker.clone());
        Self { base, tracker }
    }

    /// A command of this sandbox's. What is added to it holds for it alone.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.base.clone();
        command.program = program.as_ref().into();
        command
    }

    /// The runs that have started and not ended.
    pub fn running(&self) -> Vec<Handle> {
        self.tracker.running()
    }

    /// Kills every run of this sandbox, those that are just starting too, and waits until nothing of
    /// them is left. Its commands refuse to start from then on.
    pub fn shutdown(&self) {
        self.tracker.shutdown();
    }
}
