//! Tracks a request on its way to the server, until hyper has written all of it to the socket.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use sandbox_policy::Host;
use tokio::net::TcpStream;

use crate::connector::Failure;
use crate::delivery::Delivery;
use crate::relay;
use crate::tasks::Tasks;

/// Once the program has exited nobody reads a response, so a pending request only gets time to be
/// sent.
const LAST_REQUEST_GRACE: Duration = Duration::from_millis(100);

/// Returns once the program has exited, and its last request has been sent.
pub(crate) async fn abandoned(tasks: &Tasks, is_uploading: impl Fn() -> bool) {
    tasks.draining().await;
    tokio::time::sleep(LAST_REQUEST_GRACE).await;
    while is_uploading() {
        tokio::time::sleep(LAST_REQUEST_GRACE).await;
    }
}

/// The outbound side of a connection to a server.
pub(crate) struct Upload {
    pub delivery: Delivery,
    has_open_body: AtomicBool,
}

impl Upload {
    pub(crate) fn new(tasks: &Tasks, host: &Host, port: u16) -> Arc<Self> {
        let delivery = tasks.deliveries.begin(format!("{host}:{port}"));
        Arc::new(Self { delivery, has_open_body: AtomicBool::new(false) })
    }

    /// Awaits the connection that the request is waiting for. If the host is unreachable, the request
    /// counts as undelivered. A refused one does not, since the refusal is reported already.
    pub(crate) async fn connect<T>(
        &self,
        connecting: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.delivery.set_awaits_connection(true);
        let connected = connecting.await;
        self.delivery.set_awaits_connection(matches!(connected, Err(Failure::Unreachable(_))));
        connected
    }

    /// Lets the connection close without a reset, if the server has been sent every request whole.
    pub(crate) async fn finish(&self, server: &TcpStream) {
        if !self.delivery.is_pending() && relay::flush(server, &self.delivery).await.is_ok() {
            self.delivery.clear_backlog();
            relay::cancel_reset(server);
        }
    }

    /// Begins a request with this body.
    pub(crate) fn track(self: &Arc<Self>, body: Incoming) -> TrackedBody {
        self.delivery.add_backlog(1);
        self.has_open_body.store(!body.is_end_stream(), Ordering::Relaxed);
        TrackedBody { body, upload: self.clone() }
    }

    /// Call this whenever hyper has emptied its buffer.
    pub(crate) fn flushed(&self) {
        if !self.has_open_body.load(Ordering::Relaxed) {
            self.delivery.clear_backlog();
        }
    }
}

pub(crate) struct TrackedBody {
    body: Incoming,
    upload: Arc<Upload>,
}

impl Body for TrackedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = std::task::ready!(Pin::new(&mut self.body).poll_frame(task));
        let is_complete = match &frame {
            Some(Ok(frame)) => {
                self.upload.delivery.add_backlog(frame.data_ref().map_or(0, Bytes::len) as u64);
                frame.is_trailers() || self.body.is_end_stream()
            }
            Some(Err(_)) => false,
            None => true,
        };
        self.upload.has_open_body.store(!is_complete, Ordering::Relaxed);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
