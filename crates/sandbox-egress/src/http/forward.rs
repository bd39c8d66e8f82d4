//! Forwards one plain HTTP request to its server, and the response to the client.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use http_body_util::Either;
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::{Request, StatusCode, Uri, Version};
use sandbox_policy::Host;

use super::client::Client;
use super::headers::{has_connection_option, strip_hop_by_hop};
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

impl Client {
    pub(super) async fn forward(
        &self,
        mut request: Request<Incoming>,
        host: &Host,
        port: u16,
    ) -> io::Result<Reply> {
        let is_bodiless = request.body().is_end_stream();
        let keeps_alive = request.version() == Version::HTTP_11
            && !has_connection_option(request.headers(), "close");
        let wants_upgrade = has_connection_option(request.headers(), "upgrade");
        strip_hop_by_hop(request.headers_mut(), wants_upgrade);
        #[cfg(feature = "intercept")]
        let exchange = match self.inspect(&mut request, host, port).await {
            Ok(exchange) => exchange,
            Err(refusal) => return Ok(reply::failure(host, port, &refusal.into())),
        };
        let (mut origin, is_reused) = match self.origin_for(host, port).await {
            Ok(found) => found,
            Err(failure) => return Ok(reply::failure(host, port, &failure)),
        };
        // The inspection may have dropped the upgrade.
        let wants_upgrade = wants_upgrade && request.headers().contains_key(header::UPGRADE);
        address_to_origin(&mut request, &origin)?;
        #[cfg(feature = "intercept")]
        self.context.inspector.count_uses(&exchange, host, port);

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
            #[cfg(feature = "intercept")]
            _ if exchange.scrubs() => {
                *lock(&self.origin) = Some(origin);
                let failed = |error: io::Error| reply::failure(host, port, &error.into());
                return Ok(exchange.complete(response).unwrap_or_else(failed));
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

    /// Checks a request to a host that has a secret or a request rule, and puts the secrets in it.
    #[cfg(feature = "intercept")]
    async fn inspect(
        &self,
        request: &mut Request<Incoming>,
        host: &Host,
        port: u16,
    ) -> Result<crate::intercept::Exchange<'_>, crate::refusal::Refusal> {
        let (inspector, authorizer) = (&self.context.inspector, &self.context.connector.authorizer);
        if !inspector.covers(host, port) {
            return Ok(Default::default());
        }
        authorizer.authorize(host, port).await?;
        if super::headers::is_websocket(request.headers()) {
            let why = "a WebSocket to a host with a secret or a request rule must use CONNECT";
            let cause = crate::refusal::RefusalCause::Unsafe(why);
            return Err(authorizer.refuse_request(request, host, port, cause));
        }
        // Another protocol could carry requests that are not checked.
        strip_hop_by_hop(request.headers_mut(), false);
        inspector.admit(authorizer, request, (host, port, false))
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
        let upload = Upload::new(&self.context.tasks, host, port);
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
