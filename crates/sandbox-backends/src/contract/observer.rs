//! Collects what a backend says during a run: denials, warnings, and why it ended the run.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::io::PipeReader;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use crate::model::Callback;
use crate::sys::thread::lock;
use crate::{Denial, DenialKind, Process, Report, Termination};

/// A command chooses what it is denied, so a report holds only this many of each kind.
const MAX_DENIALS: usize = 500;
const MAX_WARNINGS: usize = 100;

/// Where a backend says what happens during a run. Clones speak of the same run.
#[derive(Clone)]
pub struct Observer(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    process: OnceLock<Weak<dyn Process>>,
    on_denial: Option<Callback<Denial>>,
    on_notice: Option<Callback<str>>,
    on_stop: OnceLock<Box<dyn Fn(i32) + Send + Sync>>,
    wake_pipe: OnceLock<&'static PipeReader>,
}

#[derive(Default)]
struct State {
    /// The first reason that anyone had to end the run.
    reason: Option<Termination>,
    denials: Vec<Denial>,
    /// For each kind, where each target stands in `denials`.
    positions: HashMap<DenialKind, HashMap<String, usize>>,
    unlisted: u64,
    observed: BTreeSet<DenialKind>,
    warnings: Vec<String>,
}

impl Observer {
    pub(crate) fn new(
        on_denial: Option<Callback<Denial>>,
        on_notice: Option<Callback<str>>,
    ) -> Self {
        Self(Arc::new(Shared {
            state: Mutex::default(),
            process: OnceLock::new(),
            on_denial,
            on_notice,
            on_stop: OnceLock::new(),
            wake_pipe: OnceLock::new(),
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
    pub(crate) fn adds_detail(&self, denial: &Denial) -> bool {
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
        self.set_termination(reason);
        if let Some(process) = self.process() {
            process.kill();
        }
    }

    /// A warning that the user should also see at once.
    pub(crate) fn notice(&self, notice: String) {
        self.tell_user(&notice);
        self.warn(notice);
    }

    /// A line for the user that has no place in the report.
    pub(crate) fn tell_user(&self, line: &str) {
        call(self.0.on_notice.as_ref(), line);
    }

    /// Says that the command was stopped by this signal.
    pub(crate) fn stopped(&self, signal: i32) {
        if let Some(on_stop) = self.0.on_stop.get() {
            on_stop(signal);
        }
    }

    pub(crate) fn on_stop(&self, callback: impl Fn(i32) + Send + Sync + 'static) {
        self.0.on_stop.get_or_init(|| Box::new(callback));
    }

    /// While this is readable, a wait for the command should return.
    pub(crate) fn wake_pipe(&self) -> Option<&'static PipeReader> {
        self.0.wake_pipe.get().copied()
    }

    pub(crate) fn set_wake_pipe(&self, wake_pipe: &'static PipeReader) {
        self.0.wake_pipe.get_or_init(|| wake_pipe);
    }

    pub(crate) fn set_termination(&self, reason: Termination) {
        self.state().reason.get_or_insert(reason);
    }

    pub(crate) fn attach(&self, process: &Arc<dyn Process>) {
        self.0.process.get_or_init(|| Arc::downgrade(process));
        if self.state().reason.is_some() {
            process.kill();
        }
    }

    pub(crate) fn process(&self) -> Option<Arc<dyn Process>> {
        self.0.process.get()?.upgrade()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    pub(crate) fn is_watching(&self, kind: DenialKind) -> bool {
        self.state().observed.contains(&kind)
    }

    /// Moves what was collected into the report.
    pub(crate) fn complete(&self, report: &mut Report) {
        let state = &mut *self.state();
        report.termination = state.reason.unwrap_or(report.termination);
        report.denials = std::mem::take(&mut state.denials);
        state.positions.clear();
        report.observed = state.observed.iter().copied().collect();
        report.warnings = std::mem::take(&mut state.warnings);
        if state.unlisted > 0 {
            report.warnings.push(format!("{} further denials are left out", state.unlisted));
        }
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
