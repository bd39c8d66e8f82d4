//! The thread that runs the tasks of all sessions of a proxy.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use tokio::sync::{Semaphore, mpsc};

use crate::settings::Settings;
use crate::sync::lock;

type Job = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A handle on the thread, which starts with the first job and ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Worker {
    pub settings: Arc<Settings>,
    /// One permit for each connection that all sessions together may still open.
    pub capacity: Arc<Semaphore>,
    thread: Arc<Mutex<Option<RunningThread>>>,
}

struct RunningThread {
    jobs: mpsc::UnboundedSender<Job>,
    id: ThreadId,
}

impl Worker {
    pub(crate) fn new(settings: Settings, capacity: usize) -> Self {
        let capacity = Arc::new(Semaphore::new(capacity));
        Self { settings: Arc::new(settings), capacity, thread: Arc::default() }
    }

    pub(crate) fn run(&self, job: Job) -> io::Result<()> {
        let mut slot = lock(&self.thread);
        let running = match &mut *slot {
            Some(running) => running,
            None => slot.insert(RunningThread::start()?),
        };
        running.jobs.send(job).map_err(|_| io::Error::other("the proxy's thread has ended"))
    }

    pub(crate) fn is_current_thread(&self) -> bool {
        lock(&self.thread).as_ref().is_some_and(|running| running.id == thread::current().id())
    }
}

impl RunningThread {
    fn start() -> io::Result<Self> {
        let (jobs, mut queue) = mpsc::unbounded_channel::<Job>();
        // The runtime is built on the calling thread, so that running out of file descriptors can
        // be returned as an error.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let runtime = DetachedRuntime(Some(runtime));
        let thread = thread::Builder::new().name("sandbox-egress".into()).spawn(move || {
            // `splice` has no `MSG_NOSIGNAL`, and a caller written in C may not ignore SIGPIPE.
            #[cfg(target_os = "linux")]
            let _ = nix::sys::signal::SigSet::from(nix::sys::signal::SIGPIPE).thread_block();
            runtime.block_on(async move {
                while let Some(job) = queue.recv().await {
                    tokio::spawn(job);
                }
            });
        })?;
        Ok(Self { jobs, id: thread.thread().id() })
    }
}

/// A runtime that can be dropped without waiting for a blocked lookup or callback, and without
/// panicking inside the caller's own runtime.
struct DetachedRuntime(Option<tokio::runtime::Runtime>);

impl DetachedRuntime {
    fn block_on(self, future: impl Future<Output = ()>) {
        if let Some(runtime) = &self.0 {
            runtime.block_on(future);
        }
    }
}

impl Drop for DetachedRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
