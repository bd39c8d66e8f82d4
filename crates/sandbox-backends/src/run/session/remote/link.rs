//! The calls of a session that is on another machine, and its end.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sandbox_policy::printable;
use sandbox_protocol::messages::{
    self, SessionAllow, SessionCheckpoint, SessionDescribe, SessionDetach, SessionKill, SessionLog,
    SessionStop,
};

use super::command::far_signal;
use super::untrusted::parse_with;
use super::{Remote, SESSION, Shared, invalid, start};
use crate::model::CommandLimits;
use crate::run::session::grant::Item;
use crate::run::session::request::Spec;
use crate::run::session::{
    Ending, Grant, Held, Link, Log, LogChunk, LogStream, SessionInfo, SessionRequest, driver,
    stopped,
};
use crate::sys::thread::lock;
use crate::workspace::Whereabouts;
use crate::{Child, Error, Observer, Report, Termination};

/// The far side waits no longer for a log.
const MAX_LOG_WAIT: Duration = Duration::from_secs(60);
const MAX_LAST_NOTICES: usize = 100;

impl Link for Remote {
    fn spawn(&self, request: &SessionRequest, waits: bool) -> Result<Child, Error> {
        let limits = self.limits(&request.spec)?;
        driver::spawn(
            self,
            &start::with_tail(request, &limits),
            limits,
            request.needs_relay(),
            waits,
        )
    }

    fn limits(&self, spec: &Spec) -> Result<CommandLimits, Error> {
        self.0.limits(spec)
    }

    fn detach(&self, spec: &Spec) -> Result<u64, Error> {
        let started = self.0.connection.call(&SessionDetach::new(SESSION, self.0.command(spec)))?;
        Ok(started.command_id.unwrap_or_default())
    }

    fn log(&self, id: u64, from: u64, wait: Duration) -> Result<Log, Error> {
        let (remote, began) = (&self.0, Instant::now());
        let log = loop {
            let left = wait.saturating_sub(began.elapsed());
            let request = SessionLog::new(SESSION, id)
                .from(from)
                .wait_ms(left.min(MAX_LOG_WAIT).as_millis() as u64);
            let answer = remote.connection.wait_for(&remote.connection.send(&request)?, false);
            let log = answer.map_err(|it| remote.connection.explain(&it).error)?;
            if left <= MAX_LOG_WAIT || !log.is_running || !log.chunks.is_empty() {
                break log;
            }
        };
        let chunk = |it: messages::LogChunk| match it.stream {
            messages::LogStream::Stdout => LogChunk { stream: LogStream::Stdout, bytes: it.data.0 },
            messages::LogStream::Stderr => LogChunk { stream: LogStream::Stderr, bytes: it.data.0 },
            _ => {
                let text = String::from_utf8_lossy(&it.data);
                let lines: String = text.lines().map(|it| remote.line(it) + "\n").collect();
                LogChunk { stream: LogStream::Notice, bytes: lines.into() }
            }
        };
        Ok(Log {
            report: log.report.map(|it| remote.report(it.as_str())).transpose()?,
            chunks: log.chunks.into_iter().map(chunk).collect(),
            dropped: log.dropped,
            next: log.next,
            is_running: log.is_running,
        })
    }

    fn end(&self, id: u64, how: Ending) -> Result<(), Error> {
        let mut request = SessionKill::new(SESSION, id);
        request.signal = match how {
            Ending::Signal(signal) => Some(far_signal(signal)),
            Ending::Terminate => None,
            Ending::Kill => Some(messages::Signal::Kill),
        };
        self.0.connection.call(&request).map(drop)
    }

    fn allow(&self, grant: &Grant) -> Result<(), Error> {
        let remote = &self.0;
        for item in &grant.items {
            let (request, path) =
                (SessionAllow::new(SESSION), item.path().map(|it| remote.paths.in_policy(it.0)));
            let request = match item {
                Item::Host(rule) => request.allow_host([rule.to_string()]),
                Item::Publish(port) => request.publish([*port]),
                Item::Read(_) => request.read(Vec::from_iter(path.iter().map(Into::into))),
                Item::Write(_) => request.write(Vec::from_iter(path.iter().map(Into::into))),
                Item::Secret(..) => {
                    return Err(item.refusal("a session on another machine has no secrets"));
                }
            };
            let widen =
                |state: &super::State| item.widen(&state.request.policy, !state.has_allowed_host);
            widen(&lock(&remote.state))?;
            if let Item::Host(rule) = item {
                remote.transport.check_later_host(rule).map_err(|why| item.refusal(why))?;
            }
            remote.connection.call(&request)?;
            let mut state = lock(&remote.state);
            state.request.policy = widen(&state)?;
            state.has_allowed_host |= matches!(item, Item::Host(_));
            drop(state);
            // A path that was hidden until now has only a placeholder over there. A push alone would
            // overwrite the far side's changes to each file that has changed here too.
            if path.is_some_and(|it| it.is_relative() && !it.starts_with("~")) {
                remote.exchange_changes()?;
            }
        }
        Ok(())
    }

    fn checkpoint(&self) -> Result<String, Error> {
        let Some(workspace) = &self.0.workspace else {
            return Ok(printable(
                self.0.connection.call(&SessionCheckpoint::new(SESSION))?.checkpoint,
            ));
        };
        self.0.exchange_changes()?;
        self.0.observer.with_findings(|it| lock(workspace).exchange.checkpoint(it))
    }

    fn changes(&self) -> Result<Whereabouts, Error> {
        let elsewhere =
            || invalid("the session has no workspace on this machine, and so no changes here");
        let workspace = self.0.workspace.as_ref().ok_or_else(elsewhere)?;
        self.0.exchange_changes()?;
        lock(workspace).exchange.whereabouts()
    }

    fn info(&self) -> Result<SessionInfo, Error> {
        let answer = self.0.connection.call(&SessionDescribe::new(SESSION))?;
        // Its workspace keeps the path that commands see.
        let info: SessionInfo = parse_with(answer.as_str(), &|text| printable(text))
            .map_err(|_| self.0.connection.broken("a session's description cannot be read"))?;
        let mut report = Report::new(Termination::Exited);
        report.backend = Some(info.backend.clone());
        self.0.transport.adjust_report(&mut report);
        let (backend, age_ms) =
            (report.backend.unwrap_or_default(), self.0.started.elapsed().as_millis() as u64);
        Ok(SessionInfo { pid: std::process::id(), backend, age_ms, name: None, ..info })
    }

    fn stop(&self) -> Result<Vec<String>, Error> {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let kept = lines.clone();
        let observer =
            Observer::new(None, Some(Arc::new(move |it: &str| lock(&kept).push(it.to_owned()))));
        let ended = self.0.shut_down(false, &mut Report::new(Termination::Exited), &observer);
        let lines = std::mem::take(&mut *lock(&lines));
        match ended {
            Ok(()) => Ok(lines),
            Err(error) => Err(Error::new(
                error.kind(),
                [vec![error.to_string()], lines].concat().join("\n  "),
            )),
        }
    }
}

impl Held for Remote {
    /// One whose connection is lost stays, so that the next call can say so.
    fn has_ended(&self) -> bool {
        lock(&self.0.state).is_stopped
    }

    fn has_running_command(&self) -> bool {
        self.info().is_ok_and(|info| info.commands.iter().any(|it| !it.has_ended))
    }

    fn last_command_ended(&self) -> Instant {
        lock(&self.0.state).last_ended
    }
}

impl Shared {
    fn exchange_changes(&self) -> Result<(), Error> {
        if lock(&self.state).is_stopped {
            return Err(stopped());
        }
        self.pull(&mut Report::new(Termination::Exited), &self.observer)?;
        self.push(&self.observer)
    }

    /// Ends the far side's processes, brings their changes back, and closes the connection.
    pub(super) fn shut_down(
        &self,
        is_lost: bool,
        report: &mut Report,
        observer: &Observer,
    ) -> Result<(), Error> {
        let _one_at_a_time = lock(&self.shutting_down);
        let mut state = lock(&self.state);
        let (was_stopped, has_session) =
            (std::mem::replace(&mut state.is_stopped, true), state.has_session);
        drop(state);
        let mut end = || {
            let last =
                has_session.then(|| self.connection.call(&SessionStop::new(SESSION))).transpose();
            let notices = last.iter().flatten().flat_map(|it| &it.notices).take(MAX_LAST_NOTICES);
            notices.for_each(|line| observer.notice(self.line(line)));
            self.pull(report, observer).and(last.map(drop))
        };
        let ended = if was_stopped || is_lost { Ok(()) } else { end() };
        self.connection.close(stopped());
        // This frees the policy's stage.
        self.workspace.iter().for_each(|it| lock(it).exchange.release());
        ended
    }
}
