//! Colours a patch, and escapes whatever in it a terminal would obey.

use std::ffi::OsStr;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;

use sandbox_kit::policy::printable;

pub(super) struct Highlighter<W: Write> {
    out: BufWriter<W>,
    line: Vec<u8>,
    has_colour: bool,
    /// In a hunk, a line that starts with `---` is a removed one, and no header.
    is_in_hunk: bool,
}

impl<W: Write> Highlighter<W> {
    pub(super) fn new(out: W) -> Self {
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty())
            && std::env::var_os("TERM").is_none_or(|it| it != "dumb");
        Self { out: BufWriter::new(out), line: Vec::new(), has_colour, is_in_hunk: false }
    }

    fn write_line(&mut self, line: &[u8]) -> io::Result<()> {
        self.is_in_hunk = line.starts_with(b"@@")
            || self.is_in_hunk && matches!(line, [b' ' | b'+' | b'-' | b'\\', ..]);
        let colour = match line {
            _ if !self.has_colour => None,
            [b'@', b'@', ..] => Some("36"),
            [b'+', ..] if self.is_in_hunk => Some("32"),
            [b'-', ..] if self.is_in_hunk => Some("31"),
            _ if self.is_in_hunk => None,
            _ if line.starts_with(b"added ") => Some("32"),
            _ if line.starts_with(b"deleted  ") => Some("31"),
            _ if line.starts_with(b"modified ") => None,
            _ => Some("1"),
        };
        let parts = line.split(|byte| *byte == b'\t').map(|it| printable(OsStr::from_bytes(it)));
        let text = parts.collect::<Vec<_>>().join("\t");
        match colour {
            Some(colour) => writeln!(self.out, "\x1b[{colour}m{text}\x1b[m"),
            None => writeln!(self.out, "{text}"),
        }
    }
}

/// A patch ends in a newline, so no part of a line is left.
impl<W: Write> Write for Highlighter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(part);
            if self.line.pop_if(|byte| *byte == b'\n').is_some() {
                let line = std::mem::take(&mut self.line);
                self.write_line(&line)?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
