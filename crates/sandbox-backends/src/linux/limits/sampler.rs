//! Measures a tree's memory where no cgroup does, and ends the run if it is over its limit.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::linux::init::{Init, Tag, Watcher};
use crate::sys::kernel_file::{field, read};
use crate::sys::process_tree::{self, Member};
use crate::{Error, Exit, Observer, Termination};

/// About as fast as a process can touch new memory, in bytes a second.
const FASTEST_GROWTH: f64 = 4e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const USUAL_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Memory that cannot be dropped and read again from a file, in bytes.
#[derive(Clone, Copy, Debug, Default)]
struct Usage {
    /// Anonymous memory and swap.
    private: u64,
    shared: u64,
}

impl Usage {
    /// Cheap, but a page counts in full for each process that maps it.
    fn resident(member: &Member) -> Option<Self> {
        Self::read(member, "status", ["RssAnon:", "VmSwap:", "RssShmem:"])
    }

    /// A page is divided among those that map it. The kernel has to visit every one for this.
    fn proportional(member: &Member) -> Option<Self> {
        Self::read(member, "smaps_rollup", ["Pss_Anon:", "SwapPss:", "Pss_Shmem:"])
    }

    fn read(member: &Member, file: &str, keys: [&str; 3]) -> Option<Self> {
        let from = |thread: i32| {
            let text = read(format!("/proc/{thread}/{file}")).ok()?;
            let [anonymous, swap, shared] = keys.map(|key| field(&text, key).map(|kib| kib << 10));
            Some(Self { private: anonymous? + swap?, shared: shared? })
        };
        // A process whose first thread has exited shows its memory only under the others.
        from(member.pid).or_else(|| member.thread_ids().into_iter().find_map(from))
    }

    /// A file in the private directories that is mapped would otherwise count twice.
    fn total(usages: impl Iterator<Item = Self>, in_directories: u64) -> u64 {
        let (private, shared) =
            usages.fold((0, 0), |sum, it| (sum.0 + it.private, sum.1 + it.shared));
        private + shared.max(in_directories)
    }
}

pub(super) struct Sampler {
    pub memory_limit: Option<u64>,
    /// A limit whose refusals nobody sees. Reaching it is worth a warning.
    pub pids_limit: Option<u32>,
    observer: Observer,
    private_directories: Vec<OwnedFd>,
    peak: u64,
    /// The cheap count when the costly one was last made, and by how much it was too high.
    checked: (u64, u64),
    /// The cheap count when it last moved, and when that was.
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

    /// The best estimate of what the tree uses. It is over the limit only if that was confirmed.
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
        let rough = Usage::total(members.iter().map(|it| it.1), in_directories);
        if rough.abs_diff(self.steady.0) > rough / 64 {
            self.steady = (rough, Instant::now());
        }
        let over = self.memory_limit.is_some_and(|limit| rough > limit);
        let new_high = rough > self.peak && rough.abs_diff(self.checked.0) > rough / 8;
        let used = if members.len() <= 1 {
            rough
        } else if over || new_high {
            let own = members.iter().filter(|(member, _)| !member.borrows_memory());
            // One that may not be inspected counts in full, and one that has ended not at all.
            let share =
                |(member, _): &_| Usage::proportional(member).or_else(|| Usage::resident(member));
            Usage::total(own.filter_map(share), in_directories)
        } else {
            return rough.saturating_sub(self.checked.1);
        };
        self.checked = (rough, rough.saturating_sub(used));
        self.peak = self.peak.max(used);
        used
    }
}

/// Soon enough to catch a rush at the limit, but ever cheaper while nothing changes.
fn pause(room: Option<u64>, cost: Duration, steady_for: Duration) -> Duration {
    let thrifty = cost * 400;
    let Some(room) = room else { return thrifty.clamp(USUAL_PAUSE, LONGEST_PAUSE.max(steady_for)) };
    let to_fill = Duration::from_secs_f64(room as f64 / FASTEST_GROWTH).min(USUAL_PAUSE);
    to_fill.max(cost * 4).max(thrifty.min(steady_for / 4)).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}

impl Watcher for Sampler {
    fn start(&mut self, init: &Arc<Init>) -> Result<(), Error> {
        self.private_directories =
            std::iter::from_fn(|| init.take(Tag::PrivateDirectories)).collect();
        Ok(())
    }

    fn check(&mut self, init: &Init) -> Option<Duration> {
        let init = init.pid()?;
        let (used, cost) = process_tree::costed(|| self.measure(init));
        if self.memory_limit.is_some_and(|limit| used > limit) {
            self.observer.end(Termination::OutOfMemory);
            return None;
        }
        Some(pause(self.memory_limit.map(|limit| limit - used), cost, self.steady.1.elapsed()))
    }

    fn finish(&mut self, exit: &mut Exit, _: u64) {
        let in_directories = self.in_private_directories();
        // They are as large as the limit, so with what filled them the tree was over it.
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
    fn looks_sooner_near_the_limit_and_later_when_idle() {
        let (cost, ms) = (Duration::from_micros(100), Duration::from_millis);
        assert_eq!(pause(Some(1 << 30), cost, ms(0)), USUAL_PAUSE);
        assert_eq!(pause(Some(40_000_000), cost, ms(0)), ms(10));
        assert_eq!(pause(Some(0), cost, ms(0)), SHORTEST_PAUSE);
        assert_eq!(pause(Some(0), cost, ms(5000)), ms(40));
        // A tree that is costly to measure cannot buy itself much time.
        assert_eq!(pause(Some(0), ms(900), ms(5000)), LONGEST_PAUSE);
    }
}
