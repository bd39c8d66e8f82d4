//! Limits, counts and ends the tasks of one session.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::delivery::Deliveries;
use crate::sync::lock;
use crate::worker::Worker;

/// Cancelled tasks end at once unless a callback blocks the proxy's thread. This limits the wait in
/// that case.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

tokio::task_local! {
    /// The address of the client that the task serves.
    pub(crate) static CLIENT: Option<std::net::SocketAddr>;
}

pub(crate) fn current_client() -> Option<std::net::SocketAddr> {
    CLIENT.try_with(|client| *client).ok().flatten()
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Serving,
    /// The program has exited, and the data that it last sent is being delivered.
    Draining,
    Closed,
}

pub(crate) struct Tasks {
    worker: Worker,
    phase: watch::Sender<Phase>,
    capacity: Arc<Semaphore>,
    count: Arc<TaskCount>,
    pub deliveries: Arc<Deliveries>,
}

#[derive(Default)]
struct TaskCount {
    running: Mutex<usize>,
    none_left: Condvar,
}

/// Counts one task as running until it is dropped.
struct TaskGuard(Arc<TaskCount>);

impl Drop for TaskGuard {
    fn drop(&mut self) {
        let mut running = lock(&self.0.running);
        *running -= 1;
        if *running == 0 {
            self.0.none_left.notify_all();
        }
    }
}

/// The permits for one connection: one from the session's limit, and one from the proxy's.
pub(crate) type Slot = [OwnedSemaphorePermit; 2];

impl Tasks {
    pub(crate) fn new(worker: Worker) -> Self {
        let capacity = Arc::new(Semaphore::new(worker.settings.max_connections));
        Self {
            worker,
            phase: watch::Sender::new(Phase::Serving),
            capacity,
            count: Arc::default(),
            deliveries: Arc::default(),
        }
    }

    pub(crate) fn slot(&self) -> Option<Slot> {
        Some([
            self.capacity.clone().try_acquire_owned().ok()?,
            self.worker.capacity.clone().try_acquire_owned().ok()?,
        ])
    }

    /// Starts a task from any thread.
    pub(crate) fn submit<T: 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> io::Result<()> {
        self.worker.run(Box::pin(self.scoped(task)))
    }

    /// Starts a task from the proxy's thread. Its result is dropped, since a failure affects only
    /// its own connection.
    pub(crate) fn spawn<T: 'static>(&self, task: impl Future<Output = T> + Send + 'static) {
        tokio::spawn(self.scoped(task));
    }

    fn scoped<T, F: Future<Output = T>>(&self, task: F) -> impl Future<Output = ()> + use<T, F> {
        *lock(&self.count.running) += 1;
        let (guard, closed, task) =
            (TaskGuard(self.count.clone()), self.wait_for_phase(Phase::Closed), Box::pin(task));
        async move {
            tokio::select! {
                biased;
                () = closed => {}
                _ = task => {}
            }
            drop(guard);
        }
    }

    pub(crate) fn draining(&self) -> impl Future<Output = ()> + use<> {
        self.wait_for_phase(Phase::Draining)
    }

    fn wait_for_phase(&self, wanted: Phase) -> impl Future<Output = ()> + use<> {
        let mut phase = self.phase.subscribe();
        async move { drop(phase.wait_for(|&phase| phase >= wanted).await) }
    }

    /// Returns whether there is nothing more to wait for.
    pub(crate) fn drain(&self, grace: Duration) -> bool {
        self.deliveries.is_draining.store(true, Ordering::Relaxed);
        self.enter(Phase::Draining, grace)
    }

    pub(crate) fn close(&self) {
        self.deliveries.is_closing.store(true, Ordering::Relaxed);
        self.enter(Phase::Closed, CLOSE_TIMEOUT);
    }

    fn enter(&self, phase: Phase, timeout: Duration) -> bool {
        self.phase
            .send_if_modified(|current| std::mem::replace(current, phase.max(*current)) < phase);
        // Waiting on the proxy's own thread, from inside a callback, would keep the tasks from
        // ending.
        if self.worker.is_current_thread() {
            return true;
        }
        let running = lock(&self.count.running);
        let waited = self.count.none_left.wait_timeout_while(running, timeout, |it| *it > 0);
        waited.map_or(true, |(_, wait)| !wait.timed_out())
    }
}
