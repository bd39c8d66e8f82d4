//! Copies bytes between two sockets. An idle connection holds no buffer.

mod error;
mod flush;
#[cfg(target_os = "linux")]
mod splice;

use std::io;
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::coop::consume_budget;

use self::error::CopyError;
pub(crate) use self::flush::flush;
use crate::delivery::Delivery;
use crate::tasks::Tasks;

const CHUNK: usize = 16 * 1024;

/// Registers a connected socket with the runtime.
pub(crate) fn into_tokio(stream: std::net::TcpStream) -> io::Result<TcpStream> {
    stream.set_nonblocking(true)?;
    let _ = stream.set_nodelay(true);
    TcpStream::from_std(stream)
}

/// Closes `stream` so that its peer can still read what was sent.
pub(crate) async fn close_gracefully(mut stream: TcpStream) -> io::Result<()> {
    stream.shutdown().await?;
    // Closing a socket with unread input sends a TCP reset, which could discard a refusal that the
    // client has not read yet.
    let mut sink = tokio::io::sink();
    tokio::time::timeout(Duration::from_secs(2), Box::pin(tokio::io::copy(&mut stream, &mut sink)))
        .await?
        .map(drop)
}

/// Makes closing `stream` send a TCP reset, so that its peer cannot mistake a truncated stream for
/// a complete one.
pub(crate) fn reset(stream: &TcpStream) {
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}

/// Undoes [`reset`].
pub(crate) fn cancel_reset(stream: &TcpStream) {
    let _ = SockRef::from(stream).set_linger(None);
}

/// Relays both ways until both have ended. `first_bytes` yields the first bytes from `inside`, and
/// `peer` names `outside` for the user.
pub(crate) async fn join(
    tasks: &Tasks,
    inside: &TcpStream,
    (outside, peer): (&TcpStream, String),
    first_bytes: impl Future<Output = io::Result<Vec<u8>>>,
) -> io::Result<()> {
    // However this ends before the last byte is out, even by `SIGKILL`, the peer sees a reset.
    reset(outside);
    let delivery = tasks.deliveries.begin(peer);
    let (inside, outside) = (End::new(inside), End::new(outside));
    let outbound = async {
        let first_bytes = first_bytes.await.map_err(CopyError::Source)?;
        outside.written(write_all(outside.stream, &first_bytes).await.map_err(CopyError::Sink))?;
        drop(first_bytes);
        send_to_end(&inside, &outside, &delivery).await
    };
    let inbound = async {
        tokio::select! {
            received = receive_to_end(&outside, &inside) => received,
            // Writing to a program that has exited makes its kernel drop what it has not sent yet.
            () = tasks.draining() => Err(CopyError::Sink(io::ErrorKind::BrokenPipe.into())),
        }
    };
    tokio::pin!(outbound, inbound);
    let (mut outbound_end, mut inbound_end) = (None, None);
    while outbound_end.is_none() || inbound_end.is_none() {
        // A peer that cannot write may stop reading.
        let is_unread = matches!(inbound_end, Some(Err(_)));
        tokio::select! {
            end = &mut outbound, if outbound_end.is_none() => outbound_end = Some(end),
            end = &mut inbound, if inbound_end.is_none() => inbound_end = Some(end),
            end = discard(outside.stream), if is_unread => inbound_end = Some(end),
        }
        // After a write error the other direction continues, because a peer that has stopped
        // reading may have sent the reason first.
        if [&outbound_end, &inbound_end]
            .iter()
            .any(|end| matches!(end, Some(Err(CopyError::Source(_)))))
        {
            reset(inside.stream);
            reset(outside.stream);
            break;
        }
    }
    [outbound_end, inbound_end].into_iter().flatten().try_for_each(|end| Ok(end?))
}

/// One of the two sockets of a relay.
struct End<'a> {
    stream: &'a TcpStream,
    /// The kernel reports a reset once. If a write gets it, reading ends as if the stream were
    /// complete.
    was_reset: AtomicBool,
}

impl<'a> End<'a> {
    fn new(stream: &'a TcpStream) -> Self {
        Self { stream, was_reset: AtomicBool::new(false) }
    }

    /// Takes note of the result of a copy to this socket.
    fn written<T>(&self, result: Result<T, CopyError>) -> Result<T, CopyError> {
        if let Err(CopyError::Sink(error)) = &result {
            self.was_reset
                .fetch_or(error.kind() == io::ErrorKind::ConnectionReset, Ordering::Relaxed);
        }
        result
    }

    async fn copy_to(&self, to: &Self, delivery: Option<&Delivery>) -> Result<(), CopyError> {
        to.written(copy(self.stream, to.stream, u64::MAX, delivery).await)?;
        match self.was_reset.load(Ordering::Relaxed) {
            true => Err(CopyError::Source(io::ErrorKind::ConnectionReset.into())),
            false => Ok(()),
        }
    }

    fn shut_down(&self) -> Result<(), CopyError> {
        SockRef::from(self.stream).shutdown(Shutdown::Write).map_err(CopyError::Sink)
    }
}

async fn send_to_end(
    inside: &End<'_>,
    outside: &End<'_>,
    delivery: &Delivery,
) -> Result<(), CopyError> {
    let copied = inside.copy_to(outside, Some(delivery)).await;
    // A program that closes its socket with input unread resets it. What it sent before that still
    // goes out, ahead of the reset.
    let flushed = flush(outside.stream, delivery).await.map_err(CopyError::Sink);
    copied.and(flushed)?;
    delivery.clear_backlog();
    cancel_reset(outside.stream);
    outside.shut_down()
}

async fn receive_to_end(outside: &End<'_>, inside: &End<'_>) -> Result<(), CopyError> {
    outside.copy_to(inside, None).await?;
    inside.shut_down()
}

/// Reads a stream to its end, and drops the bytes.
async fn discard(from: &TcpStream) -> Result<(), CopyError> {
    let mut buffer = Vec::new();
    while read_some(from, &mut buffer).await.map_err(CopyError::Source)? > 0 {
        buffer.clear();
        consume_budget().await;
    }
    Ok(())
}

/// Copies until `from` reaches EOF or `limit` bytes are copied, and returns the number of bytes.
/// The bytes since `from` last had nothing to read are the backlog of `delivery`.
pub(crate) async fn copy(
    from: &TcpStream,
    to: &TcpStream,
    limit: u64,
    delivery: Option<&Delivery>,
) -> Result<u64, CopyError> {
    let add_backlog = |bytes| delivery.into_iter().for_each(|it| it.add_backlog(bytes));
    let mut copied = 0;
    while copied < limit {
        // Waiting for readiness never yields while data keeps arriving, which would starve other
        // connections.
        consume_budget().await;
        from.readable().await.map_err(CopyError::Source)?;
        add_backlog(1);
        to.writable().await.map_err(CopyError::Sink)?;
        match copy_once(from, to, usize::try_from(limit - copied).unwrap_or(usize::MAX)).await {
            Ok(0) => break,
            Ok(count) => {
                copied += count as u64;
                add_backlog(count as u64);
            }
            Err(CopyError::Source(error)) if error.kind() == io::ErrorKind::WouldBlock => {
                delivery.into_iter().for_each(Delivery::clear_backlog);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(copied)
}

async fn copy_once(from: &TcpStream, to: &TcpStream, limit: usize) -> Result<usize, CopyError> {
    #[cfg(target_os = "linux")]
    if let Some(pipe) = splice::Pipe::borrow() {
        return pipe.copy_once(from, to, limit).await;
    }
    let mut chunk = vec![0; CHUNK.min(limit)];
    let count = from.try_read(&mut chunk).map_err(CopyError::Source)?;
    write_all(to, &chunk[..count]).await.map_err(CopyError::Sink)?;
    Ok(count)
}

/// Appends what `from` sends next to `buffer`, which grows only once there is something to read.
pub(crate) async fn read_some(from: &TcpStream, buffer: &mut Vec<u8>) -> io::Result<usize> {
    loop {
        from.readable().await?;
        let mut chunk = [0; 4096];
        match from.try_read(&mut chunk) {
            Ok(count) => {
                buffer.extend_from_slice(&chunk[..count]);
                return Ok(count);
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
}

pub(crate) async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        to.writable().await?;
        match to.try_write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
