//! Policies as TOML and JSON text.

pub(crate) mod field;
pub(crate) mod read;
mod schema;
#[cfg(any(feature = "envelope", feature = "import"))]
pub(crate) mod third_party;

use std::path::Path;
use std::str::FromStr;

pub use self::schema::json_schema;
use crate::decode::decode_text;
use crate::decode::line_at;
use crate::text::{quoted, shortened};
use crate::{Error, Policy, check};

/// The size of the largest policy that is accepted. A reader need not read more than one byte
/// beyond it.
pub const MAX_POLICY_BYTES: usize = 1 << 20;

/// A parser's own message may quote a value of any length.
const LONGEST_MESSAGE: usize = 500;

impl Policy {
    /// Reads TOML.
    pub fn from_toml(text: &str) -> Result<Self, Error> {
        check_size(text.len())?;
        let line = |error: &toml::de::Error| toml_line(error, text);
        let document = toml::Deserializer::parse(text).map_err(|error| {
            let offending = error.span().and_then(|span| text.get(span)).filter(|t| !t.is_empty());
            let place = offending.map(|text| format!(" at {}", quoted(text))).unwrap_or_default();
            let cause = paste_artifact(text, line(&error)).unwrap_or(error.message());
            Error::new(format!("not valid TOML{place}: {cause}")).at_line(line(&error))
        })?;
        read_policy(document, |error| (error.message().to_owned(), line(error)))
    }

    /// Reads JSON.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        check_size(text.len())?;
        let text = text.trim_start_matches('\u{feff}');
        let describe = |error: &serde_json::Error| (json_message(error, text), Some(error.line()));
        let mut document = serde_json::Deserializer::from_str(text);
        let policy = read_policy(&mut document, describe)?;
        document.end().map_err(|error| {
            let (message, line) = describe(&error);
            Error::new(message).at_line(line)
        })?;
        Ok(policy)
    }

    /// Reads the bytes of a file, in UTF-8 or, with a byte-order mark, UTF-16. The name's extension
    /// says whether it is TOML or JSON; without one of the two, text that starts with `{` is JSON.
    pub fn from_bytes(bytes: &[u8], file_name: impl AsRef<Path>) -> Result<Self, Error> {
        let file = file_name.as_ref();
        let is = |format: &str| file.extension().is_some_and(|e| e.eq_ignore_ascii_case(format));
        let policy = check_size(bytes.len()).and_then(|()| decode_text(bytes)).and_then(|text| {
            if is("json") {
                Self::from_json(&text)
            } else if is("toml") {
                Self::from_toml(&text)
            } else {
                text.parse()
            }
        });
        policy.map_err(|error| error.in_file(file))
    }

    /// Writes TOML that reads back as this policy. Text that is not UTF-8 is an error.
    pub fn to_toml(&self) -> Result<String, Error> {
        self.check_writable()?;
        toml::to_string_pretty(self).map_err(|error| Error::new(error.to_string()))
    }

    /// Writes JSON that reads back as this policy. Text that is not UTF-8 is an error.
    pub fn to_json(&self) -> Result<String, Error> {
        self.check_writable()?;
        serde_json::to_string_pretty(self).map_err(|error| Error::new(error.to_string()))
    }

    /// Checks that a file can hold this policy, by serialising it and reading it back.
    fn check_writable(&self) -> Result<(), Error> {
        check::policy(self)?;
        let value = serde_json::to_value(self).map_err(|error| Error::new(error.to_string()))?;
        read_policy(value, |error| (error.to_string(), None)).map(drop)
    }
}

/// Reads JSON if the text starts with `{`, and else TOML.
impl FromStr for Policy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_json = text.trim_start_matches('\u{feff}').trim_start().starts_with('{');
        if is_json { Self::from_json(text) } else { Self::from_toml(text) }
    }
}

fn toml_line(error: &toml::de::Error, text: &str) -> Option<usize> {
    error.span().map(|span| line_at(text.as_bytes(), span.start))
}

/// Recognises what pasting from a web page or a chat has left on the line of a syntax error. The
/// parser's message does not explain it, and it may be invisible.
fn paste_artifact(text: &str, line: Option<usize>) -> Option<&'static str> {
    let line = text.lines().nth(line?.checked_sub(1)?)?;
    // Within quotes or a comment any character is fine.
    let bare = || line.split(['"', '\'']).step_by(2).flat_map(str::chars).take_while(|&c| c != '#');
    if line.trim_start().starts_with("```") {
        Some("take out the Markdown fence")
    } else if bare().any(|c| c.is_whitespace() && !c.is_ascii()) {
        Some("this line has a no-break or wide space; type a plain one")
    } else if bare().any(|c| ('\u{2018}'..='\u{201f}').contains(&c)) {
        Some("this line has curly quotes; type straight ones")
    } else {
        None
    }
}

fn without_position(error: &serde_json::Error) -> String {
    let position = format!(" at line {} column {}", error.line(), error.column());
    let full = error.to_string();
    full.strip_suffix(&position).unwrap_or(&full).to_owned()
}

/// Returns the parser's message. For a syntax error it includes the text at that position.
fn json_message(error: &serde_json::Error, text: &str) -> String {
    let message = without_position(error);
    if error.is_data() {
        return message;
    }
    let message = paste_artifact(text, Some(error.line())).unwrap_or(&message);
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    match rest.split_whitespace().next() {
        Some(word) if word.starts_with(['/', '#']) => "JSON has no comments; TOML does".to_owned(),
        Some(word) if error.is_syntax() => format!("not valid JSON at {}: {message}", quoted(word)),
        _ => format!("not valid JSON: {message}"),
    }
}

fn check_size(bytes: usize) -> Result<(), Error> {
    if bytes > MAX_POLICY_BYTES {
        return Err(Error::new(
            "the policy is over 1 MiB; name directories or globs, not each file",
        ));
    }
    Ok(())
}

/// `describe` returns the message and the line of the format's own error.
fn read_policy<'de, D: serde::Deserializer<'de>>(
    document: D,
    describe: impl Fn(&D::Error) -> (String, Option<usize>),
) -> Result<Policy, Error> {
    let mut track = serde_path_to_error::Track::new();
    read::table(serde_path_to_error::Deserializer::new(document, &mut track))
        .map_err(|cause| locate(describe(&cause), track))
}

/// Builds an error from a parser's message, its line, and the path of keys that leads to it.
fn locate((message, line): (String, Option<usize>), track: serde_path_to_error::Track) -> Error {
    let error = Error::new(shortened(&message, LONGEST_MESSAGE)).at_line(line);
    let path = track.path();
    let keys = path.iter().filter_map(|segment| match segment {
        serde_path_to_error::Segment::Map { key } => Some(key.as_str()),
        _ => None,
    });
    let mut keys: Vec<&str> = keys.collect();
    keys.pop_if(|key| message.starts_with(&format!("unknown key {}", quoted(*key))));
    match keys.join(".") {
        key if key.is_empty() => error,
        key => error.about(&shortened(&key, 80)),
    }
}
