//! Passes the requests of an intercepted connection to its host, and the responses back.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HOST, HeaderValue, SEC_WEBSOCKET_EXTENSIONS};
use hyper::http::uri::Authority;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper::{Request, Response, StatusCode, Uri, Version};
use sandbox_policy::Host;

use super::certificates::is_localhost;
use super::origin::Sender;
use super::scrubber::Scrubber;
use crate::authority::host_and_port;
use crate::connector::Failure;
use crate::context::Context;
use crate::http::headers::{has_connection_option, is_websocket, strip_hop_by_hop};
use crate::http::reply::{self, Reply};
use crate::http::upload::Upload;
use crate::refusal::RefusalCause;
use crate::sync::lock;

/// One client's connection to one host.
pub(super) struct Link {
    context: Arc<Context>,
    pub host: Host,
    port: u16,
    is_tls: bool,
    /// The error says why the host cannot be used.
    sender: Result<Sender, String>,
    upload: Arc<Upload>,
    has_had_request: AtomicBool,
    pub is_upgrading: AtomicBool,
    pub websocket: Mutex<Option<WebSocket>>,
}

/// A WebSocket that the host has accepted.
pub(super) struct WebSocket {
    pub client: OnUpgrade,
    pub server: Upgraded,
    pub scrubber: Option<Scrubber>,
}

pub(super) fn is_same_host(one: &Host, other: &Host) -> bool {
    one == other || is_localhost(one) && is_localhost(other)
}

impl Link {
    pub(super) fn new(
        context: &Arc<Context>,
        (host, port, is_tls): (Host, u16, bool),
        sender: Result<Sender, String>,
        upload: Arc<Upload>,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            host,
            port,
            is_tls,
            sender,
            upload,
            has_had_request: false.into(),
            is_upgrading: false.into(),
            websocket: Mutex::default(),
        })
    }

    /// Answers one request. An error ends the connection, or the stream, without a response.
    pub(super) async fn answer(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> io::Result<Reply> {
        let Self { context, host, port, is_tls, .. } = &*self;
        let (inspector, authorizer, port) =
            (&context.inspector, &context.connector.authorizer, *port);
        let is_reused = self.has_had_request.swap(true, Relaxed);
        if *is_tls && !is_reused {
            inspector.note_trust(host);
        }
        let failed = |error: io::Error| Ok(reply::failure(host, port, &error.into()));
        // No other protocol is switched to, since it could carry requests that are not checked.
        let wants_websocket = is_websocket(request.headers());
        strip_hop_by_hop(request.headers_mut(), wants_websocket);
        let admitted = if self.is_addressed_here(&request) {
            inspector.admit(authorizer, &mut request, (host, port, *is_tls))
        } else {
            let cause = RefusalCause::Unsafe("its Host header is not the host of its connection");
            Err(authorizer.refuse_request(&request, host, port, cause))
        };
        let (exchange, sender) = match (admitted, &self.sender) {
            (Err(refusal), _) => return Ok(self.turn_away(request, &refusal.into())),
            (_, Err(why)) => {
                return Ok(self.turn_away(request, &io::Error::other(why.clone()).into()));
            }
            (Ok(exchange), Ok(sender)) => (exchange, sender),
        };
        self.address_to_origin(&mut request)?;
        let client = wants_websocket.then(|| hyper::upgrade::on(&mut request));
        self.is_upgrading.store(wants_websocket, Relaxed);
        inspector.count_uses(&exchange, host, port);
        let mut response = match sender.send(request.map(|body| self.upload.track(body))).await {
            Ok(response) => response,
            // The server has just closed an idle connection. Closing the client's makes it retry.
            Err(error) if is_reused => return Err(io::Error::other(error)),
            // hyper's own words quote nothing that the host has sent.
            Err(error) => return failed(io::Error::other(error.to_string())),
        };
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let is_readable = is_websocket(response.headers())
                && !(exchange.scrubs()
                    && response.headers().contains_key(SEC_WEBSOCKET_EXTENSIONS));
            let Some(client) = client.filter(|_| is_readable) else {
                return failed(io::Error::other("it switched protocols unasked"));
            };
            let server = hyper::upgrade::on(&mut response).await.map_err(io::Error::other)?;
            let scrubber = exchange.scrubber.clone();
            *lock(&self.websocket) = Some(WebSocket { client, server, scrubber });
        }
        address_to_client(&mut response);
        exchange.complete(response).or_else(failed)
    }

    /// Answers a request that is not passed on.
    fn turn_away(&self, request: Request<Incoming>, failure: &Failure) -> Reply {
        // Dropping an unfinished body resets its HTTP/2 stream, and curl then discards the response.
        if request.version() == Version::HTTP_2 {
            let mut body = request.into_body();
            self.context.tasks.spawn(async move { while let Some(Ok(_)) = body.frame().await {} });
        }
        reply::failure(&self.host, self.port, failure)
    }

    /// Whether each name in the request is the connection's. A front end would serve any other.
    fn is_addressed_here(&self, request: &Request<Incoming>) -> bool {
        let default_port = Some(if self.is_tls { 443 } else { 80 });
        let is_here = |authority: &Authority| {
            !authority.as_str().contains('@')
                && host_and_port(authority, default_port)
                    .is_ok_and(|(host, port)| is_same_host(&host, &self.host) && port == self.port)
        };
        let mut headers = request.headers().get_all(HOST).iter();
        request.uri().authority().is_none_or(is_here)
            && headers.all(|it| Authority::try_from(it.as_bytes()).is_ok_and(|it| is_here(&it)))
    }

    fn address_to_origin(&self, request: &mut Request<Incoming>) -> io::Result<()> {
        if request.version() == Version::HTTP_2 {
            return Ok(());
        }
        if let Some(path) = request.uri().authority().and(request.uri().path_and_query()) {
            *request.uri_mut() = Uri::from(path.clone());
        }
        if !request.headers().contains_key(HOST) {
            let host = format!("{}:{}", self.host, self.port).parse().map_err(io::Error::other)?;
            request.headers_mut().insert(HOST, host);
        }
        Ok(())
    }
}

fn address_to_client(response: &mut Response<Incoming>) {
    if response.version() == Version::HTTP_2 {
        return;
    }
    let is_upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let closes = response.version() == Version::HTTP_10
        || has_connection_option(response.headers(), "close");
    strip_hop_by_hop(response.headers_mut(), is_upgraded);
    *response.version_mut() = Version::HTTP_11;
    if closes && !is_upgraded {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
}
