//! An HTTP connection to an origin server, which a client's next request can reuse.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;

use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use sandbox_policy::Host;
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use super::flush_tracker::FlushTracker;
use super::upload::{TrackedBody, Upload};
use crate::connector::Failure;
use crate::context::Context;
use crate::relay;
use crate::upstream::{Purpose, UpstreamProxy};

/// The most that hyper buffers for one side of a connection. It also limits the size of the
/// headers.
pub(crate) const BUFFER_LIMIT: usize = 128 * 1024;

/// Dropping an `Origin` closes the connection.
pub(super) struct Origin {
    pub host: Host,
    pub port: u16,
    pub forwarder: Option<UpstreamProxy>,
    pub sender: SendRequest<TrackedBody>,
    pub upload: Arc<Upload>,
    stop: oneshot::Sender<()>,
    socket: oneshot::Receiver<(TcpStream, Vec<u8>)>,
}

impl Origin {
    pub(super) async fn open(
        context: &Context,
        host: &Host,
        port: u16,
        upload: Arc<Upload>,
    ) -> Result<Self, Failure> {
        let server =
            upload.connect(context.connector.connect(host, port, Purpose::Forward)).await?;
        // The server sees a reset unless the task below finds that it has had every request whole.
        relay::reset_on_close(&server.stream);
        let (flushed, sent) = (upload.clone(), upload.clone());
        let set_has_unsent_output = move |unsent: bool| {
            if !unsent {
                flushed.flushed();
            }
        };
        let io = TokioIo::new(FlushTracker { stream: server.stream, set_has_unsent_output });
        let mut builder = http1::Builder::new();
        builder.max_buf_size(BUFFER_LIMIT).preserve_header_case(true);
        let (sender, mut connection) = builder.handshake(io).await.map_err(io::Error::other)?;
        let ((stop, stopped), (give_socket, socket)) = (oneshot::channel(), oneshot::channel());
        context.tasks.spawn(async move {
            tokio::select! {
                _ = poll_fn(|task| connection.poll_without_shutdown(task)) => {}
                _ = stopped => {}
            }
            let parts = connection.into_parts();
            let stream = parts.io.into_inner().stream;
            sent.finish(&stream).await;
            let _ = give_socket.send((stream, parts.read_buf.to_vec()));
        });
        Ok(Self {
            host: host.clone(),
            port,
            forwarder: server.forwarder,
            sender,
            upload,
            stop,
            socket,
        })
    }

    /// Takes the socket from hyper, with the bytes that it had read ahead.
    pub(super) async fn into_socket(self) -> io::Result<(TcpStream, Vec<u8>)> {
        drop(self.stop);
        self.socket.await.map_err(io::Error::other)
    }
}
