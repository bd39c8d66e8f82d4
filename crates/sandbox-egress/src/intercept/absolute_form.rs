//! Forwards a request for an `https://` URL that a client has sent to the proxy itself, as axios and
//! BusyBox's wget do. The proxy is then the TLS client. Each request has a connection of its own.

use std::io;
use std::sync::Arc;

use hyper::Request;
use hyper::body::Incoming;
use hyper::header::HOST;
use sandbox_policy::Host;
use tokio::time::timeout;

use super::origin::{self, HTTP1, Sender};
use super::requests::Link;
use super::socket::Socket;
use crate::authority::without_login;
use crate::connector::Failure;
use crate::context::Context;
use crate::http::headers::strip_hop_by_hop;
use crate::http::reply::{self, Reply};
use crate::http::upload::Upload;
use crate::relay;
use crate::upstream::Purpose;

pub(crate) async fn forward(
    context: &Arc<Context>,
    mut request: Request<Incoming>,
    (host, port): (Host, u16),
    upload: Arc<Upload>,
) -> io::Result<Reply> {
    let sender = match upload.connect(open(context, &host, port, &upload)).await {
        Ok(sender) => Ok(sender),
        Err(failure) => return Ok(reply::failure(&host, port, &failure)),
    };
    // The client's `Host` header could select a virtual host that was not checked.
    let as_sent = request.uri().authority().filter(|it| it.host().parse().as_ref() == Ok(&host));
    let name = as_sent.map_or(format!("{host}:{port}"), |it| without_login(it).into());
    strip_hop_by_hop(request.headers_mut(), false);
    request.headers_mut().insert(HOST, name.parse().map_err(io::Error::other)?);
    let query = request.uri().query().map(|it| format!("?{it}")).unwrap_or_default();
    *request.uri_mut() =
        format!("{}{query}", request.uri().path()).parse().map_err(io::Error::other)?;
    Link::new(context, (host, port, true), sender, upload).answer(request).await
}

async fn open(
    context: &Arc<Context>,
    host: &Host,
    port: u16,
    upload: &Arc<Upload>,
) -> Result<Sender, Failure> {
    let server = Arc::new(context.connector.connect(host, port, Purpose::Tunnel).await?.stream);
    // However this ends before the last byte is out, the host sees a reset.
    relay::reset_on_close(&server);
    let socket = Socket::new(server.clone(), Vec::new(), Some(upload.clone()));
    let tls =
        origin::start_tls(context.inspector.client_config()?, socket, host, vec![HTTP1.into()]);
    let (stream, _) = timeout(context.handshake_timeout, tls).await.map_err(io::Error::from)??;
    let (sender, driver) = Sender::start(context, stream, false).await.map_err(io::Error::other)?;
    let upload = upload.clone();
    context.tasks.spawn(async move {
        driver.await;
        upload.finish(&server).await;
    });
    Ok(sender)
}
