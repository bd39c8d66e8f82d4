//! Limits CPU usage without a cgroup: CPU affinity for the whole CPUs, and `SIGSTOP` for the rest.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::linux::init::{Init, Script, Watcher};
use crate::sys::affinity;
use crate::sys::process_tree::{self, Member};

const PERIOD: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(1);
/// The debt that is tolerated, in CPU seconds. CPU times are counted in clock ticks, so a smaller
/// debt may be a rounding error.
const DEBT_TOLERANCE: f64 = 0.05;

/// Sets the CPU affinity. Programs size their thread pools by it, so most never need to be stopped.
pub(super) fn set_affinity(script: &mut Script, cpus: f64) {
    let (allowed, wanted) = (affinity::allowed(), cpus.ceil() as usize);
    if wanted >= allowed.len() {
        return;
    }
    // Start at a random CPU, so that several sandboxes do not all use the first.
    let first = crate::sys::random() as usize % allowed.len();
    script.step(format!("set the CPU affinity to {wanted} of the CPUs"));
    script.sched_setaffinity(allowed.iter().copied().cycle().skip(first).take(wanted));
}

/// Stops the process tree while it has used more than its share. This also limits a command that
/// widens its affinity.
pub(super) struct Throttle {
    init: i32,
    cpus: f64,
    /// The CPU seconds that the process tree may still use.
    balance: f64,
    last_update: Instant,
    last_total: Duration,
    /// The processes that this has stopped, with parents before their children.
    stopped: Vec<Pid>,
}

impl Throttle {
    pub fn new(init: i32, cpus: f64) -> Self {
        let (last_update, last_total) = (Instant::now(), Duration::ZERO);
        Self { init, cpus, balance: 0.0, last_update, last_total, stopped: Vec::new() }
    }

    /// Updates the balance, and returns whether any process is running or has run since the last
    /// update.
    fn update_balance(&mut self) -> bool {
        let mut total = Member::of(self.init).map_or(Duration::ZERO, |init| init.cpu_time);
        let (mut threads, mut is_running) = (0, false);
        process_tree::walk(self.init, |member| {
            total += member.cpu_time;
            threads += member.threads;
            // A process that has just started has not been charged a tick yet.
            is_running |= member.state == b'R';
        });
        let elapsed =
            std::mem::replace(&mut self.last_update, Instant::now()).elapsed().as_secs_f64();
        let spent = total.saturating_sub(std::mem::replace(&mut self.last_total, total));
        // A process that one walk missed reappears with all its CPU time, which was already
        // charged.
        let possible = elapsed * (threads + 1) as f64 + DEBT_TOLERANCE;
        let max_balance = PERIOD.as_secs_f64() * self.cpus;
        self.balance += elapsed * self.cpus - spent.as_secs_f64().min(possible);
        self.balance = self.balance.min(max_balance);
        is_running || !spent.is_zero()
    }

    /// Stops parents first, so that a shell neither sees its jobs stop nor reaps them and frees
    /// their ids.
    fn stop(&mut self) {
        process_tree::walk(self.init, |member| {
            // Skip a process that the user has stopped, so that it is not resumed later.
            if let Some(pid) = Pid::from_raw(member.pid).filter(|_| member.state != b'T')
                && kill_process(pid, Signal::STOP).is_ok()
            {
                self.stopped.push(pid);
            }
        });
    }

    fn resume(&mut self) {
        // If a process was killed in the meantime, an unrelated process may have reused its id.
        let mut present = HashSet::new();
        process_tree::walk(self.init, |member| present.extend([member.pid]));
        for pid in self.stopped.drain(..).rev().filter(|it| present.contains(&it.as_raw_pid())) {
            let _ = kill_process(pid, Signal::CONT);
        }
    }
}

impl Watcher for Throttle {
    fn check(&mut self, _: &Init) -> Option<Duration> {
        let (busy, cost) = process_tree::with_cpu_time(|| self.update_balance());
        if self.balance < -DEBT_TOLERANCE {
            self.stop();
            return Some(Duration::from_secs_f64(-self.balance / self.cpus).min(MAX_INTERVAL));
        }
        if !self.stopped.is_empty() {
            self.resume();
        } else if !busy {
            return Some((cost * 400).clamp(PERIOD, MAX_INTERVAL));
        }
        Some(PERIOD.mul_f64(self.cpus.clamp(0.2, 1.0)).max(cost * 20).min(MAX_INTERVAL))
    }
}
