//! A session on a backend that has no fork server, such as `seatbelt` or a custom one. Each command is
//! an ordinary run under the session's current policy.
//!
//! The commands share a temporary directory and the shell's state, and no process.

mod command;
mod file_calls;
mod start;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use sandbox_policy::{Effective, Policy};

use super::detached::{self, Logs};
use super::grant::Allowed;
use super::request::Spec;
use super::shell::SessionShell;
use super::{CommandInfo, Ending, Grant, Held, Link, Log, SessionInfo, SessionRequest};
use super::{driver, stopped};
use crate::model::CommandLimits;
use crate::resolve::temporary::new_short_run_directory;
use crate::resolve::{Lifetime, Options};
use crate::run::supervise::KILL_GRACE;
use crate::run::{Handle, Selection, resolve_and_prepare};
use crate::sys::file_size_limit::FileSizeGuard;
use crate::sys::thread::lock;
use crate::workspace::tracking::Tracker;
use crate::workspace::{Finding, TemporaryDirectory, Whereabouts, create_scratch};
use crate::{Child, Error, Job, Observer, Request, Termination};

pub(super) struct Launches(Arc<Shared>);

struct Shared {
    /// The session's first job, which fixes the workspace and the directory in which commands start.
    first: Arc<Job>,
    backend: String,
    shell: SessionShell,
    /// Holds the callbacks that the session was started with.
    observer: Observer,
    started: Instant,
    state: Mutex<State>,
}

struct State {
    /// Its policy includes what has been allowed.
    request: Request,
    /// That policy, as it was last resolved.
    job: Arc<Job>,
    allowed: Allowed,
    /// It is `None` once the session has been stopped.
    directories: Option<Arc<Directories>>,
    last_id: u64,
    last_ended: Instant,
    /// The program and the run of each live command.
    live: BTreeMap<u64, (String, Handle)>,
    logs: Logs,
}

/// They are removed once the session has been stopped and its last command has ended.
struct Directories {
    temporary: TemporaryDirectory,
    _scratch: Vec<TemporaryDirectory>,
}

impl Launches {
    pub fn start(request: &Request) -> Result<Arc<Self>, Error> {
        if request.policy.stage().is_some() {
            let message = "a session with no fork server cannot be on a stage; use --checkpoint, or \
                           run each command with --stage";
            return Err(Error::new(crate::ErrorKind::Unavailable, message));
        }
        let _guard = FileSizeGuard::hold();
        let mut request = super::base_request(request);
        let shell = SessionShell::new(request.shell.as_deref())?;

        let temporary = TemporaryDirectory::create(&new_short_run_directory())?;
        let mut layer = Policy::default();
        layer.filesystem.write.push(temporary.path().into());
        request.policy = request.policy.with_layer("the session", layer)?;

        let selection = Selection::new(&request)?;
        let first = Arc::new(resolve_and_prepare(&request, Options::of_run(selection.root_fs))?);
        let _scratch = create_scratch(&first)?;
        let backend = selection.choose(&first, |it| it.backend.probe(&first))?.name;
        let observer = Observer::new(request.on_denial.clone(), request.on_notice.clone());
        first.notices.iter().for_each(|notice| observer.tell_user(notice));
        let started = Instant::now();
        let state = Mutex::new(State {
            request,
            job: first.clone(),
            allowed: Allowed::default(),
            directories: Some(Arc::new(Directories { temporary, _scratch })),
            last_id: 0,
            last_ended: started,
            live: BTreeMap::new(),
            logs: Logs::default(),
        });
        Ok(Arc::new(Self(Arc::new(Shared { first, backend, shell, observer, started, state }))))
    }
}

impl Shared {
    /// Locks the state of a session that has not been stopped.
    fn state(&self) -> Result<MutexGuard<'_, State>, Error> {
        Some(lock(&self.state)).filter(|it| it.directories.is_some()).ok_or_else(stopped)
    }

    fn resolve(&self, request: &Request) -> Result<Job, Error> {
        let lifetime = Lifetime::Command(&self.first);
        resolve_and_prepare(request, Options { lifetime, ..Options::of_run(self.first.root_fs) })
    }

    fn policy(&self) -> &Effective {
        self.first.policy()
    }
}

impl Link for Launches {
    fn spawn(&self, request: &SessionRequest, waits: bool) -> Result<Child, Error> {
        driver::spawn(self, request, self.limits(&request.spec)?, request.needs_relay(), waits)
    }

    fn limits(&self, spec: &Spec) -> Result<CommandLimits, Error> {
        spec.limits(self.0.policy())
    }

    fn detach(&self, spec: &Spec) -> Result<u64, Error> {
        detached::start(spec, &self.0.observer, |request, log| {
            let child = driver::spawn(self, request, self.limits(spec)?, false, false)?;
            lock(&self.0.state).logs.add(child.handle().command_id().unwrap_or_default(), log);
            Ok(child)
        })
    }

    fn log(&self, id: u64, from: u64, wait: Duration) -> Result<Log, Error> {
        let state = lock(&self.0.state);
        let log = detached::check_id(id, state.last_id).and_then(|()| state.logs.get(id))?;
        drop(state);
        Ok(log.read(from, wait))
    }

    fn end(&self, id: u64, how: Ending) -> Result<(), Error> {
        let state = self.0.state()?;
        detached::check_id(id, state.last_id)?;
        let Some((_, run)) = state.live.get(&id).cloned() else { return Ok(()) };
        drop(state);
        match how {
            Ending::Signal(signal) => {
                return run.signal(signal).map_err(|it| Error::setup("send the signal", it));
            }
            Ending::Terminate => {
                run.0.observer.set_termination(Termination::Cancelled);
                run.0.observer.process().into_iter().for_each(|process| process.terminate());
                run.wait_timeout(KILL_GRACE);
            }
            Ending::Kill => {}
        }
        run.kill();
        run.wait();
        Ok(())
    }

    fn allow(&self, grant: &Grant) -> Result<(), Error> {
        let (first, state) = (&self.0.first, &mut *self.0.state()?);
        for item in &grant.items {
            if let Some(request) = state.allowed.widen(item, &state.request, first)? {
                let job = self.0.resolve(&request)?;
                item.check_path(&job)?;
                // A grant that the backend refuses would otherwise fail every later command.
                Selection::new(&request)?.choose(&job, |it| it.backend.probe(&job))?;
                (state.request, state.job) = (request, Arc::new(job));
            }
            state.allowed.add(item);
        }
        Ok(())
    }

    fn checkpoint(&self) -> Result<String, Error> {
        let (_guard, request) = (FileSizeGuard::hold(), self.0.state()?.request.clone());
        // The host may have gained a path that the policy denies.
        let (job, mut findings) = (self.0.resolve(&request)?, Vec::new());
        let taken = Tracker::new(None).checkpoint(&job, &mut findings);
        for finding in findings {
            if let Finding::Notice(line) = finding {
                self.0.observer.tell_user(&line);
            }
        }
        taken
    }

    fn changes(&self) -> Result<Whereabouts, Error> {
        Whereabouts::of(&self.0.state()?.job)
    }

    fn info(&self) -> Result<SessionInfo, Error> {
        let state = self.0.state()?;
        let describe = |(id, (program, _)): (&u64, &(String, _))| CommandInfo {
            id: *id,
            program: program.clone(),
            has_ended: false,
        };
        let commands = state.live.iter().map(describe).collect();
        let Shared { first, backend, started, .. } = &*self.0;
        Ok(SessionInfo::new(first, backend, *started, &state.allowed, commands))
    }

    fn stop(&self) -> Result<Vec<String>, Error> {
        let mut state = lock(&self.0.state);
        let (_directories, live) = (state.directories.take(), std::mem::take(&mut state.live));
        drop(state);
        live.values().for_each(|(_, run)| run.kill());
        live.values().for_each(|(_, run)| drop(run.wait()));
        Ok(Vec::new())
    }
}

impl Held for Launches {
    fn has_ended(&self) -> bool {
        self.0.state().is_err()
    }

    fn has_running_command(&self) -> bool {
        !lock(&self.0.state).live.is_empty()
    }

    fn last_command_ended(&self) -> Instant {
        lock(&self.0.state).last_ended
    }
}
