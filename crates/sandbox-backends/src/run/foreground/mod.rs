//! Runs a command as this process's foreground job, with signal forwarding, job control and a
//! private PTY.

mod pty;
mod stall_timer;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use super::Handle;
use super::output_limiter::OutputLimiter;
use super::state::RunState;
use super::streams::StreamPlan;
use crate::contract::{Capabilities, Terminal};
use crate::sys::signals::{self, Caught, TERMINATION_SIGNALS};
use crate::sys::thread;
use crate::{Error, Signal};
use pty::PtyRelay;
pub(super) use pty::{Pty, open_pty};
use stall_timer::{CHECK_INTERVAL, StallTimer};

const FORWARDED: [Signal; 8] = [
    Signal::Hangup,
    Signal::Interrupt,
    Signal::Quit,
    Signal::Terminate,
    Signal::User1,
    Signal::User2,
    Signal::Suspend,
    Signal::Continue,
];

// These events share the signal queue, and their values are not signal numbers.
const COMMAND_ENDED: u8 = 251;
const STOPPED_BY_SIGTSTP: u8 = 252;
const STOPPED_FOR_TERMINAL: u8 = 253;
const RUN_STARTED: u8 = 254;
const RUN_ENDED: u8 = 255;

/// How long a terminating signal waits for a clean-up that is stuck.
const CLEAN_UP_GRACE: Duration = Duration::from_secs(3);

/// This process's signals and terminal. They are taken over before the command starts, so that no
/// signal is missed.
pub(super) struct Foreground {
    caught: Arc<Caught>,
    pty: Option<PtyRelay>,
    terminal: Option<Terminal>,
    asked_to_stop: bool,
    /// Times the checks after the run. It is set once the command has ended.
    clean_up: Option<StallTimer>,
    deadline: Option<Instant>,
}

impl Foreground {
    pub fn claim(
        plan: &StreamPlan<'_>,
        open_pty: impl FnOnce() -> std::io::Result<Pty>,
    ) -> Result<Self, Error> {
        let mut numbers = FORWARDED.map(Signal::number).to_vec();
        // `Relay::prepare` or the backend catches these later.
        numbers.retain(|number| !TERMINATION_SIGNALS.contains(number));
        numbers.push(libc::SIGWINCH);
        let caught = Caught::new(&numbers).map_err(|it| Error::setup("forward signals", it))?;
        let opened =
            PtyRelay::open(plan, open_pty).map_err(|it| Error::setup("open a terminal", it))?;
        let (pty, terminal) = opened.unzip();
        let deadline = plan.limits.timeout.and_then(|it| Instant::now().checked_add(it));
        Ok(Self {
            caught: Arc::new(caught),
            pty,
            terminal,
            asked_to_stop: false,
            clean_up: None,
            deadline,
        })
    }

    /// Returns the signals, of which the terminating ones stay caught for as long as this is held.
    pub fn signals(&self) -> Arc<Caught> {
        self.caught.clone()
    }

    pub fn take_terminal(&mut self) -> Option<Terminal> {
        self.terminal.take()
    }

    pub fn start(self, state: &Arc<RunState>, limiter: Arc<OutputLimiter>) -> Relay {
        state.observer.on_stop(|signal| match signal {
            libc::SIGTSTP => signals::enqueue(STOPPED_BY_SIGTSTP),
            libc::SIGTTIN | libc::SIGTTOU => signals::enqueue(STOPPED_FOR_TERMINAL),
            // SIGSTOP comes from a debugger, from the CPU limit, or from a shell's `suspend`.
            _ => {}
        });
        let caught = self.signals();
        Relay {
            caught,
            inline: Some((self, limiter)),
            command: Handle(state.clone()),
            thread: None,
        }
    }

    /// `launch_grace` is `None` if the command has already started.
    fn relay(mut self, command: &Handle, limiter: &OutputLimiter, launch_grace: Option<Duration>) {
        match launch_grace.map_or(Ok(Vec::new()), |grace| self.await_launch(grace)) {
            Ok(early) => early.into_iter().for_each(signals::enqueue),
            Err(Some(fatal)) => return self.die(fatal),
            Err(None) => return,
        }
        loop {
            let mut fds = vec![PollFd::new(self.caught.queue(), PollFlags::IN)];
            let mut timeout = self.clean_up.as_ref().map(|_| CHECK_INTERVAL);
            if let Some(pty) = &mut self.pty {
                timeout = pty.update_raw_mode().or(timeout);
                fds.extend(pty.poll_fds());
            }
            let _ = poll(&mut fds, timeout.as_ref());
            let input_ready =
                fds.get(2).is_some_and(|it| !(it.revents() - PollFlags::OUT).is_empty());
            if let Some(pty) = &mut self.pty {
                pty.transfer(input_ready, limiter);
            }
            if self.handle_signals(command, limiter).is_break() {
                return self.pty.iter_mut().for_each(|it| it.drain(limiter, self.deadline));
            }
            if let Some(fatal) = self.clean_up.as_mut().and_then(StallTimer::expired_signal) {
                return self.die(fatal);
            }
        }
    }

    /// Restores the terminal, and gives this process the signal that its run could not take.
    fn die(self, signal: i32) {
        self.caught.release(|_| true);
        drop(self);
        signals::raise_for_process(signal);
    }

    /// Handles the queued signals and events. Returns `Break` once the run is over.
    fn handle_signals(&mut self, command: &Handle, limiter: &OutputLimiter) -> ControlFlow<()> {
        while let Some(byte) = self.caught.next() {
            match byte {
                RUN_ENDED => return ControlFlow::Break(()),
                COMMAND_ENDED => self.clean_up = Some(StallTimer::new(CLEAN_UP_GRACE)),
                STOPPED_BY_SIGTSTP => {
                    // In raw mode only the private PTY saw Ctrl-Z, but it must stop the rest of the
                    // pipeline too.
                    let typed = self.pty.as_ref().is_some_and(PtyRelay::is_raw);
                    // A command that stops itself with no terminal does not stop its caller.
                    if std::mem::take(&mut self.asked_to_stop) || self.pty.is_some() {
                        self.suspend(typed, command, limiter);
                    }
                }
                STOPPED_FOR_TERMINAL => {
                    if self.pty.as_mut().is_some_and(PtyRelay::enable_input) {
                        drop(command.signal(Signal::Continue));
                    } else if self.pty.is_some() {
                        self.suspend(false, command, limiter);
                    }
                }
                number => {
                    self.asked_to_stop |= i32::from(number) == libc::SIGTSTP;
                    self.forward(number.into(), command);
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// Waits for the command to start, and returns the signals that were queued meanwhile. If it
    /// never starts, the error holds the signal, if any, that this process must raise on itself.
    fn await_launch(&self, grace: Duration) -> Result<Vec<u8>, Option<i32>> {
        let (mut early, mut stall_timer) = (Vec::new(), StallTimer::new(grace));
        loop {
            let mut fds = [PollFd::new(self.caught.queue(), PollFlags::IN)];
            if poll(&mut fds, Some(&CHECK_INTERVAL)) == Ok(0)
                && let Some(fatal) = stall_timer.expired_signal()
            {
                return Err(Some(fatal));
            }
            match self.caught.next() {
                Some(RUN_STARTED) => return Ok(early),
                Some(RUN_ENDED) => return Err(None),
                byte => early.extend(byte),
            }
        }
    }

    fn forward(&mut self, number: i32, command: &Handle) {
        if let Some(pty) = &self.pty {
            pty.copy_window_size();
        }
        if let Some(signal) = FORWARDED.into_iter().find(|signal| signal.number() == number) {
            drop(command.signal(signal));
        }
    }

    fn suspend(&mut self, group: bool, command: &Handle, limiter: &OutputLimiter) {
        if let Some(pty) = &mut self.pty {
            pty.drain(limiter, self.deadline);
            pty.restore();
        }
        self.caught.suspend(group);
        self.forward(libc::SIGCONT, command);
    }
}

/// The running relay for signals and the PTY. Dropping it writes the last output, and restores the
/// terminal and the handlers of all but the terminating signals.
pub(super) struct Relay {
    caught: Arc<Caught>,
    /// This is set while the thread that waits for the command also does the relaying. Starting and
    /// joining another thread would add a twentieth to the time of a run.
    inline: Option<(Foreground, Arc<OutputLimiter>)>,
    command: Handle,
    thread: Option<JoinHandle<()>>,
}

impl Relay {
    /// Starts the relay thread if one is needed. Call it before the launch, because the command may
    /// use up the limit on threads.
    pub fn prepare(&mut self, capabilities: &Capabilities) -> Result<(), Error> {
        let failed = |cause| Error::setup("forward signals", cause);
        match &self.inline {
            Some((it, _)) if capabilities.inline_signals && it.pty.is_none() => {
                // A backend that was tried before may have caught them.
                self.caught.release(|signal| TERMINATION_SIGNALS.contains(&signal));
                Ok(())
            }
            _ => {
                self.caught.catch(&TERMINATION_SIGNALS).map_err(failed)?;
                self.start_thread(Some(capabilities.launch_grace)).map_err(failed)
            }
        }
    }

    fn start_thread(&mut self, launch_grace: Option<Duration>) -> std::io::Result<()> {
        let Some((foreground, limiter)) = self.inline.take() else { return Ok(()) };
        let command = self.command.clone();
        let relay = move || foreground.relay(&command, &limiter, launch_grace);
        self.thread = Some(thread::spawn("sandbox-terminal", relay)?);
        Ok(())
    }

    /// Tells the relay that the command has ended. The checks that follow could get stuck on a mount
    /// that has died during the run, and only another thread could then act on a signal.
    pub fn guard_clean_up(&mut self) {
        signals::enqueue(COMMAND_ENDED);
        drop(self.start_thread(None));
    }

    /// Tells the relay that the command is running.
    pub fn begin(&self) {
        match &self.inline {
            Some((foreground, _)) => self.command.0.observer.set_wake_fd(foreground.caught.queue()),
            None => signals::enqueue(RUN_STARTED),
        }
    }

    /// Handles the queued signals if there is no relay thread. Call it whenever a wait for the
    /// command returns early.
    pub fn handle_pending_signals(&mut self) {
        if let Some((foreground, limiter)) = &mut self.inline {
            let _ = foreground.handle_signals(&self.command, limiter);
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            signals::enqueue(RUN_ENDED);
            drop(thread.join());
        }
        self.caught.release(|signal| !TERMINATION_SIGNALS.contains(&signal));
    }
}
