//! Copies bytes between two sockets. An idle connection holds no buffer.

mod error;
#[cfg(target_os = "linux")]
mod splice;

use std::io;
use std::net::Shutdown;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::coop::consume_budget;

use self::error::CopyError;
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

/// Relays both ways until both have ended. `first_bytes` yields the first bytes from `inside`.
pub(crate) async fn join(
    tasks: &Tasks,
    inside: &TcpStream,
    outside: &TcpStream,
    first_bytes: impl Future<Output = io::Result<Vec<u8>>>,
) -> io::Result<()> {
    let outbound = async {
        let first_bytes = first_bytes.await.map_err(CopyError::Source)?;
        write_all(outside, &first_bytes).await.map_err(CopyError::Sink)?;
        drop(first_bytes);
        copy_to_end(inside, outside).await
    };
    let inbound = copy_to_end(outside, inside);
    tokio::pin!(outbound, inbound);
    let (mut outbound_end, mut inbound_end) = (None, None);
    while outbound_end.is_none() || inbound_end.is_none() {
        tokio::select! {
            end = &mut outbound, if outbound_end.is_none() => outbound_end = Some(end),
            end = &mut inbound, if inbound_end.is_none() => inbound_end = Some(end),
            () = tasks.draining(), if outbound_end.is_some() => break,
        }
        // After a write error the other direction continues, because a peer that has stopped
        // reading may have sent the reason first.
        if [&outbound_end, &inbound_end]
            .iter()
            .any(|end| matches!(end, Some(Err(CopyError::Source(_)))))
        {
            reset(inside);
            reset(outside);
            break;
        }
    }
    [outbound_end, inbound_end].into_iter().flatten().try_for_each(|end| Ok(end?))
}

async fn copy_to_end(from: &TcpStream, to: &TcpStream) -> Result<(), CopyError> {
    copy(from, to, u64::MAX).await?;
    SockRef::from(to).shutdown(Shutdown::Write).map_err(CopyError::Sink)
}

/// Copies until `from` reaches EOF or `limit` bytes are copied, and returns the number of bytes.
pub(crate) async fn copy(from: &TcpStream, to: &TcpStream, limit: u64) -> Result<u64, CopyError> {
    let mut copied = 0;
    while copied < limit {
        // Waiting for readiness never yields while data keeps arriving, which would starve other
        // connections.
        consume_budget().await;
        from.readable().await.map_err(CopyError::Source)?;
        to.writable().await.map_err(CopyError::Sink)?;
        match copy_once(from, to, usize::try_from(limit - copied).unwrap_or(usize::MAX)).await {
            Ok(0) => break,
            Ok(count) => copied += count as u64,
            Err(CopyError::Source(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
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
