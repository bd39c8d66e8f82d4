//! Performs `connect` for the command, and replies as the kernel would while it is in progress.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::Errno;
use rustix::net::addr::SocketAddrArg;
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_timeout};
use rustix::net::{AddressFamily, connect};

use super::Sockets;
use super::table::{Socket, inode_of};
use crate::backends::landlock::{Outcome, SUCCESS};
use crate::linux::seccomp::{Call, Reply};
use crate::sys::proc_status::Status;
use crate::sys::sockaddr::Address;
use crate::sys::{errno, proc_net};

/// How often a blocking `connect` checks whether the calling thread has a pending signal.
const SIGNAL_POLL_INTERVAL: Duration = Duration::from_millis(50);

impl Sockets {
    /// Connects on another thread even if the socket is non-blocking, because the command can clear
    /// `O_NONBLOCK` at any time.
    pub(super) fn connect_on_thread(
        &mut self,
        call: &Call,
        socket: Socket,
        connect: impl FnOnce(&Call, &Socket) -> Result<(), Errno> + Send + 'static,
    ) -> Outcome {
        self.connecting.retain(|it| it.strong_count() > 0);
        self.connecting.push(Arc::downgrade(&socket.fd));
        let table = self.table.clone();
        self.blocking_calls.run(call, move |call| {
            let (outcome, can_release) = match connect(call, &socket) {
                // On the loopback interface a refusal is immediate, and the socket can be reused.
                Err(Errno::INPROGRESS) => {
                    (Err(Errno::INPROGRESS), !has_failed(&socket.fd, Some(&Timespec::default())))
                }
                Err(Errno::INTR) => {
                    call.reply(Reply::RESTART);
                    // TCP continues to connect, and the command may poll for that or call again.
                    let is_connecting = socket.family != AddressFamily::UNIX;
                    (Ok(Reply::Taken), is_connecting && !has_failed(&socket.fd, None))
                }
                connected => (connected.and(SUCCESS), connected.is_ok()),
            };
            if can_release {
                table.release(&socket);
            }
            outcome
        })
    }

    /// Handles `connect` on a socket whose copy was released. Programs call it again to learn the
    /// result of the first call.
    pub(super) fn repeat_connect(&self, call: &Call, address: &Address) -> Outcome {
        let inode = inode_of(call, call.args[0])?;
        match address {
            // A netlink socket already sends to the kernel by default.
            Address::Netlink { port: 0, groups: 0 } => SUCCESS,
            Address::Inet(_) => self.blocking_calls.run(call, move |_| {
                // A read of `/proc/net/tcp` can skip a row while the table changes.
                let state = tcp_state(inode).transpose().or_else(|| tcp_state(inode).transpose());
                Err(match state.transpose()? {
                    None => Errno::CONNREFUSED,
                    Some(proc_net::SYN_SENT) => Errno::ALREADY,
                    Some(_) => Errno::ISCONN,
                })
            }),
            _ => Err(Errno::ISCONN),
        }
    }
}

/// Connects with short timeouts, and returns `EINTR` once the calling thread has a pending signal.
/// That thread cannot handle a signal while the supervisor is handling its call.
pub(super) fn connect_interruptibly(
    call: &Call,
    socket: &Socket,
    address: &impl SocketAddrArg,
) -> Result<(), Errno> {
    let fd = &*socket.fd;
    let blocks = || fcntl_getfl(fd).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK));
    if !blocks() || socket_timeout(fd, Timeout::Send)?.is_some() {
        return connect(fd, address);
    }
    let is_waiting = |errno| match errno {
        Errno::AGAIN => socket.family == AddressFamily::UNIX,
        errno => errno == Errno::INPROGRESS || errno == Errno::ALREADY,
    };
    let is_signalled = || Status::whole(call.thread).is_ok_and(|status| status.is_signalled());
    set_socket_timeout(fd, Timeout::Send, Some(SIGNAL_POLL_INTERVAL))?;
    let connected = loop {
        match connect(fd, address) {
            Err(errno) if is_waiting(errno) && blocks() => {}
            ended => break ended,
        }
        if is_signalled() || !call.is_pending() {
            break Err(Errno::INTR);
        }
    };
    set_socket_timeout(fd, Timeout::Send, None).and(connected)
}

fn has_failed(socket: &OwnedFd, timeout: Option<&Timespec>) -> bool {
    let mut fds = [PollFd::new(socket, PollFlags::OUT)];
    poll(&mut fds, timeout).is_ok() && fds[0].revents().contains(PollFlags::HUP)
}

/// Returns `None` if the socket's connection has failed or is closed.
fn tcp_state(inode: u64) -> Result<Option<u8>, Errno> {
    let sockets = proc_net::own_sockets("tcp").map_err(errno)?;
    Ok(sockets.iter().find(|row| row.inode == inode).map(|row| row.state))
}
