//! Judges each request to an intercepted host, puts the secrets in, and scrubs the response.

use std::collections::HashSet;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use http_body_util::{BodyExt, Either};
use hyper::body::{Body, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{
    ACCEPT_ENCODING, HeaderMap, HeaderName, HeaderValue, SEC_WEBSOCKET_EXTENSIONS, TE,
};
use hyper::{Request, Response};
use sandbox_policy::Host;
use sandbox_policy::internal::{goes_unencrypted_to, guards_header};

use super::body::ScrubbedBody;
use super::credentials::Credential;
use super::interception::Interception;
use super::scrubber::{Needle, Scrubber};
use super::secret::Secret;
use super::verifier::Roots;
use crate::authorizer::Authorizer;
use crate::http::reply::Reply;
use crate::refusal::{Refusal, RefusalCause};
use crate::sync::lock;

/// Servers and gateways obey these in place of the method, the host or the path that was checked.
const OVERRIDING_HEADERS: [&str; 7] = [
    "forwarded",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-forwarded-host",
    "x-original-url",
    "x-rewrite-url",
];
const MAX_REMEMBERED: usize = 256;

type OnSecretUse = Box<dyn Fn(&str, &Host, u16) + Send + Sync>;
type OnWarning = Box<dyn Fn(&str) + Send + Sync>;

/// The interception of one session, with its callbacks.
#[derive(Default)]
pub(crate) struct Inspector {
    pub interception: Option<Interception>,
    /// The roots for a session with no interception, which would have its own.
    pub roots: Option<Roots>,
    pub on_secret_use: Option<OnSecretUse>,
    pub on_warning: Option<OnWarning>,
    warnings: Mutex<HashSet<String>>,
    /// The hosts for which a client has accepted a certificate, and sent a request.
    trusted_for: Mutex<HashSet<Host>>,
}

/// Where a request is going.
#[derive(Clone, Copy)]
struct Destination<'a> {
    host: &'a Host,
    port: u16,
    is_tls: bool,
}

/// A request that has been admitted, and whose response is yet to come.
#[derive(Default)]
pub(crate) struct Exchange<'a> {
    used: Vec<&'a str>,
    pub(super) scrubber: Option<Scrubber>,
}

impl Inspector {
    /// Whether the requests to this host must be read.
    pub(crate) fn covers(&self, host: &Host, port: u16) -> bool {
        self.interception.as_ref().is_some_and(|Interception(it)| {
            it.requests.inspects(host, port) || it.secrets_for(host, port).next().is_some()
        })
    }

    pub(super) fn client_config(&self) -> io::Result<rustls::ClientConfig> {
        let roots = self.interception.as_ref().map(|it| &it.0.roots).or(self.roots.as_ref());
        roots
            .ok_or_else(|| io::Error::other("the proxy trusts no authority; use CONNECT"))?
            .client_config()
    }

    /// Checks a request whose hop-by-hop headers are gone, and puts the secrets in it.
    pub(crate) fn admit(
        &self,
        authorizer: &Authorizer,
        request: &mut Request<Incoming>,
        (host, port, is_tls): (&Host, u16, bool),
    ) -> Result<Exchange<'_>, Refusal> {
        let to = Destination { host, port, is_tls };
        let admitted = self.check(request, to).and_then(|()| {
            self.authenticate(authorizer, request.headers_mut(), to).map_err(RefusalCause::Unsafe)
        });
        admitted.map_err(|cause| authorizer.refuse_request(request, host, port, cause))
    }

    fn check(&self, request: &Request<Incoming>, to: Destination<'_>) -> Result<(), RefusalCause> {
        let Some(Interception(shared)) = &self.interception else { return Ok(()) };
        let method = request.method().as_str();
        let verdict = shared.requests.check(method, to.host, to.port, request.uri().path());
        Err(if !verdict.is_allowed() {
            RefusalCause::Request(verdict.into())
        } else if request
            .headers()
            .keys()
            .any(|it| OVERRIDING_HEADERS.contains(&&*as_cgi_reads(it)))
        {
            RefusalCause::Unsafe("a header overrides its method, host or path")
        } else {
            return Ok(());
        })
    }

    fn authenticate(
        &self,
        authorizer: &Authorizer,
        headers: &mut HeaderMap,
        Destination { host, port, is_tls }: Destination<'_>,
    ) -> Result<Exchange<'_>, &'static str> {
        let Some(Interception(shared)) = &self.interception else { return Ok(Exchange::default()) };
        let (mut secrets, mut needles) = (Vec::new(), Vec::new());
        for secret in shared.secrets_for(host, port) {
            let (value, own_needles) = secret.for_request();
            secrets.push((secret, value));
            needles.extend(own_needles);
        }
        if secrets.is_empty() {
            return Ok(Exchange::default());
        }
        let is_private = |secret: &Secret| {
            let stays_here = match authorizer.rules().pinned(host) {
                Some(address) => address.is_loopback(),
                None => host.is_localhost() || host.address().is_some(),
            };
            is_tls || stays_here && goes_unencrypted_to(&secret.rule, host, port)
        };
        let (mut used, mut bare_names) = (Vec::new(), Vec::new());
        for (name, header) in headers.iter_mut() {
            let mut credential = Credential::parse(header.as_bytes());
            let spellings = [name.as_str(), &as_cgi_reads(name)];
            if secrets
                .iter()
                .any(|(it, _)| spellings.iter().any(|name| guards_header(&it.rule, name)))
                && !credential.is_blank()
                && !shared.secrets.iter().any(|it| credential.is_only(&it.placeholder))
            {
                if credential.is_bare_name() {
                    bare_names.push(name.clone());
                    continue;
                }
                return Err("it has a credential other than the secret's placeholder, and the \
                            secret does not set other_credentials");
            }
            let (as_sent, uses_before) = (credential.encoded(), used.len());
            for (secret, value) in &secrets {
                if secret.rule.headers().iter().any(|it| it == name.as_str())
                    && credential.substitute(&secret.placeholder, value.expose())
                {
                    let problem = "it would send a secret unencrypted; use https";
                    used.push(is_private(secret).then_some(secret.rule.name()).ok_or(problem)?);
                }
            }
            if used.len() > uses_before {
                if let Some((real, as_sent)) = credential.encoded().zip(as_sent) {
                    needles.insert(0, Needle::new(real.as_bytes(), as_sent.as_bytes()));
                }
                *header = HeaderValue::from_bytes(&credential.into_header_value())
                    .map_err(|_| "the secret cannot stand in its header")?;
                // This keeps it out of HTTP/2's compression table, whose sizes a command can probe.
                header.set_sensitive(true);
            }
        }
        // Such a name may be a short key. Without it the host asks for a password, as it would have.
        for name in bare_names {
            headers.remove(name);
        }
        used.sort_unstable();
        used.dedup();
        // The response must be readable here.
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        headers.remove(SEC_WEBSOCKET_EXTENSIONS);
        headers.remove("grpc-accept-encoding");
        if headers.get(TE).is_some_and(|codings| codings != "trailers") {
            headers.remove(TE);
        }
        Ok(Exchange { used, scrubber: Some(Scrubber::new(needles)) })
    }

    /// Call this when the request is about to be sent.
    pub(crate) fn count_uses(&self, exchange: &Exchange<'_>, host: &Host, port: u16) {
        let Some(callback) = &self.on_secret_use else { return };
        for name in &exchange.used {
            let _ = catch_unwind(AssertUnwindSafe(|| callback(name, host, port)));
        }
    }

    /// Passes each line on once.
    pub(super) fn warn(&self, line: &str) {
        let is_new = remember(&self.warnings, &line.to_owned());
        if let Some(callback) = self.on_warning.as_ref().filter(|_| is_new) {
            let _ = catch_unwind(AssertUnwindSafe(|| callback(line)));
        }
    }

    pub(super) fn note_trust(&self, host: &Host) {
        remember(&self.trusted_for, host);
    }

    pub(super) fn was_trusted_for(&self, host: &Host) -> bool {
        lock(&self.trusted_for).contains(host)
    }
}

/// CGI, WSGI and Rack give `a_b` and `a-b` the same name.
fn as_cgi_reads(name: &HeaderName) -> String {
    name.as_str().replace('_', "-")
}

/// Returns whether `item` was added.
fn remember<T: Clone + Eq + std::hash::Hash>(set: &Mutex<HashSet<T>>, item: &T) -> bool {
    let mut set = lock(set);
    set.len() < MAX_REMEMBERED && set.insert(item.clone())
}

impl Exchange<'_> {
    pub(crate) fn scrubs(&self) -> bool {
        self.scrubber.is_some()
    }

    /// Returns the response as the client may see it.
    pub(crate) fn complete(self, response: Response<Incoming>) -> io::Result<Reply> {
        let Some(scrubber) = self.scrubber else { return Ok(response.map(Either::Left)) };
        let (mut head, body) = response.into_parts();
        head.extensions.remove::<ReasonPhrase>();
        let body = match body.is_end_stream() {
            true => Either::Left(body),
            false => {
                let body = ScrubbedBody::new(body, &mut head.headers, scrubber.clone())?;
                Either::Right(body.boxed_unsync())
            }
        };
        scrubber.scrub_headers(&mut head.headers);
        Ok(Response::from_parts(head, body))
    }
}
