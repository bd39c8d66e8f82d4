//! The real host's side of an intercepted connection.

use std::io;
use std::pin::Pin;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use sandbox_policy::Host;
use tokio_rustls::TlsConnector;

use super::socket::{Socket, Stream, with_lenient_end};
use crate::context::Context;
use crate::http::BUFFER_LIMIT;
use crate::http::upload::TrackedBody;
use crate::tasks::{CLIENT, current_client};

pub(super) const HTTP2: &[u8] = b"h2";
pub(super) const HTTP1: &[u8] = b"http/1.1";

/// Runs until the host's connection has ended, or has been upgraded.
pub(super) type Driver = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Verifies the host, and returns the stream with the one of `protocols` that it chose.
pub(super) async fn start_tls(
    mut config: rustls::ClientConfig,
    socket: Socket,
    host: &Host,
    protocols: Vec<Vec<u8>>,
) -> io::Result<(Stream, Option<Vec<u8>>)> {
    let name = match host.address() {
        Some(address) => ServerName::from(address),
        None => ServerName::try_from(host.to_string()).map_err(io::Error::other)?,
    };
    config.alpn_protocols = protocols;
    let tls = TlsConnector::from(Arc::new(config)).connect(name, socket).await?;
    let protocol = tls.get_ref().1.alpn_protocol().map(Vec::from);
    Ok((with_lenient_end(tls), protocol))
}

pub(super) enum Sender {
    Http1(tokio::sync::Mutex<http1::SendRequest<TrackedBody>>),
    Http2(http2::SendRequest<TrackedBody>),
}

impl Sender {
    pub(super) async fn start(
        context: &Arc<Context>,
        stream: Stream,
        is_http2: bool,
    ) -> hyper::Result<(Self, Driver)> {
        let io = TokioIo::new(stream);
        if is_http2 {
            let mut builder = http2::Builder::new(Executor::new(context));
            let (sender, connection) =
                builder.max_header_list_size(BUFFER_LIMIT as u32).handshake(io).await?;
            return Ok((Self::Http2(sender), Box::pin(async { drop(connection.await) })));
        }
        let mut builder = http1::Builder::new();
        let (sender, connection) =
            builder.max_buf_size(BUFFER_LIMIT).preserve_header_case(true).handshake(io).await?;
        Ok((Self::Http1(sender.into()), Box::pin(async { drop(connection.with_upgrades().await) })))
    }

    pub(super) async fn send(
        &self,
        request: Request<TrackedBody>,
    ) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Http1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await?;
                sender.send_request(request).await
            }
            Self::Http2(sender) => sender.clone().send_request(request).await,
        }
    }
}

/// Runs the streams of an HTTP/2 connection as tasks of the session, on behalf of the same client.
#[derive(Clone)]
pub(super) struct Executor(Arc<Context>, Option<std::net::SocketAddr>);

impl Executor {
    pub(super) fn new(context: &Arc<Context>) -> Self {
        Self(context.clone(), current_client())
    }
}

impl<F: Future<Output: 'static> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, task: F) {
        self.0.tasks.spawn(CLIENT.scope(self.1, task));
    }
}
