//! Tracks the runs of one `Sandbox`, so that a shutdown can end them all.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::{Child, Error, ErrorKind, Handle};

#[derive(Debug, Default)]
pub(crate) struct RunTracker {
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

impl RunTracker {
    /// Starts a run with `spawn`, and registers it so that a concurrent shutdown cannot miss it.
    pub(crate) fn track(
        &self,
        spawn: impl FnOnce() -> Result<Child, Error>,
    ) -> Result<Child, Error> {
        let _starting = StartGuard::new(self)?;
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

    pub(super) fn running(&self) -> Vec<Handle> {
        self.state().running().to_vec()
    }

    /// Kills every run, including those that are starting, and waits for them to end.
    pub(super) fn shutdown(&self) {
        let mut state = self.state();
        state.shut_down = true;
        state.handles.iter().for_each(Handle::kill);
        let started = self.started.wait_while(state, |state| state.starting > 0);
        let handles = started.unwrap_or_else(PoisonError::into_inner).handles.clone();
        for handle in handles {
            handle.wait();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Delays a shutdown while a run is starting. It is a guard so that a panic in a custom backend
/// releases it too.
struct StartGuard<'a>(&'a RunTracker);

impl<'a> StartGuard<'a> {
    fn new(tracker: &'a RunTracker) -> Result<Self, Error> {
        let mut state = tracker.state();
        if state.shut_down {
            let message = "this command's sandbox has been shut down; make a new one";
            return Err(Error::new(ErrorKind::Cancelled, message));
        }
        state.starting += 1;
        Ok(Self(tracker))
    }
}

impl Drop for StartGuard<'_> {
    fn drop(&mut self) {
        self.0.state().starting -= 1;
        self.0.started.notify_all();
    }
}
