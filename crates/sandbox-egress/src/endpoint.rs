//! The address at which a program reaches its proxy, and the credential that it must present.

use std::net::SocketAddr;
use std::{fmt, io};

use subtle::ConstantTimeEq;

const USER: &str = "sandbox";
const PROXY_VARIABLES: [&str; 6] =
    ["http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"];
const BYPASS_VARIABLES: [&str; 2] = ["no_proxy", "NO_PROXY"];
/// The program connects directly to servers that it starts itself.
const BYPASS: &str = "localhost,127.0.0.1,::1";

/// The address of a proxy listener, with its credential if it has one.
#[derive(Clone, Debug)]
pub struct Endpoint {
    address: SocketAddr,
    pub(crate) credential: Option<Credential>,
}

/// A login in the form `name:password`.
#[derive(Clone)]
pub(crate) struct Credential(String);

impl Endpoint {
    /// An endpoint that accepts any client. Use it only for a listener that no other program can
    /// reach, such as one in the confined program's own network namespace.
    pub fn without_credential(address: SocketAddr) -> Self {
        Self { address, credential: None }
    }

    /// An endpoint with a new random credential, for a listener that other processes can reach.
    pub fn with_credential(address: SocketAddr) -> io::Result<Self> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self {
            address,
            credential: Some(Credential(format!("{USER}:{:032x}", u128::from_ne_bytes(secret)))),
        })
    }

    /// The address that the proxy listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The `http://` URL, with the credential. The same port and credential serve SOCKS5.
    pub fn url(&self) -> String {
        match &self.credential {
            Some(Credential(login)) => format!("http://{login}@{}", self.address),
            None => format!("http://{}", self.address),
        }
    }

    /// The environment variables that make a program use this proxy.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        // `all_proxy` gets the HTTP URL too: some Python clients fail on a SOCKS URL that they
        // would not use.
        let proxies = PROXY_VARIABLES.map(|name| (name, self.url()));
        proxies.into_iter().chain(BYPASS_VARIABLES.map(|name| (name, BYPASS.to_owned()))).collect()
    }
}

impl Credential {
    /// Compares in constant time, so that timing does not reveal the credential.
    pub(crate) fn matches(&self, login: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(login).into()
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
