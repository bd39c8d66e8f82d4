//! Lets a terminating signal end this process although its run is stuck.
//!
//! A thread that waits for a dead mount runs no signal handler, and only a fatal signal wakes it. So
//! a caught `SIGTERM` would be ignored for as long as the mount is dead.

use std::time::{Duration, Instant};

use rustix::event::Timespec;
use rustix::time::{ClockId, clock_gettime};

use crate::sys::signals;

/// How often the relay thread must call [`StallTimer::expired_signal`].
pub(super) const CHECK_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// The other threads are working, and not stuck, if they use this much CPU time.
const PROGRESS: Duration = Duration::from_millis(20);

/// The time for which a phase of a run may make no progress after a terminating signal. A phase that
/// is only slow is left to finish, since it may be undoing what the command planted.
pub(super) struct StallTimer {
    grace: Duration,
    /// When progress was last seen, and the other threads' CPU time then.
    since: Option<(Instant, Duration)>,
}

impl StallTimer {
    pub fn new(grace: Duration) -> Self {
        Self { grace, since: None }
    }

    /// Returns the signal once its grace period is over.
    pub fn expired_signal(&mut self) -> Option<i32> {
        signals::take_pending_termination();
        let signal = signals::interruption()?;
        let time = |clock| Duration::try_from(clock_gettime(clock)).unwrap_or_default();
        let others = time(ClockId::ProcessCPUTime).saturating_sub(time(ClockId::ThreadCPUTime));
        self.since.take_if(|(_, then)| others >= *then + PROGRESS);
        let (since, _) = self.since.get_or_insert((Instant::now(), others));
        (since.elapsed() >= self.grace).then_some(signal)
    }
}
