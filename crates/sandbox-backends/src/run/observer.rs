//! The state of a run, which its backend, its supervisor and its caller share.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::io::PipeReader;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::task::Waker;
use std::time::Duration;

use super::thread::lock;
use crate::request::Callback;
use crate::{Denial, DenialKind, Process, Report, Request, Termination};

/// A command chooses what it is denied, so a report holds only this many of each kind.
const MAX_DENIALS: usize = 500;
const MAX_WARNINGS: usize = 100;

/// Where a backend says what happens during a run. Clones speak of the same run.
#[derive(Clone)]
pub struct Observer(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    process: OnceLock<Weak<dyn Process>>,
    on_denial: Option<Callback<Denial>>,
    on_notice: Option<Callback<str>>,
    on_stop: OnceLock<Box<dyn Fn(i32) + Send + Sync>>,
    alarm: OnceLock<&'static PipeReader>,
}

#[derive(Default)]
pub(super) struct State {
    /// The first reason that anyone had to end the run.
    reason: Option<Termination>,
    /// The caller wants no more of it, not even output that is still on its way.
    pub abandoned: bool,
    pub pumps_running: usize,
    denials: Vec<Denial>,
    /// For each kind, where each target stands in `denials`.
    positions: HashMap<DenialKind, HashMap<String, usize>>,
    unlisted: u64,
    pub observed: BTreeSet<DenialKind>,
    warnings: Vec<String>,
    pub report: Option<Report>,
    pub captured: [Vec<u8>; 2],
    /// Tasks that wait for the report.
    pub wakers: Vec<Waker>,
}

impl Observer {
    pub(crate) fn new(request: &Request) -> Self {
        Self(Arc::new(Shared {
            state: Mutex::default(),
            changed: Condvar::new(),
            process: OnceLock::new(),
            on_denial: request.on_denial.clone(),
            on_notice: request.on_notice.clone(),
            on_stop: OnceLock::new(),
            alarm: OnceLock::new(),
        }))
    }

    /// Says that denials of this kind are being watched for.
    pub fn watching(&self, kind: DenialKind) {
        self.state().observed.insert(kind);
    }

    /// Records a denial, or adds to the count of one with the same kind and target.
    pub fn deny(&self, denial: Denial) {
        {
            let state = &mut *self.state();
            let positions = state.positions.entry(denial.kind).or_default();
            if let Some(position) = positions.get(&denial.target) {
                let known = &mut state.denials[*position];
                known.count += denial.count;
                if denial.outweighs(known) {
                    *known = Denial { count: known.count, ..denial };
                }
                return;
            }
            if positions.len() == MAX_DENIALS {
                state.unlisted += denial.count;
                return;
            }
            positions.insert(denial.target.clone(), state.denials.len());
            state.denials.push(denial.clone());
        }
        call(self.0.on_denial.as_ref(), &denial);
    }

    /// Whether [`deny`](Self::deny) would keep more of this than its count.
    pub(crate) fn is_news(&self, denial: &Denial) -> bool {
        let state = self.state();
        let Some(positions) = state.positions.get(&denial.kind) else { return true };
        match positions.get(&denial.target) {
            Some(position) => denial.outweighs(&state.denials[*position]),
            None => positions.len() < MAX_DENIALS,
        }
    }

    /// Adds a line to the report's warnings.
    pub fn warn(&self, warning: String) {
        let warnings = &mut self.state().warnings;
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        } else if warnings.len() == MAX_WARNINGS {
            warnings.push("further warnings are left out".into());
        }
    }

    /// Kills the tree. Unless it was ending for another reason, the report gives this one.
    pub fn end(&self, reason: Termination) {
        self.blame(reason);
        if let Some(process) = self.process() {
            process.kill();
        }
    }

    /// A warning that the user should also see at once.
    pub(crate) fn notice(&self, notice: String) {
        self.say(&notice);
        self.warn(notice);
    }

    /// A line for the user that has no place in the report.
    pub(crate) fn say(&self, line: &str) {
        call(self.0.on_notice.as_ref(), line);
    }

    /// Says that the command was stopped by this signal.
    pub(crate) fn stopped(&self, signal: i32) {
        if let Some(on_stop) = self.0.on_stop.get() {
            on_stop(signal);
        }
    }

    pub(super) fn on_stop(&self, callback: impl Fn(i32) + Send + Sync + 'static) {
        self.0.on_stop.get_or_init(|| Box::new(callback));
    }

    /// While this is readable, a wait for the command should return.
    pub(crate) fn alarm(&self) -> Option<&'static PipeReader> {
        self.0.alarm.get().copied()
    }

    pub(super) fn set_alarm(&self, alarm: &'static PipeReader) {
        self.0.alarm.get_or_init(|| alarm);
    }

    pub(super) fn blame(&self, reason: Termination) {
        self.state().reason.get_or_insert(reason);
    }

    pub(super) fn attach(&self, process: &Arc<dyn Process>) {
        self.0.process.get_or_init(|| Arc::downgrade(process));
        if self.state().reason.is_some() {
            process.kill();
        }
    }

    pub(super) fn process(&self) -> Option<Arc<dyn Process>> {
        self.0.process.get()?.upgrade()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.0.changed.notify_all();
    }

    /// Gives the state once `ready` holds of it, or at `timeout`.
    pub(super) fn wait_until(
        &self,
        timeout: Option<Duration>,
        ready: impl Fn(&State) -> bool,
    ) -> MutexGuard<'_, State> {
        let (changed, waiting) = (&self.0.changed, |state: &mut State| !ready(state));
        match timeout {
            None => {
                changed.wait_while(self.state(), waiting).unwrap_or_else(PoisonError::into_inner)
            }
            Some(timeout) => {
                let waited = changed.wait_timeout_while(self.state(), timeout, waiting);
                waited.unwrap_or_else(PoisonError::into_inner).0
            }
        }
    }

    /// Completes the report with what was observed, and hands it to all who wait.
    pub(super) fn publish(&self, mut report: Report, captured: [Vec<u8>; 2]) {
        let mut wakers = Vec::new();
        self.change(|state| {
            report.termination = state.reason.unwrap_or(report.termination);
            report.denials = std::mem::take(&mut state.denials);
            state.positions.clear();
            report.observed = state.observed.iter().copied().collect();
            report.warnings = std::mem::take(&mut state.warnings);
            if state.unlisted > 0 {
                report.warnings.push(format!("{} further denials are left out", state.unlisted));
            }
            state.report = Some(report);
            state.captured = captured;
            wakers = std::mem::take(&mut state.wakers);
        });
        wakers.into_iter().for_each(Waker::wake);
    }
}

/// A callback that panics must not take down the thread that enforces the policy.
fn call<T: ?Sized>(callback: Option<&Callback<T>>, value: &T) {
    if let Some(callback) = callback {
        drop(catch_unwind(AssertUnwindSafe(|| callback(value))));
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
}
