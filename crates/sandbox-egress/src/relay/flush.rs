//! Waits until the kernel has sent what was written to a socket.
//!
//! The kernel goes on sending after a close, but gives up if the peer sends anything, and then
//! nobody is left to report that. Waiting for the acknowledgements too would add a round trip to
//! the end of most runs.

use std::io;

use tokio::net::TcpStream;

use crate::delivery::Delivery;

#[cfg(target_os = "linux")]
pub(crate) async fn flush(stream: &TcpStream, delivery: &Delivery) -> io::Result<()> {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    // With this mark, the socket is writable only while it holds no unsent byte.
    let socket = socket2::SockRef::from(stream);
    if socket.set_tcp_notsent_lowat(1).is_err() {
        return Ok(());
    }
    let check = || {
        let mut fds = [PollFd::new(stream, PollFlags::OUT)];
        poll(&mut fds, Some(&Timespec::default()))?;
        match fds[0].revents() {
            ready if ready.is_empty() => Err(io::ErrorKind::WouldBlock.into()),
            PollFlags::OUT => Ok(()),
            _ => Err(io::Error::from(io::ErrorKind::BrokenPipe)),
        }
    };
    let mut flushed = check();
    if flushed.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
        delivery.add_backlog(crate::delivery::LARGE_BACKLOG);
        flushed = stream.async_io(tokio::io::Interest::WRITABLE, check).await;
    }
    socket.set_tcp_notsent_lowat(0).and(flushed)
}

/// Other systems are left to send the rest after the close.
#[cfg(not(target_os = "linux"))]
pub(crate) async fn flush(_: &TcpStream, _: &Delivery) -> io::Result<()> {
    Ok(())
}
