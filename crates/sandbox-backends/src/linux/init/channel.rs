//! The handle of a running init, which sends it scripts and receives its events over a socket.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nix::sched::CloneFlags;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{Signal, WaitId, WaitIdOptions, pidfd_send_signal, waitid};

use super::wire::{self, Event, event};
use super::{Image, Script, Tag};
use crate::sys::thread::lock;
use crate::sys::vfork;
use crate::{Error, ErrorKind, Exit};

/// How often a wait for the launch asks whether to go on.
const PATIENCE_CHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// How long an init that is given up gets to exit, first when asked and then when killed.
const EXIT_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };

/// Says whether to go on waiting for the init. Its error becomes that of the wait.
pub(super) type Patience<'a> = Option<&'a dyn Fn() -> Result<(), Error>>;

/// The init of one sandbox. When this is dropped, or this process dies, the init kills its process
/// tree.
pub(crate) struct Init {
    socket: UnixStream,
    pid: Option<i32>,
    /// The pidfd of the init, or of the helper that started it. Only a reaper is not this process's
    /// child.
    child: Option<OwnedFd>,
    /// It is locked while a script is sent, and holds the [`Image::preamble`] until the first.
    sending: Mutex<Vec<u8>>,
    /// Whether the init was given up as stuck, so that nothing may wait for it.
    is_abandoned: AtomicBool,
    inbox: Mutex<Inbox>,
}

/// The events that have been received from the init but not yet consumed.
#[derive(Default)]
struct Inbox {
    descriptors: Vec<(u64, OwnedFd)>,
    stops: Vec<i32>,
    exit: Option<Event>,
    /// The prologue, if its reply has not been read yet.
    prologue: Option<Script>,
}

/// The contents of an `EXITED` event.
pub(super) struct Exited {
    pub exit: Exit,
    /// The number of processes that outlived the command.
    pub survivors: u64,
    /// The limit that ended the command, as in [`wire::reason`].
    pub reason: u64,
}

impl From<Event> for Exited {
    fn from(event: Event) -> Self {
        let [status, cpu_micros, peak_bytes, survivors, reason, wall_micros, peak_threads] =
            event.values;
        let mut exit = Exit::from(ExitStatus::from_raw(status as i32));
        exit.cpu_time = Some(Duration::from_micros(cpu_micros));
        exit.peak_memory = Some(peak_bytes);
        exit.wall_time = Some(Duration::from_micros(wall_micros));
        exit.peak_threads = peak_threads;
        Self { exit, survivors, reason }
    }
}

/// Why a script did not run to its end.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{cause}")]
    Op { index: usize, cause: io::Error },
    #[error("lost the connection to the sandbox's init: {0}")]
    Disconnected(io::Error),
    #[error(transparent)]
    Other(Error),
}

impl Failure {
    pub fn into_error(self, script: &Script) -> Error {
        match self {
            Self::Op { index, cause } => script.error(index, cause),
            Self::Disconnected(_) => Error::new(ErrorKind::Setup, self.to_string()),
            Self::Other(error) => error,
        }
    }
}

impl Init {
    /// Starts an init in the caller's own namespaces.
    pub fn spawn() -> Result<Self, Error> {
        Self::spawn_in(CloneFlags::empty())
    }

    /// Starts an init in a new user namespace, a new PID namespace, or both.
    pub fn spawn_in(namespaces: CloneFlags) -> Result<Self, Error> {
        let forbidden = |action: &str, cause: io::Error| {
            let transient = [libc::EMFILE, libc::ENFILE, libc::ENOMEM, libc::EAGAIN];
            let is_transient = cause.raw_os_error().is_some_and(|errno| transient.contains(&errno));
            let kind = if is_transient { ErrorKind::Setup } else { ErrorKind::Unavailable };
            Error::new(kind, format!("cannot {action}: {cause}"))
        };
        let unrunnable = |cause| forbidden("execute the sandbox's init", cause);
        let (socket, theirs) =
            UnixStream::pair().map_err(|it| Error::setup("create a socket", it))?;
        let Image { file: image, preamble } =
            Image::new(theirs.as_raw_fd()).map_err(|cause| match cause.kind() {
                io::ErrorKind::FileTooLarge => {
                    Error::setup("copy the sandbox's init to memory", cause)
                }
                _ => unrunnable(cause),
            })?;
        let action =
            if namespaces.is_empty() { "start the init" } else { "create a user namespace" };
        let (pid, pidfd, executed) =
            vfork::spawn(&image, theirs.as_fd(), namespaces).map_err(|it| forbidden(action, it))?;
        let mut init = Self::connected(socket, Some(pid));
        (init.child, init.sending) = (Some(pidfd), preamble.into());
        executed.map_err(unrunnable)?;
        Ok(init)
    }

    /// Starts a helper program that starts the init with the other end of `socket`. The helper
    /// inherits the file descriptors `inherited`, has `output` as its standard streams, and must
    /// exit when the init does. `enter` is the pidfd of a process in whose namespaces it starts.
    pub fn spawn_via_helper(
        helper: &Path,
        arguments: &[OsString],
        inherited: &[RawFd],
        (output, enter): (BorrowedFd<'_>, Option<BorrowedFd<'_>>),
        (socket, preamble): (UnixStream, Vec<u8>),
    ) -> Result<Self, Error> {
        let shown = sandbox_policy::printable(helper);
        let (_, pidfd, executed) = vfork::spawn_helper(helper, arguments, inherited, output, enter)
            .map_err(|cause| Error::setup(format_args!("start {shown}"), cause))?;
        let mut init = Self::connected(socket, None);
        (init.child, init.sending) = (Some(pidfd), preamble.into());
        executed.map(|()| init).map_err(|cause| {
            Error::new(ErrorKind::Unavailable, format!("cannot execute {shown}: {cause}"))
        })
    }

    /// Records the init's process id, as reported by the helper.
    pub fn set_pid(&mut self, pid: i32) {
        self.pid = Some(pid);
    }

    /// Wraps the socket to an init that another program has started.
    pub fn connected(socket: UnixStream, pid: Option<i32>) -> Self {
        Self {
            socket,
            pid,
            child: None,
            sending: Mutex::default(),
            is_abandoned: AtomicBool::new(false),
            inbox: Mutex::default(),
        }
    }

    /// Wraps the socket to a session's reaper, which speaks the init's protocol.
    pub(super) fn of_reaper(socket: UnixStream, pid: i32, pidfd: OwnedFd) -> Self {
        let mut reaper = Self::connected(socket, Some(pid));
        reaper.child = Some(pidfd);
        reaper
    }

    /// Makes [`poll_events`](Self::poll_events) read on after an `EXITED`, of which a reaper sends
    /// several.
    pub(super) fn forget_exit(&self) {
        lock(&self.inbox).exit = None;
    }

    /// Returns the init's process id in this process's PID namespace, if it is known.
    pub fn pid(&self) -> Option<i32> {
        self.pid
    }

    /// Returns the pidfd of the process that was started for this init.
    pub fn pidfd(&self) -> Option<BorrowedFd<'_>> {
        self.child.as_ref().map(AsFd::as_fd)
    }

    /// Returns false once the init has reported that every process has exited.
    pub fn is_running(&self) -> bool {
        lock(&self.inbox).exit.is_none()
    }

    /// Runs a script and waits until it is done. Any thread may call this.
    pub fn run(&self, script: Script) -> Result<(), Error> {
        self.run_with(script, &[])
    }

    /// Like [`run`](Self::run), but also sends file descriptors, which the script must close or
    /// hand to a limit.
    pub fn run_with(&self, mut script: Script, fds: &[BorrowedFd<'_>]) -> Result<(), Error> {
        script.acknowledge();
        self.send_and_wait(&script, fds, None).map_err(|failure| failure.into_error(&script))
    }

    /// Sends a [prologue](Script::for_prologue) without waiting for it. If it fails, the next
    /// script returns its error.
    pub fn send_prologue(&self, mut prologue: Script) -> Result<(), Error> {
        prologue.acknowledge();
        self.send(&prologue, &[])
            .map_err(|cause| Failure::Disconnected(cause).into_error(&prologue))?;
        lock(&self.inbox).prologue = Some(prologue);
        Ok(())
    }

    /// Waits until the prologue is done, if there is one.
    pub fn wait_for_prologue(&self) -> Result<(), Error> {
        self.read_prologue_reply(&mut lock(&self.inbox))
    }

    /// Takes a file descriptor that a script has sent to this process.
    pub fn take(&self, tag: Tag) -> Option<OwnedFd> {
        let descriptors = &mut lock(&self.inbox).descriptors;
        let position = descriptors.iter().position(|(it, _)| *it == tag as u64)?;
        Some(descriptors.remove(position).1)
    }

    /// Sends a script that tolerates every failure, and does not wait for it.
    pub(super) fn send_without_reply(&self, script: &Script) {
        // Sending fails only once the init has exited, and then the script has nothing left to act
        // on.
        drop(self.send(script, &[]));
    }

    /// Sends a script and reads events until the script is done, the command has started, or the
    /// command has sent its seccomp listener and waits for
    /// [`resume_command`](Self::resume_command).
    pub(super) fn send_and_wait(
        &self,
        script: &Script,
        fds: &[BorrowedFd<'_>],
        patience: Patience<'_>,
    ) -> Result<(), Failure> {
        let mut inbox = lock(&self.inbox);
        self.read_reply(&mut inbox, self.send(script, fds), patience)
    }

    /// Resumes a command that has sent its seccomp listener, and reads events until it has started.
    pub(super) fn resume_command(&self, patience: Patience<'_>) -> Result<(), Failure> {
        let mut inbox = lock(&self.inbox);
        let sent = retry_on_intr(|| rustix::net::send(&self.socket, &[1], SendFlags::NOSIGNAL));
        self.read_reply(&mut inbox, sent.map(drop).map_err(Into::into), patience)
    }

    fn read_prologue_reply(&self, inbox: &mut Inbox) -> Result<(), Error> {
        let Some(prologue) = inbox.prologue.take() else { return Ok(()) };
        self.read_reply(inbox, Ok(()), None).map_err(|failure| failure.into_error(&prologue))
    }

    fn read_reply(
        &self,
        inbox: &mut Inbox,
        sent: io::Result<()>,
        patience: Patience<'_>,
    ) -> Result<(), Failure> {
        self.read_prologue_reply(inbox).map_err(Failure::Other)?;
        // `EPIPE` means that the init has exited. Its last events can still be read.
        if let Some(error) = sent.err().filter(|it| it.kind() != io::ErrorKind::BrokenPipe) {
            return Err(Failure::Disconnected(error));
        }
        loop {
            if let Some(go_on) = patience {
                while !is_readable(self.socket.as_fd(), &PATIENCE_CHECK) {
                    go_on().inspect_err(|_| self.abandon()).map_err(Failure::Other)?;
                }
            }
            let Event { kind, values } =
                self.receive(inbox, RecvFlags::WAITALL).map_err(Failure::Disconnected)?;
            match kind {
                event::STARTED | event::DONE => return Ok(()),
                event::DESCRIPTOR if values[0] == Tag::SeccompListener as u64 => return Ok(()),
                event::FAILED => {
                    let cause = io::Error::from_raw_os_error(values[1] as i32);
                    return Err(Failure::Op { index: values[0] as usize, cause });
                }
                _ => {}
            }
        }
    }

    /// Reads the pending events without blocking. Returns the signals that stopped the command, and
    /// the `EXITED` event if it has arrived.
    pub(super) fn poll_events(&self) -> io::Result<(Vec<i32>, Option<Event>)> {
        let mut inbox = lock(&self.inbox);
        while inbox.exit.is_none() {
            match self.receive(&mut inbox, RecvFlags::DONTWAIT) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                received => drop(received?),
            }
        }
        Ok((std::mem::take(&mut inbox.stops), inbox.exit))
    }

    /// Returns the socket, which is readable when [`poll_events`](Self::poll_events) has work.
    pub(super) fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Tells the init to kill the process tree, send `EXITED` and exit.
    pub fn shut_down(&self) {
        drop(self.socket.shutdown(Shutdown::Write));
        self.resume();
    }

    /// A command that can signal its init may have stopped it.
    pub(super) fn resume(&self) {
        if let Some(pidfd) = &self.child {
            let _ = pidfd_send_signal(pidfd, Signal::CONT);
        }
    }

    /// Ends an init that is stuck in a system call, or whose command is. Not even `SIGKILL` ends
    /// every such wait.
    fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
        self.shut_down();
        if let Some(pidfd) = self.child.as_ref().filter(|it| !is_readable(it.as_fd(), &EXIT_WAIT)) {
            let _ = pidfd_send_signal(pidfd, Signal::KILL);
            is_readable(pidfd.as_fd(), &EXIT_WAIT);
        }
    }

    /// Shuts the init down, and waits until every process has exited.
    pub(super) fn shut_down_and_wait(&self) {
        if self.is_abandoned.load(Ordering::Relaxed) {
            return;
        }
        self.shut_down();
        let mut inbox = lock(&self.inbox);
        while inbox.exit.is_none() && self.receive(&mut inbox, RecvFlags::WAITALL).is_ok() {}
    }

    fn send(&self, script: &Script, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let bytes = script.encode(fds.len());
        let fds: Vec<_> = fds.iter().copied().chain(script.attached()).collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(wire::MAX_RECEIVED))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&fds)) {
            return Err(Errno::TOOMANYREFS.into());
        }
        let mut preamble = lock(&self.sending);
        self.send_all(&std::mem::take(&mut *preamble), &mut SendAncillaryBuffer::default())?;
        self.send_all(&bytes, &mut control)
    }

    fn send_all(
        &self,
        mut rest: &[u8],
        control: &mut SendAncillaryBuffer<'_, '_, '_>,
    ) -> io::Result<()> {
        while !rest.is_empty() {
            let sent = retry_on_intr(|| {
                let slices = [IoSlice::new(rest)];
                rustix::net::sendmsg(&self.socket, &slices, control, SendFlags::NOSIGNAL)
            })?;
            control.clear();
            rest = &rest[sent..];
        }
        Ok(())
    }

    fn receive(&self, inbox: &mut Inbox, flags: RecvFlags) -> io::Result<Event> {
        let mut bytes = [[0; 8]; size_of::<Event>() / 8];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let mut slices = [IoSliceMut::new(bytes.as_flattened_mut())];
            let flags = flags | RecvFlags::CMSG_CLOEXEC;
            rustix::net::recvmsg(&self.socket, &mut slices, &mut control, flags)
        })?;
        if received.bytes != size_of::<Event>() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the init has exited"));
        }
        let [kind, values @ ..] = bytes.map(u64::from_ne_bytes);
        let event = Event { kind, values };
        match (kind, control.drain().next()) {
            (event::DESCRIPTOR, Some(RecvAncillaryMessage::ScmRights(fds))) => {
                inbox.descriptors.extend(fds.map(|fd| (values[0], fd)));
            }
            // The kernel drops a file descriptor if this process is at its `RLIMIT_NOFILE`.
            (event::DESCRIPTOR, _) => return Err(Errno::MFILE.into()),
            (event::STOPPED, _) => inbox.stops.push(values[0] as i32),
            (event::EXITED, _) => inbox.exit = Some(event),
            _ => {}
        }
        Ok(event)
    }
}

/// Returns false at the timeout, and when a signal interrupts the wait.
pub(super) fn is_readable(fd: BorrowedFd<'_>, timeout: &Timespec) -> bool {
    let polled = poll(&mut [PollFd::from_borrowed_fd(fd, PollFlags::IN)], Some(timeout));
    !matches!(polled, Ok(0) | Err(Errno::INTR))
}

impl Drop for Init {
    fn drop(&mut self) {
        self.shut_down();
        if let Some(pidfd) = &self.child {
            let mut options = WaitIdOptions::EXITED;
            options.set(WaitIdOptions::NOHANG, *self.is_abandoned.get_mut());
            // If the host program ignores `SIGCHLD` or reaps every child, this fails, but only
            // after the init has exited.
            let _ = retry_on_intr(|| waitid(WaitId::PidFd(pidfd.as_fd()), options));
        }
    }
}
