//! Enforces a policy's limits on a process group by sampling its usage, which is all that macOS
//! allows.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use sandbox_policy::{Effective, Guarantee};

use crate::sys::group_usage::{self, Member};
use crate::{Denial, DenialKind, Guarantees, Observer, Termination};

const SAMPLE_PERIOD: Duration = Duration::from_millis(25);

pub(super) fn state_guarantees(guarantees: &mut Guarantees) {
    for (limit, gap) in [
        (Guarantee::Memory, "the process group's resident memory is sampled every 25 ms"),
        (Guarantee::Cpus, "the process group is paused, and a process of under 25 ms is not seen"),
        (Guarantee::Pids, "the process group is counted every 25 ms, and too many end the run"),
    ] {
        if group_usage::IS_POSSIBLE {
            guarantees.approximate(limit, format!("{gap}; a stopped caller does not sample"));
        } else {
            guarantees.missing(limit, "this system's processes cannot be measured");
        }
    }
}

pub(super) struct UsageSampler {
    memory: Option<u64>,
    cpus: Option<f64>,
    pids: Option<u32>,
    observer: Observer,
    last_sample: Instant,
    /// Each member's CPU time at the last sample.
    cpu_times: HashMap<i32, Duration>,
    /// The CPU time that the group has used beyond its limit.
    excess_cpu_time: Duration,
}

impl UsageSampler {
    /// Returns `None` if the policy has no limits.
    pub fn new(policy: &Effective, observer: &Observer) -> Option<Self> {
        let (memory, cpus, pids) = (policy.memory(), policy.cpus(), policy.pids());
        if pids.is_some() {
            observer.watching(DenialKind::Pids);
        }
        (memory.is_some() || cpus.is_some() || pids.is_some()).then(|| Self {
            memory,
            cpus,
            pids,
            observer: observer.clone(),
            last_sample: Instant::now(),
            cpu_times: HashMap::new(),
            excess_cpu_time: Duration::ZERO,
        })
    }

    pub fn until_next_sample(&self) -> Duration {
        SAMPLE_PERIOD.saturating_sub(self.last_sample.elapsed())
    }

    /// Takes a sample, and ends the run if the group is over its memory or process limit. Returns
    /// whether the group must be paused until the next sample.
    pub fn sample(&mut self, group: i32) -> bool {
        let members = group_usage::members(group);
        let total = |of: fn(&Member) -> u64| members.iter().map(of).sum::<u64>();
        if self.memory.is_some_and(|most| total(|it| it.resident_bytes) > most) {
            self.observer.end(Termination::OutOfMemory);
        }
        if let Some(most) = self.pids.filter(|most| total(|it| it.threads) > u64::from(*most)) {
            self.observer.deny(Denial::of_fork(most));
            self.observer.notice(format!("the run was ended: it had over {most} processes"));
            self.observer.end(Termination::Cancelled);
        }

        let before = |member: &Member| self.cpu_times.get(&member.pid).copied().unwrap_or_default();
        let used: Duration = members.iter().map(|it| it.cpu_time.saturating_sub(before(it))).sum();
        let share = |cpus: f64| {
            Duration::try_from_secs_f64(self.last_sample.elapsed().as_secs_f64() * cpus).ok()
        };
        self.excess_cpu_time = (self.excess_cpu_time + used)
            .saturating_sub(self.cpus.and_then(share).unwrap_or(Duration::MAX));
        self.cpu_times = members.iter().map(|member| (member.pid, member.cpu_time)).collect();
        self.last_sample = Instant::now();
        !self.excess_cpu_time.is_zero()
    }
}
