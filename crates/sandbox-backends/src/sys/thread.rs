//! Threads and locks that stay out of the host program's way.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};

/// Starts a thread that takes none of the host program's signals, and gets `EPIPE` for `SIGPIPE`.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    #[cfg(unix)]
    let _blocked = crate::sys::signals::Blocked::all();
    Builder::new().name(name.into()).spawn(work)
}

/// A panic in a caller's callback must not keep a run from being cleaned up.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
