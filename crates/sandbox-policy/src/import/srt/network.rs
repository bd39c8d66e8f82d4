//! The `network` table of sandbox-runtime's settings.

use std::path::PathBuf;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::format::field;
use crate::import::cannot_convert;
use crate::text::quoted;
use crate::{Error, HostRule, Import, NetworkMode};

const MAX_DENIED_HOSTS: usize = 100_000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::import) struct Network {
    pub allowed_domains: Vec<String>,
    pub denied_domains: Vec<String>,
    denied_resolved_addresses: Vec<String>,
    allow_all_domains: bool,
    allow_unix_sockets: Vec<PathBuf>,
    allow_all_unix_sockets: bool,
    allow_local_binding: bool,
    allow_mach_lookup: Vec<String>,
    http_proxy_port: Option<IgnoredAny>,
    socks_proxy_port: Option<IgnoredAny>,
    mitm_proxy: Option<IgnoredAny>,
    parent_proxy: Option<IgnoredAny>,
    pub tls_terminate: Option<IgnoredAny>,
    denied_domain_reasons: IgnoredAny,
    strict_allowlist: IgnoredAny,
    allow_managed_domains_only: IgnoredAny,
}

/// Parses an entry of `allowedDomains`. A host rule has two more forms, which allow nothing there.
pub(in crate::import) fn allowed_host(text: &str) -> Result<HostRule, Error> {
    let rule: HostRule = text.parse()?;
    if text.contains('/') || text.contains("**") {
        let why =
            "matches no host in its source; take it out, or add it to network.allow afterwards";
        return Err(Error::new(format!("{} {why}", quoted(text))));
    }
    Ok(rule.or_any_port())
}

pub(super) fn add(import: &mut Import, table: Network) -> Result<(), Error> {
    for (key, value) in [
        ("network.httpProxyPort", table.http_proxy_port),
        ("network.socksProxyPort", table.socks_proxy_port),
        ("network.mitmProxy", table.mitm_proxy),
        ("network.parentProxy", table.parent_proxy),
    ] {
        if value.is_some() {
            let why = "what that proxy refuses is unknown; list the hosts in allowedDomains and \
                       take this key out";
            return Err(cannot_convert(key, why));
        }
    }
    let rule = |key: &str, host: &String| {
        host.parse::<HostRule>().map_err(|error| Error::from(error).about(key))
    };
    let network = &mut import.policy.network;
    if !table.denied_domains.iter().any(|host| host == "*") {
        for host in &table.allowed_domains {
            network
                .allow
                .push(allowed_host(host).map_err(|it| it.about("network.allowedDomains"))?);
        }
    }
    for host in table.denied_domains.iter().filter(|host| *host != "*") {
        match host.strip_prefix("*:") {
            // Only the allowed hosts can be reached, so the port is denied on each of those.
            Some(port) => {
                let port =
                    field::parse_port(port).map_err(|it| it.about("network.deniedDomains"))?;
                network.deny.extend(network.allow.iter().map(|rule| rule.on_port(Some(port))));
            }
            None => network.deny.push(rule("network.deniedDomains", host)?),
        }
        if network.deny.len() > MAX_DENIED_HOSTS {
            let why =
                format!("it comes to over {MAX_DENIED_HOSTS} rules; give the allowed hosts ports");
            return Err(cannot_convert("network.deniedDomains", &why));
        }
    }
    for range in &table.denied_resolved_addresses {
        let is_bare_ipv6 = range.contains(':') && !range.starts_with('[');
        let range = if is_bare_ipv6 { &format!("[{range}]") } else { range };
        network.deny.push(rule("network.deniedResolvedAddresses", range)?);
    }
    network.mode =
        Some(if network.allow.is_empty() { NetworkMode::Off } else { NetworkMode::Allow });
    network.mach_services = table.allow_mach_lookup;
    if cfg!(target_os = "macos") {
        network.unix_sockets = table.allow_unix_sockets;
    } else if !table.allow_unix_sockets.is_empty() {
        let differs = "no effect, as in its source on Linux; network.unix_sockets allows a socket";
        import.note("network.allowUnixSockets", differs);
    }
    if table.allow_all_domains {
        import.note(
            "network.allowAllDomains",
            "no effect; network.mode = \"open\" allows every host",
        );
    }
    if table.allow_all_unix_sockets {
        import.note("network.allowAllUnixSockets", "no effect; list each in network.unix_sockets");
    }
    if table.allow_local_binding {
        let differs = "servers inside always work; network.publish shows a port to the host";
        import.note("network.allowLocalBinding", differs);
    }
    Ok(())
}
