//! An HTTP connection to an origin server, which a client's next request can reuse.

use std::future::poll_fn;
use std::io;

use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use sandbox_policy::Host;
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use crate::connector::Failure;
use crate::context::Context;
use crate::upstream::{Purpose, UpstreamProxy};

/// The most that hyper buffers for one side of a connection. It also limits the size of the
/// headers.
pub(super) const BUFFER_LIMIT: usize = 128 * 1024;

/// Dropping an `Origin` closes the connection.
pub(super) struct Origin {
    pub host: Host,
    pub port: u16,
    pub forwarder: Option<UpstreamProxy>,
    pub sender: SendRequest<Incoming>,
    stop: oneshot::Sender<()>,
    socket: oneshot::Receiver<(TcpStream, Vec<u8>)>,
}

impl Origin {
    pub(super) async fn open(context: &Context, host: &Host, port: u16) -> Result<Self, Failure> {
        let server = context.connector.connect(host, port, Purpose::Forward).await?;
        let mut builder = http1::Builder::new();
        builder.max_buf_size(BUFFER_LIMIT).preserve_header_case(true);
        let (sender, mut connection) =
            builder.handshake(TokioIo::new(server.stream)).await.map_err(io::Error::other)?;
        let ((stop, stopped), (give_socket, socket)) = (oneshot::channel(), oneshot::channel());
        context.tasks.spawn(async move {
            tokio::select! {
                _ = poll_fn(|task| connection.poll_without_shutdown(task)) => {}
                _ = stopped => {}
            }
            let parts = connection.into_parts();
            let _ = give_socket.send((parts.io.into_inner(), parts.read_buf.to_vec()));
        });
        Ok(Self { host: host.clone(), port, forwarder: server.forwarder, sender, stop, socket })
    }

    /// Takes the socket from hyper, with the bytes that it had read ahead.
    pub(super) async fn into_socket(self) -> io::Result<(TcpStream, Vec<u8>)> {
        drop(self.stop);
        self.socket.await.map_err(io::Error::other)
    }
}
