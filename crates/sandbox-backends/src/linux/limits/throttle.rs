//! A CPU limit without a cgroup: affinity for the whole CPUs, and pauses for what is left.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::linux::init::{Init, Script, Watcher};
use crate::sys::affinity;
use crate::sys::process_tree::{self, Member};

const PERIOD: Duration = Duration::from_millis(100);
const LONGEST_GAP: Duration = Duration::from_secs(1);
/// In seconds of CPU. Times come in ticks, so a smaller debt may be no debt at all.
const OVERDRAFT: f64 = 0.05;

/// Programs size their thread pools by affinity, and most then never need a pause.
pub(super) fn pin(script: &mut Script, cpus: f64) {
    let (allowed, wanted) = (affinity::allowed(), cpus.ceil() as usize);
    if wanted >= allowed.len() {
        return;
    }
    // From a random one, so that several sandboxes do not crowd onto the first.
    let first = crate::sys::random() as usize % allowed.len();
    script.step(format!("keep to {wanted} of the CPUs"));
    script.sched_setaffinity(allowed.iter().copied().cycle().skip(first).take(wanted));
}

/// Stops the tree while it is in debt. That also binds a command which widens its affinity.
pub(super) struct Throttle {
    init: i32,
    cpus: f64,
    /// Seconds of CPU that the tree may still use.
    balance: f64,
    last_look: Instant,
    last_total: Duration,
    /// Parents first.
    stopped: Vec<Pid>,
}

impl Throttle {
    pub fn new(init: i32, cpus: f64) -> Self {
        let (last_look, last_total) = (Instant::now(), Duration::ZERO);
        Self { init, cpus, balance: 0.0, last_look, last_total, stopped: Vec::new() }
    }

    /// Says whether the tree is running, or has since the last time.
    fn settle(&mut self) -> bool {
        let mut total = Member::of(self.init).map_or(Duration::ZERO, |init| init.cpu_time);
        let (mut threads, mut is_running) = (0, false);
        process_tree::walk(self.init, |member| {
            total += member.cpu_time;
            threads += member.threads;
            // One that has just begun has not been charged a tick yet.
            is_running |= member.state == b'R';
        });
        let elapsed =
            std::mem::replace(&mut self.last_look, Instant::now()).elapsed().as_secs_f64();
        let spent = total.saturating_sub(std::mem::replace(&mut self.last_total, total));
        // A process that one walk missed comes back with all its past, which was paid for already.
        let possible = elapsed * (threads + 1) as f64 + OVERDRAFT;
        let savings = PERIOD.as_secs_f64() * self.cpus;
        self.balance += elapsed * self.cpus - spent.as_secs_f64().min(possible);
        self.balance = self.balance.min(savings);
        is_running || !spent.is_zero()
    }

    /// Parents first: a stopped shell neither sees its jobs stop nor frees their ids.
    fn stop(&mut self) {
        process_tree::walk(self.init, |member| {
            // What the user has stopped stays so.
            if let Some(pid) = Pid::from_raw(member.pid).filter(|_| member.state != b'T')
                && kill_process(pid, Signal::STOP).is_ok()
            {
                self.stopped.push(pid);
            }
        });
    }

    fn resume(&mut self) {
        // One that was killed meanwhile may have passed its id on to a stranger.
        let mut present = HashSet::new();
        process_tree::walk(self.init, |member| present.extend([member.pid]));
        for pid in self.stopped.drain(..).rev().filter(|it| present.contains(&it.as_raw_pid())) {
            let _ = kill_process(pid, Signal::CONT);
        }
    }
}

impl Watcher for Throttle {
    fn check(&mut self, _: &Init) -> Option<Duration> {
        let (busy, cost) = process_tree::costed(|| self.settle());
        if self.balance < -OVERDRAFT {
            self.stop();
            return Some(Duration::from_secs_f64(-self.balance / self.cpus).min(LONGEST_GAP));
        }
        if !self.stopped.is_empty() {
            self.resume();
        } else if !busy {
            return Some((cost * 400).clamp(PERIOD, LONGEST_GAP));
        }
        Some(PERIOD.mul_f64(self.cpus.clamp(0.2, 1.0)).max(cost * 20).min(LONGEST_GAP))
    }
}
