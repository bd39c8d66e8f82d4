//! The secrets, the request rules and the certificate authority of one run.

use std::sync::Arc;
use std::{fmt, io};

use memchr::memmem;
use sandbox_policy::{Host, RequestRule, RequestRules, SecretRule, SecretValue};

use super::certificates::CertificateAuthority;
use super::secret::Secret;
use super::verifier::Roots;

/// A shorter value could be part of any text by chance.
const SHORTEST_CONCEALED: usize = 8;

/// Makes a [`Session`](crate::Session) read the HTTP requests to each host that has a secret or a
/// request rule. Other hosts are tunnelled unopened. Clones share their state.
///
/// The program must be given the [placeholders](Self::placeholder), and must trust the
/// [certificate](Self::certificate).
#[derive(Clone)]
pub struct Interception(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub requests: RequestRules,
    pub secrets: Vec<Secret>,
    pub authority: CertificateAuthority,
    pub roots: Roots,
}

impl Interception {
    /// Makes a certificate authority for the hosts of these rules. The real hosts are verified against
    /// the certificates that `roots` returns as PEM. It is called once, when they are first needed.
    pub fn new(
        requests: RequestRules,
        secrets: Vec<(SecretRule, SecretValue)>,
        roots: impl Fn() -> Vec<u8> + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let of_secrets = secrets.iter().flat_map(|(rule, _)| rule.hosts());
        let hosts = requests.iter().map(RequestRule::hosts).chain(of_secrets);
        let authority = CertificateAuthority::new(hosts)?;
        let secrets = secrets.into_iter().map(|(rule, value)| Secret::new(rule, value)).collect();
        let roots = Roots::new(roots);
        Ok(Self(Arc::new(Shared { requests, secrets, authority, roots })))
    }

    /// The authority's certificate, as DER.
    pub fn certificate(&self) -> &[u8] {
        &self.0.authority.certificate
    }

    /// The text that stands for the secret of this name.
    pub fn placeholder(&self, name: &str) -> Option<&str> {
        self.secret(name).map(|secret| &*secret.placeholder)
    }

    /// Replaces a secret's value for later requests, and returns whether there is one of this name. Its
    /// placeholder stays.
    pub fn renew(&self, name: &str, value: SecretValue) -> bool {
        self.secret(name).map(|secret| secret.renew(value)).is_some()
    }

    /// A value of under 8 bytes is replaced only if it is the whole text.
    pub(crate) fn conceal(&self, text: &[u8]) -> Option<Vec<u8>> {
        let mut concealed: Option<Vec<u8>> = None;
        for secret in &self.0.secrets {
            for value in secret.values() {
                let (text, value) = (concealed.as_deref().unwrap_or(text), value.expose());
                let (mut output, mut copied) = (Vec::new(), 0);
                let counts = value.len() >= SHORTEST_CONCEALED || text == value;
                for found in memmem::find_iter(text, value).filter(|_| counts) {
                    output.extend([&text[copied..found], secret.placeholder.as_bytes()].concat());
                    copied = found + value.len();
                }
                if copied > 0 {
                    concealed = Some([&output, &text[copied..]].concat());
                }
            }
        }
        concealed
    }

    fn secret(&self, name: &str) -> Option<&Secret> {
        self.0.secrets.iter().find(|secret| secret.rule.name() == name)
    }
}

impl Shared {
    pub(super) fn secrets_for(&self, host: &Host, port: u16) -> impl Iterator<Item = &Secret> {
        self.secrets.iter().filter(move |secret| secret.rule.goes_to(host, port))
    }
}

impl fmt::Debug for Interception {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interception").field("requests", &self.0.requests).finish_non_exhaustive()
    }
}
