//! Serves a tunnel to an intercepted host.
//!
//! The client's connection mirrors the host's: it has TLS if the client begins with that, speaks the
//! version of HTTP that the host chose, and ends when the host's does.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use rustls::server::{Acceptor, NoServerSessionStorage};
use rustls::sign::SingleCertAndKey;
use sandbox_policy::Host;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;

use super::interception::Interception;
use super::origin::{self, Driver, Executor, HTTP1, HTTP2, Sender};
use super::requests::{Link, WebSocket, is_same_host};
use super::socket::{Socket, Stream, with_lenient_end};
use super::{verifier, websocket};
use crate::context::Context;
use crate::http::BUFFER_LIMIT;
use crate::http::upload::{self, Upload};
use crate::refusal::RefusalCause;
use crate::relay::{self, read_some};
use crate::sync::lock;

const TLS_HANDSHAKE: u8 = 0x16;

/// Both sides of a connection, ready for HTTP.
struct Streams {
    client: Stream,
    /// The error says why the host cannot be used.
    server: Result<Stream, String>,
    is_http2: bool,
}

/// `server` is connected to `host`, and `first_bytes` is what the client has already sent for it.
pub(crate) async fn serve(
    context: &Arc<Context>,
    (client, mut first_bytes): (TcpStream, Vec<u8>),
    (server, host, port): (TcpStream, Host, u16),
) -> io::Result<()> {
    // A client of a protocol in which the server speaks first would wait for ever.
    if first_bytes.is_empty() {
        timeout(context.handshake_timeout, read_some(&client, &mut first_bytes)).await??;
    }
    let Some(is_tls) = first_bytes.first().map(|first| *first == TLS_HANDSHAKE) else {
        return Ok(());
    };
    let upload = Upload::new(&context.tasks, &host, port);
    let (client, server) = (Arc::new(client), Arc::new(server));
    // However this ends before the last byte is out, the host sees a reset.
    relay::reset_on_close(&server);
    let inside = Socket::new(client.clone(), first_bytes, None);
    let outside = Socket::new(server.clone(), Vec::new(), Some(upload.clone()));
    let serving = async {
        let streams = match context.inspector.interception.as_ref().filter(|_| is_tls) {
            Some(interception) => {
                let dialled = (&host, server.peer_addr()?.ip().into(), port);
                let opening = open_tls(context, interception, (inside, outside), dialled);
                timeout(context.handshake_timeout, opening).await??
            }
            None => {
                Streams { client: Box::new(inside), server: Ok(Box::new(outside)), is_http2: false }
            }
        };
        serve_http(context, streams, (host.clone(), port, is_tls), upload.clone()).await
    };
    let served = tokio::select! {
        served = serving => served,
        () = upload::abandoned(&context.tasks, || upload.delivery.is_pending()) => {
            Err(io::ErrorKind::TimedOut.into())
        }
    };
    upload.finish(&server).await;
    drop(server);
    if served.is_err() {
        relay::reset_on_close(&client);
    }
    served?;
    match Arc::into_inner(client) {
        Some(client) => relay::close_gracefully(client).await,
        None => Ok(()),
    }
}

async fn open_tls(
    context: &Context,
    interception: &Interception,
    (inside, outside): (Socket, Socket),
    (host, address, port): (&Host, Host, u16),
) -> io::Result<Streams> {
    let refuse = |host, cause| {
        context.connector.authorizer.refuse(host, Some(port), cause);
        io::Error::from(io::ErrorKind::PermissionDenied)
    };
    let start = LazyConfigAcceptor::new(Acceptor::default(), inside).await.map_err(|error| {
        let is_malformed = error.kind() == io::ErrorKind::InvalidData;
        if is_malformed { refuse(host, RefusalCause::UnreadableTls) } else { error }
    })?;
    let hello = start.client_hello();
    let name = match hello.server_name().map(str::parse::<Host>) {
        Some(Ok(name)) if is_same_host(&name, host) => name,
        Some(Ok(name)) => return Err(refuse(&name, RefusalCause::TlsNameInTunnelTo(host.clone()))),
        Some(Err(_)) => return Err(refuse(host, RefusalCause::UnreadableTls)),
        // A client sends no name when its URL has an address.
        None if host.is_localhost() && is_same_host(&address, host) => address,
        None => host.clone(),
    };
    let offered = hello.alpn().into_iter().flatten().filter(|it| [HTTP2, HTTP1].contains(it));
    let offered: Vec<_> = offered.map(Vec::from).collect();
    let connect = async {
        origin::start_tls(interception.0.roots.client_config()?, outside, &name, offered.clone())
            .await
    };
    let (server, protocol) = match connect.await {
        Ok((stream, protocol)) => (Ok(stream), protocol),
        // The handshake with the client goes on, so that a response can tell it why.
        Err(error) => (Err(explain(context, host, port, &error)), offered.last().cloned()),
    };

    let certified = SingleCertAndKey::from(interception.0.authority.certify(host)?);
    let builder = ServerConfig::builder_with_provider(verifier::provider());
    let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    let mut config = builder.with_no_client_auth().with_cert_resolver(Arc::new(certified));
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    let is_http2 = protocol.as_deref() == Some(HTTP2);
    config.alpn_protocols.extend(protocol);
    let client = start.into_stream(config.into()).await.inspect_err(|error| {
        // A client that closes without an alert may just have no more need of the connection.
        if error.kind() == io::ErrorKind::InvalidData || !context.inspector.was_trusted_for(host) {
            warn_of_distrust(context, host, port);
        }
    })?;
    Ok(Streams { client: with_lenient_end(client), server, is_http2 })
}

fn explain(context: &Context, host: &Host, port: u16, error: &io::Error) -> String {
    let why = match error.get_ref().and_then(|it| it.downcast_ref()) {
        // The text of some causes quotes the host's certificate.
        Some(rustls::Error::InvalidCertificate(cause)) => format!(
            "its certificate does not verify ({:.200}); SSL_CERT_FILE names the authorities that \
             the sandbox trusts",
            cause.to_string().as_bytes().escape_ascii().to_string().replace("\\\"", "\"")
        ),
        _ => format!("its TLS handshake failed ({error})"),
    };
    context.inspector.warn(&format!("nothing was sent to {host}:{port}: {why}"));
    why
}

fn warn_of_distrust(context: &Context, host: &Host, port: u16) {
    context.inspector.warn(&format!(
        "a client left {host}:{port} on seeing the sandbox's certificate, which a host with a secret \
         or a request rule gets; if it pins certificates or has roots of its own, have it trust \
         $SSL_CERT_FILE, or allow the host with --allow-host alone"
    ));
}

async fn serve_http(
    context: &Arc<Context>,
    Streams { client, server, is_http2 }: Streams,
    (host, port, is_tls): (Host, u16, bool),
    upload: Arc<Upload>,
) -> io::Result<()> {
    let (sender, driver): (_, Driver) = match server {
        Ok(server) => {
            let started = Sender::start(context, server, is_http2).await;
            started.map(|(sender, driver)| (Ok(sender), driver)).map_err(io::Error::other)?
        }
        Err(why) => (Err(why), Box::pin(std::future::pending())),
    };
    let link = Link::new(context, (host, port, is_tls), sender, upload);
    let (io, shared) = (TokioIo::new(client), link.clone());
    let service = service_fn(move |request| Box::pin(shared.clone().answer(request)));
    let (served, has_host_left) = if is_http2 {
        let mut builder = http2::Builder::new(Executor::new(context));
        builder.max_header_list_size(BUFFER_LIMIT as u32).auto_date_header(false);
        let connection = builder.serve_connection(io, service);
        mirror(&link, connection, driver, |it| it.graceful_shutdown()).await
    } else {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(context.handshake_timeout);
        builder.max_buf_size(BUFFER_LIMIT).half_close(true);
        builder.preserve_header_case(true).auto_date_header(false);
        let connection = builder.serve_connection(io, service).with_upgrades();
        mirror(&link, connection, driver, |it| it.graceful_shutdown()).await
    };
    let host = &link.host;
    match served {
        // hyper has already answered with status 400 or 431.
        Err(error) if error.is_parse() => {
            let cause =
                RefusalCause::Unsafe("a host with a secret or a request rule takes only HTTP");
            context.connector.authorizer.refuse(host, Some(port), cause);
            return Ok(());
        }
        Err(error) if error.is_timeout() => return Ok(()),
        // A client may check a pin after the handshake.
        _ if is_tls && !has_host_left && !context.inspector.was_trusted_for(host) => {
            warn_of_distrust(context, host, port);
        }
        _ => {}
    }
    served.map_err(io::Error::other)?;
    let Some(WebSocket { client, server, scrubber }) = lock(&link.websocket).take() else {
        return Ok(());
    };
    let client = TokioIo::new(client.await.map_err(io::Error::other)?);
    websocket::relay(Box::new(client), Box::new(TokioIo::new(server)), scrubber).await
}

/// Runs the client's connection, and has it wind down once the host's has ended. Also returns whether
/// that happened.
async fn mirror<C: Future<Output = hyper::Result<()>>>(
    link: &Link,
    connection: C,
    driver: Driver,
    wind_down: impl FnOnce(Pin<&mut C>),
) -> (hyper::Result<()>, bool) {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        served = &mut connection => return (served, false),
        () = driver => {}
    }
    if !link.is_upgrading.load(Relaxed) {
        wind_down(connection.as_mut());
    }
    (connection.await, true)
}
