//! Relays a connection in both directions, so that a stream which was cut short never seems
//! complete.

use std::io;
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use socket2::SockRef;
use tokio::net::TcpStream;
use tokio::task::coop::consume_budget;

use super::error::CopyError;
use super::{cancel_reset, copy, flush, read_some, reset_on_close, write_all};
use crate::delivery::Delivery;
use crate::tasks::Tasks;

/// A peer that has sent nothing for this long is taken to have no more to say.
const QUIET: Duration = Duration::from_millis(300);

/// Relays both ways until both have ended. `first_bytes` yields the first bytes from `inside`, and
/// `peer` names `outside` for the user.
pub(crate) async fn join(
    tasks: &Tasks,
    inside: &TcpStream,
    (outside, peer): (&TcpStream, String),
    first_bytes: impl Future<Output = io::Result<Vec<u8>>>,
) -> io::Result<()> {
    // However this ends before the last byte is out, even by `SIGKILL`, the peer sees a reset.
    reset_on_close(outside);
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
        if matches!(outbound_end, Some(Err(CopyError::Source(_))))
            || matches!(inbound_end, Some(Err(CopyError::Source(_))))
        {
            reset_on_close(inside.stream);
            reset_on_close(outside.stream);
            break;
        }
    }
    if matches!((&outbound_end, &inbound_end), (Some(Ok(true)), Some(Err(CopyError::Sink(_))))) {
        await_quiet(outside.stream, &delivery).await;
    }
    let outbound_end = outbound_end.map(|end| end.map(drop));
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

/// Returns whether the peer still had a large backlog to read at the end.
async fn send_to_end(
    inside: &End<'_>,
    outside: &End<'_>,
    delivery: &Delivery,
) -> Result<bool, CopyError> {
    let copied = inside.copy_to(outside, Some(delivery)).await;
    // A program that closes its socket with input unread resets it. What it sent before that still
    // goes out, ahead of the reset.
    let flushed = flush(outside.stream, delivery).await.map_err(CopyError::Sink);
    copied.and(flushed)?;
    let was_behind = delivery.has_large_backlog();
    delivery.clear_backlog();
    cancel_reset(outside.stream);
    outside.shut_down().map(|()| was_behind)
}

/// Keeps the socket open while a peer that is behind answers what it reads. After a close its next
/// write would fail, and it would not read the rest.
async fn await_quiet(outside: &TcpStream, delivery: &Delivery) {
    delivery.add_backlog(1);
    let mut buffer = Vec::new();
    while let Ok(Ok(1..)) = tokio::time::timeout(QUIET, read_some(outside, &mut buffer)).await {
        buffer.clear();
        consume_budget().await;
    }
    delivery.clear_backlog();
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
