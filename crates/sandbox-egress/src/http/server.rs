//! Serves the HTTP requests on one client's connection.

use std::future::poll_fn;
use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Incoming;
use hyper::header::PROXY_AUTHORIZATION;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request};
use hyper_util::rt::{TokioIo, TokioTimer};
use sandbox_policy::Host;
use tokio::net::TcpStream;
use tokio::sync::Notify;

use super::client::Client;
use super::flush_tracker::FlushTracker;
use super::origin::BUFFER_LIMIT;
use super::reply::{self, Reply};
use super::takeover::Takeover;
use super::upload;
use crate::authority::host_and_port;
use crate::context::Context;
use crate::endpoint::Credential;
use crate::relay::close_gracefully;
use crate::sync::lock;
use crate::tunnel::Tunnel;
use crate::upstream::Purpose;

pub(crate) async fn serve(
    context: Arc<Context>,
    mut stream: TcpStream,
    credential: Option<Credential>,
) -> io::Result<()> {
    let client = Arc::new(Client {
        context,
        credential,
        origin: Mutex::default(),
        takeover: Mutex::default(),
        interrupt: Notify::new(),
        has_unsent_output: false.into(),
        upload: Mutex::default(),
    });
    loop {
        let unread;
        (stream, unread) = Box::pin(client.serve_requests(stream)).await?;
        lock(&client.origin).take();
        let Some(takeover) = lock(&client.takeover).take() else {
            return close_gracefully(stream).await;
        };
        match takeover.run(&client.context, stream, unread).await? {
            Some(kept_alive) => stream = kept_alive,
            None => return Ok(()),
        }
    }
}

impl Client {
    /// Runs hyper on the socket for as long as it carries HTTP. Returns the socket, and the bytes
    /// that hyper had read ahead.
    async fn serve_requests(
        self: &Arc<Self>,
        stream: TcpStream,
    ) -> io::Result<(TcpStream, Vec<u8>)> {
        let io = TokioIo::new(FlushTracker {
            stream,
            set_has_unsent_output: |unsent| self.has_unsent_output.store(unsent, Ordering::Relaxed),
        });
        let mut connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(self.context.handshake_timeout)
            .max_buf_size(BUFFER_LIMIT)
            .half_close(true)
            .preserve_header_case(true)
            .auto_date_header(false)
            .serve_connection(io, service_fn(|request| Box::pin(self.answer(request))));
        let abandoned = upload::abandoned(&self.context.tasks, || self.is_uploading());
        tokio::select! {
            served = poll_fn(|task| connection.poll_without_shutdown(task)) => match served {
                // hyper has already answered the malformed request with status 400 or 431.
                Err(error) if error.is_parse() => drop(lock(&self.takeover).take()),
                served => served.map_err(io::Error::other)?,
            },
            () = self.interrupt.notified() => {}
            () = abandoned => return Err(io::ErrorKind::TimedOut.into()),
        }
        let parts = connection.into_parts();
        Ok((parts.io.into_inner().stream, parts.read_buf.to_vec()))
    }

    fn is_uploading(&self) -> bool {
        lock(&self.upload).upgrade().is_some_and(|upload| upload.delivery.is_pending())
    }

    /// Answers one request. An error closes the connection without a response.
    async fn answer(&self, request: Request<Incoming>) -> io::Result<Reply> {
        if !self.is_authorized(&request) {
            return Ok(reply::unauthorized());
        }
        let (host, port) = match target(&request) {
            Ok((host, port)) => {
                (host.address().map_or(host, |address| self.context.names.host_at(address)), port)
            }
            Err(problem) => return Ok(reply::bad_request(&problem)),
        };
        #[cfg(feature = "intercept")]
        if request.uri().scheme_str() == Some("https") {
            let upload = upload::Upload::new(&self.context.tasks, &host, port);
            *lock(&self.upload) = Arc::downgrade(&upload);
            return crate::intercept::forward(&self.context, request, (host, port), upload).await;
        }
        if request.method() != Method::CONNECT {
            return self.forward(request, &host, port).await;
        }
        Ok(match self.context.connector.connect(&host, port, Purpose::Tunnel).await {
            Ok(server) => {
                *lock(&self.takeover) =
                    Some(Takeover::Tunnel(Tunnel { server: server.stream, host, port }));
                reply::empty()
            }
            Err(failure) => reply::failure(&host, port, &failure),
        })
    }

    fn is_authorized(&self, request: &Request<Incoming>) -> bool {
        let login = || {
            let (scheme, encoded) =
                request.headers().get(PROXY_AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
            BASE64_STANDARD
                .decode(encoded.trim())
                .ok()
                .filter(|_| scheme.eq_ignore_ascii_case("basic"))
        };
        self.credential
            .as_ref()
            .is_none_or(|credential| login().is_some_and(|login| credential.matches(&login)))
    }
}

/// Returns the host and port in the request line. The `Host` header is ignored.
fn target(request: &Request<Incoming>) -> Result<(Host, u16), String> {
    let uri = request.uri();
    match (request.method() == Method::CONNECT, uri.scheme_str(), uri.authority()) {
        (true, None, Some(authority)) => host_and_port(authority, None),
        (false, Some("http" | "ws"), Some(authority)) => host_and_port(authority, Some(80)),
        #[cfg(feature = "intercept")]
        (false, Some("https"), Some(authority)) => host_and_port(authority, Some(443)),
        _ => Err("this is a proxy: send a whole http:// URL, or CONNECT host:port".into()),
    }
}
