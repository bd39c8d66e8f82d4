//! Ends a run whose cgroup ran out of memory, and reads the cgroups' counters for the report.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};
use rustix::fs::OFlags;

use super::{Group, Version};
use crate::linux::init::{Init, Watcher};
use crate::sys::kernel_file::field;
use crate::{Exit, Observer, Termination};

/// v1 notifies before the OOM kill but counts only the kill, so the counter is read again after
/// this delay. It is also the polling interval if notifications are unavailable.
const RECHECK_DELAY: Duration = Duration::from_millis(50);

pub(super) struct MemoryWatcher {
    group: Arc<Group>,
    limit: u64,
    observer: Observer,
    /// It is opened at the first check, so that a short command does not pay for it.
    notifier: Option<File>,
}

impl MemoryWatcher {
    pub fn new(group: Arc<Group>, limit: u64, observer: &Observer) -> Self {
        Self { group, limit, observer: observer.clone(), notifier: None }
    }

    fn open_notifier(&self) -> io::Result<File> {
        if self.group.version == Version::V2 {
            return self.group.open("memory.events", OFlags::RDONLY);
        }
        let notifier = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let subject = self.group.open("memory.oom_control", OFlags::RDONLY)?;
        let request = format!("{} {}", notifier.as_raw_fd(), subject.as_raw_fd());
        self.group.write("cgroup.event_control", request)?;
        Ok(notifier.into())
    }

    /// Clears the pending notification, and returns whether v1 had sent one.
    fn clear_notification(&self) -> bool {
        let Some(notifier) = &self.notifier else { return false };
        match self.group.version {
            Version::V1 => rustix::io::read(notifier, &mut [0; 8]).is_ok(),
            Version::V2 => {
                let _ = rustix::io::pread(notifier, &mut [0; 256], 0);
                false
            }
        }
    }

    fn is_out_of_memory(&self, notified: bool) -> bool {
        let counts = self.group.read(match self.group.version {
            Version::V1 => "memory.oom_control",
            Version::V2 => "memory.events",
        });
        // v1 also notifies when an ancestor cgroup runs out, and the process killed may then be
        // elsewhere.
        let full = || self.peak().is_some_and(|peak| peak >= self.limit - self.limit / 16);
        ["oom", "oom_kill"].iter().any(|key| field(&counts, key) > Some(0)) || (notified && full())
    }

    /// Returns the peak memory usage, which v2 records from Linux 5.19.
    fn peak(&self) -> Option<u64> {
        let name = match self.group.version {
            Version::V1 => "memory.max_usage_in_bytes",
            Version::V2 => "memory.peak",
        };
        self.group.read(name).trim().parse().ok()
    }
}

impl Watcher for MemoryWatcher {
    fn check(&mut self, _: &Init) -> Option<Duration> {
        if self.notifier.is_none() {
            self.notifier = self.open_notifier().ok();
        }
        let notified = self.clear_notification();
        if self.is_out_of_memory(notified) {
            self.observer.end(Termination::OutOfMemory);
        }
        (notified || self.notifier.is_none()).then_some(RECHECK_DELAY)
    }

    fn wake_fd(&self) -> Option<PollFd<'_>> {
        let ready = if self.group.version == Version::V1 { PollFlags::IN } else { PollFlags::PRI };
        self.notifier.as_ref().map(|notifier| PollFd::new(notifier, ready))
    }

    fn finish(&mut self, exit: &mut Exit, _: u64) {
        if self.is_out_of_memory(self.clear_notification()) {
            self.observer.end(Termination::OutOfMemory);
        }
        exit.peak_memory = self.peak().or(exit.peak_memory);
    }
}

/// Turns the forks that the kernel refused into a denial.
pub(super) struct PidsWatcher {
    pub group: Arc<Group>,
    pub denial: crate::Denial,
    pub observer: Observer,
}

impl Watcher for PidsWatcher {
    fn finish(&mut self, _: &mut Exit, _: u64) {
        let Some(count) = field(&self.group.read("pids.events"), "max") else { return };
        self.observer.watching(self.denial.kind);
        if count > 0 {
            self.observer.deny(crate::Denial { count, ..self.denial.clone() });
        }
    }
}
