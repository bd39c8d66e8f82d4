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
/// few threads.
pub(crate) fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    /// With fewer items than this, starting a thread costs more than it saves.
    const ITEMS_PER_THREAD: usize = 128;
    const MAX_THREADS: usize = 4;
    let map_part = |part: &[T]| part.iter().map(&work).collect::<Vec<_>>();
    let wanted = (items.len() / ITEMS_PER_THREAD).min(MAX_THREADS);
    if wanted < 2 {
        return map_part(items);
    }
    let threads = wanted.min(std::thread::available_parallelism().map_or(1, Into::into));
    let mut parts = items.chunks(items.len().div_ceil(threads));
    let own = parts.next().unwrap_or_default();
    std::thread::scope(|scope| {
        let start = |part| {
            #[cfg(unix)]
            let _blocked = crate::sys::signals::Blocked::all();
            Builder::new().spawn_scoped(scope, move || map_part(part)).map_err(|_| part)
        };
        let others: Vec<_> = parts.map(start).collect();
        let mut results = map_part(own);
        for other in others {
            // This thread does the part of one that could not be started.
            results.extend(match other {
                Ok(thread) => thread.join().unwrap_or_else(|it| std::panic::resume_unwind(it)),
                Err(part) => map_part(part),
            });
        }
        results
    })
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
