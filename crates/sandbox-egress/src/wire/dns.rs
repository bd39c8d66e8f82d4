//! DNS queries of one question, and their replies (RFC 1035, section 4).

use std::net::Ipv4Addr;

use sandbox_policy::Host;

use super::reader::{ParseError, Reader, parse_host};

pub(crate) const A: u16 = 1;
pub(crate) const AAAA: u16 = 28;

const HEADER_LENGTH: usize = 12;
const CLASS_IN: u16 = 1;
const LONGEST_LABEL: usize = 63;
const LONGEST_NAME: usize = 255;
const IS_REPLY: u16 = 0x8000;
const OPCODE: u16 = 0x7800;
const AUTHORITATIVE: u16 = 0x0400;
const RECURSION_DESIRED: u16 = 0x0100;
const RECURSION_AVAILABLE: u16 = 0x0080;
/// A compression pointer to the name in the question.
const SAME_NAME: u16 = 0xc000 | HEADER_LENGTH as u16;
const TTL_SECONDS: u32 = 60;

#[derive(Debug)]
pub(crate) struct Query<'a> {
    id: u16,
    flags: u16,
    /// The question exactly as it was sent, because some resolvers expect its letter case to be
    /// echoed.
    question: &'a [u8],
    /// The name, or `None` if it is not a valid host.
    pub host: Option<Host>,
    pub record_type: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Address(Ipv4Addr),
    /// The name exists, with no record of the type that was asked for.
    NoRecord,
    NoSuchName,
    Failure,
}

impl<'a> Query<'a> {
    /// Whatever follows the question, such as EDNS options, is ignored.
    pub(crate) fn parse(packet: &'a [u8]) -> Result<Self, ParseError> {
        let mut reader = Reader(packet);
        let (id, flags, questions) = (reader.u16()?, reader.u16()?, reader.u16()?);
        let _other_counts = reader.bytes(6)?;
        if flags & (IS_REPLY | OPCODE) != 0 || questions != 1 {
            return Err(ParseError::Malformed);
        }
        let (mut name, mut is_ambiguous) = (Vec::new(), false);
        while let label @ [_, ..] = reader.length_prefixed(1)? {
            // This also rejects compression pointers, which the first name in a packet never needs.
            if label.len() > LONGEST_LABEL || name.len() + label.len() + 2 > LONGEST_NAME {
                return Err(ParseError::Malformed);
            }
            is_ambiguous |= label.contains(&b'.');
            name.extend_from_slice(label);
            name.push(b'.');
        }
        let record_type = reader.u16()?;
        if reader.u16()? != CLASS_IN {
            return Err(ParseError::Malformed);
        }
        let question = &packet[HEADER_LENGTH..packet.len() - reader.0.len()];
        Ok(Self {
            id,
            flags,
            question,
            host: parse_host(&name).filter(|_| !is_ambiguous),
            record_type,
        })
    }

    /// The reply, which always fits the 512 bytes of a plain UDP message.
    pub(crate) fn reply(&self, answer: Answer) -> Vec<u8> {
        let (code, records) = match answer {
            Answer::Address(_) => (0, 1),
            Answer::NoRecord => (0, 0),
            Answer::Failure => (2, 0),
            Answer::NoSuchName => (3, 0),
        };
        let flags =
            IS_REPLY | AUTHORITATIVE | RECURSION_AVAILABLE | self.flags & RECURSION_DESIRED | code;
        let mut packet = [self.id, flags, 1, records, 0, 0].map(u16::to_be_bytes).concat();
        packet.extend_from_slice(self.question);
        if let Answer::Address(address) = answer {
            packet.extend([SAME_NAME, A, CLASS_IN].map(u16::to_be_bytes).concat());
            packet.extend(TTL_SECONDS.to_be_bytes());
            packet.extend(4_u16.to_be_bytes());
            packet.extend(address.octets());
        }
        packet
    }
}
