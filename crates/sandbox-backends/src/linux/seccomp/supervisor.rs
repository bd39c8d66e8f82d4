//! The supervisor: a thread of the caller's that answers the calls which a filter reports.
//!
//! If it goes, the listener closes and those calls fail, so the sandbox loses access.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::notify::{Call, Listener, Reply};
use crate::run::thread::{self, lock};

/// Two threads that are answered on one CPU within this time are taken to be running at once.
const AT_ONCE: Duration = Duration::from_micros(300);

/// Decides about reported calls.
pub(crate) trait Handler: Send {
    /// `None` leaves the call to the next handler; after the last, it continues.
    fn handle(&mut self, call: &Call) -> Option<Reply>;
}

/// `None` once the supervisor is dropped.
type Handlers = Mutex<Option<Vec<Box<dyn Handler>>>>;

/// Serves a listener until the tree is gone or this is dropped.
pub(crate) struct Supervisor {
    listener: Listener,
    handlers: Arc<Handlers>,
    /// Where the thread has to poll. Both ends, so that writing to it never raises `SIGPIPE`.
    stop: Option<(Arc<PipeReader>, PipeWriter)>,
    thread: Option<JoinHandle<()>>,
}

impl Supervisor {
    pub fn start(listener: OwnedFd, handlers: Vec<Box<dyn Handler>>) -> io::Result<Self> {
        let (listener, handlers) = (Listener::new(listener), Arc::new(Mutex::new(Some(handlers))));
        let stop = (!receiving_ends_with_the_tree()).then(io::pipe).transpose()?;
        let stop = stop.map(|(reader, writer)| (Arc::new(reader), writer));
        let thread = thread::spawn("sandbox-seccomp", {
            let (listener, handlers) = (listener.clone(), handlers.clone());
            let stop = stop.as_ref().map(|(reader, _)| reader.clone());
            move || serve(&listener, &handlers, stop.as_deref())
        })?;
        Ok(Self { listener, handlers, stop, thread: Some(thread) })
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        drop(lock(&self.handlers).take());
        if let Some((_, writer)) = &mut self.stop {
            drop(writer.write_all(&[0]));
        }
        // A tree that has lost its init may live on. Then the thread ends with the next call.
        if self.stop.is_some() || is_deserted(&self.listener) {
            drop(self.thread.take().map(JoinHandle::join));
        }
    }
}

fn serve(listener: &Listener, handlers: &Handlers, stop: Option<&PipeReader>) {
    let mut last: Option<(i32, usize, Instant)> = None;
    while stop.is_none_or(|stop| await_call(listener, stop)) {
        let call = match listener.receive() {
            Ok(call) => call,
            Err(_) if is_deserted(listener) => return,
            Err(_) => continue,
        };
        let cpu = rustix::thread::sched_getcpu();
        let is_crowded = last.is_some_and(|(thread, its_cpu, answered)| {
            thread != call.thread && its_cpu == cpu && answered.elapsed() < AT_ONCE
        });
        let reply = match &mut *lock(handlers) {
            None => return,
            Some(_) if call.number == libc::SYS_rt_sigaction => {
                super::restart::amend(&call).and(None)
            }
            Some(handlers) => handlers.iter_mut().find_map(|handler| handler.handle(&call)),
        };
        // Handing this CPU to one thread after another would gather them all on it.
        if is_crowded {
            listener.share_cpu(false);
        }
        call.reply(reply.unwrap_or(Reply::Continue));
        if is_crowded {
            listener.share_cpu(true);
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
