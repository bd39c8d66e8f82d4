//! The supervisor: a thread in the caller that replies to seccomp notifications, and starts more
//! [`workers`] when it needs them.
//!
//! If it exits, the listener closes and the intercepted calls fail, so the sandbox fails closed.

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;
use std::time::Duration;

use super::notify::{Call, Reply};
use super::workers::{self, Stop};
use crate::sys::counter::Counter;
use crate::sys::seccomp::Listener;
use crate::sys::thread::{self, lock};

/// How long the end of a run waits for the thread, which may be stuck on a dead mount.
const EXIT_WAIT: Duration = Duration::from_secs(1);

/// Decides how to reply to seccomp notifications.
pub(crate) trait Handler: Send {
    /// `None` passes the call to the next handler. After the last handler, the kernel runs the
    /// call.
    fn handle(&mut self, call: &Call) -> Option<Reply>;

    /// Returns a handler for those of this one's calls that several threads can answer at once. Only
    /// the first handler is asked, since any other must not get a call before those above it.
    fn concurrent_part(&self) -> Option<Box<dyn Handler>> {
        None
    }
}

/// Serves a listener until every filtered process has exited or this is dropped. Only the thread
/// owns the listener and the handlers: the listener must close however the thread ends, and the
/// handlers clean up with the thread's credentials.
pub(crate) struct Supervisor {
    listener: Weak<Listener>,
    stop: Arc<Stop>,
    thread: Option<JoinHandle<()>>,
    /// This channel disconnects when the thread has stopped serving.
    serving: Mutex<Receiver<()>>,
}

impl Supervisor {
    /// The CPU time that serving takes is added to `cpu_counter`.
    pub fn start(
        listener: OwnedFd,
        handlers: Vec<Box<dyn Handler>>,
        cpu_counter: Option<Counter>,
    ) -> io::Result<Self> {
        let pipe = (!receive_returns_on_hangup()).then(io::pipe).transpose()?;
        let stop = Arc::new(Stop { requested: AtomicBool::new(false), pipe });
        let (owned, thread_stop) = (Arc::new(Listener::new(listener)), stop.clone());
        owned.set_sync_wake_up(true);
        let listener = Arc::downgrade(&owned);
        let (is_serving, serving) = mpsc::channel();
        let thread = thread::spawn("sandbox-seccomp", move || {
            let handlers = Mutex::new(handlers);
            workers::serve(&owned, &handlers, cpu_counter, &thread_stop);
            drop(is_serving);
        })?;
        Ok(Self { listener, stop, thread: Some(thread), serving: Mutex::new(serving) })
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.stop.requested.store(true, Ordering::Relaxed);
        if let Some((_, writer)) = &self.stop.pipe {
            drop((&*writer).write_all(&[0]));
        }
        // Processes may outlive their init. The thread is then not joined, and exits at the next
        // notification.
        let is_ending =
            self.stop.pipe.is_some() || self.listener.upgrade().is_none_or(|it| it.has_hung_up());
        if is_ending
            && lock(&self.serving).recv_timeout(EXIT_WAIT) != Err(RecvTimeoutError::Timeout)
        {
            drop(self.thread.take().map(JoinHandle::join));
        }
    }
}

/// Returns whether receiving a notification stops blocking once every filtered process has exited.
/// From Linux 6.11 it does, which saves a `poll` before each call.
fn receive_returns_on_hangup() -> bool {
    let system = rustix::system::uname();
    let mut numbers = system.release().to_str().unwrap_or_default().split(['.', '-']);
    let mut next = || numbers.next().and_then(|number| number.parse::<u32>().ok());
    (next(), next()) >= (Some(6), Some(11))
}
