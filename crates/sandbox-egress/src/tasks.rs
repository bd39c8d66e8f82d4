//! The tasks of one session: how many may run, and how they all end.

use std::io;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::{Proxy, lock};

/// Cancelled tasks end at once unless a callback holds up the proxy's thread, and that is not waited out.
const PATIENCE_FOR_CLOSING: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Serving,
    /// The program has ended, and what it last sent is being delivered.
    Draining,
    Closed,
}

pub(crate) struct Tasks {
    proxy: Proxy,
    phase: watch::Sender<Phase>,
    capacity: Arc<Semaphore>,
    census: Arc<Census>,
}

#[derive(Default)]
struct Census {
    running: Mutex<usize>,
    none_left: Condvar,
}

/// Counts one task for as long as it lives.
struct Counted(Arc<Census>);

impl Drop for Counted {
    fn drop(&mut self) {
        let mut running = lock(&self.0.running);
        *running -= 1;
        if *running == 0 {
            self.0.none_left.notify_all();
        }
    }
}

/// Room for one connection, in the session and in the proxy.
pub(crate) type Slot = [OwnedSemaphorePermit; 2];

impl Tasks {
    pub(crate) fn new(proxy: Proxy) -> Self {
        let capacity = Arc::new(Semaphore::new(proxy.settings.max_connections));
        Self { proxy, phase: watch::Sender::new(Phase::Serving), capacity, census: Arc::default() }
    }

    pub(crate) fn slot(&self) -> Option<Slot> {
        Some([
            self.capacity.clone().try_acquire_owned().ok()?,
            self.proxy.capacity.clone().try_acquire_owned().ok()?,
        ])
    }

    /// Starts a task from any thread.
    pub(crate) fn submit<T: 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> io::Result<()> {
        self.proxy.run(Box::pin(self.scoped(task)))
    }

    /// Starts a task from the proxy's thread. Its failure concerns only its own connection.
    pub(crate) fn spawn<T: 'static>(&self, task: impl Future<Output = T> + Send + 'static) {
        tokio::spawn(self.scoped(task));
    }

    fn scoped<T, F: Future<Output = T>>(&self, task: F) -> impl Future<Output = ()> + use<T, F> {
        *lock(&self.census.running) += 1;
        let (counted, closed, task) =
            (Counted(self.census.clone()), self.reaching(Phase::Closed), Box::pin(task));
        async move {
            tokio::select! {
                biased;
                () = closed => {}
                _ = task => {}
            }
            drop(counted);
        }
    }

    pub(crate) fn draining(&self) -> impl Future<Output = ()> + use<> {
        self.reaching(Phase::Draining)
    }

    fn reaching(&self, wanted: Phase) -> impl Future<Output = ()> + use<> {
        let mut phase = self.phase.subscribe();
        async move { drop(phase.wait_for(|&phase| phase >= wanted).await) }
    }

    pub(crate) fn drain(&self, grace: Duration) {
        self.enter(Phase::Draining, grace);
    }

    pub(crate) fn close(&self) {
        self.enter(Phase::Closed, PATIENCE_FOR_CLOSING);
    }

    fn enter(&self, phase: Phase, patience: Duration) {
        self.phase.send_modify(|current| *current = phase.max(*current));
        // From inside a callback, the tasks cannot end until this returns.
        if !self.proxy.is_current_thread() {
            let running = lock(&self.census.running);
            drop(
                self.census.none_left.wait_timeout_while(running, patience, |running| *running > 0),
            );
        }
    }
}
