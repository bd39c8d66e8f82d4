//! Many commands under one base policy, which can be ended together.

use std::ffi::OsStr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::{Child, Command, Error, ErrorKind, Handle, Policy};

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
    jobs: Arc<Jobs>,
}

impl Sandbox {
    /// A sandbox whose commands have `policy` as their first layer.
    pub fn new(policy: Policy) -> Self {
        Self::with(|command| command.policy(policy))
    }

    /// A sandbox whose commands start out as `configure` leaves a new one: with a policy file, a
    /// backend or a callback, say.
    pub fn with(configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let (mut base, jobs) = (Command::new(""), Arc::<Jobs>::default());
        configure(&mut base);
        base.jobs = Some(jobs.clone());
        Self { base, jobs }
    }

    /// A command of this sandbox's. What is added to it holds for it alone.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.base.clone();
        command.program = program.as_ref().into();
        command
    }

    /// The runs that have started and not ended.
    pub fn running(&self) -> Vec<Handle> {
        self.jobs.state().running().to_vec()
    }

    /// Kills every run of this sandbox, those that are just starting too, and waits until nothing of
    /// them is left. Its commands refuse to start from then on.
    pub fn shutdown(&self) {
        let mut state = self.jobs.state();
        state.shut_down = true;
        state.handles.iter().for_each(Handle::kill);
        let started = self.jobs.started.wait_while(state, |state| state.starting > 0);
        let handles = started.unwrap_or_else(PoisonError::into_inner).handles.clone();
        for handle in handles {
            handle.wait();
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Jobs {
    state: Mutex<State>,
    started: Condvar,
}

#[derive(Debug, Default)]
struct State {
    shut_down: bool,
    starting: usize,
    handles: Vec<Handle>,
}

impl State {
    fn running(&mut self) -> &[Handle] {
        self.handles.retain(|handle| handle.wait_timeout(Duration::ZERO).is_none());
        &self.handles
    }
}

impl Jobs {
    /// Starts a run that a shutdown cannot miss.
    pub(crate) fn track(
        &self,
        spawn: impl FnOnce() -> Result<Child, Error>,
    ) -> Result<Child, Error> {
        let _starting = Starting::new(self)?;
        let child = spawn()?;
        let mut state = self.state();
        state.running();
        state.handles.push(child.handle());
        if state.shut_down {
            child.kill();
        }
        drop(state);
        Ok(child)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Holds a shutdown up for as long as it lives, which a panic in a caller's backend ends too.
struct Starting<'a>(&'a Jobs);

impl<'a> Starting<'a> {
    fn new(jobs: &'a Jobs) -> Result<Self, Error> {
        let mut state = jobs.state();
        if state.shut_down {
            let message = "this command's sandbox has been shut down; make a new one";
            return Err(Error::new(ErrorKind::Cancelled, message));
        }
        state.starting += 1;
        Ok(Self(jobs))
    }
}

impl Drop for Starting<'_> {
    fn drop(&mut self) {
        self.0.state().starting -= 1;
        self.0.started.notify_all();
    }
}
