//! Stops the process tree while it has used more than its share of CPU time. What the caller's
//! supervisor spends on the tree's system calls is part of that share.

use super::Verdict;
use super::descendants::Descendants;
use super::pause::Pause;
use crate::sys;
use crate::wire::reason;

const PERIOD: u64 = 100_000;
const MAX_INTERVAL: u64 = 1_000_000;
/// The debt that is tolerated. CPU times are counted in clock ticks, so a smaller debt may be a
/// rounding error.
const DEBT_TOLERANCE: u64 = 50_000;
/// A process can undo `SIGSTOP`, for example with a timer that sends `SIGCONT`. The run ends if the
/// debt grows in this many windows in a row although every process was stopped. A signal waits for
/// a system call to return, but no ordinary call computes for that long.
const MAX_EVASIONS: u32 = 3;
const EVASION_WINDOW: u64 = 3_000_000;

pub struct Throttle {
    /// The limit, in thousandths of a CPU.
    millicpus: u64,
    /// An eventfd to which the supervisor adds its CPU time.
    supervisor: usize,
    /// Whether a cgroup limits the tree itself, so that only the supervisor can cause a debt.
    has_cgroup: bool,
    /// The CPU time that the process tree may still use.
    balance: i64,
    last_update: u64,
    last_total: u64,
    stopped: Pause,
    /// Whether every process was stopped at the last check.
    is_paused: bool,
    /// When the current window of a pause began, and the balance then.
    window: (u64, i64),
    evasions: u32,
}

impl Throttle {
    pub fn new([millicpus, supervisor, has_cgroup, ..]: [usize; 5]) -> Self {
        Self {
            millicpus: millicpus.max(1) as u64,
            supervisor,
            has_cgroup: has_cgroup != 0,
            balance: 0,
            last_update: 0,
            last_total: 0,
            stopped: Pause::new(),
            is_paused: false,
            window: (0, 0),
            evasions: 0,
        }
    }

    pub fn check(&mut self, descendants: &mut Descendants, now: u64) -> Verdict {
        let supervised = sys::take_count(self.supervisor);
        if self.has_cgroup && supervised == 0 && self.stopped.is_empty() {
            return Ok(PERIOD);
        }
        let before = sys::cpu_time();
        let is_busy = self.update_balance(descendants, now).ok_or(reason::UNMEASURABLE)?;
        let cost = sys::cpu_time() - before;
        if !self.is_paused || now - self.window.0 >= EVASION_WINDOW {
            let has_grown = self.is_paused && self.balance < self.window.1;
            self.evasions = if has_grown { self.evasions + 1 } else { 0 };
            self.window = (now, self.balance);
        }
        if self.evasions == MAX_EVASIONS && !self.has_cgroup {
            return Err(reason::CPU);
        }
        self.balance -= supervised as i64;

        // A cgroup lets the tree spend a period's quota at once, and two periods may meet.
        let burst = if self.has_cgroup { self.share(2 * PERIOD) } else { 0 };
        if self.balance < -((DEBT_TOLERANCE + burst) as i64) {
            self.is_paused = true;
            descendants.walk(&mut |member| self.is_paused &= self.stopped.stop(member));
            return Ok(
                (self.balance.unsigned_abs() * 1000 / self.millicpus.max(1)).min(MAX_INTERVAL)
            );
        }
        self.is_paused = false;
        if !self.stopped.is_empty() {
            self.stopped.resume(descendants);
        } else if !is_busy {
            return Ok((cost * 400).clamp(PERIOD, MAX_INTERVAL));
        }
        Ok(self.share(PERIOD).clamp(PERIOD / 5, PERIOD).max(cost * 20).min(MAX_INTERVAL))
    }

    fn share(&self, time: u64) -> u64 {
        time.saturating_mul(self.millicpus) / 1000
    }

    /// Updates the balance, and returns whether any process is running or has run since the last
    /// update.
    fn update_balance(&mut self, descendants: &mut Descendants, now: u64) -> Option<bool> {
        let (mut total, mut threads, mut is_running) = (sys::usage_of_children().0, 0, false);
        descendants.walk(&mut |member| {
            total += member.cpu_time;
            threads += member.threads;
            // A process that has just started has not been charged a tick yet.
            is_running |= member.state == b'R';
        })?;
        let elapsed = now - core::mem::replace(&mut self.last_update, now);
        let spent = total.saturating_sub(core::mem::replace(&mut self.last_total, total));
        // A process that one walk missed reappears with all its CPU time, which was already
        // charged.
        let possible = elapsed * (threads + 1) + DEBT_TOLERANCE;
        self.balance += self.share(elapsed) as i64 - spent.min(possible) as i64;
        self.balance = self.balance.min(self.share(PERIOD) as i64);
        Some(is_running || spent > 0)
    }
}
