//! The library's side of a session's fork server, and of the reapers that it forks.
//!
//! Commands can stop and kill both. So each wait here has a deadline, and the caller ends the session
//! when one is missed.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{PidfdFlags, pidfd_open};

use super::channel::{Exited, Failure, is_readable};
use super::wire::{Event, Header, event, reason};
use super::{Fd, Init, Kept, Pid, Script};
use crate::sys::thread::lock;
use crate::{Error, ErrorKind, Exit, Signal};

/// How long the fork server gets for a fork, and a command for its exec.
const START_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct ForkServer {
    socket: UnixStream,
    idle: Mutex<Vec<Arc<Reaper>>>,
    max_idle: usize,
    /// Whether the sandbox has a `/proc` of its own. In the host's, a reaper may open nothing.
    has_own_proc: bool,
}

/// The parent of one command, and of all that it leaves behind. Dropping it kills them.
pub(crate) struct Reaper(Init);

pub(crate) enum StartError {
    /// The program could not be executed.
    Exec(io::Error),
    /// Another step failed, and nothing is left of it.
    Step(Error),
    /// The fork server or the reaper is gone or does not answer.
    Lost,
}

/// How a reaper's command ended.
pub(crate) struct Ended {
    pub exit: Exit,
    pub has_timed_out: bool,
    pub has_leftovers: bool,
}

impl ForkServer {
    /// Each idle reaper saves a later command a fork, and counts against a limit on processes.
    pub fn new(socket: UnixStream, has_own_proc: bool, max_idle: usize) -> Self {
        drop(socket.set_write_timeout(Some(START_TIMEOUT)));
        Self { socket, idle: Mutex::default(), max_idle, has_own_proc }
    }

    /// Returns a reaper that has no process beneath it.
    pub fn reaper(&self) -> Result<Arc<Reaper>, StartError> {
        // An idle reaper that was killed had no process beneath it, so nothing is lost with it.
        let mut idle = std::iter::from_fn(|| lock(&self.idle).pop());
        let reaper = idle.find(|it| !is_readable(it.socket(), &Timespec::default()));
        reaper.map_or_else(|| self.fork().map(Arc::new), Ok)
    }

    /// Takes back a reaper whose command has ended by itself and left nothing.
    pub fn release(&self, reaper: Arc<Reaper>) {
        let mut idle = lock(&self.idle);
        if idle.len() < self.max_idle {
            idle.push(reaper);
        }
    }

    fn fork(&self) -> Result<Reaper, StartError> {
        let failed = |cause: io::Error| StartError::Step(Error::setup("start a command", cause));
        let (socket, theirs) = UnixStream::pair().map_err(failed)?;
        // The kernel then says who sent the greeting.
        sockopt::set_socket_passcred(&socket, true)
            .and_then(|()| sockopt::set_socket_timeout(&socket, Timeout::Recv, Some(START_TIMEOUT)))
            .and_then(|()| sockopt::set_socket_timeout(&socket, Timeout::Send, Some(START_TIMEOUT)))
            .map_err(|it| failed(it.into()))?;
        self.request(theirs.as_fd()).or(Err(StartError::Lost))?;
        drop(theirs);
        let pid = greeting(&socket)?;
        let pidfd = sockopt::set_socket_passcred(&socket, false)
            .and_then(|()| pidfd_open(pid, PidfdFlags::empty()))
            .map_err(|it| if it == Errno::SRCH { StartError::Lost } else { failed(it.into()) })?;
        let pid = pid.as_raw_nonzero().get();
        let reaper = Init::of_reaper(socket, pid, pidfd);
        if !self.has_own_proc {
            let children =
                File::open(format!("/proc/{pid}/task/{pid}/children")).map_err(failed)?;
            let mut script = Script::new();
            let copy = script.dup(Fd::received(0));
            script.keep(copy, Kept::Children);
            script.close(Fd::received(0));
            reaper.run_with(script, &[children.as_fd()]).or(Err(StartError::Lost))?;
        }
        Ok(Reaper(reaper))
    }

    fn request(&self, socket: BorrowedFd<'_>) -> Result<usize, Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, fds) = (SendAncillaryBuffer::new(&mut space), [socket]);
        control.push(SendAncillaryMessage::ScmRights(&fds));
        let header = [IoSlice::new(&[0; size_of::<Header>()])];
        retry_on_intr(|| {
            rustix::net::sendmsg(&self.socket, &header, &mut control, SendFlags::NOSIGNAL)
        })
    }
}

/// Returns the id of a new reaper in this process's PID namespace.
fn greeting(socket: &UnixStream) -> Result<rustix::process::Pid, StartError> {
    let mut words = [[0; 8]; size_of::<Event>() / 8];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    retry_on_intr(|| {
        let mut slices = [IoSliceMut::new(words.as_flattened_mut())];
        rustix::net::recvmsg(socket, &mut slices, &mut control, RecvFlags::WAITALL)
    })
    .or(Err(StartError::Lost))?;
    match (words.map(u64::from_ne_bytes), control.drain().next()) {
        ([event::DONE, ..], Some(RecvAncillaryMessage::ScmCredentials(sender))) => Ok(sender.pid),
        ([event::FAILED, _, errno, ..], _) => {
            Err(cannot_fork(io::Error::from_raw_os_error(errno as i32)))
        }
        _ => Err(StartError::Lost),
    }
}

fn cannot_fork(cause: io::Error) -> StartError {
    let message = format!(
        "cannot start another process in the session: {cause}; end some of its processes, or start \
         it with a higher --pids"
    );
    StartError::Step(Error::new(ErrorKind::Setup, message))
}

impl Reaper {
    /// Returns its id in this process's PID namespace.
    pub fn pid(&self) -> i32 {
        self.0.pid().unwrap_or_default()
    }

    /// Runs a script that forks a command.
    pub fn start(&self, script: &Script, fds: &[BorrowedFd<'_>]) -> Result<(), StartError> {
        let deadline = Instant::now() + START_TIMEOUT;
        let patience = || {
            self.resume();
            if Instant::now() > deadline { Err(Error::new(ErrorKind::Setup, "")) } else { Ok(()) }
        };
        let (index, cause) = match self.0.send_and_wait(script, fds, Some(&patience)) {
            Ok(()) => return Ok(()),
            Err(Failure::Op { index, cause }) => (index, cause),
            Err(_) => return Err(StartError::Lost),
        };
        // The failed child must be gone before the caller counts on that.
        self.kill();
        while self.wait(Some(START_TIMEOUT)).or(Err(StartError::Lost))?.1.is_none() {
            patience().or(Err(StartError::Lost))?;
        }
        Err(match cause {
            _ if script.is_exec(index) => StartError::Exec(cause),
            _ if cause.kind() == io::ErrorKind::WouldBlock => cannot_fork(cause),
            _ => StartError::Step(script.error(index, cause)),
        })
    }

    /// Returns what is readable when [`wait`](Self::wait) would not block.
    pub fn socket(&self) -> BorrowedFd<'_> {
        self.0.socket()
    }

    /// Waits for an event. Returns the signals that have stopped the command, and how it ended if it
    /// has. After an ending with leftovers, the next says that they are gone.
    pub fn wait(&self, timeout: Option<Duration>) -> io::Result<(Vec<i32>, Option<Ended>)> {
        if timeout != Some(Duration::ZERO) {
            let mut fds = [PollFd::from_borrowed_fd(self.socket(), PollFlags::IN)];
            let _ = poll(&mut fds, timeout.and_then(|it| Timespec::try_from(it).ok()).as_ref());
        }
        let (stops, event) = self.0.poll_events()?;
        self.0.forget_exit();
        let ended = event.map(Exited::from).map(|it| Ended {
            exit: it.exit,
            has_timed_out: it.reason == reason::TIMEOUT,
            has_leftovers: it.survivors != 0,
        });
        Ok((stops, ended))
    }

    /// Signals the command, or its process group if a terminal would.
    pub fn signal(&self, signal: Signal) {
        let target = if signal.reaches_group() { Pid::COMMAND_GROUP } else { Pid::COMMAND };
        self.send(|script| script.kill(target, signal).tolerate_all());
    }

    /// Signals the command and each orphan, with their groups.
    pub fn signal_tree(&self, signal: Signal) {
        self.send(|script| script.signal_tree(signal.number()));
    }

    /// Sends `SIGTERM` to the whole tree, and kills it a second later.
    pub fn terminate(&self) {
        self.send(Script::terminate_tree);
    }

    pub fn kill(&self) {
        self.0.shut_down();
    }

    /// Undoes a `SIGSTOP` that a command may have sent it.
    pub fn resume(&self) {
        self.0.resume();
    }

    /// Makes the command the foreground job of its terminal.
    pub fn give_terminal(&self) {
        self.send(|script| script.tcsetpgrp(Kept::Terminal.fd(), Pid::COMMAND).tolerate_all());
    }

    fn send(&self, add: impl FnOnce(&mut Script)) {
        let mut script = Script::new();
        add(&mut script);
        self.0.resume();
        self.0.send_without_reply(&script);
    }
}
