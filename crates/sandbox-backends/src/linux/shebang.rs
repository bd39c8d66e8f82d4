//! The `#!` line of a script.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Shebang {
    pub interpreter: PathBuf,
    /// The rest of the line, which the kernel passes as one argument.
    pub argument: Option<OsString>,
}

impl Shebang {
    pub fn read(script: impl AsFd) -> Option<Self> {
        // As much as the kernel looks at.
        let mut start = [0; 256];
        let length = rustix::io::pread(script, &mut start, 0).ok()?;
        Self::parse(&start[..length])
    }

    fn parse(start: &[u8]) -> Option<Self> {
        let line = start.strip_prefix(b"#!")?.split(|byte| matches!(byte, b'\n' | 0)).next()?;
        let mut words = line.trim_ascii().splitn(2, u8::is_ascii_whitespace);
        let interpreter = OsStr::from_bytes(words.next().filter(|it| !it.is_empty())?).into();
        let argument = words.next().map(|rest| OsStr::from_bytes(rest.trim_ascii()).into());
        Some(Self { interpreter, argument })
    }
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
        assert_eq!(Shebang::parse(b"#! \n/bin/sh"), None);
        assert_eq!(Shebang::parse(b"\x7fELF"), None);
    }
}
