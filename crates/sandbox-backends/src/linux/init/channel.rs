//! The handle of a running init, which sends it scripts and receives its events over a socket.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Mutex;

use nix::sched::CloneFlags;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::{Signal, WaitId, WaitIdOptions, pidfd_send_signal, waitid};

use super::wire::{self, Event, event};
use super::{Script, Tag};
use crate::sys::thread::lock;
use crate::sys::vfork;
use crate::{Error, ErrorKind};

/// The init of one sandbox. When this is dropped, or this process dies, the init kills its process
/// tree.
pub(crate) struct Init {
    socket: UnixStream,
    pid: Option<i32>,
    /// The pidfd of this process's child, which is either the init or the helper that started it.
    child: Option<OwnedFd>,
    sending: Mutex<()>,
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

/// Why a script did not run to its end.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{cause}")]
    Op { index: usize, cause: io::Error },
    #[error("lost the connection to the sandbox's init: {0}")]
    Disconnected(io::Error),
    #[error(transparent)]
    Prologue(Error),
}

impl Failure {
    pub fn into_error(self, script: &Script) -> Error {
        match self {
            Self::Op { index, cause } => script.error(index, cause),
            Self::Disconnected(_) => Error::new(ErrorKind::Setup, self.to_string()),
            Self::Prologue(error) => error,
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
        let unrunnable = |cause| forbidden("execute the init from memory (vm.memfd_noexec)", cause);
        let (socket, theirs) =
            UnixStream::pair().map_err(|it| Error::setup("create a socket", it))?;
        let image = super::image().map_err(unrunnable)?;
        let action =
            if namespaces.is_empty() { "start the init" } else { "create a user namespace" };
        let (pid, pidfd, executed) =
            vfork::spawn(&image, theirs.as_fd(), namespaces).map_err(|it| forbidden(action, it))?;
        let mut init = Self::connected(socket, Some(pid));
        init.child = Some(pidfd);
        executed.map_err(unrunnable)?;
        Ok(init)
    }

    /// Starts a helper program that starts the init with the other end of `socket`. The helper
    /// inherits the file descriptors `inherited`, has `output` as its standard streams, and must
    /// exit when the init does.
    pub fn spawn_via_helper(
        helper: &Path,
        arguments: &[OsString],
        inherited: &[RawFd],
        output: BorrowedFd<'_>,
        socket: UnixStream,
    ) -> Result<Self, Error> {
        let shown = sandbox_policy::printable(helper);
        let (_, pidfd, executed) = vfork::spawn_helper(helper, arguments, inherited, output)
            .map_err(|cause| Error::setup(format_args!("start {shown}"), cause))?;
        let mut init = Self::connected(socket, None);
        init.child = Some(pidfd);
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
        Self { socket, pid, child: None, sending: Mutex::default(), inbox: Mutex::default() }
    }

    /// Returns the init's process id in this process's PID namespace, if it is known.
    pub fn pid(&self) -> Option<i32> {
        self.pid
    }

    /// Returns false once the init has reported that every process has exited.
    pub fn is_running(&self) -> bool {
        lock(&self.inbox).exit.is_none()
    }

    /// Runs a script and waits until it is done. Any thread may call this.
    pub fn run(&self, script: Script) -> Result<(), Error> {
        self.run_with(script, &[])
    }

    /// Like [`run`](Self::run), but also sends file descriptors, which the script must close.
    pub fn run_with(&self, mut script: Script, fds: &[BorrowedFd<'_>]) -> Result<(), Error> {
        script.acknowledge();
        self.send_and_wait(&script, fds).map_err(|failure| failure.into_error(&script))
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
    ) -> Result<(), Failure> {
        let mut inbox = lock(&self.inbox);
        self.read_reply(&mut inbox, self.send(script, fds))
    }

    /// Resumes a command that has sent its seccomp listener, and reads events until it has started.
    pub(super) fn resume_command(&self) -> Result<(), Failure> {
        let mut inbox = lock(&self.inbox);
        let sent = retry_on_intr(|| rustix::net::send(&self.socket, &[1], SendFlags::NOSIGNAL));
        self.read_reply(&mut inbox, sent.map(drop).map_err(Into::into))
    }

    fn read_prologue_reply(&self, inbox: &mut Inbox) -> Result<(), Error> {
        let Some(prologue) = inbox.prologue.take() else { return Ok(()) };
        self.read_reply(inbox, Ok(())).map_err(|failure| failure.into_error(&prologue))
    }

    fn read_reply(&self, inbox: &mut Inbox, sent: io::Result<()>) -> Result<(), Failure> {
        self.read_prologue_reply(inbox).map_err(Failure::Prologue)?;
        // `EPIPE` means that the init has exited. Its last events can still be read.
        if let Some(error) = sent.err().filter(|it| it.kind() != io::ErrorKind::BrokenPipe) {
            return Err(Failure::Disconnected(error));
        }
        loop {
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
        if let Some(pidfd) = &self.child {
            // A command that can signal its init may have stopped it.
            let _ = pidfd_send_signal(pidfd, Signal::CONT);
        }
    }

    /// Shuts the init down, and waits until every process has exited.
    pub(super) fn shut_down_and_wait(&self) {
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
        let _sending = lock(&self.sending);
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let sent = retry_on_intr(|| {
                let slices = [IoSlice::new(rest)];
                rustix::net::sendmsg(&self.socket, &slices, &mut control, SendFlags::NOSIGNAL)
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

impl Drop for Init {
    fn drop(&mut self) {
        self.shut_down();
        if let Some(pidfd) = &self.child {
            // If the host program ignores `SIGCHLD` or reaps every child, this fails, but only
            // after the init has exited.
            let _ = retry_on_intr(|| waitid(WaitId::PidFd(pidfd.as_fd()), WaitIdOptions::EXITED));
        }
    }
}
