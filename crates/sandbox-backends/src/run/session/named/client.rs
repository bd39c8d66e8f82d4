//! The way to a named session from another process.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::sockets::Sockets;
use super::wire::{self, Call, Reply, VERSION};
use crate::model::CommandLimits;
use crate::run::session::driver::{self, Finish, Running, Start, Starter};
use crate::run::session::request::Spec;
use crate::run::session::{Ending, Grant, Link, Log, SessionInfo, SessionRequest};
use crate::sys::thread::lock;
use crate::workspace::Whereabouts;
use crate::{Child, Error, ErrorKind, Exit, Observer, Process, Report, Signal, Termination};

const MAX_IDLE_CONNECTIONS: usize = 4;

pub(super) struct Client {
    pool: Arc<Pool>,
    /// The limits of a command that sets none.
    limits: CommandLimits,
}

/// A connection serves one call at a time.
struct Pool {
    sockets: Arc<Sockets>,
    name: String,
    /// The holder's process id. A later session may take the same name.
    holder: i32,
    idle: Mutex<Vec<UnixStream>>,
}

/// Dropping a connection in the middle of a call closes it, which kills its command.
struct Connection {
    pool: Arc<Pool>,
    socket: Option<UnixStream>,
    is_between_calls: AtomicBool,
    sending: Mutex<()>,
}

impl Client {
    pub fn connect(
        sockets: Arc<Sockets>,
        name: &str,
        timeout: Option<Duration>,
    ) -> Result<Arc<Self>, Error> {
        let (socket, holder, limits) = greet(&sockets, name, timeout)?;
        let pool = Pool { sockets, name: name.into(), holder, idle: Mutex::new(vec![socket]) };
        Ok(Arc::new(Self { pool: Arc::new(pool), limits }))
    }

    fn connection(&self) -> Result<Connection, Error> {
        let (pool, idle) = (self.pool.clone(), lock(&self.pool.idle).pop());
        let socket = match idle {
            Some(socket) => socket,
            None => match greet(&pool.sockets, &pool.name, None)? {
                (socket, holder, _) if holder == pool.holder => socket,
                _ => return Err(ended(&pool.name)),
            },
        };
        Ok(Connection {
            pool,
            socket: Some(socket),
            is_between_calls: false.into(),
            sending: Mutex::default(),
        })
    }

    /// Makes a call that has one reply, from which `read` takes the result.
    fn call<T>(
        &self,
        call: &Call,
        read: impl FnOnce(Reply, Vec<OwnedFd>) -> Option<T>,
    ) -> Result<T, Error> {
        let connection = self.connection()?;
        connection.send(call, &[])?;
        let (reply, fds) = connection.receive()?;
        connection.finish_call();
        read(reply, fds)
            .ok_or_else(|| Error::setup("read the session's reply", io::ErrorKind::InvalidData))
    }

    fn call_for_nothing(&self, call: &Call) -> Result<(), Error> {
        self.call(call, |_, _| Some(()))
    }
}

fn greet(
    sockets: &Sockets,
    name: &str,
    timeout: Option<Duration>,
) -> Result<(UnixStream, i32, CommandLimits), Error> {
    let socket = sockets.connect(name).map_err(|error| super::cannot_connect(name, error))?;
    let holder = crate::sys::peer::pid(&socket).unwrap_or(0);
    if timeout.is_some() {
        socket.set_read_timeout(timeout).map_err(|error| cut_off(name, error))?;
    }
    let limits = match wire::receive(&socket).map_err(|error| cut_off(name, error))?.0 {
        Reply::Hello(VERSION, limits) => serde_json::from_value(limits).ok(),
        _ => None,
    };
    let other_version = || {
        let message =
            format!("the session {name} was started by another version; `kill {holder}` stops it");
        Error::new(ErrorKind::Unavailable, message)
    };
    Ok((socket, holder, limits.ok_or_else(other_version)?))
}

fn ended(name: &str) -> Error {
    let message =
        format!("the session {name} has ended: the process that held it is gone; start a new one");
    Error::new(ErrorKind::SessionEnded, message)
}

fn cut_off(name: &str, cause: io::Error) -> Error {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match cause.kind() {
        BrokenPipe | ConnectionReset | UnexpectedEof => ended(name),
        _ => Error::setup(format!("talk to the session {name}"), cause),
    }
}

impl Connection {
    fn socket(&self) -> &UnixStream {
        self.socket.as_ref().expect("only `drop` takes it")
    }

    fn send(&self, call: &Call, fds: &[BorrowedFd<'_>]) -> Result<(), Error> {
        let _sending = lock(&self.sending);
        wire::send(self.socket(), call, fds).map_err(|error| cut_off(&self.pool.name, error))
    }

    fn receive(&self) -> Result<(Reply, Vec<OwnedFd>), Error> {
        match wire::receive(self.socket()).map_err(|error| cut_off(&self.pool.name, error))? {
            (Reply::Failed(mut error, backend), _) => {
                error.backend = backend;
                Err(error)
            }
            received => Ok(received),
        }
    }

    /// Passes an event on to `observer`, and returns any other reply.
    fn receive_event(&self, observer: &Observer) -> Result<Option<Reply>, Error> {
        match self.receive()?.0 {
            Reply::Notice(line) => observer.tell_user(&line),
            Reply::Denial(denial) => observer.tell_of_denial(&denial),
            Reply::Stopped(signal) => observer.stopped(signal),
            other => return Ok(Some(other)),
        }
        Ok(None)
    }

    fn finish_call(&self) {
        self.is_between_calls.store(true, Ordering::Relaxed);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut idle = lock(&self.pool.idle);
        if *self.is_between_calls.get_mut() && idle.len() < MAX_IDLE_CONNECTIONS {
            idle.extend(self.socket.take());
        }
    }
}

/// Makes a call, and returns the value in its reply, which must be of this variant.
macro_rules! call_for {
    ($client:expr, $call:expr, $variant:path) => {
        $client.call(&$call, |reply, _| if let $variant(it) = reply { Some(it) } else { None })
    };
}

impl Link for Client {
    fn spawn(&self, request: &SessionRequest, waits: bool) -> Result<Child, Error> {
        driver::spawn(self, request, self.limits(&request.spec)?, request.needs_relay(), waits)
    }

    fn limits(&self, spec: &Spec) -> Result<CommandLimits, Error> {
        if !spec.sets_limits() {
            return Ok(if spec.is_file_call() { CommandLimits::default() } else { self.limits });
        }
        call_for!(self, Call::Limits(spec.clone()), Reply::Limits)
    }

    fn detach(&self, spec: &Spec) -> Result<u64, Error> {
        call_for!(self, Call::Detach(spec.clone()), Reply::Started)
    }

    fn log(&self, id: u64, from: u64, wait: Duration) -> Result<Log, Error> {
        call_for!(self, Call::Log { id, from, wait }, Reply::Log).map(|log| *log)
    }

    fn end(&self, id: u64, how: Ending) -> Result<(), Error> {
        self.call_for_nothing(&Call::End(id, how))
    }

    fn allow(&self, grant: &Grant) -> Result<(), Error> {
        self.call_for_nothing(&Call::Allow { items: grant.items.clone() })
    }

    fn checkpoint(&self) -> Result<String, Error> {
        call_for!(self, Call::Checkpoint, Reply::Checkpoint)
    }

    fn changes(&self) -> Result<Whereabouts, Error> {
        call_for!(self, Call::Changes, Reply::Changes)
    }

    fn info(&self) -> Result<SessionInfo, Error> {
        call_for!(self, Call::Info, Reply::Info)
    }

    fn stop(&self) -> Result<Vec<String>, Error> {
        let connection = self.connection()?;
        connection.send(&Call::Stop, &[])?;
        let lines =
            if let Reply::Lines(lines) = connection.receive()?.0 { lines } else { Vec::new() };
        // The connection ends when the holder exits.
        while connection.receive().is_ok() {}
        Ok(lines)
    }
}

impl Starter for Client {
    fn open_terminal(&self) -> Result<File, Error> {
        self.call(&Call::OpenTerminal, |_, mut fds| fds.pop().map(Into::into))
    }

    fn start(&self, start: Start<'_>) -> Result<Arc<dyn Running>, Error> {
        let Start { spec, streams, terminal, observer } = start;
        let fds: Vec<_> =
            streams.iter().chain(terminal.map(|it| &it.device)).map(AsFd::as_fd).collect();
        let connection = Arc::new(self.connection()?);
        connection.send(&Call::Start(spec.clone(), terminal.map(|it| it.on_demand)), &fds)?;
        loop {
            if let Some(Reply::Started(id)) = connection.receive_event(observer)? {
                let (observer, began) = (observer.clone(), Instant::now());
                return Ok(Arc::new(Command {
                    id,
                    connection,
                    observer,
                    began,
                    ended: Mutex::default(),
                }));
            }
        }
    }
}

/// The holder keeps the command's time, and makes its report.
struct Command {
    id: u64,
    connection: Arc<Connection>,
    observer: Observer,
    began: Instant,
    /// The report, and whether the holder waits for the streams.
    ended: Mutex<Option<Result<(Report, bool), Error>>>,
}

impl Process for Command {
    /// This blocks until the next message, so it is called only when there is one.
    fn wait(&self, _: Option<Duration>) -> io::Result<Option<Exit>> {
        let ended = match self.connection.receive_event(&self.observer) {
            Ok(Some(Reply::Ended(report, has_leftovers))) => Ok((*report, has_leftovers)),
            Ok(_) => return Ok(None),
            Err(error) => Err(error),
        };
        *lock(&self.ended) = Some(ended);
        Ok(Some(Exit::default()))
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        // If the holder is gone, so is the command.
        drop(self.connection.send(&Call::Signal(signal), &[]));
        Ok(())
    }

    fn kill(&self) {
        drop(self.connection.send(&Call::Kill, &[]));
    }
}

impl Running for Command {
    fn id(&self) -> u64 {
        self.id
    }

    fn readiness(&self) -> (BorrowedFd<'_>, Option<Duration>) {
        (self.connection.socket().as_fd(), None)
    }

    fn finish(&self) -> Finish {
        let connection = self.connection.clone();
        match lock(&self.ended).take().unwrap_or_else(|| Err(ended(&connection.pool.name))) {
            Ok((mut report, has_leftovers)) => {
                self.observer.absorb(&mut report);
                if !has_leftovers {
                    connection.finish_call();
                    return Finish { report, keep_output: None };
                }
                let keep_output = move |streams: crate::run::pump::StillOpen| {
                    let (indices, fds): (_, Vec<_>) =
                        streams.iter().map(|(index, it)| (*index, it.as_fd())).unzip();
                    if connection.send(&Call::KeepOutput(indices), &fds).is_ok() {
                        connection.finish_call();
                    }
                };
                Finish { report, keep_output: Some(Box::new(keep_output)) }
            }
            Err(error) => {
                let mut report = Report::of_exit(&Exit::default(), self.began.elapsed());
                (report.termination, report.command_id, report.error) =
                    (Termination::Cancelled, Some(self.id), Some(error));
                Finish { report, keep_output: None }
            }
        }
    }
}
