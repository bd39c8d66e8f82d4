//! The snapshot's file format: a version line, the exports, the shell's definitions, and an end
//! line.

use std::collections::BTreeMap;

use super::{MAX_SNAPSHOT_BYTES, Malformed, Shell, Snapshot, quoted, variable_name};

const START: &str = "# sandbox-snapshot-v";
const VERSION: &str = "1 ";
const DEFINITIONS: &[u8] = b"# definitions\n";
/// The end line is a command, so that sourcing the file succeeds if it gets this far.
const END: &[u8] = b"\n\\: end of the snapshot\n";

impl Snapshot {
    /// Returns the contents of the snapshot's file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = format!("{START}{VERSION}{}\n", self.shell).into_bytes();
        for (name, value) in &self.exports {
            bytes.extend(match value {
                Some(value) => [b"export ", name.as_bytes(), b"=", &quoted(value), b"\n"].concat(),
                None => [b"unset ", name.as_bytes(), b"\n"].concat(),
            });
        }
        [&bytes, DEFINITIONS, &self.definitions, END].concat()
    }

    /// Parses the contents of a snapshot's file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Malformed> {
        let rest = bytes.strip_prefix(START.as_bytes()).ok_or(Malformed::NotASnapshot)?;
        let rest = rest.strip_prefix(VERSION.as_bytes()).ok_or(Malformed::OtherVersion)?;
        parse(rest).filter(|_| bytes.len() <= MAX_SNAPSHOT_BYTES).ok_or(Malformed::Incomplete)
    }
}

fn parse(bytes: &[u8]) -> Option<Snapshot> {
    let (shell, mut rest) = split_at(bytes.strip_suffix(END)?, b'\n')?;
    let shell = Shell::ALL.iter().copied().find(|it| it.as_str().as_bytes() == shell)?;
    let mut exports = BTreeMap::new();
    loop {
        if let Some(definitions) = rest.strip_prefix(DEFINITIONS) {
            return Some(Snapshot { shell, exports, definitions: definitions.to_vec() });
        }
        let (name, value);
        if let Some(line) = rest.strip_prefix(b"unset ") {
            ((name, rest), value) = (split_at(line, b'\n')?, None);
        } else {
            (name, rest) = split_at(rest.strip_prefix(b"export ")?, b'=')?;
            value = Some(take_value(&mut rest)?);
        }
        exports.insert(variable_name(name)?, value);
    }
}

/// Undoes [`quoted`], up to the end of the line.
fn take_value(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let mut value = Vec::new();
    loop {
        let (piece, after) = match *rest {
            [b'\n', after @ ..] => {
                *rest = after;
                return Some(value);
            }
            [b'\\', b'\'', after @ ..] => (&b"'"[..], after),
            [b'\'', after @ ..] => split_at(after, b'\'')?,
            _ => return None,
        };
        value.extend(piece);
        *rest = after;
    }
}

pub(super) fn split_at(bytes: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let place = bytes.iter().position(|&byte| byte == separator)?;
    Some((&bytes[..place], &bytes[place + 1..]))
}
