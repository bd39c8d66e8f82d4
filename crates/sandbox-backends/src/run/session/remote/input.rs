//! Sends a command's standard input, and the size of its terminal.

use std::fs::File;
use std::io::{self, PipeReader};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex};
use sandbox_protocol::Process;
use sandbox_protocol::messages::Signal;

use super::pipes::is_readable;

/// Each piece takes a round trip.
const PIECE: usize = 1 << 20;
/// Nothing tells this thread when the terminal's size changes.
const RESIZE_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

/// What the input is, if it is the command's PTY on this machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keyboard {
    /// It is no PTY.
    None,
    /// The far side has a PTY too, which gets every key.
    Raw,
    /// Standard error is redirected, so the far side has no PTY, and lines are edited here.
    Lines,
    /// The command is in a pipeline, where the keys may be meant for a pager.
    Withheld,
}

pub(super) struct Input {
    source: File,
    keyboard: Keyboard,
    /// What has been read and not sent.
    bytes: Vec<u8>,
    has_ended: bool,
    /// With [`Keyboard::Lines`], the key that means `SIGINT`.
    interrupt: Option<u8>,
}

impl Input {
    pub fn new(source: File, keyboard: Keyboard) -> io::Result<Self> {
        let mut interrupt = None;
        if matches!(keyboard, Keyboard::Raw | Keyboard::Lines) {
            let mut modes = termios::tcgetattr(&source)?;
            if keyboard == Keyboard::Raw {
                modes.make_raw();
            } else {
                // No process here would get the signal, so its key ends the line instead.
                let key = *interrupt.insert(modes.special_codes[SpecialCodeIndex::VINTR]);
                modes.special_codes[SpecialCodeIndex::VEOL] = key;
                modes.local_modes.remove(LocalModes::ISIG);
            }
            termios::tcsetattr(&source, OptionalActions::Now, &modes)?;
        }
        let has_ended = keyboard == Keyboard::Withheld;
        let mut input = Self { source, keyboard, bytes: Vec::new(), has_ended, interrupt };
        if keyboard == Keyboard::None {
            input.read_available()?;
        }
        Ok(input)
    }

    /// Returns all of the input if it is at hand, so that it can go with the command.
    pub fn take_whole(&mut self) -> Option<Vec<u8>> {
        self.has_ended.then(|| std::mem::take(&mut self.bytes))
    }

    pub fn is_open(&self) -> bool {
        !self.has_ended
    }

    /// Returns the rows and columns of the PTY that the far side is to have.
    pub fn size(&self) -> Option<(u16, u16)> {
        let size = (self.keyboard == Keyboard::Raw).then(|| termios::tcgetwinsize(&self.source))?;
        Some(size.map_or((0, 0), |it| (it.ws_row, it.ws_col)))
    }

    /// Waits for the next piece. Returns `None` at the end, or when `stopped` is readable.
    pub fn next_piece(&mut self, stopped: &PipeReader) -> io::Result<Option<Vec<u8>>> {
        while self.bytes.is_empty() && !self.has_ended {
            if !self.wait(stopped, None)? {
                return Err(io::ErrorKind::Interrupted.into());
            }
        }
        Ok(Some(std::mem::take(&mut self.bytes)).filter(|it| !it.is_empty()))
    }

    /// Returns when all is sent, the command takes no more, or `stopped` is readable.
    pub fn relay(mut self, process: &Process, stopped: &PipeReader) -> io::Result<()> {
        let mut size = self.size();
        loop {
            if self.interrupt.is_some_and(|key| self.bytes.contains(&key)) {
                self.bytes.clear();
                process.signal_without_waiting(Signal::Interrupt);
            }
            if process.write(&std::mem::take(&mut self.bytes)).is_err() {
                return Ok(());
            } else if self.has_ended {
                drop(process.close_stdin());
                // Ctrl-C must still work after Ctrl-D.
                if self.interrupt.is_none() {
                    return Ok(());
                }
                self.has_ended = false;
            }
            if !self.wait(stopped, size.map(|_| &RESIZE_CHECK))? {
                return Ok(());
            }
            if let Some((rows, columns)) = self.size().filter(|it| size.replace(*it) != Some(*it)) {
                drop(process.resize(rows, columns));
            }
        }
    }

    /// Reads what comes within `timeout`. Returns false if `stopped` is readable.
    fn wait(&mut self, stopped: &PipeReader, timeout: Option<&Timespec>) -> io::Result<bool> {
        let mut fds =
            [PollFd::new(stopped, PollFlags::IN), PollFd::new(&self.source, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut fds, timeout))?;
        let has_hung_up = self.interrupt.is_some() && fds[1].revents().contains(PollFlags::HUP);
        if !fds[0].revents().is_empty() || has_hung_up {
            return Ok(false);
        }
        self.read_available().map(|()| true)
    }

    fn read_available(&mut self) -> io::Result<()> {
        let mut buffer = [0; 64 << 10];
        while !self.has_ended && self.bytes.len() < PIECE && is_readable(&self.source) {
            match rustix::io::read(&self.source, &mut buffer) {
                Ok(0) => self.has_ended = true,
                Ok(read) => self.bytes.extend_from_slice(&buffer[..read]),
                Err(Errno::AGAIN | Errno::INTR) => break,
                // `nohup` leaves an input that is open only for writing.
                Err(Errno::BADF) => self.has_ended = true,
                // A terminal that has hung up gives this.
                Err(Errno::IO)
                    if termios::isatty(&self.source) || self.keyboard != Keyboard::None =>
                {
                    self.has_ended = true;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
