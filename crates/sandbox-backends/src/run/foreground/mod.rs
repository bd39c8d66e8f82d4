//! Runs a command as this process's foreground job: signals, job control and a private terminal.

mod pty;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Handle;
use super::pump::Budget;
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

// Bytes in the signal queue that are no signals.
const STOPPED_BY_KEY: u8 = 252;
const STOPPED_FOR_TERMINAL: u8 = 253;
const RUN_BEGUN: u8 = 254;
const RUN_OVER: u8 = 255;

/// How long a signal to end waits for a command to pass it to, as when an engine hangs.
const LAUNCH_PATIENCE: Timespec = Timespec { tv_sec: 10, tv_nsec: 0 };

/// This process's signals and terminal, claimed before the command starts so that none is missed.
pub(super) struct Foreground {
    caught: Caught,
    bridge: Option<PtyRelay>,
    terminal: Option<Terminal>,
    asked_to_stop: bool,
}

impl Foreground {
    pub fn claim(request: &Request) -> Result<Self, Error> {
        let mut numbers = FORWARDED.map(Signal::number).to_vec();
        numbers.push(libc::SIGWINCH);
        let caught = Caught::new(&numbers).map_err(|it| Error::setup("pass signals on", it))?;
        let opened = PtyRelay::open(request).map_err(|it| Error::setup("open a terminal", it))?;
        let (bridge, terminal) = opened.unzip();
        Ok(Self { caught, bridge, terminal, asked_to_stop: false })
    }

    pub fn take_terminal(&mut self) -> Option<Terminal> {
        self.terminal.take()
    }

    pub fn start(self, state: &Arc<RunState>, budget: Arc<Budget>) -> Relay {
        state.observer.on_stop(|signal| match signal {
            libc::SIGTSTP => signals::enqueue(STOPPED_BY_KEY),
            libc::SIGTTIN | libc::SIGTTOU => signals::enqueue(STOPPED_FOR_TERMINAL),
            // SIGSTOP comes from a debugger, from the CPU limit, or from a shell's `suspend`.
            _ => {}
        });
        Relay { inline: Some((self, budget)), command: Handle(state.clone()), thread: None }
    }

    fn relay(mut self, command: &Handle, budget: &Budget) {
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
            if let Some(bridge) = &mut self.bridge {
                timeout = bridge.settle();
                fds.extend(bridge.interests());
            }
            let _ = poll(&mut fds, timeout.as_ref());
            let keys_ready = fds.get(2).is_some_and(|keys| !keys.revents().is_empty());
            if let Some(bridge) = &mut self.bridge {
                bridge.transfer(keys_ready, budget);
            }
            if self.take_signals(command, budget).is_break() {
                return self.bridge.iter_mut().for_each(|it| it.drain(budget));
            }
        }
    }

    /// Breaks once the run is over.
    fn take_signals(&mut self, command: &Handle, budget: &Budget) -> ControlFlow<()> {
        while let Some(byte) = self.caught.next() {
            match byte {
                RUN_OVER => return ControlFlow::Break(()),
                STOPPED_BY_KEY => {
                    // A key that only the private terminal saw must stop the rest of a pipeline.
                    let typed = self.bridge.as_ref().is_some_and(PtyRelay::is_raw);
                    // A command that stops itself with no terminal does not stop its caller.
                    if std::mem::take(&mut self.asked_to_stop) || self.bridge.is_some() {
                        self.suspend(typed, command, budget);
                    }
                }
                STOPPED_FOR_TERMINAL => {
                    if self.bridge.as_mut().is_some_and(PtyRelay::grant_keys) {
                        drop(command.signal(Signal::Continue));
                    } else if self.bridge.is_some() {
                        self.suspend(false, command, budget);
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

    /// Gives what was queued until the command ran. If it never does: the signal, if any, that this
    /// process must now take itself.
    fn await_launch(&self) -> Result<Vec<u8>, Option<i32>> {
        let mut early = Vec::new();
        loop {
            let fatal = signals::TERMINATION_SIGNALS
                .into_iter()
                .find(|signal| early.contains(&(*signal as u8)));
            let mut fds = [PollFd::new(self.caught.queue(), PollFlags::IN)];
            if poll(&mut fds, fatal.map(|_| &LAUNCH_PATIENCE)) == Ok(0) {
                return Err(fatal);
            }
            match self.caught.next() {
                Some(RUN_BEGUN) => return Ok(early),
                Some(RUN_OVER) => return Err(None),
                byte => early.extend(byte),
            }
        }
    }

    fn forward(&mut self, number: i32, command: &Handle) {
        if let Some(bridge) = &self.bridge {
            bridge.copy_size();
        }
        if let Some(signal) = FORWARDED.into_iter().find(|signal| signal.number() == number) {
            drop(command.signal(signal));
        }
    }

    fn suspend(&mut self, group: bool, command: &Handle, budget: &Budget) {
        if let Some(bridge) = &mut self.bridge {
            bridge.drain(budget);
            bridge.restore();
        }
        self.caught.suspend(group);
        self.forward(libc::SIGCONT, command);
    }
}

/// The running relay. Dropping it shows the last output, and gives terminal and signals back.
pub(super) struct Relay {
    /// While the thread that waits for the command does the relaying too. Starting and joining
    /// another would cost a twentieth of a run.
    inline: Option<(Foreground, Arc<Budget>)>,
    command: Handle,
    thread: Option<JoinHandle<()>>,
}

impl Relay {
    /// Before a launch, since the command may leave no room for another thread. `inline_signals` says
    /// that the backend waits for no other program, and that its wait heeds an observer's wake_pipe.
    pub fn prepare(&mut self, inline_signals: bool) -> Result<(), Error> {
        let needy = self.inline.take_if(|(it, _)| !inline_signals || it.bridge.is_some());
        let Some((foreground, budget)) = needy else { return Ok(()) };
        let command = self.command.clone();
        let thread = thread::spawn("sandbox-terminal", move || foreground.relay(&command, &budget));
        self.thread = Some(thread.map_err(|it| Error::setup("pass signals on", it))?);
        Ok(())
    }

    /// The command is running.
    pub fn begin(&self) {
        match &self.inline {
            Some((foreground, _)) => {
                self.command.0.observer.set_wake_pipe(foreground.caught.queue())
            }
            None => signals::enqueue(RUN_BEGUN),
        }
    }

    /// To be called whenever a wait for the command returns early.
    pub fn attend(&mut self) {
        if let Some((foreground, budget)) = &mut self.inline {
            let _ = foreground.take_signals(&self.command, budget);
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            signals::enqueue(RUN_OVER);
            drop(thread.join());
        }
    }
}
