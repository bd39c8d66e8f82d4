//! Passes a value to a handler, which only the supervisor can reach.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::sys::thread::lock;

/// Clones share the value. A later one replaces one that was not taken.
pub(crate) struct Mailbox<T>(Arc<(AtomicBool, Mutex<Option<T>>)>);

impl<T> Mailbox<T> {
    pub fn put(&self, value: T) {
        *lock(&self.0.1) = Some(value);
        self.0.0.store(true, Ordering::Release);
    }

    pub fn is_full(&self) -> bool {
        self.0.0.load(Ordering::Acquire)
    }

    /// This takes no lock if there is nothing, so it can be called for each notification.
    pub fn take(&self) -> Option<T> {
        let is_full = self.is_full() && self.0.0.swap(false, Ordering::AcqRel);
        is_full.then(|| lock(&self.0.1).take())?
    }
}

impl<T> Default for Mailbox<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for Mailbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
