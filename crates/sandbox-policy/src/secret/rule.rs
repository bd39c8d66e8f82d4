//! A secret of the merged policy: where its value is read, and where it may go.

use serde::Serialize;

use super::{Secret, SecretSource};

use crate::{Host, HostRule};

/// The headers in which APIs take a credential.
const CREDENTIAL_HEADERS: &[&str] = &[
    "api-key",
    "apikey",
    "authorization",
    "dd-api-key",
    "job-token",
    "ocp-apim-subscription-key",
    "private-token",
    "x-access-token",
    "x-api-key",
    "x-api-token",
    "x-auth-token",
    "x-goog-api-key",
    "x-jfrog-art-api",
    "x-nuget-apikey",
    "x-vault-token",
];

/// A secret of an [`Effective`](crate::Effective) policy. It holds no value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SecretRule {
    name: String,
    hosts: Vec<HostRule>,
    source: SecretSource,
    headers: Vec<String>,
    other_credentials: bool,
    is_operators: bool,
    /// The names that are pinned to the loopback. For an operator's secret, only its own pins count.
    loopback_names: Vec<Host>,
}

impl SecretRule {
    pub(crate) fn new(name: &str, secret: &Secret, is_operators: bool, pins: Vec<Host>) -> Self {
        let named = secret.headers.iter().map(|it| it.trim().to_ascii_lowercase());
        let usual = CREDENTIAL_HEADERS.iter().filter(|_| secret.headers.is_empty());
        let mut hosts = secret.hosts.clone();
        hosts.sort();
        hosts.dedup();
        Self {
            name: name.into(),
            hosts,
            source: secret.from.clone().unwrap_or_else(|| SecretSource::Variable(name.into())),
            headers: named.chain(usual.map(|it| (*it).into())).collect(),
            other_credentials: secret.other_credentials.unwrap_or(false),
            is_operators,
            loopback_names: pins,
        }
    }

    /// The command's variable that holds the placeholder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The hosts that get the value.
    pub fn hosts(&self) -> &[HostRule] {
        &self.hosts
    }

    /// Where the value is read.
    pub fn source(&self) -> &SecretSource {
        &self.source
    }

    /// The headers that may carry the value, in lower case.
    pub fn headers(&self) -> &[String] {
        &self.headers
    }

    /// Whether the operator declares it.
    pub fn is_operators(&self) -> bool {
        self.is_operators
    }

    /// Whether the value may be sent to this host and port over TLS.
    pub fn goes_to(&self, host: &Host, port: u16) -> bool {
        self.hosts.iter().any(|rule| rule.allows(host, port))
    }

    /// Whether the value could reach a server that listens on this port of the loopback.
    pub(crate) fn reaches_loopback(&self, port: u16) -> bool {
        let mut hosts = self.loopback_names.iter().cloned().chain([Host::localhost()]);
        hosts.any(|host| goes_unencrypted_to(self, &host, port))
    }
}

/// Whether the value may be sent without TLS, which it may only to one port of this machine's loopback.
pub fn goes_unencrypted_to(secret: &SecretRule, host: &Host, port: u16) -> bool {
    let is_loopback = host.is_loopback() || secret.loopback_names.contains(host);
    is_loopback && secret.hosts.iter().any(|it| !it.has_any_port() && it.allows(host, port))
}

/// Whether this header, in lower case, may hold nothing but a placeholder on a request to the secret's
/// hosts.
pub fn guards_header(secret: &SecretRule, header: &str) -> bool {
    !secret.other_credentials
        && (CREDENTIAL_HEADERS.contains(&header) || secret.headers.iter().any(|it| it == header))
}
