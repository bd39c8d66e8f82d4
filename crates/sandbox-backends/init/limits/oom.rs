//! Ends the run when its cgroup runs out of memory. Except under cgroup v2's `memory.oom.group`,
//! the kernel kills only one process.

use super::{NEVER, Verdict};
use crate::file::File;
use crate::sys;
use crate::wire::reason;

/// v1 notifies before the OOM kill but counts only the kill, so the counter is read again after
/// this delay. It is also the polling interval if there are no notifications.
const RECHECK_DELAY: u64 = 50_000;

pub struct OomWatch {
    /// The cgroup's file with the line `oom_kill`.
    counters: File,
    notifier: usize,
    /// The cgroup's file with its peak usage.
    peak: File,
    limit: u64,
}

impl OomWatch {
    pub fn new([counters, notifier, peak, limit, _]: [usize; 5]) -> Self {
        Self { counters: File(counters), notifier, peak: File(peak), limit: limit as u64 }
    }

    pub fn notifier(&self) -> usize {
        self.notifier
    }

    pub fn check(&mut self) -> Verdict {
        let notified = sys::take_count(self.notifier) > 0;
        // v1 also notifies when an ancestor cgroup runs out, and the process killed may then be
        // elsewhere.
        let is_full = || self.peak.fields([b""]) >= Some([self.limit - self.limit / 16]);
        if notified && is_full() || self.counters.fields([b"oom_kill "]) > Some([0]) {
            return Err(reason::MEMORY);
        }
        Ok(if notified || self.notifier == sys::NO_FD { RECHECK_DELAY } else { NEVER })
    }
}
