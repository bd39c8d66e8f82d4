//! Answers one client of a named session, one call at a time.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::holder::Holder;
use super::wire::{self, Call, Reply, VERSION};
use crate::contract::Terminal;
use crate::run::pump::StillOpen;
use crate::run::session::driver::{Finish, Running, Start};
use crate::run::session::request::Spec;
use crate::run::session::{Ending, Grant, SessionInfo, SessionRequest};
use crate::sys::thread::lock;
use crate::{Error, Observer, Termination};

/// A client that has gone is noticed only after its wait for a log.
const MAX_LOG_WAIT: Duration = Duration::from_secs(10);

/// Returns when the client has gone.
pub(super) fn client(holder: &Holder, socket: UnixStream) -> io::Result<()> {
    let (session, socket) = (&*holder.session, Arc::new(socket));
    let limits = session.limits(&SessionRequest::shell(None).spec).unwrap_or_default();
    // The limits are no secret.
    wire::send(&socket, &Reply::Hello(VERSION, serde_json::to_value(limits)?), &[])?;
    let admitted = holder.peers.admit(&socket);
    loop {
        let (call, fds) = wire::receive(&socket)?;
        if let Err(error) = admitted {
            return wire::send(&socket, &Reply::from(error), &[]);
        }
        let _in_use = holder.in_use(!matches!(call, Call::Info));
        let reply = match call {
            // These come too late for their command.
            Call::Signal(_) | Call::Kill | Call::KeepOutput(_) => continue,
            Call::Start(spec, on_demand) => match run(holder, &socket, &spec, on_demand, fds)? {
                Ok(()) => continue,
                Err(error) => Err(error),
            },
            Call::OpenTerminal => match session.open_terminal() {
                Ok(master) => {
                    wire::send(&socket, &Reply::Done, &[master.as_fd()])?;
                    continue;
                }
                Err(error) => Err(error),
            },
            Call::Limits(spec) => session.limits(&spec).map(Reply::Limits),
            Call::Detach(spec) => session.detach(&spec).map(Reply::Started),
            Call::Log { id, from, wait } => {
                session.log(id, from, wait.min(MAX_LOG_WAIT)).map(|it| Reply::Log(it.into()))
            }
            Call::End(id, how) => session.end(id, how).map(|()| Reply::Done),
            Call::Allow { items } => session.allow(&Grant { items }).map(|()| Reply::Done),
            Call::Checkpoint => session.checkpoint().map(Reply::Checkpoint),
            Call::Changes => session.changes().map(Reply::Changes),
            Call::Info => session
                .info()
                .map(|it| Reply::Info(SessionInfo { name: Some(holder.name.clone()), ..it })),
            Call::Stop => holder.stop().map(Reply::Lines),
        };
        wire::send(&socket, &reply.unwrap_or_else(Reply::from), &[])?;
    }
}

/// Runs a command to its end. The inner error says why it did not start.
fn run(
    holder: &Holder,
    socket: &Arc<UnixStream>,
    spec: &Spec,
    on_demand: Option<bool>,
    fds: Vec<OwnedFd>,
) -> io::Result<Result<(), Error>> {
    let mut files: Vec<File> = fds.into_iter().map(Into::into).collect();
    let terminal = on_demand.and_then(|on_demand| {
        Some(Terminal { device: files.pop()?, path: Default::default(), on_demand })
    });
    let Ok(streams) = <[File; 3]>::try_from(files) else {
        return Ok(Err(Error::setup("take the command's streams", rustix::io::Errno::MFILE)));
    };
    let events = Events(Arc::new(Mutex::new(Some(socket.clone()))));
    let observer = events.observer();
    let started = holder.session.start(Start {
        spec,
        streams: &streams,
        terminal: terminal.as_ref(),
        observer: &observer,
    });
    drop((streams, terminal));
    let running = match started {
        Ok(running) => running,
        Err(error) => {
            events.close();
            return Ok(Err(error));
        }
    };
    events.send(&Reply::Started(running.id()), true);
    supervise(&*running, socket, &observer);
    let Finish { mut report, keep_output } = running.finish();
    events.close();
    observer.complete(&mut report);
    let sent = wire::send(socket, &Reply::Ended(report.into(), keep_output.is_some()), &[]);
    let Some(keep_output) = keep_output else { return sent.map(Ok) };
    // The command may have ended only because its client died, and took the pipes along.
    let kill = |_: &io::Error| drop(holder.session.end(running.id(), Ending::Kill));
    keep_output(sent.and_then(|()| receive_streams(socket)).inspect_err(kill)?);
    Ok(Ok(()))
}

fn receive_streams(socket: &UnixStream) -> io::Result<StillOpen> {
    loop {
        if let (Call::KeepOutput(streams), fds) = wire::receive(socket)? {
            return Ok(streams.into_iter().zip(fds.into_iter().map(Into::into)).collect());
        }
    }
}

/// Waits for the command, and passes on what its client asks. A client that dies takes it along.
fn supervise(running: &dyn Running, socket: &UnixStream, observer: &Observer) {
    let mut client = Some(socket);
    loop {
        let (command, timeout) = running.readiness();
        let fds = [command].into_iter().chain(client.map(AsFd::as_fd));
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let _ = poll(&mut fds, timeout.and_then(|it| Timespec::try_from(it).ok()).as_ref());
        if !matches!(running.wait(Some(Duration::ZERO)), Ok(None)) {
            return;
        }
        if fds.get(1).is_some_and(|it| !it.revents().is_empty()) {
            match wire::receive(socket) {
                Ok((Call::Signal(signal), _)) => drop(running.signal(signal)),
                other => {
                    client = client.filter(|_| other.is_ok());
                    observer.set_termination(Termination::Cancelled);
                    running.kill();
                }
            }
        }
    }
}

/// Sends a command's events to its client, from any thread, until it is closed.
#[derive(Clone)]
struct Events(Arc<Mutex<Option<Arc<UnixStream>>>>);

impl Events {
    fn observer(&self) -> Observer {
        let [denials, notices, stops] = [self.clone(), self.clone(), self.clone()];
        let observer = Observer::new(
            Some(Arc::new(move |denial| denials.send(&Reply::Denial(denial.clone()), false))),
            Some(Arc::new(move |line| notices.send(&Reply::Notice(line.into()), false))),
        );
        observer.on_stop(move |signal| stops.send(&Reply::Stopped(signal), false));
        observer
    }

    /// A client that is stopped must not hold up the threads that enforce the policy, so an event that
    /// is not `needed` is dropped if the socket is full. The report still has it.
    fn send(&self, event: &Reply, needed: bool) {
        if let Some(socket) = &*lock(&self.0)
            && (needed
                || poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(&Timespec::default()))
                    == Ok(1))
        {
            drop(wire::send(socket, event, &[]));
        }
    }

    fn close(&self) {
        *lock(&self.0) = None;
    }
}
