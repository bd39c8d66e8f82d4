//! A config file's text, as settings and as something to edit. An edit keeps the comments, the
//! order and the spelling of all that it does not change.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::{fmt, io};

use sandbox_policy::printable;

use crate::resolve::git::allow_list::{self, Kind};
use crate::resolve::git::parser::{self, Config, Entry};
use crate::resolve::git::writer::{write_header, write_setting};

/// A key, with its section and name in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub name: String,
}

/// A key without `=` has no value, and means true.
pub(super) type Value = Option<Vec<u8>>;

/// The values of each key, in the file's order.
pub(super) type Settings = BTreeMap<Key, Vec<Value>>;

type Section<'a> = (&'a str, Option<&'a [u8]>);

impl Key {
    pub fn new(section: &str, subsection: Option<&[u8]>, name: &str) -> Self {
        Self { section: section.into(), subsection: subsection.map(Into::into), name: name.into() }
    }

    /// Returns the kind of value that this key may have, or `None` if it is not on the allow-list.
    pub fn kind(&self) -> Option<Kind> {
        allow_list::kind_of(&self.section, self.subsection.as_deref(), &self.name)
    }

    fn of(entry: &Entry) -> Self {
        Self::new(&entry.section, entry.subsection.as_deref(), &entry.name)
    }

    fn section(&self) -> Section<'_> {
        (&self.section, self.subsection.as_deref())
    }
}

/// The key as git prints it, escaped for a terminal, with each long part cut short.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_PART: usize = 100;
        let show = |part: &[u8]| match part.split_at_checked(MAX_PART) {
            Some((start, [_, ..])) => printable(OsStr::from_bytes(start)) + "...",
            _ => printable(OsStr::from_bytes(part)),
        };
        let section = Some(self.section.as_bytes()).filter(|it| !it.is_empty());
        let parts = [section, self.subsection.as_deref(), Some(self.name.as_bytes())];
        f.write_str(&parts.into_iter().flatten().map(show).collect::<Vec<_>>().join("."))
    }
}

pub(super) struct Document<'a> {
    text: &'a [u8],
    config: Config,
}

impl<'a> Document<'a> {
    pub fn parse(text: &'a [u8]) -> io::Result<Self> {
        let config = parser::parse(text);
        Ok(Self {
            text,
            config: config.map_err(|it| io::Error::new(io::ErrorKind::InvalidData, it))?,
        })
    }

    pub fn settings(&self) -> Settings {
        let mut settings = Settings::new();
        for entry in &self.config.entries {
            settings.entry(Key::of(entry)).or_default().push(entry.value.clone());
        }
        settings
    }

    /// Returns the text in which each key of `changes` has those values. As with git, a new value
    /// goes after the key's last one, or else at the end of its section.
    pub fn edited(&self, changes: &Settings) -> Vec<u8> {
        let entries = &self.config.entries;
        let mut missing: BTreeMap<_, _> = changes.iter().map(|(key, it)| (key, &it[..])).collect();
        let (mut last_of_key, mut last_of_section) = (BTreeMap::new(), BTreeMap::new());
        let mut removed = BTreeSet::new();
        for (index, entry) in entries.iter().enumerate() {
            last_of_section.insert((&*entry.section, entry.subsection.as_deref()), index);
            let key = Key::of(entry);
            let Some(values) = missing.get_mut(&key) else { continue };
            match values.split_first() {
                Some((first, rest)) if *first == entry.value => *values = rest,
                _ => drop(removed.insert(index)),
            }
            last_of_key.insert(key, index);
        }

        let mut added: BTreeMap<usize, Vec<u8>> = BTreeMap::new();
        let mut new_sections: BTreeMap<Section<'_>, Vec<u8>> = BTreeMap::new();
        // `url` before `fetch`, and `remote` before `merge`, is the order in which git writes them.
        for (key, values) in missing.into_iter().rev().filter(|(_, values)| !values.is_empty()) {
            let lines = match last_of_key.get(key).or(last_of_section.get(&key.section())) {
                Some(index) => added.entry(*index).or_default(),
                None => new_sections.entry(key.section()).or_default(),
            };
            values.iter().for_each(|value| write_setting(lines, &key.name, value));
        }

        let mut edits: Vec<(Range<usize>, &[u8])> = Vec::new();
        for &index in removed.iter().chain(added.keys()).collect::<BTreeSet<_>>() {
            let Range { start, end } = entries[index].span;
            let start = if removed.contains(&index) { start } else { end };
            edits.push((start..end, added.get(&index).map_or(&[], Vec::as_slice)));
        }
        let is_gone = |index| removed.contains(&index) && !added.contains_key(&index);
        edits.extend(self.emptied_headers(is_gone).map(|span| (span, &[][..])));
        edits.sort_by_key(|(span, _)| (span.start, span.end));

        let (mut text, mut copied) = (Vec::new(), 0);
        for (span, lines) in edits {
            text.extend(&self.text[copied..span.start]);
            // The header of a removed setting may be on the same line.
            end_line(&mut text);
            text.extend(lines);
            copied = span.end;
        }
        text.extend(&self.text[copied..]);
        for (section, lines) in new_sections {
            end_line(&mut text);
            write_header(&mut text, section);
            text.extend(lines);
        }
        text
    }

    /// Returns the line of each header whose settings are all gone, unless it has a comment.
    fn emptied_headers(
        &self,
        is_gone: impl Fn(usize) -> bool,
    ) -> impl Iterator<Item = Range<usize>> {
        let Config { entries, headers } = &self.config;
        let ends = headers.iter().skip(1).map(|next| next.span.start).chain([self.text.len()]);
        headers.iter().zip(ends).filter_map(move |(header, end)| {
            let index_at = |offset| entries.partition_point(|entry| entry.span.start < offset);
            let mut own = index_at(header.span.end)..index_at(end);
            let line = header.span.start..entries.get(own.clone())?.first()?.span.start;
            let is_bare = self.text[header.span.end..line.end].trim_ascii().is_empty();
            (is_bare && own.all(&is_gone)).then_some(line)
        })
    }
}

fn end_line(text: &mut Vec<u8>) {
    if text.last().is_some_and(|last| *last != b'\n') {
        text.push(b'\n');
    }
    // A value that is continued at the end of the file would swallow the next line.
    if text.ends_with(b"\\\n") || text.ends_with(b"\\\r\n") {
        text.push(b'\n');
    }
}

#[cfg(test)]
mod tests {
    use super::super::merge::{apply, difference};
    use super::*;

    fn settings(text: &str) -> Settings {
        Document::parse(text.as_bytes()).unwrap().settings()
    }

    fn edit(text: &str, wanted: &str) -> String {
        let changes = difference(&settings(text), &settings(wanted));
        String::from_utf8(Document::parse(text.as_bytes()).unwrap().edited(&changes)).unwrap()
    }

    #[test]
    fn an_edit_keeps_the_rest_of_the_file() {
        let text = "# top\n[A]\n  X = 1 ; why\n  y = 2\n[b \"c\"]\n\tz\n[d] # kept\nw = 1";
        let wanted = "[a]\nx = 1\ny = 3\nv = a=b\n[e \"\\\"\"]\nu = 1\n";
        let edited = "# top\n[A]\n  X = 1 ; why\n\ty = 3\n\tv = \"a=b\"\n[d] # kept\n[e \"\\\"\"]\n\tu = 1\n";
        assert_eq!(edit(text, wanted), edited);
    }

    #[test]
    fn a_value_that_is_continued_at_the_end_swallows_nothing() {
        for end in ["\\", "\\\n", "\\\r\n"] {
            for wanted in ["[a]\nx = 1\ny = 2", "[a]\nx = 1\n[b]\ny = 2"] {
                assert_eq!(settings(&edit(&format!("[a]\nx = 1{end}"), wanted)), settings(wanted));
            }
        }
    }

    #[test]
    fn random_edits_give_the_wanted_settings() {
        const PARTS: &[&str] = &[
            "[a]",
            "[a]\n",
            "[A \"b\"]\r\n",
            "[a.b] ",
            "[c] # x\n",
            "x\n",
            "x = 1\n",
            "\tx = 2 ; y\n",
            "y = \" a\\\"#\\n\"\n",
            "y = 1\\\n2\n",
            "z =\n",
            "\n",
            "; x\n",
        ];
        let mut seed = 1_u64;
        let mut random_file = || {
            let mut part = |_| {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                PARTS[(seed >> 33) as usize % PARTS.len()]
            };
            format!("[a]{}", (0..8).map(&mut part).collect::<String>()).trim_end().to_owned()
        };
        for _ in 0..2000 {
            let (text, wanted) = (random_file(), random_file());
            let changes = difference(&settings(&text), &settings(&wanted));
            assert_eq!(apply(&settings(&text), &changes), settings(&wanted));
            assert_eq!(
                settings(&edit(&text, &wanted)),
                settings(&wanted),
                "{text:?} to {wanted:?}"
            );
        }
    }
}
