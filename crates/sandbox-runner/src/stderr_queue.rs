//! Writes to standard error from a thread of its own, so that a reader that has stalled holds up
//! neither the run nor its report.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How long a write waits for its bytes to go out, which keeps them in order with other output.
const WRITE_WAIT: Duration = Duration::from_millis(100);
/// Further writes are dropped while this many are waiting.
const MAX_QUEUED: usize = 4096;

static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { waiting: VecDeque::new(), is_writing: false, flush_timeout: None });
static IDLE: Condvar = Condvar::new();

struct Queue {
    waiting: VecDeque<Vec<u8>>,
    is_writing: bool,
    flush_timeout: Option<Duration>,
}

pub fn write(bytes: Vec<u8>) {
    let mut queue = lock();
    if queue.waiting.len() < MAX_QUEUED {
        queue.waiting.push_back(bytes);
    }
    if std::mem::replace(&mut queue.is_writing, true) {
        return;
    }
    drop(queue);
    match std::thread::Builder::new().name("sandbox-stderr".into()).spawn(write_all_waiting) {
        Ok(_) => wait_until_idle(Some(WRITE_WAIT)),
        Err(_) => write_all_waiting(),
    }
}

pub fn is_writing() -> bool {
    lock().is_writing
}

/// Limits how long [`flush`] waits.
pub fn set_flush_timeout(flush_timeout: Duration) {
    lock().flush_timeout = Some(flush_timeout);
}

/// Waits until everything is written. Call it before exiting.
pub fn flush() {
    let flush_timeout = lock().flush_timeout;
    wait_until_idle(flush_timeout);
}

fn wait_until_idle(timeout: Option<Duration>) {
    let timeout = timeout.unwrap_or(Duration::MAX);
    drop(IDLE.wait_timeout_while(lock(), timeout, |queue| queue.is_writing));
}

fn write_all_waiting() {
    loop {
        let mut queue = lock();
        let Some(bytes) = queue.waiting.pop_front() else {
            queue.is_writing = false;
            return IDLE.notify_all();
        };
        drop(queue);
        drop(io::stderr().write_all(&bytes));
    }
}

fn lock() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}
