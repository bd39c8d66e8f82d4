//! The parser of a script's `#!` line.

use std::ffi::OsString;
use std::io::Read;
use std::path::PathBuf;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Shebang {
    pub interpreter: PathBuf,
    /// The rest of the line, which the kernel passes as one argument.
    pub argument: Option<OsString>,
}

impl Shebang {
    /// Reads from the current position, which must be the start of a regular file.
    pub fn read(mut script: impl Read) -> Option<Self> {
        // The kernel reads this much.
        let mut start = [0; 256];
        let length = script.read(&mut start).ok()?;
        Self::parse(&start[..length])
    }

    fn parse(start: &[u8]) -> Option<Self> {
        let line = start.strip_prefix(b"#!")?.split(|byte| matches!(byte, b'\n' | 0)).next()?;
        let mut words = trim(line).splitn(2, is_blank);
        let interpreter = os_string(words.next().filter(|it| !it.is_empty())?).into();
        let argument = words.next().map(|rest| os_string(trim(rest)));
        Some(Self { interpreter, argument })
    }
}

/// The kernel takes any other white space, such as a carriage return, for part of a word.
fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn trim(text: &[u8]) -> &[u8] {
    let end = text.iter().rposition(|it| !is_blank(it)).map_or(0, |last| last + 1);
    &text[text.iter().position(|it| !is_blank(it)).unwrap_or(0)..end]
}

#[cfg(unix)]
fn os_string(bytes: &[u8]) -> OsString {
    std::os::unix::ffi::OsStringExt::from_vec(bytes.into())
}

#[cfg(not(unix))]
fn os_string(bytes: &[u8]) -> OsString {
    String::from_utf8_lossy(bytes).into_owned().into()
}

#[cfg(test)]
mod tests {
    use super::Shebang;

    #[test]
    fn the_rest_of_the_line_is_one_argument() {
        let line = |interpreter: &str, argument: Option<&str>| {
            Some(Shebang { interpreter: interpreter.into(), argument: argument.map(Into::into) })
        };
        assert_eq!(Shebang::parse(b"#!/bin/sh\nrest"), line("/bin/sh", None));
        assert_eq!(Shebang::parse(b"#! /bin/env  -S a b \n"), line("/bin/env", Some("-S a b")));
        assert_eq!(Shebang::parse(b"#!/bin/sh\r\n"), line("/bin/sh\r", None));
        assert_eq!(Shebang::parse(b"#! \n/bin/sh"), None);
        assert_eq!(Shebang::parse(b"\x7fELF"), None);
    }
}
