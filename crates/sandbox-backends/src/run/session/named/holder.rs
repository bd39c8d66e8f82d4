//! The life of the background process that holds a named session.

use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::peers::PeerCheck;
use super::serve;
use super::sockets::{Registration, Sockets};
use super::wire::{self, Reply};
use crate::run::session::{Held, hold};
use crate::sys::signals::{self, Caught, TERMINATION_SIGNALS};
use crate::sys::thread::{self, lock};
use crate::{Error, ErrorKind, Request};

/// How long the calls in progress get to tell their callers that the session has ended.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// With this many threads waiting for a client, one that comes need not wait for a new thread.
const SPARE_THREADS: usize = 2;

pub(super) struct Holder {
    pub session: Arc<dyn Held>,
    pub name: String,
    pub peers: PeerCheck,
    listener: UnixListener,
    registration: Mutex<Option<Registration>>,
    activity: Mutex<Activity>,
    quiet: Condvar,
}

struct Activity {
    calls: usize,
    last_used: Instant,
    accepting_threads: usize,
}

/// Counts a call as in progress for as long as it lives.
pub(super) struct InUse<'a>(&'a Holder, bool);

/// Starts the session, tells `starter` how that went, and returns when the session has ended.
pub(super) fn run(
    request: &Request,
    name: &str,
    idle_timeout: Option<Duration>,
    starter: UnixStream,
) {
    let starter = Arc::new(starter);
    let (mut request, weak) = (request.clone(), Arc::downgrade(&starter));
    let tell = move |line: &str| {
        weak.upgrade().iter().for_each(|it| drop(wire::send(it, &Reply::Notice(line.into()), &[])))
    };
    request.on_notice = Some(Arc::new(tell));
    let (holder, caught) = match Holder::start(&request, name) {
        Ok(started) => started,
        Err(error) => return drop(wire::send(&starter, &Reply::from(error), &[])),
    };
    // Nobody would know of a session whose starter is gone.
    if wire::send(&starter, &Reply::Done, &[]).is_ok() {
        drop(starter);
        holder.wait(&caught, idle_timeout);
    }
    drop(holder.stop());
    drop(
        holder.quiet.wait_timeout_while(lock(&holder.activity), SHUTDOWN_GRACE, |it| it.calls > 0),
    );
}

impl Holder {
    fn start(request: &Request, name: &str) -> Result<(Arc<Self>, Caught), Error> {
        let (listener, registration) =
            Sockets::create().and_then(|it| it.listen(name)).map_err(|error| {
                if error.kind() != std::io::ErrorKind::AddrInUse {
                    return Error::setup("make the session's socket", error);
                }
                let message =
                    format!("a session named {name} exists; stop it, or choose another name");
                Error::new(ErrorKind::InvalidArgument, message)
            })?;
        let caught =
            Caught::new(&TERMINATION_SIGNALS).map_err(|it| Error::setup("catch signals", it))?;
        let holder = Arc::new(Self {
            session: hold(request, Some(wake))?,
            name: name.into(),
            peers: PeerCheck::new(),
            listener,
            registration: Mutex::new(Some(registration)),
            activity: Mutex::new(Activity {
                calls: 0,
                last_used: Instant::now(),
                accepting_threads: 0,
            }),
            quiet: Condvar::new(),
        });
        if let Err(error) = holder.add_thread() {
            drop(holder.stop());
            return Err(Error::setup("start a thread", error));
        }
        Ok((holder, caught))
    }

    /// Ends the session, frees its name, and returns the lines for the user.
    pub fn stop(&self) -> Result<Vec<String>, Error> {
        let lines = self.session.stop();
        drop(lock(&self.registration).take());
        wake();
        lines
    }

    /// Counts a call as in progress. Its end restarts the idle time only if it `counts`.
    pub fn in_use(&self, counts: bool) -> InUse<'_> {
        lock(&self.activity).calls += 1;
        InUse(self, counts)
    }

    /// Returns when the session has ended, a signal asks for that, or it has been idle for long enough.
    fn wait(&self, caught: &Caught, idle_timeout: Option<Duration>) {
        while !signals::is_interrupted() && !self.session.has_ended() {
            let left = idle_timeout.map(|timeout| {
                let activity = lock(&self.activity);
                let is_busy = activity.calls > 0 || self.session.has_running_command();
                let last_used = activity.last_used.max(self.session.last_command_ended());
                if is_busy { timeout } else { timeout.saturating_sub(last_used.elapsed()) }
            });
            if left == Some(Duration::ZERO) {
                return;
            }
            let timeout = left.and_then(|it| Timespec::try_from(it).ok());
            let _ = poll(&mut [PollFd::new(caught.queue(), PollFlags::IN)], timeout.as_ref());
            while caught.next().is_some() {}
        }
    }

    fn add_thread(self: &Arc<Self>) -> std::io::Result<()> {
        lock(&self.activity).accepting_threads += 1;
        let holder = self.clone();
        let spawned = thread::spawn("sandbox-client", move || holder.accept());
        spawned.map(drop).inspect_err(|_| lock(&self.activity).accepting_threads -= 1)
    }

    fn accept(self: &Arc<Self>) {
        loop {
            let Ok((client, _)) = self.listener.accept() else {
                // This process is out of file descriptors, until a command ends.
                std::thread::sleep(Duration::from_millis(20));
                continue;
            };
            let mut activity = lock(&self.activity);
            activity.accepting_threads -= 1;
            let is_last = activity.accepting_threads == 0;
            drop(activity);
            if is_last {
                // Without it, the next client waits until this thread is free.
                drop(self.add_thread());
            }
            drop(serve::client(self, client));
            let mut activity = lock(&self.activity);
            if activity.accepting_threads >= SPARE_THREADS {
                return;
            }
            activity.accepting_threads += 1;
        }
    }
}

/// Makes the main thread look at the session.
fn wake() {
    signals::enqueue(0);
}

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        let mut activity = lock(&self.0.activity);
        activity.calls -= 1;
        if self.1 {
            activity.last_used = Instant::now();
        }
        self.0.quiet.notify_all();
    }
}
