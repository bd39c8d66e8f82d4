//! Parsers for bytes that a confined program chose. They are pure, and use nothing else of this crate, so
//! that the fuzz targets can include them as they are.

pub(crate) mod dns;
pub(crate) mod socks;
pub(crate) mod tls;

/// Why some bytes did not parse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    /// More bytes may complete the message.
    Incomplete,
    Malformed,
}

/// The part of a message that has not been read yet.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8], Flaw> {
        self.0.split_off(..count).ok_or(Flaw::Incomplete)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Flaw> {
        self.bytes(N)?.try_into().map_err(|_| Flaw::Incomplete)
    }

    fn u8(&mut self) -> Result<u8, Flaw> {
        self.array().map(u8::from_be_bytes)
    }

    fn u16(&mut self) -> Result<u16, Flaw> {
        self.array().map(u16::from_be_bytes)
    }

    /// A field that follows its own length, which is `width` bytes long.
    fn sized(&mut self, width: usize) -> Result<&'a [u8], Flaw> {
        let length =
            self.bytes(width)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
        self.bytes(length)
    }

    fn expect(&mut self, byte: u8) -> Result<(), Flaw> {
        if self.u8()? == byte { Ok(()) } else { Err(Flaw::Malformed) }
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn host(text: &[u8]) -> Option<sandbox_policy::Host> {
    str::from_utf8(text).ok()?.parse().ok()
}
