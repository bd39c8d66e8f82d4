//! Samples a process tree's memory usage without a cgroup, and ends the run if it exceeds the
//! limit.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::linux::init::{Init, Tag, Watcher};
use crate::sys::kernel_file::{field, read};
use crate::sys::process_tree::{self, Member};
use crate::{Error, Exit, Observer, Termination};

/// Roughly the fastest rate at which a process can touch new memory, in bytes per second.
const FASTEST_GROWTH: f64 = 4e9;
const MIN_INTERVAL: Duration = Duration::from_millis(2);
const DEFAULT_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(1);

/// Memory that cannot be dropped and read again from a file, in bytes.
#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    /// Anonymous memory and swap.
    private: u64,
    shared: u64,
}

impl Usage {
    /// Reads the RSS. This is cheap, but a page counts in full for each process that maps it.
    fn resident(member: &Member) -> Option<Self> {
        Self::read(member, "status", ["RssAnon:", "VmSwap:", "RssShmem:"])
    }

    /// Reads the PSS, which divides a page among the processes that map it. The kernel has to visit
    /// every page for this.
    fn proportional(member: &Member) -> Option<Self> {
        Self::read(member, "smaps_rollup", ["Pss_Anon:", "SwapPss:", "Pss_Shmem:"])
    }

    fn read(member: &Member, file: &str, keys: [&str; 3]) -> Option<Self> {
        let from = |thread: i32| {
            let text = read(format!("/proc/{thread}/{file}")).ok()?;
            let [anonymous, swap, shared] = keys.map(|key| field(&text, key).map(|kib| kib << 10));
            Some(Self { private: anonymous? + swap?, shared: shared? })
        };
        // If the main thread has exited, only the other threads show the process's memory.
        from(member.pid).or_else(|| member.thread_ids().into_iter().find_map(from))
    }

    /// Sums the usage. A mapped file in the private directories is also shared memory, so only the
    /// larger of those two figures counts.
    fn total(usages: impl Iterator<Item = Self>, in_directories: u64) -> u64 {
        let (private, shared) =
            usages.fold((0, 0), |sum, it| (sum.0 + it.private, sum.1 + it.shared));
        private + shared.max(in_directories)
    }
}

pub(super) struct Sampler {
    pub memory_limit: Option<u64>,
    /// A process limit whose failed forks cannot be observed, so the sampler warns when it is
    /// reached.
    pub pids_limit: Option<u32>,
    observer: Observer,
    private_directories: Vec<OwnedFd>,
    peak: u64,
    /// The RSS total when the PSS was last read, and the amount by which it exceeded the PSS.
    checked: (u64, u64),
    /// The RSS total when it last changed noticeably, and the time of that change.
    steady: (u64, Instant),
}

impl Sampler {
    pub fn new(observer: &Observer) -> Self {
        Self {
            memory_limit: None,
            pids_limit: None,
            observer: observer.clone(),
            private_directories: Vec::new(),
            peak: 0,
            checked: (0, 0),
            steady: (0, Instant::now()),
        }
    }

    fn in_private_directories(&self) -> u64 {
        let found = self.private_directories.iter().filter_map(|it| rustix::fs::fstatvfs(it).ok());
        found.map(|it| it.f_blocks.saturating_sub(it.f_bfree) * it.f_frsize).sum()
    }

    /// Returns the best estimate of the memory usage. It exceeds the limit only if that was
    /// confirmed.
    fn measure(&mut self, init: i32) -> u64 {
        let (mut members, mut threads) = (Vec::new(), 0);
        process_tree::walk(init, |member| {
            threads += member.threads;
            members.extend(Usage::resident(member).map(|usage| (*member, usage)));
        });
        if let Some(limit) = self.pids_limit.filter(|limit| threads >= u64::from(*limit)) {
            self.observer.warn(format!(
                "the command reached its limit of {limit} processes; --pids raises the limit"
            ));
        }
        let in_directories = self.in_private_directories();
        let rss_total = Usage::total(members.iter().map(|it| it.1), in_directories);
        if rss_total.abs_diff(self.steady.0) > rss_total / 64 {
            self.steady = (rss_total, Instant::now());
        }
        let over = self.memory_limit.is_some_and(|limit| rss_total > limit);
        let new_high = rss_total > self.peak && rss_total.abs_diff(self.checked.0) > rss_total / 8;
        let used = if members.len() <= 1 {
            rss_total
        } else if over || new_high {
            let own = members.iter().filter(|(member, _)| !member.shares_parent_memory());
            // A process that cannot be inspected counts with its RSS, and one that has exited does
            // not count.
            let share =
                |(member, _): &_| Usage::proportional(member).or_else(|| Usage::resident(member));
            Usage::total(own.filter_map(share), in_directories)
        } else {
            return rss_total.saturating_sub(self.checked.1);
        };
        self.checked = (rss_total, rss_total.saturating_sub(used));
        self.peak = self.peak.max(used);
        used
    }
}

/// Returns the delay until the next sample. It is short enough to catch fast growth towards the
/// limit, and gets longer while the usage is stable.
fn next_interval(headroom: Option<u64>, cost: Duration, steady_for: Duration) -> Duration {
    let low_overhead = cost * 400;
    let Some(headroom) = headroom else {
        return low_overhead.clamp(DEFAULT_INTERVAL, MAX_INTERVAL.max(steady_for));
    };
    let to_fill = Duration::from_secs_f64(headroom as f64 / FASTEST_GROWTH).min(DEFAULT_INTERVAL);
    to_fill.max(cost * 4).max(low_overhead.min(steady_for / 4)).clamp(MIN_INTERVAL, MAX_INTERVAL)
}

impl Watcher for Sampler {
    fn start(&mut self, init: &Arc<Init>) -> Result<(), Error> {
        self.private_directories =
            std::iter::from_fn(|| init.take(Tag::PrivateDirectories)).collect();
        Ok(())
    }

    fn check(&mut self, init: &Init) -> Option<Duration> {
        let init = init.pid()?;
        let (used, cost) = process_tree::with_cpu_time(|| self.measure(init));
        if self.memory_limit.is_some_and(|limit| used > limit) {
            self.observer.end(Termination::OutOfMemory);
            return None;
        }
        Some(next_interval(
            self.memory_limit.map(|limit| limit - used),
            cost,
            self.steady.1.elapsed(),
        ))
    }

    fn finish(&mut self, exit: &mut Exit, _: u64) {
        let in_directories = self.in_private_directories();
        // The private directories are as large as the limit, so if they are full, the process that
        // filled them took the total over it.
        if self.memory_limit.is_some_and(|limit| in_directories >= limit) {
            self.observer.end(Termination::OutOfMemory);
        }
        exit.peak_memory = exit.peak_memory.max(Some(self.peak.max(in_directories)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_sooner_near_the_limit_and_later_when_idle() {
        let (cost, ms) = (Duration::from_micros(100), Duration::from_millis);
        assert_eq!(next_interval(Some(1 << 30), cost, ms(0)), DEFAULT_INTERVAL);
        assert_eq!(next_interval(Some(40_000_000), cost, ms(0)), ms(10));
        assert_eq!(next_interval(Some(0), cost, ms(0)), MIN_INTERVAL);
        assert_eq!(next_interval(Some(0), cost, ms(5000)), ms(40));
        // A process tree that is slow to measure cannot delay the next sample for long.
        assert_eq!(next_interval(Some(0), ms(900), ms(5000)), MAX_INTERVAL);
    }
}
