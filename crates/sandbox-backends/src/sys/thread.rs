//! Thread and mutex helpers that do not interfere with the host program.

use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};

/// Starts a thread with all signals blocked, so that it receives none of the host program's signals
/// and gets `EPIPE` instead of `SIGPIPE`.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    #[cfg(unix)]
    let _blocked = crate::sys::signals::Blocked::all();
    Builder::new().name(name.into()).spawn(work)
}

/// Starts a thread that calls `work` with the first value that it is sent. Start it before a command,
/// which may use up the limit on threads, and must never run unsupervised.
pub(crate) fn spawn_waiting<T: Send + 'static>(
    name: &str,
    work: impl FnOnce(T) + Send + 'static,
) -> io::Result<SyncSender<T>> {
    let (sender, receiver) = mpsc::sync_channel(1);
    spawn(name, move || receiver.recv().map(work)).map(|_| sender)
}

/// Applies `work`, which should take a few system calls, to each item. Many items are shared among a
/// few threads, which take them in batches, so that one on a busy CPU holds nobody up.
pub(crate) fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    /// With fewer items than this, starting a thread costs more than it saves.
    const BATCH: usize = 128;
    const MAX_THREADS: usize = 4;
    let wanted = (items.len() / BATCH).min(MAX_THREADS);
    if wanted < 2 {
        return items.iter().map(work).collect();
    }
    let threads = wanted.min(std::thread::available_parallelism().map_or(1, Into::into));
    let mut results: Vec<Vec<R>> = items.chunks(BATCH).map(|_| Vec::new()).collect();
    let batches = Mutex::new(items.chunks(BATCH).zip(&mut results));
    let take_batches = || {
        for (batch, results) in std::iter::from_fn(|| lock(&batches).next()) {
            results.extend(batch.iter().map(&work));
        }
    };
    #[cfg(target_os = "linux")]
    let first_cpu = rustix::thread::sched_getcpu();
    let help = || {
        // The scheduler may leave a new thread on its parent's CPU.
        #[cfg(target_os = "linux")]
        if rustix::thread::sched_getcpu() == first_cpu {
            let own = rustix::thread::gettid().as_raw_nonzero().get();
            drop(crate::sys::affinity::move_to_another_cpu(own));
        }
        take_batches();
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            #[cfg(unix)]
            let _blocked = crate::sys::signals::Blocked::all();
            // The others do the part of one that could not be started.
            drop(Builder::new().spawn_scoped(scope, help));
        }
        // A thread that waits for this CPU must run once before it can leave it.
        std::thread::yield_now();
        take_batches();
    });
    results.into_iter().flatten().collect()
}

/// Locks a mutex even if it is poisoned: a panic in a caller's callback must not prevent a run's
/// cleanup.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn mapping_keeps_the_order() {
    for count in [0, 1, 255, 256, 1001] {
        let items: Vec<_> = (0..count).collect();
        assert_eq!(map(&items, |it| *it), items);
    }
}
