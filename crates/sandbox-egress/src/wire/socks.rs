//! SOCKS5 messages (RFC 1928), with names and passwords (RFC 1929).

use std::net::IpAddr;

use sandbox_policy::Host;

use super::reader::{ParseError, Reader, parse_host};

pub(crate) const VERSION: u8 = 5;
pub(crate) const LOGIN_VERSION: u8 = 1;
pub(crate) const METHOD_NONE: u8 = 0;
pub(crate) const METHOD_PASSWORD: u8 = 2;
pub(crate) const METHOD_UNACCEPTABLE: u8 = 0xff;
pub(crate) const CONNECT: u8 = 1;

const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

/// A parsed message and its length in bytes.
pub(crate) type Parsed<T> = Result<(T, usize), ParseError>;

/// A request, or a reply, which has the same form with a status in place of the command.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Request {
    pub command: u8,
    pub host: Host,
    pub port: u16,
}

/// Parses a client's greeting, and returns the authentication methods that it offers.
pub(crate) fn greeting(bytes: &[u8]) -> Parsed<Vec<u8>> {
    parse(bytes, VERSION, |reader| reader.length_prefixed(1).map(Vec::from))
}

/// Parses a user name and a password, and joins them with a colon as HTTP does.
pub(crate) fn login(bytes: &[u8]) -> Parsed<Vec<u8>> {
    parse(bytes, LOGIN_VERSION, |reader| {
        Ok([reader.length_prefixed(1)?, b":", reader.length_prefixed(1)?].concat())
    })
}

pub(crate) fn request(bytes: &[u8]) -> Parsed<Request> {
    parse(bytes, VERSION, |reader| {
        let [command, _reserved, kind] = reader.array()?;
        let host = match kind {
            IPV4 => IpAddr::from(reader.array::<4>()?).into(),
            IPV6 => IpAddr::from(reader.array::<16>()?).into(),
            NAME => parse_host(reader.length_prefixed(1)?).ok_or(ParseError::Malformed)?,
            _ => return Err(ParseError::Malformed),
        };
        Ok(Request { command, host, port: reader.u16()? })
    })
}

fn parse<T>(
    bytes: &[u8],
    version: u8,
    body: impl FnOnce(&mut Reader<'_>) -> Result<T, ParseError>,
) -> Parsed<T> {
    let mut reader = Reader(bytes);
    reader.expect(version)?;
    let message = body(&mut reader)?;
    Ok((message, bytes.len() - reader.0.len()))
}

impl Request {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let name = self.host.name().unwrap_or_default().as_bytes();
        let host = match self.host.address() {
            Some(IpAddr::V4(address)) => [&[IPV4][..], &address.octets()].concat(),
            Some(IpAddr::V6(address)) => [&[IPV6][..], &address.octets()].concat(),
            // A host's name has at most 253 bytes.
            None => [&[NAME, name.len() as u8], name].concat(),
        };
        [&[VERSION, self.command, 0][..], &host, &self.port.to_be_bytes()].concat()
    }
}
