//! Formats paths and sizes for messages.

use std::path::{Path, PathBuf};

/// The most characters of a path that a message shows.
const LONGEST_SHOWN: usize = 400;

/// Returns the path with control characters and bytes that are not UTF-8 escaped.
pub(crate) fn escaped(path: &Path) -> String {
    let quoted = format!("{:?}", if path.as_os_str().is_empty() { Path::new(".") } else { path });
    quoted[1..quoted.len() - 1].to_owned()
}

/// As [`escaped`], without the middle of a very long path.
pub(crate) fn shown(path: &Path) -> String {
    let text = escaped(path);
    let Some(excess) = text.chars().count().checked_sub(LONGEST_SHOWN) else { return text };
    let (head, tail) = (text.chars().take(LONGEST_SHOWN / 2), text.chars());
    head.chain("...".chars()).chain(tail.skip(LONGEST_SHOWN / 2 + excess)).collect()
}

/// Names the first few paths, and counts the others.
pub(crate) fn list<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> String {
    let mut paths = paths.into_iter();
    let named: Vec<_> = paths.by_ref().take(20).map(|it| shown(it)).collect();
    match paths.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

pub(crate) fn size_text(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let number = format!("{:.1}", bytes as f64 / (1_u64 << (10 * power)) as f64);
    number.trim_end_matches(".0").to_owned() + ["B", "K", "M", "G", "T"][power as usize]
}
