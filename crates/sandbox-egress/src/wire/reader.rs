//! Reads the fields of a binary message.

/// Why some bytes did not parse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ParseError {
    /// More bytes may complete the message.
    Incomplete,
    Malformed,
}

/// The part of a message that has not been read yet.
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub(super) fn bytes(&mut self, count: usize) -> Result<&'a [u8], ParseError> {
        self.0.split_off(..count).ok_or(ParseError::Incomplete)
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], ParseError> {
        self.bytes(N)?.try_into().map_err(|_| ParseError::Incomplete)
    }

    pub(super) fn u8(&mut self) -> Result<u8, ParseError> {
        self.array().map(u8::from_be_bytes)
    }

    pub(super) fn u16(&mut self) -> Result<u16, ParseError> {
        self.array().map(u16::from_be_bytes)
    }

    /// Reads a field that is preceded by its length, a big-endian number of `width` bytes.
    pub(super) fn length_prefixed(&mut self, width: usize) -> Result<&'a [u8], ParseError> {
        let length =
            self.bytes(width)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
        self.bytes(length)
    }

    pub(super) fn expect(&mut self, byte: u8) -> Result<(), ParseError> {
        if self.u8()? == byte { Ok(()) } else { Err(ParseError::Malformed) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub(super) fn parse_host(text: &[u8]) -> Option<sandbox_policy::Host> {
    str::from_utf8(text).ok()?.parse().ok()
}
