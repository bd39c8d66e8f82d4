//! Collects what a backend reports during a run: denials, warnings, and why it ended the run.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use sandbox_policy::{Effective, printable};

use crate::model::Callback;
use crate::sys::thread::lock;
use crate::workspace::Finding;
use crate::{Denial, DenialKind, Process, Report, Termination};

/// A command can cause any number of denials, so a report lists only this many of each kind.
const MAX_DENIALS: usize = 500;
const MAX_WARNINGS: usize = 100;
const MAX_SECRET_PEERS: usize = 100;

/// Receives a backend's events during a run. All clones refer to the same run.
#[derive(Clone)]
pub struct Observer(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    process: OnceLock<Weak<dyn Process>>,
    on_denial: Option<Callback<Denial>>,
    on_notice: Option<Callback<str>>,
    on_stop: OnceLock<Box<dyn Fn(i32) + Send + Sync>>,
    #[cfg(unix)]
    wake_fd: OnceLock<Box<dyn std::os::fd::AsFd + Send + Sync>>,
    /// For a session's sandbox, returns the observers of the commands that an event concerns.
    route: OnceLock<Box<dyn Fn() -> Vec<Observer> + Send + Sync>>,
    is_idle: AtomicBool,
}

#[derive(Default)]
struct State {
    /// The first reason that was given for ending the run.
    reason: Option<Termination>,
    denials: Vec<Denial>,
    /// For each kind of denial, the index of each target in `denials`.
    positions: HashMap<DenialKind, HashMap<String, usize>>,
    unlisted: u64,
    observed: BTreeSet<DenialKind>,
    warnings: Vec<String>,
    secret_uses: BTreeMap<String, BTreeMap<String, u64>>,
    /// The protected path whose replacement from outside has ended the run.
    replaced: Option<String>,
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
            #[cfg(unix)]
            wake_fd: OnceLock::new(),
            route: OnceLock::new(),
            is_idle: AtomicBool::new(false),
        }))
    }

    /// Records that the backend observes denials of this kind.
    pub fn watching(&self, kind: DenialKind) {
        self.state().observed.insert(kind);
    }

    /// Records a denial, or adds to the count of one with the same kind and target.
    pub fn deny(&self, denial: Denial) {
        if let Some(route) = self.0.route.get() {
            return route().iter().for_each(|command| command.deny(denial.clone()));
        }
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
        self.tell_of_denial(&denial);
    }

    /// Passes a denial to the caller's callback without recording it.
    pub(crate) fn tell_of_denial(&self, denial: &Denial) {
        call(self.0.on_denial.as_ref(), denial);
    }

    /// Returns whether [`deny`](Self::deny) would record this denial's details, rather than only
    /// count it.
    pub(crate) fn adds_detail(&self, denial: &Denial) -> bool {
        let state = self.state();
        let Some(positions) = state.positions.get(&denial.kind) else { return true };
        match positions.get(&denial.target) {
            Some(position) => denial.outweighs(&state.denials[*position]),
            None => positions.len() < MAX_DENIALS,
        }
    }

    /// Counts a request that carried a secret to `peer`.
    pub(crate) fn count_secret_use(&self, name: &str, peer: &str) {
        if let Some(route) = self.0.route.get() {
            return route().iter().for_each(|command| command.count_secret_use(name, peer));
        }
        let state = &mut *self.state();
        let peers = state.secret_uses.entry(name.into()).or_default();
        let is_listed = peers.len() < MAX_SECRET_PEERS || peers.contains_key(peer);
        *peers.entry(if is_listed { peer } else { "others" }.into()).or_default() += 1;
    }

    /// Adds a line to the report's warnings.
    pub fn warn(&self, warning: String) {
        if let Some(route) = self.0.route.get() {
            return route().iter().for_each(|command| command.warn(warning.clone()));
        }
        let warnings = &mut self.state().warnings;
        if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        } else if warnings.len() == MAX_WARNINGS {
            warnings.push("further warnings are left out".into());
        }
    }

    /// Kills the process tree. The report names this reason, unless the run was already ending for
    /// another.
    pub fn end(&self, reason: Termination) {
        self.set_termination(reason);
        if let Some(process) = self.process() {
            process.kill();
        }
    }

    /// Ends the run because the mount that protected `path` is gone.
    pub(crate) fn end_for_replacement(&self, path: &Path) {
        let path = printable(path);
        self.notice(format!(
            "the run was ended: {path} was replaced from outside, which detached the mount that protected it"
        ));
        self.state().replaced = Some(path);
        self.end(Termination::Cancelled);
    }

    pub(crate) fn replaced_path(&self) -> Option<String> {
        self.state().replaced.clone()
    }

    /// Adds a warning to the report, and also shows it to the user immediately.
    pub(crate) fn notice(&self, notice: String) {
        self.tell_user(&notice);
        self.warn(notice);
    }

    /// Passes on what a check of the host's files has found.
    pub(crate) fn report(&self, finding: Finding) {
        match finding {
            Finding::Warning(line) => self.warn(line),
            Finding::Notice(line) => self.notice(line),
            Finding::Hint(line) => self.tell_user(&line),
        }
    }

    /// Calls `work`, and then passes on its findings, even if it has failed.
    pub(crate) fn with_findings<T>(&self, work: impl FnOnce(&mut Vec<Finding>) -> T) -> T {
        let mut findings = Vec::new();
        let result = work(&mut findings);
        findings.into_iter().for_each(|finding| self.report(finding));
        result
    }

    /// Tells the user if the policy asked for an audit that the backend did not make.
    pub(crate) fn check_audited(&self, policy: &Effective, backend: &str) {
        if policy.audit() && !self.state().observed.contains(&DenialKind::Read) {
            self.notice(format!("the {backend} backend did not observe file denials"));
        }
    }

    /// Shows a line to the user without adding it to the report.
    pub(crate) fn tell_user(&self, line: &str) {
        call(self.0.on_notice.as_ref(), line);
        self.0.route.get().into_iter().flat_map(|route| route()).for_each(|it| it.tell_user(line));
    }

    /// Reports that this signal stopped the command.
    pub(crate) fn stopped(&self, signal: i32) {
        if let Some(on_stop) = self.0.on_stop.get() {
            on_stop(signal);
        }
    }

    pub(crate) fn on_stop(&self, callback: impl Fn(i32) + Send + Sync + 'static) {
        self.0.on_stop.get_or_init(|| Box::new(callback));
    }

    /// A wait for the command should return while this is readable.
    #[cfg(unix)]
    pub(crate) fn wake_fd(&self) -> Option<std::os::fd::BorrowedFd<'_>> {
        self.0.wake_fd.get().map(|it| it.as_fd())
    }

    #[cfg(unix)]
    pub(crate) fn set_wake_fd(&self, fd: impl std::os::fd::AsFd + Send + Sync + 'static) {
        self.0.wake_fd.get_or_init(|| Box::new(fd));
    }

    /// Sends each later denial, warning and line to the observers that `route` returns.
    pub(crate) fn route(&self, route: impl Fn() -> Vec<Observer> + Send + Sync + 'static) {
        self.0.route.get_or_init(|| Box::new(route));
    }

    /// Whether this is a session's sandbox with no command in it, which needs no periodic check.
    pub(crate) fn is_idle(&self) -> bool {
        self.0.is_idle.load(Ordering::Relaxed)
    }

    pub(crate) fn set_idle(&self, is_idle: bool) {
        self.0.is_idle.store(is_idle, Ordering::Relaxed);
    }

    pub(crate) fn reason(&self) -> Option<Termination> {
        self.state().reason
    }

    pub(crate) fn observed(&self) -> Vec<DenialKind> {
        self.state().observed.iter().copied().collect()
    }

    pub(crate) fn set_termination(&self, reason: Termination) {
        self.state().reason.get_or_insert(reason);
    }

    /// Returns whether a reason was given for ending the run.
    pub(crate) fn is_ending(&self) -> bool {
        self.state().reason.is_some()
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

    /// Takes over what the observer of another process has put in a report.
    pub(crate) fn absorb(&self, report: &mut Report) {
        let state = &mut *self.state();
        state.denials.append(&mut report.denials);
        state.observed.extend(&report.observed);
        state.secret_uses.append(&mut report.secret_uses);
        state.warnings.splice(..0, report.warnings.drain(..));
    }

    /// Moves what was collected into the report.
    pub(crate) fn complete(&self, report: &mut Report) {
        let state = &mut *self.state();
        report.termination = state.reason.unwrap_or(report.termination);
        report.denials = std::mem::take(&mut state.denials);
        state.positions.clear();
        report.observed = state.observed.iter().copied().collect();
        report.warnings = std::mem::take(&mut state.warnings);
        report.secret_uses = std::mem::take(&mut state.secret_uses);
        if state.unlisted > 0 {
            report.warnings.push(format!("{} further denials are left out", state.unlisted));
        }
    }
}

/// Calls a callback and catches its panic, which must not end the thread that enforces the policy.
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
