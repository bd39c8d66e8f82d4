//! Answers whether a command may send one HTTP request, and which secrets it could carry.

use std::ffi::OsString;
use std::fmt;

use sandbox_policy::internal::request_fix;
use sandbox_policy::{Guarantee, Host, RequestVerdict, printable};
use serde::Serialize;

use crate::Plan;

/// Whether a command could send one request. It displays as `explain --request` prints it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RequestAnswer {
    /// The request that was asked about, as `METHOD host:port/path`.
    pub request: String,
    /// Whether the rules allow it. This does no DNS lookup.
    pub allowed: bool,
    /// The rule that decides it.
    pub rule: String,
    /// The flag that would allow it, if there is one that is safe to suggest.
    pub fix: Option<String>,
    /// The secrets whose values it could carry over TLS.
    pub secrets: Vec<String>,
}

impl Plan {
    /// Returns whether the command can send this request, and by which rule. A query in `path` is
    /// ignored.
    pub fn request(&self, method: &str, host: &Host, port: u16, path: &str) -> RequestAnswer {
        let (policy, path) = (self.job().policy(), path.split(['?', '#']).next().unwrap_or(path));
        let of_host = self.host(host, port);
        let (allowed, rule, fix) = match policy.requests().check(method, host, port, path) {
            _ if !of_host.allowed => (false, of_host.rule, of_host.fix),
            RequestVerdict::Unrestricted => (true, of_host.rule, None),
            _ if self.lacks(Guarantee::Requests) => (true, "requests is not enforced".into(), None),
            it => (it.is_allowed(), it.to_string(), request_fix(&it, method, host, port, path)),
        };
        let carries = allowed && !self.lacks(Guarantee::Secrets);
        let secrets = policy.secrets().iter().filter(|it| carries && it.goes_to(host, port));
        let secrets = secrets.map(|secret| secret.name().into()).collect();
        let request = printable(format!("{method} {host}:{port}{path}"));
        RequestAnswer { request, allowed, rule, fix, secrets }
    }
}

/// Returns `text` with a placeholder for the value of each of the plan's secrets, so that it can be stored.
pub fn conceal_secrets(plan: &Plan, mut text: OsString) -> OsString {
    plan.job().conceal(&mut text);
    text
}

impl fmt::Display for RequestAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let answer = if self.allowed { "allowed" } else { "denied" };
        write!(f, "{}: {answer} ({})", self.request, self.rule)?;
        if !self.secrets.is_empty() {
            write!(f, "; over TLS it can carry {}", self.secrets.join(", "))?;
        }
        self.fix.iter().try_for_each(|fix| write!(f, "; `{fix}` would allow it"))
    }
}
