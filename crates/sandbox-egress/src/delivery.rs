//! Tracks whether the data that a program has sent has left the proxy.
//!
//! A program's `write` succeeds once the proxy's socket has the bytes, so only the proxy knows if
//! they get no further.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::sync::lock;

/// Ordinary connections fail with a few bytes in flight, such as TLS's closing alert to a server
/// that has already closed. Only a backlog of this size shows that the sender was ahead.
pub(crate) const LARGE_BACKLOG: u64 = 32 * 1024;
const MAX_LISTED: usize = 16;

/// The deliveries of one session.
#[derive(Default)]
pub(crate) struct Deliveries {
    /// Set once the program has exited.
    pub is_draining: AtomicBool,
    /// Set once the remaining connections are being cut off.
    pub is_closing: AtomicBool,
    with_backlog: AtomicUsize,
    undelivered: Mutex<Vec<String>>,
}

impl Deliveries {
    /// Starts tracking a connection. `peer` names its other end for the user.
    pub(crate) fn begin(self: &Arc<Self>, peer: String) -> Delivery {
        Delivery { all: self.clone(), peer, backlog: 0.into(), awaits_connection: false.into() }
    }

    pub(crate) fn has_backlog(&self) -> bool {
        self.with_backlog.load(Relaxed) > 0
    }

    pub(crate) fn take_undelivered(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.undelivered))
    }
}

/// The outbound data of one connection. If this is dropped while some is waiting, the peer is
/// listed as undelivered.
pub(crate) struct Delivery {
    all: Arc<Deliveries>,
    peer: String,
    /// Roughly the bytes that were taken on since the proxy last had nothing left to send.
    backlog: AtomicU64,
    awaits_connection: AtomicBool,
}

impl Delivery {
    pub(crate) fn add_backlog(&self, bytes: u64) {
        if bytes > 0 && self.backlog.fetch_add(bytes, Relaxed) == 0 {
            self.all.with_backlog.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn clear_backlog(&self) {
        if self.backlog.swap(0, Relaxed) > 0 {
            self.all.with_backlog.fetch_sub(1, Relaxed);
        }
    }

    /// Says whether data is waiting for a connection that has not been made. That is no backlog,
    /// since a host that never answers must not hold up the end of a session.
    pub(crate) fn set_awaits_connection(&self, awaits: bool) {
        self.awaits_connection.store(awaits, Relaxed);
    }

    pub(crate) fn has_large_backlog(&self) -> bool {
        self.backlog.load(Relaxed) >= LARGE_BACKLOG
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.backlog.load(Relaxed) > 0 || self.awaits_connection.load(Relaxed)
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let backlog = *self.backlog.get_mut();
        // A program that is still running learns of a failed connection by itself.
        let is_lost = self.has_large_backlog()
            || backlog > 0 && self.all.is_closing.load(Relaxed)
            || *self.awaits_connection.get_mut() && self.all.is_draining.load(Relaxed);
        self.clear_backlog();
        let mut undelivered = lock(&self.all.undelivered);
        if is_lost && undelivered.len() < MAX_LISTED && !undelivered.contains(&self.peer) {
            undelivered.push(std::mem::take(&mut self.peer));
        }
    }
}
