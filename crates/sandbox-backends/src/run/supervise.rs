//! Waits for a running command, enforces its timeout, and builds its report after the clean-up.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pump::{Drained, Pumps};
use super::state::RunState;
use crate::backends::RunResources;
use crate::contract::SHORT_RUN;
#[cfg(unix)]
use crate::sys::signals;
use crate::workspace::tracking::{Recording, Tracker};
use crate::workspace::{self, TemporaryDirectory};
use crate::{Exit, Guarantees, Job, Process, Report, Termination};

/// How long a command that has timed out has between `SIGTERM` and `SIGKILL`.
pub(super) const KILL_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Run {
    // This field is first, so that dropping a run kills the command before the clean-up starts.
    pub process: Arc<dyn Process>,
    pub job: Arc<Job>,
    pub resources: RunResources,
    pub scratch: Vec<TemporaryDirectory>,
    pub before: workspace::BeforeRun,
    pub state: Arc<RunState>,
    pub pumps: Pumps,
    #[cfg(unix)]
    pub foreground: Option<super::foreground::Relay>,
    /// The terminating signals of a foreground run stay caught until its report is made.
    #[cfg(unix)]
    pub signals: Option<Arc<signals::Caught>>,
    pub started: Instant,
    pub backend: String,
    pub guarantees: Guarantees,
    pub recording: Option<Recording>,
    // This field is last, so that a stage stays claimed until its overlay is unmounted.
    pub tracker: Tracker,
}

impl Run {
    pub fn supervise(mut self) {
        let waited = self.wait();
        let waited_for = self.started.elapsed();
        let deadline = self.deadline();
        // A mount is unlikely to die during a short run, so only a longer one starts the relay thread.
        #[cfg(unix)]
        if let Some(relay) = self.foreground.as_mut().filter(|_| waited_for > SHORT_RUN) {
            relay.guard_clean_up();
        }
        // Dropping the process waits for the kernel to tear the sandbox down. So it comes after the
        // post-run checks, unless it is needed to kill the process tree.
        let (exit, unreleased) = match waited {
            Ok(exit) => (exit, Some(self.process)),
            Err(error) => {
                self.state.observer.notice(format!(
                    "the run was ended because waiting for its command failed: {error}"
                ));
                self.state.observer.end(Termination::Cancelled);
                release(self.process);
                (Exit::default(), None)
            }
        };
        for finding in self.before.check_after_run(&self.job, &exit, waited_for) {
            self.state.observer.report(finding);
        }
        self.job.stage.overlay().into_iter().for_each(|it| it.release());
        unreleased.into_iter().for_each(release);
        #[cfg(unix)]
        drop(self.foreground);
        #[cfg(unix)]
        let is_interrupted = || self.signals.is_some() && signals::is_interrupted();
        #[cfg(not(unix))]
        let is_interrupted = || false;
        let Drained { captured, output_truncated, .. } =
            self.pumps.finish(deadline, is_interrupted);
        self.state.observer.check_audited(self.job.policy(), &self.backend);
        drop((self.resources, self.scratch));

        let mut report = Report::of_exit(&exit, waited_for);
        report.backend = Some(self.backend);
        report.output_truncated = output_truncated;
        report.guarantees = self.guarantees;
        self.state
            .observer
            .with_findings(|it| self.tracker.after_command(self.recording, &mut report, it));
        drop((self.job, self.tracker));
        // The caller may start another foreground run as soon as it has the report.
        #[cfg(unix)]
        drop(self.signals);
        self.state.publish(report, captured);
    }

    fn deadline(&self) -> Option<Instant> {
        self.started.checked_add(self.job.policy().timeout()?)
    }

    fn wait(&mut self) -> io::Result<Exit> {
        // Cleaning up after killed runs would slow down a short run, so it is deferred. In a run
        // with limits most of that work is already done.
        let policy = self.job.policy();
        let has_limits = policy.memory().is_some() || policy.pids().is_some();
        let brief = [Some(self.started + SHORT_RUN), self.deadline()].into_iter().flatten().min();
        if !has_limits && let Some(exit) = self.wait_until(brief)? {
            return Ok(exit);
        }
        TemporaryDirectory::sweep(&self.job);
        self.resources.sweep_stale();
        // A backend may keep the same time outside this process, in case this one is stopped.
        if let Some(exit) = self.wait_until(self.deadline())? {
            return Ok(exit);
        }
        self.state.observer.set_termination(Termination::TimedOut);
        self.process.terminate();
        if let Some(exit) = self.wait_until(Some(Instant::now() + KILL_GRACE))? {
            return Ok(exit);
        }
        self.process.kill();
        Ok(self.wait_until(None)?.unwrap_or_default())
    }

    fn wait_until(&mut self, deadline: Option<Instant>) -> io::Result<Option<Exit>> {
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let exit = self.process.wait(left)?;
            if exit.is_some() || left == Some(Duration::ZERO) {
                return Ok(exit);
            }
            #[cfg(unix)]
            self.foreground.iter_mut().for_each(super::foreground::Relay::handle_pending_signals);
        }
    }
}

/// Drops the process on this thread, after waiting for any other thread that is signalling it.
pub(super) fn release(process: Arc<impl Process + ?Sized>) {
    while Arc::strong_count(&process) > 1 {
        std::thread::yield_now();
    }
}
