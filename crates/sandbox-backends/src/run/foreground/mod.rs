//! Runs a command as this process's foreground job, with signal forwarding, job control and a
//! private PTY.

mod pty;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Handle;
use super::pump::OutputLimiter;
use super::state::RunState;
use crate::contract::Terminal;
use crate::sys::signals::{self, Caught};
use crate::sys::thread;
use crate::{Error, Request, Signal};
use pty::PtyRelay;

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
const STOPPED_BY_SIGTSTP: u8 = 252;
const STOPPED_FOR_TERMINAL: u8 = 253;
const RUN_STARTED: u8 = 254;
const RUN_ENDED: u8 = 255;

/// How long a terminating signal waits for the command to start, for example while a container
/// engine hangs. After that, this process takes the signal itself.
const LAUNCH_TIMEOUT: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };

/// This process's signals and terminal. They are taken over before the command starts, so that no
/// signal is missed.
pub(super) struct Foreground {
    caught: Caught,
    pty: Option<PtyRelay>,
    terminal: Option<Terminal>,
    asked_to_stop: bool,
}

impl Foreground {
    pub fn claim(request: &Request) -> Result<Self, Error> {
        let mut numbers = FORWARDED.map(Signal::number).to_vec();
        numbers.push(libc::SIGWINCH);
        let caught = Caught::new(&numbers).map_err(|it| Error::setup("forward signals", it))?;
        let opened = PtyRelay::open(request).map_err(|it| Error::setup("open a terminal", it))?;
        let (pty, terminal) = opened.unzip();
        Ok(Self { caught, pty, terminal, asked_to_stop: false })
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
        Relay { inline: Some((self, limiter)), command: Handle(state.clone()), thread: None }
    }

    fn relay(mut self, command: &Handle, limiter: &OutputLimiter) {
        match self.await_launch() {
            Ok(early) => early.into_iter().for_each(signals::enqueue),
            Err(fatal) => {
                drop(self);
                return fatal.into_iter().for_each(signals::raise_for_process);
            }
        }
        loop {
            let mut fds = vec![PollFd::new(self.caught.queue(), PollFlags::IN)];
            let mut timeout = None;
            if let Some(pty) = &mut self.pty {
                timeout = pty.update_raw_mode();
                fds.extend(pty.poll_fds());
            }
            let _ = poll(&mut fds, timeout.as_ref());
            let input_ready = fds.get(2).is_some_and(|input| !input.revents().is_empty());
            if let Some(pty) = &mut self.pty {
                pty.transfer(input_ready, limiter);
            }
            if self.handle_signals(command, limiter).is_break() {
                return self.pty.iter_mut().for_each(|it| it.drain(limiter));
            }
        }
    }

    /// Handles the queued signals and events. Returns `Break` once the run is over.
    fn handle_signals(&mut self, command: &Handle, limiter: &OutputLimiter) -> ControlFlow<()> {
        while let Some(byte) = self.caught.next() {
            match byte {
                RUN_ENDED => return ControlFlow::Break(()),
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
    fn await_launch(&self) -> Result<Vec<u8>, Option<i32>> {
        let mut early = Vec::new();
        loop {
            let fatal = signals::TERMINATION_SIGNALS
                .into_iter()
                .find(|signal| early.contains(&(*signal as u8)));
            let mut fds = [PollFd::new(self.caught.queue(), PollFlags::IN)];
            if poll(&mut fds, fatal.map(|_| &LAUNCH_TIMEOUT)) == Ok(0) {
                return Err(fatal);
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
            pty.drain(limiter);
            pty.restore();
        }
        self.caught.suspend(group);
        self.forward(libc::SIGCONT, command);
    }
}

/// The running relay for signals and the PTY. Dropping it writes the last output, and restores the
/// terminal and the signal handlers.
pub(super) struct Relay {
    /// This is set while the thread that waits for the command also does the relaying. Starting and
    /// joining another thread would add a twentieth to the time of a run.
    inline: Option<(Foreground, Arc<OutputLimiter>)>,
    command: Handle,
    thread: Option<JoinHandle<()>>,
}

impl Relay {
    /// Starts the relay thread if one is needed. Call it before the launch, because the command may
    /// use up the limit on threads. `inline_signals` means that the backend waits for no other
    /// program, and that its wait polls the observer's wake-up pipe.
    pub fn prepare(&mut self, inline_signals: bool) -> Result<(), Error> {
        let needs_thread = self.inline.take_if(|(it, _)| !inline_signals || it.pty.is_some());
        let Some((foreground, limiter)) = needs_thread else { return Ok(()) };
        let command = self.command.clone();
        let thread =
            thread::spawn("sandbox-terminal", move || foreground.relay(&command, &limiter));
        self.thread = Some(thread.map_err(|it| Error::setup("forward signals", it))?);
        Ok(())
    }

    /// Tells the relay that the command is running.
    pub fn begin(&self) {
        match &self.inline {
            Some((foreground, _)) => {
                self.command.0.observer.set_wake_pipe(foreground.caught.queue())
            }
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
    }
}
