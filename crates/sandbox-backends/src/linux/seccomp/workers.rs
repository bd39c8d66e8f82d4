//! The supervisor's threads.
//!
//! One worker answers a command that makes one call at a time. When the calls of several threads
//! interleave, more join it, up to one for each CPU. Each notification wakes every worker that waits
//! for one, so the others are parked again when one thread makes all the calls.

use std::io::{PipeReader, PipeWriter};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{Builder, Scope};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::thread::sched_getcpu;

use super::notify::{Call, Reply};
use super::supervisor::Handler;
use crate::contract::Origin;
use crate::sys::affinity;
use crate::sys::counter::Counter;
use crate::sys::seccomp::Listener;
use crate::sys::thread::lock;

const MAX_WORKERS: u32 = 8;

/// Two threads that get replies on one CPU within this time are assumed to be running concurrently.
const CONCURRENCY_WINDOW: Duration = Duration::from_micros(300);

/// A worker adds another each time it has seen this many calls of concurrent threads.
const INTERLEAVED_CALLS: u32 = 32;

/// Workers are parked once one thread has made this many calls in a row.
const SERIAL_CALLS: u32 = 256;

/// A worker charges its CPU time in portions of this size, which saves system calls.
const CHARGE_BATCH: Duration = Duration::from_millis(1);

/// What a call gets once the listener has closed. A worker that exits gives it to its last call,
/// since another may keep the listener open.
const UNSUPERVISED: Reply = Reply::Errno(libc::ENOSYS);

pub(super) struct Stop {
    pub requested: AtomicBool,
    /// Wakes the workers, on kernels where they have to `poll` before they receive.
    pub pipe: Option<(PipeReader, PipeWriter)>,
}

/// Answers calls until every filtered process has exited or `stop` is requested.
pub(super) fn serve(
    listener: &Arc<Listener>,
    handlers: &Mutex<Vec<Box<dyn Handler>>>,
    cpu_counter: Option<Counter>,
    stop: &Stop,
) {
    let (polling, last_caller, calls_in_a_row, unparked) = Default::default();
    let workers = Workers {
        listener,
        handlers,
        cpu_counter,
        stop,
        polling,
        last_caller,
        calls_in_a_row,
        pool: Mutex::new(Pool { started: 1, active: 1, wake_ups: 0, is_ending: false }),
        unparked,
    };
    std::thread::scope(|scope| workers.work(scope, None));
}

struct Workers<'a> {
    listener: &'a Arc<Listener>,
    handlers: &'a Mutex<Vec<Box<dyn Handler>>>,
    cpu_counter: Option<Counter>,
    stop: &'a Stop,
    /// Held from `poll` to the receipt, or a second worker would wait for the same call for ever.
    polling: Mutex<()>,
    last_caller: AtomicI32,
    calls_in_a_row: AtomicU32,
    pool: Mutex<Pool>,
    unparked: Condvar,
}

struct Pool {
    started: u32,
    /// The workers that are not parked, or have been told to wake.
    active: u32,
    wake_ups: u32,
    is_ending: bool,
}

impl Workers<'_> {
    /// `own` answers the calls that need no lock on the handlers.
    fn work<'s>(&'s self, scope: &'s Scope<'s, '_>, mut own: Option<Box<dyn Handler>>) {
        let mut last: Option<(i32, usize, Instant)> = None;
        let mut interleaved = 0;
        while let Some(call) = self.receive() {
            let cpu = sched_getcpu();
            let shares_cpu = last.is_some_and(|(thread, last_cpu, answered)| {
                thread != call.thread && last_cpu == cpu && answered.elapsed() < CONCURRENCY_WINDOW
            });
            let decided = catch_unwind(AssertUnwindSafe(|| self.decide(&call, &mut own)));
            let Ok(reply) = decided.map(|it| it.unwrap_or(Reply::Continue)) else {
                call.reply(UNSUPERVISED);
                break;
            };
            // Synchronous wake-ups for one thread after another would move them all to this CPU.
            if shares_cpu {
                self.listener.set_sync_wake_up(false);
            }
            call.reply(reply);
            if shares_cpu {
                self.listener.set_sync_wake_up(true);
            }
            call.charge_cpu_time(CHARGE_BATCH);
            last = Some((call.thread, cpu, Instant::now()));

            interleaved += u32::from(shares_cpu);
            if interleaved == INTERLEAVED_CALLS {
                interleaved = 0;
                self.add_worker(scope, &mut own);
            }
            if self.count_call(call.thread) == SERIAL_CALLS {
                self.calls_in_a_row.store(0, Relaxed);
                self.park_unless_last();
            }
        }
        // The other workers must follow, so that the listener closes.
        self.stop.requested.store(true, Relaxed);
        lock(&self.pool).is_ending = true;
        self.unparked.notify_all();
    }

    /// Returns `None` when the worker must exit.
    fn receive(&self) -> Option<Call> {
        loop {
            let polling = self.stop.pipe.as_ref().map(|(stop, _)| (stop, lock(&self.polling)));
            if polling.as_ref().is_some_and(|(stop, _)| !self.poll(stop)) {
                return None;
            }
            match Call::receive(self.listener, self.cpu_counter.clone()) {
                Ok(call) if self.stop.requested.load(Relaxed) => {
                    call.reply(UNSUPERVISED);
                    return None;
                }
                Ok(call) => return Some(call),
                Err(_) if self.listener.has_hung_up() => return None,
                Err(_) => {}
            }
        }
    }

    /// Waits for a call, and returns false if none will come or `stop` is readable.
    fn poll(&self, stop: &PipeReader) -> bool {
        let mut fds = [PollFd::new(self.listener, PollFlags::IN), PollFd::new(stop, PollFlags::IN)];
        let polled = rustix::io::retry_on_intr(|| poll(&mut fds, None));
        polled == Ok(1) && fds[0].revents().contains(PollFlags::IN)
    }

    fn decide(&self, call: &Call, own: &mut Option<Box<dyn Handler>>) -> Option<Reply> {
        if call.number == libc::SYS_rt_sigaction {
            return super::shell_restart::add_sa_restart(call).and(None);
        }
        Origin::Thread(call.thread).during(|| {
            (own.as_mut().and_then(|own| own.handle(call)))
                .or_else(|| lock(self.handlers).iter_mut().find_map(|it| it.handle(call)))
        })
    }

    /// Returns how many calls in a row `thread` has made. The count is only a hint, so it may race.
    fn count_call(&self, thread: i32) -> u32 {
        let is_same = self.last_caller.swap(thread, Relaxed) == thread;
        let count = if is_same { self.calls_in_a_row.load(Relaxed) + 1 } else { 1 };
        self.calls_in_a_row.store(count, Relaxed);
        count
    }

    /// A new thread inherits this one's credentials and blocked signals.
    fn add_worker<'s>(&'s self, scope: &'s Scope<'s, '_>, own: &mut Option<Box<dyn Handler>>) {
        let part = || lock(self.handlers).first()?.concurrent_part();
        *own = own.take().or_else(part);
        let mut pool = lock(&self.pool);
        if pool.active < pool.started {
            (pool.active, pool.wake_ups) = (pool.active + 1, pool.wake_ups + 1);
            return self.unparked.notify_one();
        }
        let cpus = || affinity::allowed().len() as u32;
        if own.is_some() && pool.started < MAX_WORKERS.min(cpus()) {
            let worker = Builder::new().name("sandbox-seccomp".into());
            let started = worker.spawn_scoped(scope, move || self.work(scope, part()));
            pool.started += u32::from(started.is_ok());
            pool.active = pool.started;
        }
    }

    fn park_unless_last(&self) {
        let mut pool = lock(&self.pool);
        if pool.active > 1 {
            pool.active -= 1;
            let woken = self.unparked.wait_while(pool, |it| it.wake_ups == 0 && !it.is_ending);
            let mut pool = woken.unwrap_or_else(PoisonError::into_inner);
            pool.wake_ups = pool.wake_ups.saturating_sub(1);
        }
    }
}
