//! The ops that hand a limit to the init, and the reading of why it ended a run.
//!
//! The init keeps each file descriptor that these ops name.

use std::time::Duration;

use super::script::{Arg, Fd, Script};
use super::wire::{self, limit, reason};
use crate::{Observer, Termination};

/// The kernel memory that a file in a tmpfs is charged, beside its contents.
pub(crate) const INODE_BYTES: u64 = wire::INODE_BYTES;

/// The files through which the init sees that a cgroup has run out of memory.
pub(crate) struct OomFiles {
    /// The file with the line `oom_kill`.
    pub counters: Fd,
    /// An eventfd that the cgroup notifies, and the file with its peak usage. Without them the init
    /// polls.
    pub notifier_and_peak: Option<(Fd, Fd)>,
}

impl Script {
    pub fn limit_time(&mut self, timeout: Duration) {
        // The init adds to this figure, so it leaves room.
        let micros = timeout.as_micros().min(i64::MAX as u128) as u64;
        self.set_limit(limit::TIMEOUT, &[micros.into()]);
    }

    /// Makes the init sample the process tree for its peaks.
    pub fn sample_peaks(&mut self) {
        self.set_limit(limit::SAMPLE, &[]);
    }

    /// `fastest_growth` is in bytes per microsecond.
    pub fn limit_memory(&mut self, bytes: u64, fastest_growth: u64) {
        let page_size = rustix::param::page_size();
        self.set_limit(limit::MEMORY, &[bytes.into(), fastest_growth.into(), page_size.into()]);
    }

    /// Counts all of a directory's tmpfs as the process tree's memory.
    pub fn count_filesystem(&mut self, directory: Fd) {
        self.set_limit(limit::FILESYSTEM, &[directory.into()]);
        self.free(directory.0);
    }

    /// Counts a directory's contents as the process tree's memory, if it is in a tmpfs.
    pub fn count_directory(&mut self, directory: Fd) {
        self.set_limit(limit::DIRECTORY, &[directory.into()]);
        self.free(directory.0);
    }

    /// `supervisor` is an eventfd that counts the supervisor's CPU time in microseconds.
    pub fn limit_cpu(&mut self, cpus: f64, supervisor: Fd, has_cgroup: bool) {
        let millicpus = u64::from((cpus * 1000.0).round() as u32);
        let args = [millicpus.into(), supervisor.into(), u64::from(has_cgroup).into()];
        self.set_limit(limit::CPU, &args);
    }

    pub fn end_on_oom(&mut self, files: OomFiles, bytes: u64) {
        let (notifier, peak) = files.notifier_and_peak.unzip();
        let args = [files.counters.into(), or_absent(notifier), or_absent(peak), bytes.into()];
        self.set_limit(limit::OOM, &args);
    }

    /// `counter` is an eventfd that counts the bytes which have been read from `pipes`.
    pub fn limit_output(&mut self, cap: u64, counter: Fd, pipes: [Option<Fd>; 2]) {
        let [first, second] = pipes.map(or_absent);
        self.set_limit(limit::OUTPUT, &[cap.into(), counter.into(), first, second]);
    }
}

fn or_absent(fd: Option<Fd>) -> Arg {
    fd.map_or((-1).into(), Into::into)
}

/// Records the reason in the init's `EXITED` event, if it gives one.
pub(super) fn record_reason(observer: &Observer, reason: u64) {
    let cancelled = |why: &str| {
        observer.notice(format!("the run was ended: {why}"));
        Termination::Cancelled
    };
    observer.set_termination(match reason {
        reason::TIMEOUT => Termination::TimedOut,
        reason::MEMORY => Termination::OutOfMemory,
        reason::OUTPUT => Termination::OutputLimit,
        reason::CPU => cancelled(
            "it kept running while it was paused for using too much CPU time; --cpus raises the limit",
        ),
        reason::UNMEASURABLE => {
            cancelled("its processes could not be listed from /proc, so its limits would not hold")
        }
        _ => return,
    });
}
