//! The limits that the kernel does not enforce by itself.
//!
//! The init enforces them because the caller can be stopped, by Ctrl-Z or a debugger, while the
//! command runs on. Times are in microseconds.

mod cpu;
mod descendants;
mod memory;
mod memory_files;
mod oom;
mod output;
mod pause;

use core::ops::ControlFlow;

use crate::wire::{limit, reason};
use crate::{process_tree, sys};
use cpu::Throttle;
use descendants::Descendants;
use memory::Sampler;
use oom::OomWatch;
use output::OutputWatch;

/// How long the process tree has between `SIGTERM` and `SIGKILL`.
const KILL_GRACE: u64 = 1_000_000;
/// Most commands end within this time, and are never measured.
const SHORT_RUN: u64 = 10_000;
const NEVER: u64 = u64::MAX;

/// The delay until a limit's next check, or the [`reason`] for ending the run.
type Verdict = Result<u64, u64>;

/// The indices of [`Limits::due`].
const TIME: usize = 0;
const MEMORY: usize = 1;
const CPU: usize = 2;
const OOM: usize = 3;
const OUTPUT: usize = 4;

pub struct Limits {
    /// When the command was executed.
    started: Option<u64>,
    /// When each check is next due, counted from `started`.
    due: [u64; 5],
    /// Whether the process tree was asked to terminate. Every process then gets the grace period,
    /// even after the command has exited.
    pub terminating: bool,
    /// The first [`reason`] for ending the run.
    reason: Option<u64>,
    descendants: Descendants,
    sampler: Sampler,
    throttle: Option<Throttle>,
    oom: Option<OomWatch>,
    output: Option<OutputWatch>,
}

impl Limits {
    pub const fn new() -> Self {
        Self {
            started: None,
            due: [NEVER; 5],
            terminating: false,
            reason: None,
            descendants: Descendants::new(),
            sampler: Sampler::new(),
            throttle: None,
            oom: None,
            output: None,
        }
    }

    /// Runs the op `SET_LIMIT`. Returns 0 or a negated errno.
    pub fn set(&mut self, [kind, args @ ..]: [usize; 6]) -> isize {
        match kind as u8 {
            limit::TIMEOUT => self.due[TIME] = args[0] as u64,
            limit::SAMPLE => self.due[MEMORY] = SHORT_RUN,
            limit::MEMORY => {
                self.due[MEMORY] = 0;
                return self.sampler.set_limit(args.map(|it| it as u64));
            }
            limit::FILESYSTEM => return self.sampler.files.add(args[0], true),
            limit::DIRECTORY => return self.sampler.files.add(args[0], false),
            limit::CPU => (self.throttle, self.due[CPU]) = (Some(Throttle::new(args)), SHORT_RUN),
            limit::OOM => (self.oom, self.due[OOM]) = (Some(OomWatch::new(args)), SHORT_RUN),
            limit::OUTPUT => {
                (self.output, self.due[OUTPUT]) = (Some(OutputWatch::new(args)), SHORT_RUN);
            }
            _ => sys::exit(125),
        }
        0
    }

    /// Starts the clock.
    pub fn start(&mut self) {
        self.started = Some(sys::now());
    }

    /// Sends `SIGTERM` to the process tree, and starts the grace period. The library's timer and
    /// the init's may both call this, and only the first has an effect.
    pub fn terminate(&mut self) {
        if !core::mem::replace(&mut self.terminating, true) {
            process_tree::signal(sys::SIGTERM);
            process_tree::signal(sys::SIGCONT);
            self.due[TIME] = self.elapsed() + KILL_GRACE;
        }
    }

    /// Returns a file descriptor whose readiness calls for a check, or -1, which `poll` ignores.
    pub fn wake_fd(&self) -> usize {
        self.oom.as_ref().filter(|_| self.started.is_some()).map_or(sys::NO_FD, OomWatch::notifier)
    }

    pub fn until_next_check(&self) -> Option<u64> {
        let due = self.due.iter().copied().min().filter(|due| *due != NEVER)?;
        self.started.map(|_| due.saturating_sub(self.elapsed()))
    }

    /// Runs the checks that are due. `Break` means that the process tree must be killed.
    pub fn check(&mut self, is_woken: bool) -> ControlFlow<()> {
        if self.started.is_none() {
            return ControlFlow::Continue(());
        }
        if is_woken {
            self.due[OOM] = 0;
        }
        let mut now = self.elapsed();
        if self.due[TIME] <= now {
            if self.terminating {
                return ControlFlow::Break(());
            }
            self.reason = Some(reason::TIMEOUT);
            self.terminate();
        }
        for check in [OOM, MEMORY, CPU, OUTPUT] {
            if self.due[check] > now {
                continue;
            }
            let verdict = match check {
                MEMORY => Some(self.sampler.check(&mut self.descendants, now)),
                CPU => self.throttle.as_mut().map(|it| it.check(&mut self.descendants, now)),
                OOM => self.oom.as_mut().map(OomWatch::check),
                _ => self.output.as_mut().map(OutputWatch::check),
            };
            now = self.elapsed();
            match verdict.unwrap_or(Ok(NEVER)) {
                Ok(delay) => self.due[check] = now.saturating_add(delay),
                Err(reason) => {
                    self.reason.get_or_insert(reason);
                    return ControlFlow::Break(());
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// Returns the last four values of the event `EXITED`, once every process has exited.
    pub fn finish(&mut self) -> [u64; 4] {
        let filled = self.sampler.finish().then_some(reason::MEMORY);
        let reason = self.reason.or(filled).unwrap_or(0);
        [reason, self.elapsed(), self.sampler.peak, self.sampler.peak_threads]
    }

    fn elapsed(&self) -> u64 {
        self.started.map_or(0, |started| sys::now() - started)
    }
}
