//! Runs one command of a session from its caller's side: relays its streams, signals and terminal, and
//! publishes its report.

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::SessionRequest;
use super::input::InputRelay;
use super::request::Spec;
use crate::contract::{Capabilities, Terminal};
use crate::model::{CommandLimits, Stream};
use crate::run::Handle;
use crate::run::foreground::{Foreground, Pty, Relay};
use crate::run::pump::{Pumps, StillOpen};
use crate::run::state::RunState;
use crate::run::streams::{Pipes, StreamPlan, Streams};
use crate::run::supervise::release;
use crate::sys::signals::{self, Caught, TERMINATION_SIGNALS};
use crate::sys::{descriptor, thread};
use crate::{Child, Error, Observer, Process, Report, Signal};

/// The side of a session that starts commands.
pub(super) trait Starter {
    /// Returns the master of a new PTY. A sandbox that has its own `/dev/pts` opens it inside, so that
    /// it has a name there.
    fn open_terminal(&self) -> Result<File, Error> {
        open_host_pty().map(|pty| pty.master)
    }

    fn start(&self, start: Start<'_>) -> Result<Arc<dyn Running>, Error>;
}

#[derive(Clone, Copy)]
pub(super) struct Start<'a> {
    pub spec: &'a Spec,
    pub streams: &'a [File; 3],
    pub terminal: Option<&'a Terminal>,
    pub observer: &'a Observer,
}

/// A command that has started. Its [`Process::wait`] returns an exit once the program has ended, and
/// never fails. [`finish`](Self::finish) must then be called.
pub(super) trait Running: Process {
    fn id(&self) -> u64;

    /// Returns what becomes readable when a wait has work, and how soon it has work otherwise.
    fn readiness(&self) -> (BorrowedFd<'_>, Option<Duration>);

    fn finish(&self) -> Finish;
}

pub(super) struct Finish {
    /// The command's observer has the rest.
    pub report: Report,
    /// If the command has left processes, this takes the streams that they still write to.
    pub keep_output: Option<Box<dyn FnOnce(StillOpen) + Send>>,
}

struct Driver {
    running: Arc<dyn Running>,
    state: Arc<RunState>,
    pumps: Pumps,
    input: Option<InputRelay>,
    foreground: Option<Relay>,
    signals: Option<Arc<Caught>>,
    /// The master of a foreground command's PTY, which must outlive the relay.
    master: Option<File>,
    deadline: Option<Instant>,
}

/// See [`Link::spawn`](super::Link::spawn). Without `relays`, output that needs no cap goes straight
/// to the caller's files.
pub(super) fn spawn(
    starter: &dyn Starter,
    request: &SessionRequest,
    limits: CommandLimits,
    relays: bool,
    waits: bool,
) -> Result<Child, Error> {
    let supervisor = (!waits)
        .then(|| thread::spawn_waiting("sandbox-run", Driver::supervise))
        .transpose()
        .map_err(|it| Error::setup("start a thread to supervise the command", it))?;
    let plan = StreamPlan { streams: request.streams.each_ref(), limits, relays };
    let (driver, pipes) = Driver::start(starter, request, &plan)?;
    let child = Child::new(Handle(driver.state.clone()), pipes, request.sensitive);
    match supervisor {
        Some(supervisor) => drop(supervisor.send(driver)),
        None => driver.supervise(),
    }
    Ok(child)
}

impl Driver {
    fn start(
        starter: &dyn Starter,
        request: &SessionRequest,
        plan: &StreamPlan<'_>,
    ) -> Result<(Self, Pipes), Error> {
        let state =
            RunState::new(Observer::new(request.on_denial.clone(), request.on_notice.clone()));
        if request.never_suspends {
            let run = Arc::downgrade(&state);
            state.observer.on_stop(move |signal| {
                let run = run.upgrade().filter(|_| signal == libc::SIGTSTP);
                run.into_iter().for_each(|it| drop(Handle(it).signal(Signal::Continue)));
            });
        }
        let (mut master, mut refusal) = (None, None);
        let open = || {
            let pty =
                open_pty(starter).map_err(|it| io::Error::other(refusal.insert(it).clone()))?;
            master = Some(pty.master.try_clone()?);
            Ok(pty)
        };
        let is_foreground = request.foreground && request.terminal.is_none();
        let claimed = is_foreground.then(|| Foreground::claim(plan, open)).transpose();
        let mut foreground = claimed.map_err(|error| refusal.unwrap_or(error))?;
        let mut terminal = foreground.as_mut().and_then(Foreground::take_terminal);
        let signals = foreground.as_ref().map(Foreground::signals);

        let failed = |cause| Error::setup("open the command's streams", cause);
        let (streams, input) = match request.terminal {
            Some((rows, columns)) => {
                let Pty { master, device, path } = open_pty(starter)?;
                descriptor::set_window_size(&master, rows, columns).map_err(failed)?;
                let (streams, source) = Streams::of_terminal(plan, &master, &device, &state)?;
                let input = InputRelay::into_terminal(source, &master).map_err(failed)?;
                state.progress().terminal = Some(master);
                terminal = Some(Terminal { device, path, on_demand: false });
                (streams, Some(input))
            }
            None => {
                let mut streams = Streams::open(plan, terminal.as_ref(), &state)?;
                let is_callers = matches!(plan.streams[0].0, Stream::Inherit | Stream::File(_));
                let input = (is_callers && plan.relays)
                    .then(|| InputRelay::replace(&mut streams.command[0], terminal.as_ref()));
                (streams, input.transpose().map_err(failed)?.flatten())
            }
        };
        let Streams { command, pipes, pumps } = streams;
        let mut foreground = foreground.map(|it| it.start(&state, pumps.limiter()));
        if let Some((relay, signals)) = foreground.as_mut().zip(signals.as_ref()) {
            relay.prepare(&Capabilities { inline_signals: true, ..Capabilities::DEFAULT })?;
            signals
                .catch(&TERMINATION_SIGNALS)
                .map_err(|it| Error::setup("forward signals", it))?;
        }

        let (spec, observer) = (&request.spec, &state.observer);
        let running = starter.start(Start {
            spec,
            streams: &command,
            terminal: terminal.as_ref(),
            observer,
        })?;
        observer.attach(&(running.clone() as Arc<dyn Process>));
        state.progress().command_id = Some(running.id());
        let deadline = plan.limits.timeout.and_then(|it| Instant::now().checked_add(it));
        let foreground = foreground.inspect(Relay::begin);
        Ok((Self { running, state, pumps, input, foreground, signals, master, deadline }, pipes))
    }

    fn supervise(mut self) {
        self.wait();
        drop(self.input);
        let Finish { mut report, keep_output } = self.running.finish();
        // From here on, killing the command must not touch what it has left.
        release(self.running);
        drop(self.foreground);
        let is_interrupted = || self.signals.is_some() && signals::is_interrupted();
        let mut drained = self.pumps.finish(self.deadline, is_interrupted);
        if let Some(keep_output) = keep_output {
            drained.still_open.extend(self.master.map(|it| (0, OwnedFd::from(it).into())));
            keep_output(drained.still_open);
        }
        report.output_truncated |= drained.output_truncated;
        drop(self.signals);
        self.state.publish(report, drained.captured);
    }

    fn wait(&mut self) {
        loop {
            let (command, timeout) = self.running.readiness();
            let input = self.input.as_ref().and_then(InputRelay::waiting);
            let (has_input, wake_fd) = (input.is_some(), self.state.observer.wake_fd());
            let fds = [command].into_iter().chain(input).chain(wake_fd).chain(self.pumps.waiting());
            let mut fds: Vec<_> =
                fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            let timeout = timeout.and_then(|it| Timespec::try_from(it).ok());
            let has_timed_out = poll(&mut fds, timeout.as_ref()) == Ok(0);
            let has_news = has_timed_out || !fds[0].revents().is_empty();
            let input_is_ready = has_input && !fds[1].revents().is_empty();
            // A command that floods its output must not keep its own timeout from being looked at.
            let is_due = || self.running.readiness().1 == Some(Duration::ZERO);
            if (has_news || is_due())
                && !matches!(self.running.wait(Some(Duration::ZERO)), Ok(None))
            {
                return;
            }
            if let Some(input) = self.input.as_mut().filter(|_| input_is_ready) {
                input.start(&self.state.observer);
            }
            self.pumps.serve_waiting();
            self.foreground.iter_mut().for_each(Relay::handle_pending_signals);
        }
    }
}

fn open_host_pty() -> Result<Pty, Error> {
    crate::run::foreground::open_pty().map_err(|error| Error::setup("open a terminal", error))
}

/// Every sandbox shares the host's PTYs.
#[cfg(not(target_os = "linux"))]
fn open_pty(_: &dyn Starter) -> Result<Pty, Error> {
    open_host_pty()
}

#[cfg(target_os = "linux")]
fn open_pty(starter: &dyn Starter) -> Result<Pty, Error> {
    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, unlockpt};
    let master = starter.open_terminal()?;
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    // Only a master allows these calls, so a command cannot have sent another file in its place.
    let device = unlockpt(&master).and_then(|()| ioctl_tiocgptpeer(&master, flags));
    let device = device.map_err(|error| Error::setup("open a terminal", error))?.into();
    Ok(Pty { master, device, path: Default::default() })
}
