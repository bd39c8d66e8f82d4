//! The messages between the holder of a named session and its clients. Each is a length and then JSON,
//! and may carry file descriptors.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::CommandLimits;
use crate::run::session::grant::Item;
use crate::run::session::request::Spec;
use crate::run::session::{Ending, Log, SessionInfo};
use crate::workspace::Whereabouts;
use crate::{Denial, Error, Report, Signal};

/// A holder may outlive an upgrade of the program. Raise this with any change to a message.
pub(super) const VERSION: u32 = 2;
/// JSON spends up to four bytes on each of the 2 MiB of a command line.
const MAX_MESSAGE: usize = 16 << 20;
const MAX_FDS: usize = 4;
#[cfg(target_os = "linux")]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::NOSIGNAL, RecvFlags::CMSG_CLOEXEC);
/// On macOS the standard library sets `SO_NOSIGPIPE` on its sockets.
#[cfg(not(target_os = "linux"))]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::empty(), RecvFlags::empty());

#[derive(Serialize, Deserialize)]
pub(super) enum Call {
    Limits(Spec),
    OpenTerminal,
    /// It carries the three streams, and the terminal if there is one. The flag is its `on_demand`.
    Start(Spec, Option<bool>),
    Signal(Signal),
    Kill,
    /// It carries the source of each of these streams.
    KeepOutput(Vec<usize>),
    Detach(Spec),
    Log {
        id: u64,
        from: u64,
        wait: Duration,
    },
    End(u64, Ending),
    Allow {
        items: Vec<Item>,
    },
    Checkpoint,
    Changes,
    Info,
    Stop,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    /// The holder's first message. Its form stays the same in every version.
    Hello(u32, serde_json::Value),
    /// The error and, if the program could not be executed, the name of the backend that tried.
    Failed(Error, Option<String>),
    Done,
    Limits(CommandLimits),
    Started(u64),
    Stopped(i32),
    Notice(String),
    Denial(Denial),
    /// The flag says that [`Call::KeepOutput`] must follow.
    Ended(Box<Report>, bool),
    Log(Box<Log>),
    Checkpoint(String),
    Changes(Whereabouts),
    Info(SessionInfo),
    Lines(Vec<String>),
}

impl From<Error> for Reply {
    fn from(mut error: Error) -> Self {
        let backend = error.backend.take();
        Self::Failed(error, backend)
    }
}

pub(super) fn send(
    socket: &UnixStream,
    message: &impl Serialize,
    fds: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let mut bytes = vec![0; 4];
    serde_json::to_writer(&mut bytes, message)?;
    let length = check_length(bytes.len() - 4)? as u32;
    bytes[..4].copy_from_slice(&length.to_ne_bytes());
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let (mut control, mut rest) = (SendAncillaryBuffer::new(&mut space), &bytes[..]);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(fds));
    }
    while !rest.is_empty() {
        let sent = retry_on_intr(|| {
            rustix::net::sendmsg(socket, &[IoSlice::new(rest)], &mut control, FLAGS.0)
        })?;
        control.clear();
        rest = &rest[sent..];
    }
    Ok(())
}

pub(super) fn receive<T: DeserializeOwned>(
    mut socket: &UnixStream,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
    let (mut control, mut length) = (RecvAncillaryBuffer::new(&mut space), [0; 4]);
    let received = retry_on_intr(|| {
        let flags = RecvFlags::WAITALL | FLAGS.1;
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut control, flags)
    })?;
    let mut fds = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            fds.extend(received);
        }
    }
    #[cfg(not(target_os = "linux"))]
    fds.iter().try_for_each(|fd| rustix::io::fcntl_setfd(fd, rustix::io::FdFlags::CLOEXEC))?;
    if received.bytes < length.len() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // The kernel drops those that there is no room for, and the rest would take their places.
    if received.flags.contains(ReturnFlags::CTRUNC) {
        fds.clear();
    }
    let mut bytes = vec![0; check_length(u32::from_ne_bytes(length) as usize)?];
    socket.read_exact(&mut bytes)?;
    Ok((serde_json::from_slice(&bytes)?, fds))
}

fn check_length(length: usize) -> io::Result<usize> {
    if length > MAX_MESSAGE { Err(rustix::io::Errno::TOOBIG.into()) } else { Ok(length) }
}
