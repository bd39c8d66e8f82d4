//! Writes a diff in git's format, and as a table of line counts.

use std::io::{self, Write};
use std::path::Path;

use super::hunks::Lines;
use super::{Diff, NoText};
use crate::node::{Kind, Node};
use crate::text::{escaped, size_text};

impl Diff {
    /// Writes a patch that `git apply` takes. What a patch cannot say, such as a change to a binary file,
    /// gets a line that git passes over. The files' bytes are written as they are, so escape them for a
    /// terminal.
    ///
    /// # Errors
    /// `out` fails, or the store is damaged.
    pub fn write_patch(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut patch = Patch { out, ends_in_header: false };
        for (index, change) in self.changes().iter().enumerate() {
            let (path, [old, new]) = (&*change.path, self.nodes(index));
            match [self.text(index, 0)?, self.text(index, 1)?] {
                [Ok(before), Ok(after)] => {
                    let [old_mode, new_mode] = [old, new].map(|it| it.map(git_mode));
                    if old.zip(new).is_some_and(|(old, new)| old.is_file() != new.is_file()) {
                        patch.file(path, [old_mode, None], &before, &[])?;
                        patch.file(path, [None, new_mode], &[], &after)?;
                    } else if before != after || old_mode != new_mode {
                        patch.file(path, [old_mode, new_mode], &before, &after)?;
                    }
                    // Git knows only whether a file is executable.
                    if let Some((old, new)) =
                        old.zip(new).filter(|it| it.0.is_file() && it.1.is_file())
                        && (old.mode ^ new.mode) & !0o111 != 0
                    {
                        let name = quoted("b/", path);
                        patch.line(&format!(
                            "Mode of {name} changed from {:04o} to {:04o}",
                            old.mode, new.mode
                        ))?;
                    }
                }
                [Err(why), _] | [_, Err(why)] => {
                    let [a, b] = names(path, [old.is_some(), new.is_some()]);
                    let what = match why {
                        NoText::Binary => "Binary files",
                        NoText::Large => "Large files",
                        NoText::Unavailable => "Unread files",
                        NoText::NoFile => "Entries",
                    };
                    patch.line(&format!("{what} {a} and {b} differ ({})", describe([old, new])))?;
                }
            }
        }
        Ok(())
    }

    /// Writes a line for each change, with how many lines it adds and removes. Paths are escaped.
    ///
    /// # Errors
    /// As for [`write_patch`](Self::write_patch).
    pub fn write_stat(&self, out: &mut dyn Write) -> io::Result<()> {
        let paths: Vec<_> = self.changes().iter().map(|it| escaped(&it.path)).collect();
        let width =
            paths.iter().map(|it| it.chars().count()).filter(|it| *it <= 60).max().unwrap_or(0);
        let (mut added, mut removed) = (0, 0);
        for (index, (change, path)) in self.changes().iter().zip(paths).enumerate() {
            let size = match [self.text(index, 0)?, self.text(index, 1)?] {
                [Ok(before), Ok(after)] => {
                    let lines = Lines::compare(&before, &after);
                    (added, removed) = (added + lines.count(b'+'), removed + lines.count(b'-'));
                    format!("+{} -{}", lines.count(b'+'), lines.count(b'-'))
                }
                _ => describe(self.nodes(index)),
            };
            writeln!(out, "{:8} {path:width$} | {size}", change.kind)?;
        }
        match self.changes() {
            [] => Ok(()),
            _ => writeln!(out, "{}; +{added} -{removed}", self.changed()),
        }
    }

    fn nodes(&self, change: usize) -> [Option<&Node>; 2] {
        self.sides[change].each_ref().map(|side| side.as_ref().map(|it| &it.node))
    }
}

struct Patch<'a> {
    out: &'a mut dyn Write,
    /// Whether the last file had no hunk, so that git would take the next line for part of it.
    ends_in_header: bool,
}

impl Patch<'_> {
    fn line(&mut self, text: &str) -> io::Result<()> {
        let gap = if std::mem::take(&mut self.ends_in_header) { "\n" } else { "" };
        writeln!(self.out, "{gap}{text}")
    }

    fn file(
        &mut self,
        path: &Path,
        modes: [Option<u32>; 2],
        old: &[u8],
        new: &[u8],
    ) -> io::Result<()> {
        writeln!(self.out, "diff --git {} {}", quoted("a/", path), quoted("b/", path))?;
        match modes {
            [None, Some(mode)] => writeln!(self.out, "new file mode {mode:o}")?,
            [Some(mode), None] => writeln!(self.out, "deleted file mode {mode:o}")?,
            [Some(old), Some(new)] if old != new => {
                writeln!(self.out, "old mode {old:o}\nnew mode {new:o}")?
            }
            _ => {}
        }
        self.ends_in_header = old == new;
        if old == new {
            return Ok(());
        }
        for (mark, name) in
            ["---", "+++"].into_iter().zip(names(path, modes.map(|it| it.is_some())))
        {
            // A tab tells where a name with a space ends.
            writeln!(self.out, "{mark} {name}{}", if name.contains(' ') { "\t" } else { "" })?;
        }
        Lines::compare(old, new).write(self.out)
    }
}

fn git_mode(node: &Node) -> u32 {
    match node.kind {
        Kind::Symlink(_) => 0o120_000,
        _ if node.mode & 0o100 != 0 => 0o100_755,
        _ => 0o100_644,
    }
}

fn names(path: &Path, exists: [bool; 2]) -> [String; 2] {
    [0, 1].map(
        |side| if exists[side] { quoted(["a/", "b/"][side], path) } else { "/dev/null".into() },
    )
}

/// Quotes a path as git does, if it has a character that is not plain.
fn quoted(prefix: &str, path: &Path) -> String {
    if let Some(plain) = path.to_str().filter(|it| *it == escaped(path) || it.is_empty()) {
        return format!("{prefix}{plain}");
    }
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(*byte)),
        b' '..=b'~' => char::from(*byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    format!(
        "\"{prefix}{}\"",
        path.as_os_str().as_encoded_bytes().iter().map(escape).collect::<String>()
    )
}

fn describe(nodes: [Option<&Node>; 2]) -> String {
    let one = |node: &Node| match node.kind {
        Kind::File(_) => size_text(node.stamp.size),
        Kind::Directory(_) => format!("directory {:04o}", node.mode),
        Kind::Symlink(_) => "symlink".into(),
        Kind::Fifo => format!("FIFO {:04o}", node.mode),
        _ => "socket or device".into(),
    };
    nodes.into_iter().flatten().map(one).collect::<Vec<_>>().join(" -> ")
}
