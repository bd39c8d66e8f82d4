//! The `session/` methods.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sandbox_kit::policy::SecretValue;
use sandbox_kit::session::{Grant, LogStream};
use sandbox_kit::{Command, Session};
use sandbox_protocol::documents::{Report, SessionInfo};
use sandbox_protocol::messages::{
    self, Done, Log, LogChunk, Recorded, Request, SessionAllow, SessionCheckpoint, SessionConnect,
    SessionDescribe, SessionDetach, SessionKill, SessionLog, SessionStart, Sessions, Started,
    Stopped,
};

use super::errors::{self, of_kit};
use super::outbox::{Responder, Subject};
use super::workers::Guard;
use super::{Result, Server, options};

const MAX_LOG_WAIT: Duration = Duration::from_secs(60);

pub struct Entry {
    session: OnceLock<Result<Session>>,
    /// Whether this connection started it.
    is_owned: bool,
}

impl Entry {
    /// Waits for the start, so that a client need not.
    pub fn session(&self) -> Result<&Session> {
        self.session.wait().as_ref().map_err(Clone::clone)
    }

    fn release(&self, stops: bool) -> Result<Stopped> {
        let session = self.session()?;
        let notices = (stops || self.is_owned).then(|| session.stop()).transpose();
        Ok(Stopped::new(notices.map_err(of_kit)?.unwrap_or_default()))
    }
}

impl Server {
    pub(super) fn start_session(&'static self, request: SessionStart, reply: Responder) {
        self.add_session(request.session, true, reply, move |subject| {
            let mut command = options::apply(&request.sandbox, Command::new(""))?;
            if let Some(shell) = &request.shell {
                command.session_shell(shell.to_os_string()?);
            }
            let same = subject.clone();
            command.on_denial(move |denial| self.outbox.denial(&same, denial));
            command.on_notice(move |line| self.outbox.notice(&subject, line));
            sandbox_kit::internal::start_session(command).map_err(of_kit)
        });
    }

    pub(super) fn connect_session(&'static self, request: SessionConnect, reply: Responder) {
        self.add_session(request.session, false, reply, move |subject| {
            let mut session = Session::connect(&request.name).map_err(of_kit)?;
            session.on_notice(move |line| self.outbox.notice(&subject, line));
            Ok(session)
        });
    }

    fn add_session(
        &'static self,
        name: String,
        is_owned: bool,
        reply: Responder,
        make: impl FnOnce(Subject) -> Result<Session> + Send + 'static,
    ) {
        let entry = match self.sessions.insert(&name, Entry { session: OnceLock::new(), is_owned })
        {
            Ok(entry) => entry,
            Err(error) => return reply.fail(error),
        };
        let (subject, same) =
            (Subject { session: Some(name.clone()), process: None }, entry.clone());
        let free_if_failed = Guard::new(move || {
            if same.session.get_or_init(|| Err(errors::abandoned())).is_err() {
                self.sessions.free(&name, &same);
            }
        });
        self.workers.run(move || {
            drop(entry.session.set(make(subject)));
            drop(free_if_failed);
            reply.send(entry.session().map(|_| Done::new()));
        });
    }

    pub(super) fn in_session<R: Request + Send + 'static>(
        &'static self,
        entry: Result<Arc<Entry>>,
        request: R,
        reply: Responder,
        handler: fn(&Session, R) -> Result<R::Reply>,
    ) {
        self.workers.run(move || reply.send(entry.and_then(|it| handler(it.session()?, request))));
    }

    pub(super) fn release_session(&'static self, name: &str, stops: bool, reply: Responder) {
        match self.sessions.take(name) {
            Ok(entry) => self.workers.run(move || reply.send(entry.release(stops))),
            Err(error) => reply.fail(error),
        }
    }

    pub(super) fn close_sessions(&'static self) {
        for entry in self.sessions.close() {
            self.workers.run(move || {
                // There may be no client to tell any more.
                match entry.session().is_ok().then(|| entry.release(false)) {
                    Some(Ok(stopped)) => stopped.notices.iter().for_each(crate::console::message),
                    Some(Err(error)) => crate::console::message(error),
                    None => {}
                }
            });
        }
    }
}

pub fn list() -> Result<Sessions> {
    let sessions = Session::list().map_err(of_kit)?;
    Ok(Sessions::new(sessions.iter().map(SessionInfo::of).collect::<Result<Vec<_>>>()?))
}

pub fn describe(session: &Session, _: SessionDescribe) -> Result<SessionInfo> {
    SessionInfo::of(&session.info().map_err(of_kit)?)
}

pub fn allow(session: &Session, request: SessionAllow) -> Result<Done> {
    let mut grant = Grant::new();
    options::strings(&request.read)?.iter().for_each(|path| _ = grant.read(path));
    options::strings(&request.write)?.iter().for_each(|path| _ = grant.write(path));
    for rule in request.allow_host.iter().flatten() {
        grant
            .allow_host(rule.parse().map_err(|why| errors::invalid(format!("allow_host: {why}")))?);
    }
    request.publish.into_iter().flatten().for_each(|port| _ = grant.publish(port));
    for entry in request.secret.iter().flatten() {
        let mut parts = entry.0.splitn(2, |byte| *byte == b'=');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
        let refuse = |why| errors::invalid(format!("secret: a value {why}"));
        match parts.next().map(SecretValue::new).transpose().map_err(refuse)? {
            Some(value) => grant.secret_value(name, value),
            None => grant.secret(name),
        };
    }
    session.allow(&grant).map(|()| Done::new()).map_err(of_kit)
}

pub fn checkpoint(session: &Session, _: SessionCheckpoint) -> Result<Recorded> {
    session.checkpoint().map(Recorded::new).map_err(of_kit)
}

pub fn detach(session: &Session, request: SessionDetach) -> Result<Started> {
    let id =
        options::in_session(session, &request.command)?.detach().map_err(errors::not_started)?;
    Ok(Started::new().command_id(id))
}

pub fn log(session: &Session, request: SessionLog) -> Result<Log> {
    let wait = Duration::from_millis(request.wait_ms.unwrap_or(0)).min(MAX_LOG_WAIT);
    let log = session.log(request.command_id, request.from.unwrap_or(0), wait).map_err(of_kit)?;
    let chunks = log.chunks.into_iter().map(|chunk| {
        let stream = match chunk.stream {
            LogStream::Stdout => messages::LogStream::Stdout,
            LogStream::Stderr => messages::LogStream::Stderr,
            _ => messages::LogStream::Notice,
        };
        LogChunk::new(stream, chunk.bytes)
    });
    let mut reply = Log::new(chunks.collect::<Vec<_>>(), log.dropped, log.next, log.is_running);
    reply.report = log.report.as_ref().map(Report::of).transpose()?;
    Ok(reply)
}

pub fn kill(session: &Session, request: SessionKill) -> Result<Done> {
    let ended = match request.signal.map(options::signal).transpose()? {
        None => session.terminate(request.command_id),
        Some(None) => session.kill(request.command_id),
        Some(Some(signal)) => session.signal(request.command_id, signal),
    };
    ended.map(|()| Done::new()).map_err(of_kit)
}
