//! Makes a connection for the command, and answers as the kernel would while it is under way.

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
use crate::backends::landlock::{DONE, Outcome};
use crate::linux::seccomp::{Call, Reply};
use crate::sys::proc_status::Status;
use crate::sys::sockaddr::Address;
use crate::sys::{errno, proc_net};

/// How soon a thread that waits for a connection takes a signal.
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

impl Sockets {
    /// On another thread even if the socket does not block: the command can change that at any time.
    pub(super) fn dial(
        &mut self,
        call: &Call,
        socket: Socket,
        connect: impl FnOnce(&Call, &Socket) -> Result<(), Errno> + Send + 'static,
    ) -> Outcome {
        self.connecting.retain(|it| it.strong_count() > 0);
        self.connecting.push(Arc::downgrade(&socket.fd));
        let table = self.table.clone();
        self.waiters.run(call, move |call| {
            let (outcome, is_spent) = match connect(call, &socket) {
                // On the loopback a refusal is known at once, and the socket can be tried again.
                Err(Errno::INPROGRESS) => {
                    (Err(Errno::INPROGRESS), !has_failed(&socket.fd, Some(&Timespec::default())))
                }
                Err(Errno::INTR) => {
                    call.reply(Reply::RESTART);
                    // TCP goes on connecting, and the command may wait for that or call again.
                    let goes_on = socket.family != AddressFamily::UNIX;
                    (Ok(Reply::Taken), goes_on && !has_failed(&socket.fd, None))
                }
                connected => (connected.and(DONE), connected.is_ok()),
            };
            if is_spent {
                table.release(&socket);
            }
            outcome
        })
    }

    /// For a socket of which no copy is left. Programs call again to learn how the first call ended.
    pub(super) fn dial_again(&self, call: &Call, address: &Address) -> Outcome {
        let inode = inode_of(call, call.args[0])?;
        match address {
            // It sends there already.
            Address::Netlink { port: 0, groups: 0 } => DONE,
            Address::Inet(_) => self.waiters.run(call, move |_| {
                // The kernel can skip a row while the table changes.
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

/// A thread takes no signal while its call is being answered, so this waits in short turns, and
/// gives `EINTR` once there is one.
pub(super) fn heeding_signals(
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
    set_socket_timeout(fd, Timeout::Send, Some(BETWEEN_LOOKS))?;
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

fn has_failed(socket: &OwnedFd, patience: Option<&Timespec>) -> bool {
    let mut fds = [PollFd::new(socket, PollFlags::OUT)];
    poll(&mut fds, patience).is_ok() && fds[0].revents().contains(PollFlags::HUP)
}

/// `None` for a socket whose connection has failed or is over.
fn tcp_state(inode: u64) -> Result<Option<u8>, Errno> {
    let sockets = proc_net::own_sockets("tcp").map_err(errno)?;
    Ok(sockets.iter().find(|row| row.inode == inode).map(|row| row.state))
}
