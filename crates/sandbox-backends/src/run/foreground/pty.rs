//! A private pseudo-terminal for the command, and the bridge between it and the caller's.
//!
//! The command never holds the caller's terminal, so it can neither type into it nor keep it.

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
use crate::run::pump::{self, Budget};
use crate::run::streams;

/// A shell's `fg` sends no signal to a job that is running, so a background job has to look.
const FOREGROUND_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub(super) struct PtyRelay {
    /// The caller's terminal.
    outer: File,
    master: File,
    /// Keeps the master from hanging up while the command has no descriptor for its terminal.
    _device: File,
    /// In a pipeline the keys may be meant for a pager, so they are taken only once asked for.
    wants_keys: bool,
    hung_up: bool,
    /// The caller's settings, while its terminal is raw.
    saved: Option<Termios>,
    /// Keys that the command has had no room for yet.
    pending: Vec<u8>,
}

impl PtyRelay {
    /// `None` if the command inherits no terminal.
    pub fn open(request: &Request) -> io::Result<Option<(Self, Terminal)>> {
        let is_terminal =
            [io::stdin().is_terminal(), io::stdout().is_terminal(), io::stderr().is_terminal()];
        let streams = [&request.stdin, &request.stdout, &request.stderr];
        let inherits =
            |index: usize| is_terminal[index] && matches!(streams[index].0, Stream::Inherit);
        let Some(first) = (0..3).find(|index| inherits(*index)) else { return Ok(None) };
        let outer = both_ways(streams::inherited(first)?);

        let master = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?);
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC)?;
        pty::grantpt(&master)?;
        pty::unlockpt(&master)?;
        rustix::io::ioctl_fionbio(&master, true)?;
        let path = PathBuf::from(OsStr::from_bytes(pty::ptsname(&master, Vec::new())?.as_bytes()));
        let device = open_terminal(&path)?;
        // A background job would copy the raw settings of the shell's line editor.
        if in_foreground(&outer) {
            termios::tcsetattr(&device, OptionalActions::Now, &termios::tcgetattr(&outer)?)?;
        }

        let on_demand = !(inherits(0) && inherits(1));
        let bridge = Self {
            outer,
            master,
            _device: device.try_clone()?,
            wants_keys: inherits(0) && inherits(1),
            hung_up: false,
            saved: None,
            pending: Vec::new(),
        };
        bridge.copy_size();
        Ok(Some((bridge, Terminal { device, path, on_demand })))
    }

    pub fn is_raw(&self) -> bool {
        self.saved.is_some()
    }

    /// Makes the caller's terminal raw if it should be, and says when to look again.
    pub fn settle(&mut self) -> Option<Timespec> {
        if !self.wants_keys || self.hung_up {
            return None;
        }
        if !in_foreground(&self.outer) {
            self.saved = None;
            return Some(FOREGROUND_CHECK);
        }
        if self.saved.is_none() {
            let saved = termios::tcgetattr(&self.outer).ok()?;
            let mut raw = saved.clone();
            raw.make_raw();
            if !io::stdout().is_terminal() {
                // The rest of the pipeline writes to this terminal too.
                raw.output_modes = saved.output_modes;
            }
            termios::tcsetattr(&self.outer, OptionalActions::Now, &raw).ok()?;
            self.saved = Some(saved);
            self.copy_size();
        }
        None
    }

    /// The command wants the keyboard. Says whether this process has it to give.
    pub fn grant_keys(&mut self) -> bool {
        self.wants_keys = true;
        self.settle();
        self.is_raw()
    }

    pub fn restore(&mut self) {
        if let Some(saved) = self.saved.take() {
            let _ = termios::tcsetattr(&self.outer, OptionalActions::Now, &saved);
        }
    }

    pub fn copy_size(&self) {
        if let Ok(size) = termios::tcgetwinsize(&self.outer) {
            let _ = termios::tcsetwinsize(&self.master, size);
        }
    }

    /// The private terminal, and then the caller's if keys are wanted from it.
    pub fn interests(&self) -> Vec<PollFd<'_>> {
        let room = if self.pending.is_empty() { PollFlags::empty() } else { PollFlags::OUT };
        let mut fds = vec![PollFd::new(&self.master, PollFlags::IN | room)];
        if self.is_raw() && self.pending.is_empty() && !self.hung_up {
            fds.push(PollFd::new(&self.outer, PollFlags::IN));
        }
        fds
    }

    pub fn transfer(&mut self, keys_ready: bool, budget: &Budget) {
        if keys_ready {
            let mut keys = [0; 4096];
            match rustix::io::read(&self.outer, &mut keys) {
                Ok(read @ 1..) => self.pending.extend_from_slice(&keys[..read]),
                Err(Errno::AGAIN | Errno::INTR) => {}
                _ => self.hung_up = in_foreground(&self.outer),
            }
        }
        if !self.pending.is_empty() {
            let written = rustix::io::write(&self.master, &self.pending).unwrap_or(0);
            self.pending.drain(..written);
        }
        self.show(budget);
    }

    /// Shows all that the command has written.
    pub fn drain(&mut self, budget: &Budget) {
        // Bounded, since a stopped command's children may write on.
        (0..64).all(|_| self.show(budget));
    }

    fn show(&self, budget: &Budget) -> bool {
        let mut buffer = [0; 16 * 1024];
        let Ok(read @ 1..) = rustix::io::read(&self.master, &mut buffer) else { return false };
        let mut bytes = budget.spend(&buffer[..read]).to_vec();
        let adds_return =
            |modes: OutputModes| modes.contains(OutputModes::OPOST | OutputModes::ONLCR);
        if termios::tcgetattr(&self.outer).is_ok_and(|outer| adds_return(outer.output_modes)) {
            // The private terminal has put a return before each line feed already.
            let mut following = buffer.iter().take(read).skip(1);
            bytes.retain(|byte| (*byte, following.next()) != (b'\r', Some(&b'\n')));
        }
        // With the caller's terminal gone, output is dropped so that the command is not blocked.
        drop(pump::write_all(&self.outer, &bytes));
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

/// The same terminal, open for reading and writing even if the stream was for one of them.
fn both_ways(stream: File) -> File {
    if rustix::fs::fcntl_getfl(&stream).is_ok_and(|flags| flags.contains(OFlags::RDWR)) {
        return stream;
    }
    let name = termios::ttyname(&stream, Vec::new()).ok();
    let reopened =
        name.and_then(|name| open_terminal(OsStr::from_bytes(name.as_bytes()).as_ref()).ok());
    reopened.unwrap_or(stream)
}

/// A terminal that does not control this process has no job control to wait for.
fn in_foreground(terminal: &File) -> bool {
    termios::tcgetpgrp(terminal).map_or(true, |group| group == rustix::process::getpgrp())
}
