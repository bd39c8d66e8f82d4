//! Opens a private PTY for the command, and relays between it and the caller's terminal.
//!
//! The command never has a file descriptor for the caller's terminal, so it can neither inject
//! input into it nor keep it open.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes, Termios};

use crate::Request;
use crate::contract::Terminal;
use crate::model::Stream;
use crate::run::pump::{self, OutputLimiter};
use crate::run::streams;

/// A shell's `fg` sends no signal to a running job, so a background job polls at this interval.
const FOREGROUND_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub(super) struct PtyRelay {
    /// The caller's terminal.
    caller_terminal: File,
    master: File,
    /// The slave side. It keeps the master from hanging up while the command has no file descriptor
    /// for the PTY.
    _slave: File,
    /// Whether keyboard input is relayed. In a pipeline the input may be meant for a pager, so it
    /// is relayed only after the command has asked for it.
    wants_input: bool,
    hung_up: bool,
    /// The original settings of the caller's terminal, while it is in raw mode.
    saved: Option<Termios>,
    /// Input that the PTY has had no room for yet.
    pending: Vec<u8>,
}

impl PtyRelay {
    /// Opens the PTY. Returns `None` if the command inherits no terminal.
    pub fn open(request: &Request) -> io::Result<Option<(Self, Terminal)>> {
        let is_terminal =
            [io::stdin().is_terminal(), io::stdout().is_terminal(), io::stderr().is_terminal()];
        let streams = [&request.stdin, &request.stdout, &request.stderr];
        let inherits =
            |index: usize| is_terminal[index] && matches!(streams[index].0, Stream::Inherit);
        let Some(first) = (0..3).find(|index| inherits(*index)) else { return Ok(None) };
        let caller_terminal = reopen_read_write(streams::inherited(first)?);

        let master = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?);
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC)?;
        pty::grantpt(&master)?;
        pty::unlockpt(&master)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let path = PathBuf::from(OsStr::from_bytes(pty::ptsname(&master, Vec::new())?.as_bytes()));
        let device = open_terminal(&path)?;
        // A background job would copy the raw settings of the shell's line editor.
        if in_foreground(&caller_terminal) {
            termios::tcsetattr(
                &device,
                OptionalActions::Now,
                &termios::tcgetattr(&caller_terminal)?,
            )?;
        }

        let on_demand = !(inherits(0) && inherits(1));
        let pty = Self {
            caller_terminal,
            master,
            _slave: device.try_clone()?,
            wants_input: inherits(0) && inherits(1),
            hung_up: false,
            saved: None,
            pending: Vec::new(),
        };
        pty.copy_window_size();
        Ok(Some((pty, Terminal { device, path, on_demand })))
    }

    pub fn is_raw(&self) -> bool {
        self.saved.is_some()
    }

    /// Puts the caller's terminal in raw mode if it should be. Returns how long to wait before
    /// checking again, if this process is in the background.
    pub fn update_raw_mode(&mut self) -> Option<Timespec> {
        if !self.wants_input || self.hung_up {
            return None;
        }
        if !in_foreground(&self.caller_terminal) {
            self.saved = None;
            return Some(FOREGROUND_CHECK);
        }
        if self.saved.is_none() {
            let saved = termios::tcgetattr(&self.caller_terminal).ok()?;
            let mut raw = saved.clone();
            raw.make_raw();
            if !io::stdout().is_terminal() {
                // The rest of the pipeline writes to this terminal too.
                raw.output_modes = saved.output_modes;
            }
            termios::tcsetattr(&self.caller_terminal, OptionalActions::Now, &raw).ok()?;
            self.saved = Some(saved);
            self.copy_window_size();
        }
        None
    }

    /// Starts relaying keyboard input. Returns false if this process cannot read the terminal, as
    /// when it is in the background.
    pub fn enable_input(&mut self) -> bool {
        self.wants_input = true;
        self.update_raw_mode();
        self.is_raw()
    }

    pub fn restore(&mut self) {
        if let Some(saved) = self.saved.take() {
            let _ = termios::tcsetattr(&self.caller_terminal, OptionalActions::Now, &saved);
        }
    }

    pub fn copy_window_size(&self) {
        if let Ok(size) = termios::tcgetwinsize(&self.caller_terminal) {
            let _ = termios::tcsetwinsize(&self.master, size);
        }
    }

    /// Returns what to poll: the PTY master, and then the caller's terminal if input is wanted from
    /// it.
    pub fn poll_fds(&self) -> Vec<PollFd<'_>> {
        let room = if self.pending.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        let mut fds = vec![PollFd::new(&self.master, PollFlags::IN | room)];
        if self.is_raw() && self.pending.is_empty() && !self.hung_up {
            fds.push(PollFd::new(&self.caller_terminal, PollFlags::IN));
        }
        fds
    }

    pub fn transfer(&mut self, input_ready: bool, limiter: &OutputLimiter) {
        if input_ready {
            let mut input = [0; 4096];
            match rustix::io::read(&self.caller_terminal, &mut input) {
                Ok(read @ 1..) => self.pending.extend_from_slice(&input[..read]),
                Err(Errno::AGAIN | Errno::INTR) => {}
                _ => self.hung_up = in_foreground(&self.caller_terminal),
            }
        }
        if !self.pending.is_empty() {
            let written = rustix::io::write(&self.master, &self.pending).unwrap_or(0);
            self.pending.drain(..written);
        }
        self.copy_output(limiter);
    }

    /// Copies the command's remaining output to the caller's terminal.
    pub fn drain(&mut self, limiter: &OutputLimiter) {
        // The loop is bounded, because the children of a stopped command may keep writing.
        (0..64).all(|_| self.copy_output(limiter));
    }

    fn copy_output(&self, limiter: &OutputLimiter) -> bool {
        let mut buffer = [0; 16 * 1024];
        let Ok(read @ 1..) = rustix::io::read(&self.master, &mut buffer) else { return false };
        let mut bytes = limiter.count_and_truncate(&buffer[..read]).to_vec();
        let adds_return =
            |modes: OutputModes| modes.contains(OutputModes::OPOST | OutputModes::ONLCR);
        if termios::tcgetattr(&self.caller_terminal)
            .is_ok_and(|caller_terminal| adds_return(caller_terminal.output_modes))
        {
            // The private PTY has already put a carriage return before each line feed.
            let mut following = buffer.iter().take(read).skip(1);
            bytes.retain(|byte| (*byte, following.next()) != (b'\r', Some(&b'\n')));
        }
        // If the caller's terminal is gone, output is discarded so that the command does not block.
        drop(pump::write_all(&self.caller_terminal, &bytes));
        true
    }
}

impl Drop for PtyRelay {
    fn drop(&mut self) {
        self.restore();
    }
}

fn open_terminal(path: &std::path::Path) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// Returns the same terminal, open for reading and writing even if the stream was open for only
/// one.
fn reopen_read_write(stream: File) -> File {
    if rustix::fs::fcntl_getfl(&stream).is_ok_and(|flags| flags.contains(OFlags::RDWR)) {
        return stream;
    }
    let name = termios::ttyname(&stream, Vec::new()).ok();
    let reopened =
        name.and_then(|name| open_terminal(OsStr::from_bytes(name.as_bytes()).as_ref()).ok());
    reopened.unwrap_or(stream)
}

/// Returns whether this process is in the foreground. If the terminal is not its controlling
/// terminal, there is no job control, which counts as the foreground.
fn in_foreground(terminal: &File) -> bool {
    termios::tcgetpgrp(terminal).map_or(true, |group| group == rustix::process::getpgrp())
}
