//! Decodes the bytes of a file as text.

use crate::Error;

/// Decodes UTF-8, or UTF-16 with a byte-order mark. The mark is dropped and CRLF becomes LF.
pub fn decode_text(bytes: &[u8]) -> Result<String, Error> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => str::from_utf8(bytes)
            .map_err(|error| wrong_encoding(bytes, error.valid_up_to()))?
            .to_owned(),
    };
    match text.find('\0') {
        Some(offset) => Err(wrong_encoding(text.as_bytes(), offset)),
        None => Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n")),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Error> {
    let (pairs, odd_byte) = bytes.as_chunks();
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<String, _>>()
        .ok()
        .filter(|_| odd_byte.is_empty())
        .ok_or_else(|| Error::new("this UTF-16 text is damaged; save the file as UTF-8"))
}

fn wrong_encoding(bytes: &[u8], offset: usize) -> Error {
    Error::new("this is not UTF-8 text; save the file as UTF-8")
        .at_line(Some(line_at(bytes, offset)))
}

pub(crate) fn line_at(bytes: &[u8], offset: usize) -> usize {
    1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}
