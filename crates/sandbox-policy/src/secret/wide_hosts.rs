//! Refuses a secret's host rule if anyone could run a server that it matches.

use crate::{Error, HostRule};

/// Beneath a country's domain, these labels are open to registration, as in `co.uk`.
const REGISTRY_LABELS: &[&str] =
    &["ac", "co", "com", "edu", "go", "gob", "gov", "ltd", "me", "ne", "net", "or", "org"];

/// Widely used services that give each customer a name beneath their own. The Public Suffix List has
/// thousands more, and changes weekly.
const SHARED_DOMAINS: &[&str] = &[
    "appspot.com",
    "atlassian.net",
    "azure-api.net",
    "azurecr.io",
    "azurewebsites.net",
    "blob.core.windows.net",
    "cloudapp.azure.com",
    "cloudfront.net",
    "cloudfunctions.net",
    "deno.dev",
    "duckdns.org",
    "firebaseapp.com",
    "fly.dev",
    "github.dev",
    "github.io",
    "gitlab.io",
    "herokuapp.com",
    "hf.space",
    "jfrog.io",
    "modal.run",
    "netlify.app",
    "ngrok-free.app",
    "ngrok.app",
    "ngrok.io",
    "nip.io",
    "on.aws",
    "onrender.com",
    "pages.dev",
    "railway.app",
    "replit.app",
    "run.app",
    "sslip.io",
    "supabase.co",
    "trycloudflare.com",
    "vercel.app",
    "web.app",
    "workers.dev",
];

pub(super) fn check(rule: &HostRule) -> Result<(), Error> {
    let problem = match (rule.host(), rule.domain()) {
        (None, None) => "is a range of addresses",
        (None, Some(domain)) if is_shared(domain) => "covers names that anyone can get",
        (Some(host), _) if rule.has_any_port() && host.is_loopback() => {
            "covers every program that listens on this machine"
        }
        _ => return Ok(()),
    };
    Err(Error::new(format!(
        "{rule} {problem}, so it is too wide for a secret; name the host and port that need it"
    )))
}

fn is_shared(domain: &str) -> bool {
    let is_within = |name: &str, parent: &str| {
        name.strip_suffix(parent).is_some_and(|it| it.is_empty() || it.ends_with('.'))
    };
    match domain.split('.').collect::<Vec<_>>()[..] {
        [_] => true,
        [label, country] if country.len() == 2 && REGISTRY_LABELS.contains(&label) => true,
        // Customers' names lie at several depths there.
        _ if is_within(domain, "amazonaws.com") => true,
        _ => SHARED_DOMAINS.iter().any(|shared| is_within(shared, domain)),
    }
}
