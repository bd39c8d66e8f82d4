//! A command that runs on the far side. Its output is relayed, and its timeout is enforced here too.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use sandbox_protocol::messages::{self, Event, Exit as FarExit, Stream};

use super::Shared;
use super::input::Input;
use super::untrusted::EventLimiter;
use crate::contract::transport::Explanation;
use crate::run::session::driver::{Finish, Running, Start};
use crate::run::session::stopped;
use crate::run::supervise::KILL_GRACE;
use crate::sys::descriptor::write_all;
use crate::sys::thread::{self, lock};
use crate::{Error, Exit, Observer, Process, Report, Signal, Termination};

/// How long past its timeout the far side has to end a command by itself.
const TIMEOUT_GRACE: Duration = KILL_GRACE.saturating_add(Duration::from_millis(500));
/// How long it then has to report a command that was killed, before the connection is cut.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) type Outcome = Result<Report, Explanation>;

pub(super) struct Command {
    /// The threads share only this, because the driver waits for the last reference to the command.
    pub relay: Arc<Relay>,
    syncs: bool,
    started: Instant,
    /// It is closed when the command has ended, which stops the thread that reads its input.
    running: Mutex<Option<PipeWriter>>,
}

pub(super) struct Relay {
    remote: Weak<Shared>,
    /// A file call has none.
    process: Option<sandbox_protocol::Process>,
    observer: Observer,
    pub stopped: PipeReader,
    /// With both ends held here, a write raises no `SIGPIPE`.
    wake: (PipeReader, PipeWriter),
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    outcome: Option<Outcome>,
    is_killed: bool,
    /// When to kill it or, once it is killed, when to stop waiting.
    deadline: Option<Instant>,
    /// The command keeps the connection alive until it is finished.
    remote: Option<Arc<Shared>>,
}

impl Command {
    pub fn new(
        remote: &Arc<Shared>,
        start: Start<'_>,
        process: Option<sandbox_protocol::Process>,
        timeout: Option<Duration>,
    ) -> Result<Arc<Self>, Error> {
        let failed = |cause| Error::setup("make a pipe", cause);
        let ((stopped, running), wake) = (io::pipe().map_err(failed)?, io::pipe().map_err(failed)?);
        rustix::io::ioctl_fionbio(&wake.0, true).map_err(|it| failed(it.into()))?;
        let started = Instant::now();
        let deadline = timeout.and_then(|it| started.checked_add(it.saturating_add(TIMEOUT_GRACE)));
        let state =
            Mutex::new(State { deadline, remote: Some(remote.clone()), ..State::default() });
        let observer = start.observer.clone();
        let relay =
            Relay { remote: Arc::downgrade(remote), process, observer, stopped, wake, state };
        let (syncs, running) = (remote.syncs_around(start.spec), Mutex::new(Some(running)));
        Ok(Arc::new(Self { relay: relay.into(), syncs, started, running }))
    }

    /// Starts the threads that carry its streams.
    pub fn relay(&self, input: Input, outputs: [File; 2]) -> io::Result<()> {
        let (reader, writer) = (self.relay.clone(), self.relay.clone());
        let is_open = input.is_open();
        let send = move || {
            let sent =
                reader.process.as_ref().map_or(Ok(()), |it| input.relay(it, &reader.stopped));
            // Input that was cut short must not look complete.
            sent.unwrap_or_else(|error| {
                reader.abort(format!("cannot read the command's input: {error}"))
            });
        };
        if is_open {
            thread::spawn("sandbox-input", send)?;
        }
        thread::spawn("sandbox-output", move || writer.receive(outputs.map(Some))).map(drop)
    }
}

impl Drop for Command {
    fn drop(&mut self) {
        self.relay.kill();
        drop(lock(&self.relay.state).remote.take());
    }
}

impl Relay {
    pub fn end(&self, outcome: Outcome) {
        lock(&self.state).outcome.get_or_insert(outcome);
        drop((&self.wake.1).write(&[0]));
    }

    fn abort(&self, why: String) {
        self.observer.notice(why);
        self.observer.set_termination(Termination::Cancelled);
        self.kill();
    }

    fn kill(&self) {
        let mut state = lock(&self.state);
        if state.outcome.is_some() || std::mem::replace(&mut state.is_killed, true) {
            return;
        }
        state.deadline = Some(Instant::now() + KILL_TIMEOUT);
        drop(state);
        match &self.process {
            Some(process) => {
                process.signal_without_waiting(messages::Signal::Kill);
                drop((&self.wake.1).write(&[0]));
            }
            None => self.end(Ok(Report::new(Termination::Cancelled))),
        }
    }

    /// Writes the command's output until its exit. A stream is `None` once it has no reader.
    fn receive(&self, mut outputs: [Option<File>; 2]) {
        let (Some(process), limiter) = (&self.process, EventLimiter::default()) else { return };
        let index = |stream| usize::from(stream == Stream::Stderr);
        let ending = loop {
            match process.next_event() {
                Ok(Event::Output(it)) => {
                    let output = &mut outputs[index(it.stream)];
                    if let Some(Err(error)) = output.as_ref().map(|file| write_all(file, &it.data))
                    {
                        *output = None;
                        match error.kind() {
                            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
                                process.close_output(it.stream)
                            }
                            _ => self.abort(format!("cannot write the command's output: {error}")),
                        }
                    }
                }
                Ok(Event::StreamEnd(it)) => {
                    let is_wanted =
                        outputs[index(it.stream)].take().is_some() && !lock(&self.state).is_killed;
                    if it.aborted && is_wanted {
                        self.abort("the far side did not send all of the command's output".into());
                    }
                }
                Ok(Event::Exit(exit)) => break Ok(exit),
                Ok(event) => self
                    .remote
                    .upgrade()
                    .iter()
                    .for_each(|it| limiter.pass_on(&event, it, &self.observer)),
                Err(error) => break Err(error),
            }
        };
        drop(outputs);
        self.conclude(ending);
    }

    fn conclude(&self, ending: Result<FarExit, sandbox_protocol::Error>) {
        let Some(remote) = self.remote.upgrade() else { return };
        let outcome = match ending {
            Ok(exit) => remote
                .report(exit.report.as_str())
                .map_err(|error| Explanation { error, termination: None }),
            Err(error) => Err(remote.connection.explain(&error)),
        };
        drop(remote);
        self.end(outcome);
    }

    /// Acts on a deadline that has passed.
    fn enforce_deadline(&self) {
        let mut state = lock(&self.state);
        if state.outcome.is_some() || state.deadline.take_if(|it| *it <= Instant::now()).is_none() {
            return;
        }
        let is_killed = state.is_killed;
        drop(state);
        let Some((process, remote)) = self.process.as_ref().zip(self.remote.upgrade()) else {
            return;
        };
        if !is_killed {
            self.observer.set_termination(Termination::TimedOut);
            return self.kill();
        }
        // The exit may have come, and wait behind output that nobody reads.
        let ending = process.try_wait().unwrap_or_else(|| {
            remote.connection.cut("it did not end a command that it was told to kill");
            Err(sandbox_protocol::Error::new(sandbox_protocol::ErrorKind::Disconnected, ""))
        });
        self.conclude(ending);
    }
}

impl Process for Command {
    fn wait(&self, timeout: Option<Duration>) -> io::Result<Option<Exit>> {
        let (wake, due) = self.readiness();
        let timeout =
            [timeout, due].into_iter().flatten().min().and_then(|it| Timespec::try_from(it).ok());
        let _ = poll(&mut [PollFd::new(&wake, PollFlags::IN)], timeout.as_ref());
        let _ = rustix::io::read(wake, &mut [0; 16]);
        self.relay.enforce_deadline();
        Ok(lock(&self.relay.state).outcome.as_ref().map(|_| Exit::default()))
    }

    fn signal(&self, signal: Signal) -> io::Result<()> {
        // This process would stop too, and its heartbeats with it.
        if signal == Signal::Suspend && self.relay.remote.upgrade().is_some_and(|it| it.is_run) {
            self.relay.observer.tell_user("a command on another machine cannot be suspended");
        } else if let Some(process) = &self.relay.process {
            process.signal_without_waiting(far_signal(signal));
        }
        Ok(())
    }

    fn kill(&self) {
        self.relay.kill();
    }
}

impl Running for Command {
    fn id(&self) -> u64 {
        self.relay.process.as_ref().and_then(|it| it.command_id()).unwrap_or_default()
    }

    fn readiness(&self) -> (BorrowedFd<'_>, Option<Duration>) {
        let state = lock(&self.relay.state);
        let due = state.deadline.map(|it| it.saturating_duration_since(Instant::now()));
        (
            self.relay.wake.0.as_fd(),
            if state.outcome.is_some() { Some(Duration::ZERO) } else { due },
        )
    }

    fn finish(&self) -> Finish {
        drop(lock(&self.running).take());
        let (observer, mut state) = (&self.relay.observer, lock(&self.relay.state));
        let (outcome, remote) = (state.outcome.clone(), state.remote.take());
        drop(state);
        let is_lost = !matches!(outcome, Some(Ok(_)));
        let mut report = match outcome {
            Some(Ok(report)) => report,
            Some(Err(explanation)) => self.report_loss(explanation, remote.as_deref()),
            None => Report::new(Termination::Cancelled),
        };
        observer.absorb(&mut report);
        let Some(remote) = remote else { return Finish { report, keep_output: None } };
        let mut shared = lock(&remote.state);
        shared.last_ended = Instant::now();
        shared.file_call.take_if(|_| self.relay.process.is_none());
        drop(shared);

        let ended = if remote.is_run {
            report.command_id = None;
            remote.notices.iter().for_each(|line| observer.warn(line.clone()));
            remote.shut_down(is_lost, &mut report, observer)
        } else if self.syncs && !is_lost {
            remote.pull(&mut report, observer)
        } else {
            Ok(())
        };
        report.error = report.error.take().or(ended.err());
        Finish { report, keep_output: None }
    }
}

impl Command {
    fn report_loss(
        &self,
        Explanation { mut error, termination }: Explanation,
        remote: Option<&Shared>,
    ) -> Report {
        let observer = &self.relay.observer;
        let mut report = Report::of_exit(&Exit::default(), self.started.elapsed());
        report.termination = termination.unwrap_or(Termination::Cancelled);
        if remote.is_some_and(|it| it.workspace.is_some() && it.connection.is_lost())
            && error != stopped()
        {
            error = Error::new(error.kind(), format!("{error}. The changes did not come back"));
        }
        remote.iter().for_each(|it| it.transport.adjust_report(&mut report));
        // A limit that was reached is the ending, and the loss only its consequence.
        match termination.or(observer.reason().filter(|it| *it != Termination::Cancelled)) {
            Some(_) => observer.notice(error.to_string()),
            None => report.error = Some(error),
        }
        report
    }
}

pub(super) fn far_signal(signal: Signal) -> messages::Signal {
    match signal {
        Signal::Hangup => messages::Signal::Hangup,
        Signal::Interrupt => messages::Signal::Interrupt,
        Signal::Quit => messages::Signal::Quit,
        Signal::Terminate => messages::Signal::Terminate,
        Signal::User1 => messages::Signal::User1,
        Signal::User2 => messages::Signal::User2,
        Signal::Suspend => messages::Signal::Suspend,
        Signal::Continue => messages::Signal::Continue,
    }
}
