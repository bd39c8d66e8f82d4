//! Ends a run whose cgroup ran out of memory, and reads the cgroups' counts for the report.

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

/// v1 rings before it kills, and only counts the kill. Also the pace if no alarm can be had.
const SECOND_LOOK: Duration = Duration::from_millis(50);

pub(super) struct MemoryWatch {
    group: Arc<Group>,
    limit: u64,
    observer: Observer,
    /// Set at the first look, so that a short command does not pay for it.
    alarm: Option<File>,
}

impl MemoryWatch {
    pub fn new(group: Arc<Group>, limit: u64, observer: &Observer) -> Self {
        Self { group, limit, observer: observer.clone(), alarm: None }
    }

    fn set_alarm(&self) -> io::Result<File> {
        if self.group.version == Version::V2 {
            return self.group.open("memory.events", OFlags::RDONLY);
        }
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let subject = self.group.open("memory.oom_control", OFlags::RDONLY)?;
        let request = format!("{} {}", alarm.as_raw_fd(), subject.as_raw_fd());
        self.group.write("cgroup.event_control", request)?;
        Ok(alarm.into())
    }

    /// Resets the alarm, and says whether v1's had rung.
    fn silence(&self) -> bool {
        let Some(alarm) = &self.alarm else { return false };
        match self.group.version {
            Version::V1 => rustix::io::read(alarm, &mut [0; 8]).is_ok(),
            Version::V2 => {
                let _ = rustix::io::pread(alarm, &mut [0; 256], 0);
                false
            }
        }
    }

    fn ran_out(&self, rang: bool) -> bool {
        let counts = self.group.read(match self.group.version {
            Version::V1 => "memory.oom_control",
            Version::V2 => "memory.events",
        });
        // v1 rings for the cgroups above as well, and they may choose a victim elsewhere.
        let full = || self.peak().is_some_and(|peak| peak >= self.limit - self.limit / 16);
        ["oom", "oom_kill"].iter().any(|key| field(&counts, key) > Some(0)) || (rang && full())
    }

    /// v2 keeps it from Linux 5.19.
    fn peak(&self) -> Option<u64> {
        let name = match self.group.version {
            Version::V1 => "memory.max_usage_in_bytes",
            Version::V2 => "memory.peak",
        };
        self.group.read(name).trim().parse().ok()
    }
}

impl Watcher for MemoryWatch {
    fn check(&mut self, _: &Init) -> Option<Duration> {
        if self.alarm.is_none() {
            self.alarm = self.set_alarm().ok();
        }
        let rang = self.silence();
        if self.ran_out(rang) {
            self.observer.end(Termination::OutOfMemory);
        }
        (rang || self.alarm.is_none()).then_some(SECOND_LOOK)
    }

    fn wake_fd(&self) -> Option<PollFd<'_>> {
        let ready = if self.group.version == Version::V1 { PollFlags::IN } else { PollFlags::PRI };
        self.alarm.as_ref().map(|alarm| PollFd::new(alarm, ready))
    }

    fn finish(&mut self, exit: &mut Exit, _: u64) {
        if self.ran_out(self.silence()) {
            self.observer.end(Termination::OutOfMemory);
        }
        exit.peak_memory = self.peak().or(exit.peak_memory);
    }
}

/// Turns the forks that the kernel refused into a denial.
pub(super) struct PidsWatch {
    pub group: Arc<Group>,
    pub denial: crate::Denial,
    pub observer: Observer,
}

impl Watcher for PidsWatch {
    fn finish(&mut self, _: &mut Exit, _: u64) {
        let Some(count) = field(&self.group.read("pids.events"), "max") else { return };
        self.observer.watching(self.denial.kind);
        if count > 0 {
            self.observer.deny(crate::Denial { count, ..self.denial.clone() });
        }
    }
}
