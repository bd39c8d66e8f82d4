//! The supervisor: a thread of the caller's that answers the calls which a filter reports.
//!
//! If it goes, the listener closes and those calls fail, so the sandbox loses access.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::notify::{Call, Reply};
use crate::sys::seccomp::Listener;
use crate::sys::thread;

/// Two threads that are answered on one CPU within this time are taken to be running at once.
const AT_ONCE: Duration = Duration::from_micros(300);

/// Decides about reported calls.
pub(crate) trait Handler: Send {
    /// `None` leaves the call to the next handler; after the last, it continues.
    fn handle(&mut self, call: &Call) -> Option<Reply>;
}

/// Serves a listener until the tree is gone or this is dropped. The thread alone owns the listener
/// and the handlers: the one must close however it ends, and the others clean up with its rights.
pub(crate) struct Supervisor {
    listener: Weak<Listener>,
    stop: Arc<Stop>,
    thread: Option<JoinHandle<()>>,
}

struct Stop {
    asked: AtomicBool,
    /// Where the thread has to poll.
    pipe: Option<(PipeReader, PipeWriter)>,
}

impl Supervisor {
    pub fn start(listener: OwnedFd, handlers: Vec<Box<dyn Handler>>) -> io::Result<Self> {
        let pipe = (!receiving_ends_with_the_tree()).then(io::pipe).transpose()?;
        let stop = Arc::new(Stop { asked: AtomicBool::new(false), pipe });
        let (owned, its_stop) = (Arc::new(Listener::new(listener)), stop.clone());
        owned.set_sync_wake_up(true);
        let listener = Arc::downgrade(&owned);
        let thread = thread::spawn("sandbox-seccomp", move || serve(&owned, handlers, &its_stop))?;
        Ok(Self { listener, stop, thread: Some(thread) })
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.stop.asked.store(true, Ordering::Relaxed);
        if let Some((_, writer)) = &self.stop.pipe {
            drop((&*writer).write_all(&[0]));
        }
        // A tree that has lost its init may live on. Then the thread ends with the next call.
        if self.stop.pipe.is_some() || self.listener.upgrade().is_none_or(|it| is_deserted(&it)) {
            drop(self.thread.take().map(JoinHandle::join));
        }
    }
}

fn serve(listener: &Arc<Listener>, mut handlers: Vec<Box<dyn Handler>>, stop: &Stop) {
    let mut last: Option<(i32, usize, Instant)> = None;
    while stop.pipe.as_ref().is_none_or(|(stop, _)| await_call(listener, stop)) {
        let call = match Call::receive(listener) {
            Ok(_) if stop.asked.load(Ordering::Relaxed) => return,
            Ok(call) => call,
            Err(_) if is_deserted(listener) => return,
            Err(_) => continue,
        };
        let cpu = rustix::thread::sched_getcpu();
        let is_crowded = last.is_some_and(|(thread, its_cpu, answered)| {
            thread != call.thread && its_cpu == cpu && answered.elapsed() < AT_ONCE
        });
        let reply = if call.number == libc::SYS_rt_sigaction {
            super::restart::amend(&call).and(None)
        } else {
            handlers.iter_mut().find_map(|handler| handler.handle(&call))
        };
        // Handing this CPU to one thread after another would gather them all on it.
        if is_crowded {
            listener.set_sync_wake_up(false);
        }
        call.reply(reply.unwrap_or(Reply::Continue));
        if is_crowded {
            listener.set_sync_wake_up(true);
        }
        last = Some((call.thread, cpu, Instant::now()));
    }
}

/// From Linux 6.11 it does, and the `poll` before each call can be spared.
fn receiving_ends_with_the_tree() -> bool {
    let system = rustix::system::uname();
    let mut numbers = system.release().to_str().unwrap_or_default().split(['.', '-']);
    let mut next = || numbers.next().and_then(|number| number.parse::<u32>().ok());
    (next(), next()) >= (Some(6), Some(11))
}

fn await_call(listener: &Listener, stop: &PipeReader) -> bool {
    let mut fds = [PollFd::new(listener, PollFlags::IN), PollFd::new(stop, PollFlags::IN)];
    let polled = rustix::io::retry_on_intr(|| poll(&mut fds, None));
    polled == Ok(1) && fds[0].revents().contains(PollFlags::IN)
}

fn is_deserted(listener: &Listener) -> bool {
    let mut fds = [PollFd::new(listener, PollFlags::empty())];
    poll(&mut fds, Some(&Timespec::default())).is_ok() && fds[0].revents().contains(PollFlags::HUP)
}
