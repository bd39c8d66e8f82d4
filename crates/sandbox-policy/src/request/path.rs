//! The normalised path of a request, and the patterns that match it.

use crate::paths::wildcard;

const LONGEST_PATH: usize = 8192;

/// The percent-decoded segments of a path. A slash within a segment was sent as `%2F`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Segments(Vec<Vec<u8>>);

impl Segments {
    /// Refuses each spelling that a server might resolve to another path than a rule would.
    pub(super) fn parse(path: &str) -> Result<Self, &'static str> {
        let rest = path.strip_prefix('/').ok_or("the path does not start with a slash")?;
        if path.len() > LONGEST_PATH {
            return Err("the path is longer than 8192 bytes");
        } else if path.contains("//") {
            return Err("the path has an empty segment");
        }
        let segments = rest.split('/').map(|segment| {
            let decoded = decode(segment.as_bytes()).ok_or("the path has a stray % sign")?;
            check(&decoded)?;
            // A server behind a gateway may decode a second time.
            if let Some(twice) = decode(&decoded) {
                check(&twice)?;
                if pieces(&twice).count() != pieces(&decoded).count() {
                    return Err("the path has a slash that is encoded twice");
                }
            } else if decoded.iter().filter(|byte| **byte == b'%').count() > 1 {
                return Err("the path has a stray % sign");
            }
            Ok(decoded)
        });
        segments.collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn has_encoded_slash(&self) -> bool {
        self.0.iter().any(|segment| segment.contains(&b'/'))
    }

    /// Whether a `**` shares its segment with other characters.
    pub(super) fn has_partial_double_star(&self) -> bool {
        self.0.iter().any(|it| it != b"**" && it.windows(2).any(|pair| pair == b"**"))
    }

    /// Takes `self` as a pattern. No wildcard matches an encoded slash.
    pub(super) fn matches(&self, path: &Self) -> bool {
        // `reached[n]` says whether the patterns so far match the first `n` segments.
        let mut reached = vec![false; path.0.len() + 1];
        reached[0] = true;
        for pattern in &self.0 {
            if pattern == b"**" {
                for (index, segment) in path.0.iter().enumerate() {
                    reached[index + 1] |= reached[index] && !segment.contains(&b'/');
                }
            } else {
                for (index, segment) in path.0.iter().enumerate().rev() {
                    reached[index + 1] = reached[index] && segment_matches(pattern, segment);
                }
                reached[0] = false;
            }
        }
        reached[path.0.len()]
    }
}

fn decode(mut text: &[u8]) -> Option<Vec<u8>> {
    let mut decoded = Vec::with_capacity(text.len());
    while let [first, rest @ ..] = text {
        let (byte, length) = match (first, rest) {
            (b'%', [high, low, ..]) => {
                let digit = |byte: &u8| char::from(*byte).to_digit(16);
                ((digit(high)? * 16 + digit(low)?) as u8, 3)
            }
            (b'%', _) => return None,
            _ => (*first, 1),
        };
        decoded.push(byte);
        text = &text[length..];
    }
    Some(decoded)
}

fn check(segment: &[u8]) -> Result<(), &'static str> {
    // Java's servers drop what follows a semicolon, and Windows drops spaces at the end.
    let is_dots = |piece: &[u8]| {
        let name = piece.split(|byte| *byte == b';').next().unwrap_or_default();
        matches!(name.trim_ascii_end(), b"." | b"..")
    };
    if pieces(segment).any(is_dots) {
        Err("the path has a dot segment")
    } else if segment.iter().any(|byte| byte.is_ascii_control() || *byte == b'\\') {
        Err("the path has a backslash or a control character")
    } else {
        Ok(())
    }
}

fn pieces(segment: &[u8]) -> impl Iterator<Item = &[u8]> {
    segment.split(|byte| *byte == b'/')
}

fn segment_matches(pattern: &[u8], segment: &[u8]) -> bool {
    // Java's servers read `admin;.json` as `admin`, and `;a` as an empty segment.
    let name = segment.split(|byte| *byte == b';').next().unwrap_or_default();
    whole_segment_matches(pattern, segment)
        && (pattern.contains(&b';') || whole_segment_matches(pattern, name))
}

fn whole_segment_matches(pattern: &[u8], segment: &[u8]) -> bool {
    pattern.is_empty() == segment.is_empty()
        && pieces(pattern).count() == pieces(segment).count()
        && pieces(pattern).zip(pieces(segment)).all(|(pattern, text)| glob_matches(pattern, text))
}

fn glob_matches(pattern: &[u8], text: &[u8]) -> bool {
    wildcard::matches(pattern, text, |byte| *byte == b'*', |byte, other| byte == other)
}
