//! Converts socket addresses to and from the bytes of a `sockaddr`.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Address {
    Inet(SocketAddr),
    Path(OsString),
    Abstract(Vec<u8>),
    /// Asks the kernel to autobind the socket to an abstract name.
    Unnamed,
    Netlink {
        port: u32,
        groups: u32,
    },
    /// `AF_UNSPEC`, which disconnects a socket.
    Unspecified,
}

impl Address {
    /// Returns `None` for a family that is not known here, or too few bytes.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (family, rest) = bytes.split_first_chunk()?;
        let word = |at: usize| Some(u32::from_ne_bytes(*rest.get(at..)?.first_chunk()?));
        let port = || rest.first_chunk().map(|it| u16::from_be_bytes(*it));
        Some(match (u16::from_ne_bytes(*family).into(), rest) {
            (libc::AF_UNSPEC, _) => Self::Unspecified,
            (libc::AF_INET, _) => {
                Self::Inet((*rest.get(2..14)?.first_chunk::<4>()?, port()?).into())
            }
            (libc::AF_INET6, _) => {
                let ip = *rest.get(6..)?.first_chunk::<16>()?;
                Self::Inet(SocketAddrV6::new(ip.into(), port()?, 0, word(22).unwrap_or(0)).into())
            }
            (libc::AF_UNIX, []) => Self::Unnamed,
            (libc::AF_UNIX, [0, name @ ..]) => Self::Abstract(name.into()),
            (libc::AF_UNIX, path) => {
                Self::Path(OsString::from_vec(path.split(|byte| *byte == 0).next()?.into()))
            }
            (libc::AF_NETLINK, _) => Self::Netlink { port: word(2)?, groups: word(6)? },
            _ => return None,
        })
    }

    /// Returns the IP address and port, if a socket can connect to them.
    pub fn into_destination(self) -> Option<SocketAddr> {
        match self {
            Self::Inet(address) if address.port() != 0 => Some(address),
            _ => None,
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let (family, parts): (i32, &[&[u8]]) = match self {
            Self::Inet(SocketAddr::V4(it)) => {
                (libc::AF_INET, &[&it.port().to_be_bytes(), &it.ip().octets(), &[0; 8]])
            }
            Self::Inet(SocketAddr::V6(it)) => (
                libc::AF_INET6,
                &[
                    &it.port().to_be_bytes(),
                    &[0; 4],
                    &it.ip().octets(),
                    &it.scope_id().to_ne_bytes(),
                ],
            ),
            Self::Path(path) => (libc::AF_UNIX, &[path.as_bytes(), &[0]]),
            Self::Abstract(name) => (libc::AF_UNIX, &[&[0], name]),
            Self::Unnamed => (libc::AF_UNIX, &[]),
            Self::Netlink { port, groups } => {
                (libc::AF_NETLINK, &[&[0; 2], &port.to_ne_bytes(), &groups.to_ne_bytes()])
            }
            Self::Unspecified => (libc::AF_UNSPEC, &[]),
        };
        [&(family as u16).to_ne_bytes()[..], &parts.concat()].concat()
    }
}

impl From<std::net::SocketAddrV4> for Address {
    fn from(address: std::net::SocketAddrV4) -> Self {
        Self::Inet(address.into())
    }
}

/// Returns whether a packet for `ip` stays on the loopback interface.
pub(crate) fn is_local(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback() || ip.to_canonical().is_unspecified()
}

/// Returns `ip` if it is a loopback address, and otherwise the standard loopback address in the
/// same form. Programs such as FTP clients make their next connection to the address of their peer.
pub(crate) fn loopback_like(ip: IpAddr) -> IpAddr {
    match (ip, ip.to_canonical()) {
        (_, plain) if plain.is_loopback() => ip,
        (IpAddr::V4(_), _) => Ipv4Addr::LOCALHOST.into(),
        (_, IpAddr::V4(_)) => Ipv4Addr::LOCALHOST.to_ipv6_mapped().into(),
        _ => Ipv6Addr::LOCALHOST.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn addresses_survive_their_bytes_and_no_prefix_panics() {
        for address in [
            Address::Inet("127.0.0.1:80".parse().unwrap()),
            Address::Inet("[::1%3]:443".parse().unwrap()),
            Address::Path("/a b".into()),
            Address::Abstract(b"a\0b".into()),
            Address::Unnamed,
            Address::Netlink { port: 7, groups: 1 },
            Address::Unspecified,
        ] {
            let bytes = address.to_bytes();
            (0..bytes.len()).for_each(|length| drop(Address::parse(&bytes[..length])));
            assert_eq!(Address::parse(&bytes), Some(address));
        }
    }
}
