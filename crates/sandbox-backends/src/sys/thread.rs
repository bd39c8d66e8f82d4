//! Thread and mutex helpers that do not interfere with the host program.

use std::io;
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

/// Locks a mutex even if it is poisoned: a panic in a caller's callback must not prevent a run's
/// cleanup.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
