//! The reference answer to "may this HTTP request be sent?".

use std::fmt;

use serde::Serialize;

use super::RequestRule;
use super::path::Segments;
use crate::{Host, HostRule, Network, SecretRule};

/// The request rules of a policy. The host must pass the [`HostRules`](crate::HostRules) too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct RequestRules {
    own: List,
    ceiling: List,
    secret_hosts: Vec<HostRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
struct List {
    rules: Vec<RequestRule>,
    /// The allow rules that state one port.
    named_ports: Vec<HostRule>,
}

/// The answer of [`RequestRules`]. It displays as the reason that a report gives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RequestVerdict {
    /// The host has no request rule.
    Unrestricted,
    /// This rule matches.
    Allowed(RequestRule),
    /// No rule matches. It is the only refusal that a further rule would lift.
    NotNamed,
    /// No rule of the operator's matches.
    AboveCeiling,
    /// It could get round a rule, or give a secret away, for this reason.
    Unsafe(&'static str),
}

impl RequestVerdict {
    /// Whether the request may be sent.
    pub fn is_allowed(&self) -> bool {
        matches!(self, Self::Unrestricted | Self::Allowed(_))
    }
}

impl fmt::Display for RequestVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unrestricted => f.write_str("the host has no request rule"),
            Self::Allowed(rule) => write!(f, "network.requests has {rule}"),
            Self::NotNamed => f.write_str("not in network.requests"),
            Self::AboveCeiling => f.write_str("not in the operator's network.requests"),
            Self::Unsafe(why) => f.write_str(why),
        }
    }
}

impl RequestRules {
    /// `own` are the rules of the caller's layers, and `allowed` is the merged allow list.
    pub(crate) fn new(
        own: &[RequestRule],
        allowed: &[HostRule],
        operator: &Network,
        secrets: &[SecretRule],
    ) -> Self {
        let operators = secrets.iter().filter(|it| it.is_operators()).flat_map(SecretRule::hosts);
        Self {
            own: List::new(own, allowed.iter()),
            ceiling: List::new(&operator.requests, operator.allow.iter().chain(operators)),
            secret_hosts: secrets.iter().flat_map(SecretRule::hosts).cloned().collect(),
        }
    }

    /// The operator's rules, and then the others.
    pub fn iter(&self) -> impl Iterator<Item = &RequestRule> {
        self.ceiling.rules.iter().chain(&self.own.rules)
    }

    /// Whether there is no rule.
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Whether each request to this host and port must be checked: it has a request rule or a secret.
    pub fn inspects(&self, host: &Host, port: u16) -> bool {
        self.own.restricts(host, port)
            || self.ceiling.restricts(host, port)
            || self.secret_hosts.iter().any(|rule| rule.allows(host, port))
    }

    /// Checks a request. `path` is as the client sent it, without the query.
    pub fn check(&self, method: &str, host: &Host, port: u16, path: &str) -> RequestVerdict {
        let is = |name: &str| method.eq_ignore_ascii_case(name) && self.inspects(host, port);
        if is("CONNECT") {
            return RequestVerdict::Unsafe("it would open a tunnel whose requests cannot be read");
        } else if is("TRACE") || is("TRACK") {
            return RequestVerdict::Unsafe("it asks the host to echo its headers");
        }
        let mut verdict = RequestVerdict::Unrestricted;
        let lists =
            [(&self.ceiling, RequestVerdict::AboveCeiling), (&self.own, RequestVerdict::NotNamed)];
        for (list, refusal) in lists.into_iter().filter(|it| it.0.restricts(host, port)) {
            let path = match Segments::parse(path) {
                Ok(path) => path,
                Err(why) => return RequestVerdict::Unsafe(why),
            };
            verdict = match list.rules.iter().find(|it| it.matches(method, host, port, &path)) {
                Some(rule) => RequestVerdict::Allowed(rule.clone()),
                None if path.has_encoded_slash() => {
                    let why = "the path has an encoded slash, which no rule spells as %2F";
                    return RequestVerdict::Unsafe(why);
                }
                None => return refusal,
            };
        }
        verdict
    }
}

impl List {
    fn new<'a>(rules: &[RequestRule], allowed: impl Iterator<Item = &'a HostRule>) -> Self {
        let named = allowed.filter(|it| it.port().is_some() && !rules.is_empty());
        Self { rules: rules.into(), named_ports: named.cloned().collect() }
    }

    /// A rule without a port restricts the other ports too, since a server may answer on several. An
    /// allow rule that states such a port exempts it, as `example.com:22` does.
    fn restricts(&self, host: &Host, port: u16) -> bool {
        let is_exempt = || self.named_ports.iter().any(|it| it.allows(host, port));
        self.rules
            .iter()
            .map(RequestRule::hosts)
            .any(|rule| rule.denies(host, port) && (rule.covers_port(port) || !is_exempt()))
    }
}

/// Returns the `sandbox-runner` flag that would allow a request which got this verdict, quoted for a
/// shell, if there is one.
pub fn request_fix(
    verdict: &RequestVerdict,
    method: &str,
    host: &Host,
    port: u16,
    path: &str,
) -> Option<String> {
    let text = format!("{method} {}{path}", HostRule::allowing(host.clone(), Some(port)));
    // The command chose the text, and must not get a wildcard or a quote into the advice.
    let is_plain = !text.contains(['*', '\'']) && !method.contains(',');
    let rule = text.parse::<RequestRule>().ok();
    let rule = rule.filter(|_| is_plain && *verdict == RequestVerdict::NotNamed);
    rule.map(|rule| format!("--allow-request '{rule}'"))
}
