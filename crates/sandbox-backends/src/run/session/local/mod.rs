//! A session whose sandbox this process holds.

mod checked_sandbox;
mod command;
mod sandbox;
mod start;
mod state;
mod tree_guard;
mod trees;

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use super::request::Spec;
use super::shell::SessionShell;
use super::{
    Ending, Grant, Held, Link, Log, SessionInfo, SessionRequest, detached, driver, stopped,
};
use crate::model::CommandLimits;
use crate::run::supervise::KILL_GRACE;
use crate::sys::file_size_limit::FileSizeGuard;
use crate::sys::thread::lock;
use crate::workspace::Finding;
use crate::workspace::Whereabouts;
use crate::{Child, Error, Observer, Request};
use command::KILL_TIMEOUT;
use sandbox::{EndReason, Owner, Sandbox};
use state::{Context, State};
use trees::Trees;

/// After this long without a process, the periodic checks stop.
const IDLE_AFTER: Duration = Duration::from_secs(1);
/// After this long without a process, the inotify instance is closed.
const WATCH_FOR: Duration = Duration::from_secs(30);

/// A background process can cause any number of lines. Its log has the rest.
const MAX_PENDING_FINDINGS: usize = 100;

pub(super) struct Local {
    this: Weak<Self>,
    /// The error says why the session has ended.
    state: Mutex<Result<State, Error>>,
    trees: Arc<Trees>,
    shell: SessionShell,
    /// What was found while no command was there to be told.
    pending_findings: Arc<Mutex<Vec<Finding>>>,
    /// Holds the callbacks that the session was started with.
    observer: Observer,
    /// The limits of a command that sets none, and the policy that gives the others.
    limits: CommandLimits,
    policy: sandbox_policy::Effective,
    started: Instant,
    on_end: Option<fn()>,
}

impl Local {
    /// A process that exists only for the session passes `on_end`, which is called when that has ended.
    pub fn start(request: &Request, on_end: Option<fn()>) -> Result<Arc<Self>, Error> {
        let _guard = FileSizeGuard::hold();
        let request = super::base_request(request);
        let shell = SessionShell::new(request.shell.as_deref())?;
        let pending_findings = Arc::<Mutex<Vec<Finding>>>::default();
        let kept = pending_findings.clone();
        let keep = move |line: &str| {
            let mut kept = lock(&kept);
            if kept.len() < MAX_PENDING_FINDINGS {
                kept.push(Finding::Notice(line.into()));
            }
        };
        let session = Arc::new_cyclic(|this| Self {
            this: this.clone(),
            state: Mutex::new(Err(stopped())),
            trees: Arc::new(Trees::new(Observer::new(None, Some(Arc::new(keep))))),
            shell,
            pending_findings,
            observer: Observer::new(request.on_denial.clone(), request.on_notice.clone()),
            limits: CommandLimits::of(&request.policy),
            policy: request.policy.clone(),
            started: Instant::now(),
            on_end,
        });
        let context = Context {
            session: session.this.clone(),
            trees: session.trees.clone(),
            is_holder: on_end.is_some(),
        };
        let mut slot = lock(&session.state);
        let state = State::start(request, context)?;
        let notices = state.first.notices.clone();
        *slot = Ok(state);
        drop(slot);
        notices.iter().for_each(|notice| session.observer.tell_user(notice));
        lock(&session.pending_findings).extend(notices.into_iter().map(Finding::Warning));
        Ok(session)
    }

    /// Locks the state, after clearing away a sandbox that has ended.
    fn lock_state(&self) -> MutexGuard<'_, Result<State, Error>> {
        let mut state = lock(&self.state);
        if let Ok(live) = &mut *state {
            let mut findings = Vec::new();
            let cleared = live.clear_ended(&mut findings);
            lock(&self.pending_findings).append(&mut findings);
            if let Err(error) = cleared {
                *state = Err(error);
                self.on_end.iter().for_each(|on_end| on_end());
            }
        }
        state
    }

    /// Runs `work` on the state of a session that has not ended. `observer` is told what that finds,
    /// once the state is unlocked, so that a callback may use the session.
    fn with_state<T>(
        &self,
        observer: Option<&Observer>,
        work: impl FnOnce(&mut State, &mut Vec<Finding>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let _guard = FileSizeGuard::hold();
        let (mut state, mut findings) = (self.lock_state(), Vec::new());
        let result =
            state.as_mut().map_err(|error| error.clone()).and_then(|it| work(it, &mut findings));
        let mut pending_findings = lock(&self.pending_findings);
        pending_findings.append(&mut findings);
        if let Some(observer) = observer {
            let findings = std::mem::take(&mut *pending_findings);
            drop((pending_findings, state));
            findings.into_iter().for_each(|finding| observer.report(finding));
        }
        result
    }
}

impl Link for Local {
    fn spawn(&self, request: &SessionRequest, waits: bool) -> Result<Child, Error> {
        driver::spawn(self, request, self.limits(&request.spec)?, request.needs_relay(), waits)
    }

    fn limits(&self, spec: &Spec) -> Result<CommandLimits, Error> {
        if spec.sets_limits() || spec.is_file_call() {
            spec.limits(&self.policy)
        } else {
            Ok(self.limits)
        }
    }

    fn detach(&self, spec: &Spec) -> Result<u64, Error> {
        detached::start(spec, &self.observer, |request, log| {
            driver::spawn(&start::Detached(self, log), request, self.limits(spec)?, false, false)
        })
    }

    fn log(&self, id: u64, from: u64, wait: Duration) -> Result<Log, Error> {
        Ok(self.trees.log(id)?.read(from, wait))
    }

    fn end(&self, id: u64, how: Ending) -> Result<(), Error> {
        self.with_state(None, |_, _| Ok(()))?;
        let Some(tree) = self.trees.find(id)? else { return Ok(()) };
        if let Ending::Signal(signal) = how {
            tree.with_reaper(|reaper| reaper.signal_tree(signal));
            return Ok(());
        }
        tree.observer().set_termination(crate::Termination::Cancelled);
        if let Ending::Terminate = how {
            tree.with_reaper(|reaper| reaper.terminate());
            tree.wait(KILL_GRACE);
        }
        tree.with_reaper(|reaper| reaper.kill());
        if !tree.wait(KILL_TIMEOUT) {
            let sandbox = self.with_state(None, |state, _| {
                Ok(state.checked.as_ref().map(|it| it.sandbox.clone()))
            })?;
            if let Some(EndReason::Final(error)) = sandbox.as_ref().map(|it| it.end(None)) {
                return Err(error.clone());
            }
        }
        Ok(())
    }

    fn allow(&self, grant: &Grant) -> Result<(), Error> {
        self.with_state(None, |state, findings| {
            grant.items.iter().try_for_each(|it| state.allow(it, findings))
        })
    }

    fn checkpoint(&self) -> Result<String, Error> {
        self.with_state(None, State::checkpoint)
    }

    fn changes(&self) -> Result<Whereabouts, Error> {
        self.with_state(None, |state, _| Whereabouts::of(&state.first))
    }

    fn info(&self) -> Result<SessionInfo, Error> {
        self.with_state(None, |state, _| {
            let commands = self.trees.describe();
            Ok(SessionInfo::new(
                &state.first,
                &state.backend,
                self.started,
                &state.allowed,
                commands,
            ))
        })
    }

    fn stop(&self) -> Result<Vec<String>, Error> {
        let (_guard, mut state, mut findings) =
            (FileSizeGuard::hold(), self.lock_state(), Vec::new());
        if let Ok(live) = &mut *state {
            if let Some(checked) = live.checked.take() {
                checked.sandbox.end(Some(EndReason::Final(stopped())));
                checked.close(&mut findings);
            }
            *state = Err(stopped());
        }
        let findings =
            std::mem::take(&mut *lock(&self.pending_findings)).into_iter().chain(findings);
        Ok(findings
            .filter_map(|it| if let Finding::Notice(line) = it { Some(line) } else { None })
            .collect())
    }
}

impl Held for Local {
    fn has_ended(&self) -> bool {
        self.lock_state().is_err()
    }

    fn has_running_command(&self) -> bool {
        self.trees.describe().iter().any(|command| !command.has_ended)
    }

    fn last_command_ended(&self) -> Instant {
        self.trees.last_ended().unwrap_or(self.started)
    }
}

impl Owner for Weak<Local> {
    fn tick(&self, sandbox: &Sandbox) -> Option<Duration> {
        let session = self.upgrade()?;
        // Whoever holds the lock may be waiting for this thread.
        let Ok(mut state) = session.state.try_lock() else { return Some(IDLE_AFTER) };
        let State { checked: Some(checked), last_used, .. } = state.as_mut().ok()? else {
            return None;
        };
        let unused = last_used.elapsed();
        if checked.has_processes() || unused < IDLE_AFTER {
            return Some(IDLE_AFTER);
        }
        sandbox.observer.set_idle(true);
        WATCH_FOR.checked_sub(unused).or_else(|| {
            checked.stop_watching();
            None
        })
    }

    fn sandbox_ended(&self) {
        self.upgrade()
            .into_iter()
            .for_each(|session| drop(session.with_state(None, |_, _| Ok(()))));
    }
}
