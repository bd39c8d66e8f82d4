//! What a session refused, and why.

use std::fmt;

use sandbox_policy::internal::{AddressClass, request_fix};
use sandbox_policy::{Host, HostRule, HostVerdict, RequestVerdict};

/// One refused connection, request or name lookup.
///
/// It displays as a sentence for the program's user. Every part of it is printable ASCII.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    host: Host,
    port: Option<u16>,
    cause: RefusalCause,
    /// The method and the path, escaped and shortened.
    request: Option<Box<[String; 2]>>,
}

/// The reason for a refusal. It displays as the `rule` field of a report.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RefusalCause {
    /// The host rules refused it.
    Rules(HostVerdict),
    /// No rule names the host, and the `ask_host` callback returned false.
    Declined,
    /// A TLS handshake named the host inside a tunnel to this other one.
    TlsNameInTunnelTo(Host),
    /// The tunnel began like TLS, but its server name could not be read.
    UnreadableTls,
    /// The request rules refused it.
    Request(Box<RequestVerdict>),
    /// It could get round a request rule, or give a secret away, for this reason.
    Unsafe(&'static str),
}

impl Refusal {
    pub(crate) fn new(host: &Host, port: Option<u16>, cause: RefusalCause) -> Self {
        Self { host: host.clone(), port, cause, request: None }
    }

    #[cfg(feature = "intercept")]
    pub(crate) fn of_request(self, method: &str, path: &str) -> Self {
        const LONGEST: usize = 200;
        // A text that was cut ends in a wildcard, so that no flag is suggested for it.
        let shown = |text: &str| match text.as_bytes().split_at_checked(LONGEST) {
            Some((start, _)) => format!("{}*", start.escape_ascii()),
            None => text.as_bytes().escape_ascii().to_string(),
        };
        Self { request: Some([method, path].map(shown).into()), ..self }
    }

    /// Whether one HTTP request was refused, and not its host.
    pub fn is_request(&self) -> bool {
        self.request.is_some()
    }

    /// The host that was asked for.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The port, or `None` for a name lookup.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// Why it was refused.
    pub fn cause(&self) -> &RefusalCause {
        &self.cause
    }

    /// `host:port`, or the host alone for a name lookup. For a request it is
    /// `METHOD host:port/path`, without the query.
    pub fn target(&self) -> String {
        match (self.port, self.request.as_deref()) {
            (Some(port), Some([method, path])) => format!("{method} {}:{port}{path}", self.host),
            (Some(port), None) => format!("{}:{port}", self.host),
            (None, _) => self.host.to_string(),
        }
    }

    /// The `sandbox-runner` flag that would allow the connection, quoted for a shell, if there is
    /// one. No flag is suggested for a cloud's metadata service, which hands out credentials.
    pub fn fix(&self) -> Option<String> {
        let (flag, address, port) = match self.cause {
            RefusalCause::Rules(HostVerdict::NotNamed) | RefusalCause::Declined => {
                ("--allow-host", self.host.address(), self.port)
            }
            RefusalCause::Rules(HostVerdict::NonPublic(address)) => {
                ("--private-host", Some(address), None)
            }
            RefusalCause::Request(ref verdict) => {
                let [method, path] = self.request.as_deref()?;
                return request_fix(verdict, method, &self.host, self.port?, path);
            }
            _ => return None,
        };
        let rule = HostRule::allowing(self.host.clone(), port).to_string();
        let quote = if rule.contains('[') { "'" } else { "" };
        (address.map(AddressClass::of) != Some(AddressClass::Metadata))
            .then(|| format!("{flag} {quote}{rule}{quote}"))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the sandbox refused {} ({})", self.target(), self.cause)?;
        self.fix().map_or(Ok(()), |flag| write!(f, "; {flag} would allow it"))
    }
}

impl fmt::Display for RefusalCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rules(verdict) => verdict.fmt(f),
            Self::Request(verdict) => verdict.fmt(f),
            Self::Unsafe(why) => f.write_str(why),
            Self::Declined => f.write_str("not in network.allow, and declined when asked"),
            Self::TlsNameInTunnelTo(host) => write!(f, "named by TLS in a tunnel to {host}"),
            Self::UnreadableTls => {
                f.write_str("the server name in the TLS handshake is unreadable")
            }
        }
    }
}
