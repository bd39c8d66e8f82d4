//! Matching with wildcards, in time bounded by the pattern's length times the text's.

use std::ffi::OsStr;

/// Whether `pattern` matches all of `text`. A token for which `is_star` holds stands for any run
/// of items, and any other for one item that it `accepts`.
pub(crate) fn matches<P, T>(
    pattern: &[P],
    text: &[T],
    is_star: impl Fn(&P) -> bool,
    accepts: impl Fn(&P, &T) -> bool,
) -> bool {
    let (mut token, mut item) = (0, 0);
    // Only the most recent star ever needs to backtrack.
    let mut retry = None;
    while item < text.len() {
        match pattern.get(token) {
            Some(star) if is_star(star) => {
                token += 1;
                retry = Some((token, item + 1));
            }
            Some(single) if accepts(single, &text[item]) => (token, item) = (token + 1, item + 1),
            _ => {
                let Some(next) = retry else { return false };
                (token, item) = next;
                retry = Some((token, item + 1));
            }
        }
    }
    pattern[token..].iter().all(is_star)
}

/// A Unicode code point, or a byte that is not UTF-8 mapped to a number above all code points.
pub(super) type Unit = u32;

pub(super) fn units(name: &OsStr) -> Vec<Unit> {
    if name.is_ascii() {
        return name.as_encoded_bytes().iter().copied().map(Unit::from).collect();
    }
    let mut units = Vec::with_capacity(name.len());
    for chunk in name.as_encoded_bytes().utf8_chunks() {
        units.extend(chunk.valid().chars().map(Unit::from));
        units.extend(chunk.invalid().iter().map(|&byte| 0x11_0000 + Unit::from(byte)));
    }
    units
}

/// The prefix that makes a pattern case-insensitive.
pub(crate) const ANY_CASE: &str = "(?i)";

/// Whether a pattern with `*` and `?` matches the name of a variable or a file.
pub(crate) fn matches_name(pattern: &OsStr, name: &OsStr) -> bool {
    let is_any_case = pattern.as_encoded_bytes().starts_with(ANY_CASE.as_bytes());
    if is_any_case || cfg!(windows) {
        let pattern = units(&pattern.to_ascii_uppercase());
        let start = if is_any_case { ANY_CASE.len() } else { 0 };
        return matches_units(&pattern[start..], &name.to_ascii_uppercase());
    }
    if has_wildcard(pattern) { matches_units(&units(pattern), name) } else { pattern == name }
}

/// Whether an entry of `env.pass` or `env.remove` contains `*` or `?`.
pub fn has_wildcard(pattern: &OsStr) -> bool {
    pattern.as_encoded_bytes().iter().any(|byte| b"*?".contains(byte))
}

fn matches_units(pattern: &[Unit], name: &OsStr) -> bool {
    let [star, any] = ['*', '?'].map(Unit::from);
    matches(pattern, &units(name), |&it| it == star, |&it, &unit| it == any || it == unit)
}
