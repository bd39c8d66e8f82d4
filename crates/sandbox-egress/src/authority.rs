//! The host and port in the authority part of a URL.

use hyper::http::uri::Authority;
use sandbox_policy::Host;

pub(crate) fn host_and_port(
    authority: &Authority,
    default_port: Option<u16>,
) -> Result<(Host, u16), String> {
    let host = authority.host().parse::<Host>().map_err(|error| error.to_string())?;
    // `Authority::port` returns `None` for a port that is out of range, which must not select the
    // default.
    let port = match without_login(authority).strip_prefix(authority.host()) {
        Some("" | ":") => default_port,
        _ => authority.port_u16().filter(|&port| port != 0),
    };
    Ok((host, port.ok_or("the port must be a number from 1 to 65535")?))
}

pub(crate) fn without_login(authority: &Authority) -> &str {
    authority.as_str().rsplit('@').next().unwrap_or_default()
}
