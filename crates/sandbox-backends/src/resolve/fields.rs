//! The encoding of most records in the state directory.
//!
//! A file is a list of items, each a tag, a path and a value, with a NUL after each of the three.
//! The first item names the format and its version, and the last is tagged `end`.

use std::path::Path;

use super::git::path_of;
use super::stamp::{Stamp, Time};

pub(crate) struct Writer(Vec<u8>);

impl Writer {
    pub fn new(format: &str) -> Self {
        let mut writer = Self(Vec::with_capacity(2048));
        writer.put(format, "", "");
        writer
    }

    /// The value must hold no NUL.
    pub fn put(&mut self, tag: &str, path: impl AsRef<Path>, value: impl AsRef<[u8]>) {
        for field in [tag.as_bytes(), path.as_ref().as_os_str().as_encoded_bytes(), value.as_ref()]
        {
            self.0.extend(field);
            self.0.push(0);
        }
    }

    pub fn put_all<P: AsRef<Path>>(&mut self, tag: &str, paths: impl IntoIterator<Item = P>) {
        paths.into_iter().for_each(|path| self.put(tag, path, ""));
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.put("end", "", "");
        self.0
    }
}

/// Returns the items, unless the file is of another format or incomplete.
pub(crate) fn read<'a>(
    format: &str,
    bytes: &'a [u8],
) -> Option<Vec<(&'a str, &'a Path, &'a [u8])>> {
    let mut fields = bytes.split(|byte| *byte == 0);
    let mut next = || {
        let (tag, path, value) = (fields.next()?, fields.next()?, fields.next()?);
        Some((str::from_utf8(tag).ok()?, path_of(path), value))
    };
    next().filter(|(tag, ..)| *tag == format)?;
    let mut items = Vec::new();
    loop {
        match next()? {
            ("end", ..) => return Some(items),
            item => items.push(item),
        }
    }
}

pub(crate) fn time_text((seconds, nanoseconds): Time) -> String {
    format!("{seconds}:{nanoseconds}")
}

pub(crate) fn parse_time(text: &[u8]) -> Option<Time> {
    let (seconds, nanoseconds) = str::from_utf8(text).ok()?.split_once(':')?;
    Some((seconds.parse().ok()?, nanoseconds.parse().ok()?))
}

pub(crate) fn stamp_text(stamp: &Stamp) -> String {
    format!("{}:{}:{}", stamp.id.0, stamp.id.1, time_text(stamp.changed))
}

pub(crate) fn parse_stamp(text: &[u8]) -> Option<Stamp> {
    let mut parts = str::from_utf8(text).ok()?.splitn(3, ':');
    let id = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    Some(Stamp { id, changed: parse_time(parts.next()?.as_bytes())? })
}
