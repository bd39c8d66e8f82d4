//! A host, parsed once so that the matcher and the resolver cannot disagree about it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{AddressClass, HostError};

const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;

/// A DNS name or an IP address, in its one canonical form.
///
/// Names are lower-case ASCII with no trailing dot, and an IPv4-mapped address is its IPv4 address.
/// A text that some resolver would read as an address (`127.1`, `0x7f000001`) is refused.
///
/// ```
/// use sandbox_policy::Host;
///
/// assert_eq!("Example.COM.".parse::<Host>()?.name(), Some("example.com"));
/// assert!("127.1".parse::<Host>().is_err());
/// # Ok::<(), sandbox_policy::HostError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(Kind);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Kind {
    Name(Box<str>),
    Address(IpAddr),
}

impl Host {
    /// The name `localhost`, which stands for the loopback of the machine outside the sandbox.
    pub fn localhost() -> Self {
        Self(Kind::Name("localhost".into()))
    }

    /// The name, unless this is an address.
    pub fn name(&self) -> Option<&str> {
        match &self.0 {
            Kind::Name(name) => Some(name),
            Kind::Address(_) => None,
        }
    }

    /// The address, unless this is a name.
    pub fn address(&self) -> Option<IpAddr> {
        match self.0 {
            Kind::Name(_) => None,
            Kind::Address(address) => Some(address),
        }
    }

    /// Whether this is the name `localhost`.
    pub fn is_localhost(&self) -> bool {
        self.name() == Some("localhost")
    }

    /// Whether this is `localhost`, or an address that reaches this machine's loopback.
    pub(crate) fn is_loopback(&self) -> bool {
        self.is_localhost() || self.address().map(AddressClass::of) == Some(AddressClass::Loopback)
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self(Kind::Address(address.to_canonical()))
    }
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let address = match bracketed {
            Some(inner) => inner.parse::<Ipv6Addr>().map(IpAddr::V6),
            None => text.parse(),
        };
        if let Ok(address) = address {
            return Ok(address.into());
        }
        let name = text.strip_suffix('.').unwrap_or(text);
        match name_error(name) {
            Some(cause) => Err(HostError::new(text, "host", cause)),
            None => Ok(Self(Kind::Name(name.to_ascii_lowercase().into()))),
        }
    }
}

fn name_error(name: &str) -> Option<&'static str> {
    let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if name.is_empty() {
        Some("the name is empty")
    } else if !name.is_ascii() {
        Some("an international name is written in its ASCII form, which starts with xn--")
    } else if !name.bytes().all(is_name_byte) {
        Some("a name has only letters, digits, hyphens, underscores and dots")
    } else if name.len() > LONGEST_NAME {
        Some("a name has at most 253 characters")
    } else if name.split('.').any(|label| label.is_empty() || label.len() > LONGEST_LABEL) {
        Some("each part between dots has 1 to 63 characters")
    } else if name.split('.').any(|label| label.starts_with('-')) {
        Some("no part of a name starts with a hyphen")
    } else if name.rsplit('.').next().is_some_and(is_number) {
        Some("an IPv4 address is four decimal numbers up to 255, with no leading zeros")
    } else {
        None
    }
}

/// Whether `inet_aton` could read `label` as a part of an address.
fn is_number(label: &str) -> bool {
    match label.strip_prefix("0x").or_else(|| label.strip_prefix("0X")) {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

/// An IPv6 address is written in brackets, so that a port can follow.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Name(name) => f.write_str(name),
            Kind::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Kind::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl Serialize for Host {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Host {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
