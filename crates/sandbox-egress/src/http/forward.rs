//! Forwards one plain HTTP request to its server, and the response to the client.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use http_body_util::Either;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, StatusCode, Uri, Version};
use sandbox_policy::Host;

use super::client::Client;
use super::origin::Origin;
use super::reply::{self, Reply};
use super::takeover::Takeover;
use super::upload::Upload;
use crate::authority::without_login;
use crate::connector::Failure;
use crate::sync::lock;
use crate::upstream::UpstreamProxy;

/// For a body of at least this size, bypassing hyper saves more time than reconnecting to the
/// server costs.
const LARGE_BODY: u64 = 1 << 20;
/// The hop-by-hop headers (RFC 9110, section 7.6.1). hyper handles `Transfer-Encoding` itself.
const HOP_BY_HOP: [&str; 6] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "upgrade",
];

impl Client {
    pub(super) async fn forward(
        &self,
        mut request: Request<Incoming>,
        host: &Host,
        port: u16,
    ) -> io::Result<Reply> {
        let (mut origin, is_reused) = match self.origin_for(host, port).await {
            Ok(found) => found,
            Err(failure) => return Ok(reply::failure(host, port, &failure)),
        };
        let is_bodiless = request.body().is_end_stream();
        let keeps_alive = request.version() == Version::HTTP_11
            && !has_connection_option(request.headers(), "close");
        let wants_upgrade = has_connection_option(request.headers(), "upgrade");
        strip_hop_by_hop(request.headers_mut(), wants_upgrade);
        address_to_origin(&mut request, &origin)?;

        let mut response =
            match origin.sender.send_request(request.map(|body| origin.upload.track(body))).await {
                Ok(response) => response,
                // The server has just closed an idle connection. Closing the client's too makes it
                // retry.
                Err(error) if is_reused => return Err(io::Error::other(error)),
                Err(error) => {
                    return Ok(reply::failure(host, port, &io::Error::other(error).into()));
                }
            };
        let is_upgraded = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        strip_hop_by_hop(response.headers_mut(), is_upgraded);
        *response.version_mut() = Version::HTTP_11;
        match response.body().size_hint().exact() {
            _ if is_upgraded && !wants_upgrade => {
                return Ok(reply::failure(
                    host,
                    port,
                    &io::Error::other("it switched protocols unasked").into(),
                ));
            }
            _ if is_upgraded => *lock(&self.takeover) = Some(Takeover::Upgrade(origin)),
            Some(length @ LARGE_BODY..)
                if is_bodiless && !self.has_unsent_output.load(Ordering::Relaxed) =>
            {
                let response = Box::new(response);
                *lock(&self.takeover) =
                    Some(Takeover::Download { origin, response, length, keeps_alive });
                self.interrupt.notify_one();
                return std::future::pending().await;
            }
            _ => *lock(&self.origin) = Some(origin),
        }
        Ok(response.map(Either::Left))
    }

    /// Returns a connection, and whether it is reused. A connection is reused only for the host and
    /// port that were checked when it was opened.
    async fn origin_for(&self, host: &Host, port: u16) -> Result<(Origin, bool), Failure> {
        let last = lock(&self.origin).take();
        if let Some(mut origin) = last.filter(|last| last.host == *host && last.port == port)
            && origin.sender.ready().await.is_ok()
        {
            return Ok((origin, true));
        }
        let upload = Upload::new(self.context.tasks.deliveries.begin(format!("{host}:{port}")));
        *lock(&self.upload) = Arc::downgrade(&upload);
        Ok((Origin::open(&self.context, host, port, upload).await?, false))
    }
}

/// Rewrites the request for its server. The `Host` header is replaced, since it could otherwise
/// select a virtual host that was not checked.
fn address_to_origin(request: &mut Request<Incoming>, origin: &Origin) -> io::Result<()> {
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let slash = if path.starts_with('/') { "" } else { "/" };
    let checked = match origin.port {
        80 => origin.host.to_string(),
        port => format!("{}:{port}", origin.host),
    };
    let prefix =
        if origin.forwarder.is_some() { format!("http://{checked}") } else { String::new() };
    let uri: Uri = format!("{prefix}{slash}{path}").parse().map_err(io::Error::other)?;
    // The client's spelling of the host is kept if possible, since a request's signature may cover
    // it.
    let as_sent =
        request.uri().authority().filter(|it| it.host().parse().as_ref() == Ok(&origin.host));
    let host =
        HeaderValue::from_str(as_sent.map_or(&checked, without_login)).map_err(io::Error::other)?;
    *request.uri_mut() = uri;
    request.headers_mut().insert(header::HOST, host);
    if let Some(login) = origin.forwarder.as_ref().and_then(UpstreamProxy::authorization) {
        request
            .headers_mut()
            .insert(header::PROXY_AUTHORIZATION, login.parse().map_err(io::Error::other)?);
    }
    Ok(())
}

fn connection_options(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let values =
        headers.get_all(header::CONNECTION).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim)
}

fn has_connection_option(headers: &HeaderMap, wanted: &str) -> bool {
    connection_options(headers).any(|option| option.eq_ignore_ascii_case(wanted))
}

fn strip_hop_by_hop(headers: &mut HeaderMap, keep_upgrade: bool) {
    let upgrade = headers.get(header::UPGRADE).filter(|_| keep_upgrade).cloned();
    let named: Vec<HeaderName> =
        connection_options(headers).filter_map(|option| option.parse().ok()).collect();
    for name in named.iter().map(HeaderName::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
    // With both headers, the client and the server could disagree about where the message ends.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    if let Some(protocol) = upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}
