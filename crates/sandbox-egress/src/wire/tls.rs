//! The server name in a TLS ClientHello (RFC 8446, section 4.1.2, and RFC 6066, section 3).

use sandbox_policy::Host;

use super::reader::{ParseError, Reader, parse_host};

const ALERT: u8 = 0x15;
const HANDSHAKE: u8 = 0x16;
const IMPLAUSIBLE_VERSION: u16 = 0x1000;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME_EXTENSION: u16 = 0;
const HOST_NAME: u8 = 0;
/// A real ClientHello, even with post-quantum key shares and a session ticket, is under a quarter
/// of this.
const MAX_HELLO_BYTES: usize = 32 * 1024;

/// Returns the server name in the first bytes of a stream, or `None` if they are not TLS or name no
/// server.
pub(crate) fn server_name(first_bytes: &[u8]) -> Result<Option<Host>, ParseError> {
    match skip_to_hello(first_bytes).and_then(|records| records.map(reassemble_hello).transpose()) {
        Ok(Some(hello)) => name_in_hello(&hello).map_err(|_| ParseError::Malformed),
        Ok(None) => Ok(None),
        Err(_) if first_bytes.len() >= MAX_HELLO_BYTES => Err(ParseError::Malformed),
        Err(error) => Err(error),
    }
}

/// Returns the records from the start of the ClientHello, if a lenient server would find one. Some
/// servers skip warning alerts and empty records, and accept any low version number. Other
/// protocols must not be mistaken for TLS.
fn skip_to_hello(first_bytes: &[u8]) -> Result<Option<&[u8]>, ParseError> {
    let mut records = Reader(first_bytes);
    loop {
        let (start, kind) = (records.0, records.u8()?);
        if !matches!(kind, ALERT | HANDSHAKE) || records.u16()? >= IMPLAUSIBLE_VERSION {
            return Ok(None);
        }
        match (kind, records.u16()?) {
            (ALERT, length @ 2) | (HANDSHAKE, length @ 0) => _ = records.bytes(length.into())?,
            (HANDSHAKE, _) => return Ok((records.u8()? == CLIENT_HELLO).then_some(start)),
            _ => return Ok(None),
        }
    }
}

/// A ClientHello may be split across records at any byte, even in the middle of the name.
fn reassemble_hello(first_bytes: &[u8]) -> Result<Vec<u8>, ParseError> {
    let mut records = Reader(first_bytes);
    let mut handshake = Vec::new();
    loop {
        records.expect(HANDSHAKE)?;
        let _version = records.u16()?;
        handshake.extend_from_slice(records.length_prefixed(2)?);
        let mut message = Reader(&handshake);
        match message.expect(CLIENT_HELLO).and_then(|()| message.length_prefixed(3)) {
            Err(ParseError::Incomplete) => {}
            hello => return hello.map(Vec::from),
        }
    }
}

fn name_in_hello(hello: &[u8]) -> Result<Option<Host>, ParseError> {
    let mut hello = Reader(hello);
    let _version_and_random = hello.bytes(2 + 32)?;
    let _session = hello.length_prefixed(1)?;
    let _ciphers = hello.length_prefixed(2)?;
    let _compression = hello.length_prefixed(1)?;
    if hello.is_empty() {
        return Ok(None);
    }
    let mut extensions = Reader(hello.length_prefixed(2)?);
    let mut found = None;
    while !extensions.is_empty() {
        let (kind, mut body) = (extensions.u16()?, Reader(extensions.length_prefixed(2)?));
        if kind != SERVER_NAME_EXTENSION {
            continue;
        }
        let mut names = Reader(body.length_prefixed(2)?);
        names.expect(HOST_NAME)?;
        let name = parse_host(names.length_prefixed(2)?).ok_or(ParseError::Malformed)?;
        // If there are two names, the server might use the one that was not checked.
        if found.replace(name).is_some() || !names.is_empty() || !body.is_empty() {
            return Err(ParseError::Malformed);
        }
    }
    Ok(found)
}
