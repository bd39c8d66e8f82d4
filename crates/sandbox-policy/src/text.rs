//! Formats text for messages: escapes it for a terminal, shortens it, and suggests corrections.

use std::ffi::OsStr;

/// No keyword of a policy is longer than this, and it is enough to identify any value in a message.
const LONGEST_QUOTE: usize = 120;

/// Escapes control characters, invisible and direction-changing characters, and bytes that are not
/// UTF-8, so that the text can be printed on one line of a terminal.
pub fn printable(text: impl AsRef<OsStr>) -> String {
    let bytes = text.as_ref().as_encoded_bytes();
    let mut shown = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_control() || is_invisible(character) {
                shown.extend(character.escape_default());
            } else {
                shown.push(character);
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}'
            | '\u{feff}' | '\u{e0000}'..='\u{e007f}'
    )
}

/// Formats a value for a message: escaped, in quotes, and shortened if it is very long.
pub(crate) fn quoted(text: impl AsRef<OsStr>) -> String {
    format!("\"{}\"", shortened(&printable(text), LONGEST_QUOTE))
}

/// Cuts the middle out of a text that has more than `limit` characters.
pub(crate) fn shortened(text: &str, limit: usize) -> String {
    let length = text.chars().count();
    if length <= limit {
        return text.to_owned();
    }
    let head = text.chars().take(limit / 2);
    head.chain("...".chars()).chain(text.chars().skip(length - limit / 2)).collect()
}

/// Returns the candidate that `word` is most likely a typo of, if one is close. Case is ignored.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    if word.len() > LONGEST_QUOTE {
        return None;
    }
    let word = word.trim().to_lowercase();
    let close = candidates.into_iter().filter_map(|candidate| {
        let lower = candidate.to_lowercase();
        let distance = strsim::osa_distance(&word, &lower);
        let is_typo = distance <= (word.len().max(lower.len()) / 3).max(1);
        let is_part =
            word.len().min(lower.len()) >= 3 && (lower.contains(&word) || word.contains(&lower));
        (is_typo || is_part).then_some((distance, candidate))
    });
    close.min_by_key(|&(distance, _)| distance).map(|(_, candidate)| candidate)
}

/// Builds the message for a `word` that is not among the `known` ones.
pub(crate) fn unknown(noun: &str, word: &str, known: &[&str]) -> String {
    let all = known.join(", ");
    match nearest(word, known.iter().copied()) {
        Some(near) => format!("unknown {noun} {}; did you mean \"{near}\"?", quoted(word)),
        None => format!("unknown {noun} {}; use one of {all}", quoted(word)),
    }
}
