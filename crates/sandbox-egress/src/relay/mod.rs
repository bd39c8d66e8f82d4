//! Copies bytes between two sockets. An idle connection holds no buffer.

mod error;
mod flush;
mod join;
#[cfg(target_os = "linux")]
mod splice;

use std::io;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::coop::consume_budget;

use self::error::CopyError;
pub(crate) use self::flush::flush;
pub(crate) use self::join::join;
use crate::delivery::Delivery;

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
pub(crate) fn reset_on_close(stream: &TcpStream) {
    let _ = SockRef::from(stream).set_linger(Some(Duration::ZERO));
}

/// Undoes [`reset_on_close`].
pub(crate) fn cancel_reset(stream: &TcpStream) {
    let _ = SockRef::from(stream).set_linger(None);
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
