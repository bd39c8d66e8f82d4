//! Which paths were added, modified or deleted, and how many.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use super::Review;
use crate::git;
use crate::node::{Kind, Node, Omission, is_dir};
use crate::transition::Transitions;

/// How a path changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChangeKind {
    /// It did not exist.
    Added,
    /// Its contents, its type or its mode changed.
    Modified,
    /// It does not exist any more.
    Deleted,
}

/// A changed path. A directory is one only if it is empty or its mode changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The path in the workspace. One that is not UTF-8 serializes with `\xNN` escapes.
    #[serde(serialize_with = "super::path_text")]
    pub path: PathBuf,
    /// How it changed.
    pub kind: ChangeKind,
}

/// How many paths changed in each way. It displays as "2 added, 1 deleted", or as "nothing".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// The paths that did not exist.
    pub added: u64,
    /// The paths whose contents, type or mode changed.
    pub modified: u64,
    /// The paths that do not exist any more.
    pub deleted: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Summary {
    pub changes: Vec<Change>,
    pub changed: Counts,
    pub git: Counts,
    pub review: Vec<Review>,
    /// The paths that appeared or went, and whose contents are not known.
    pub omitted: BTreeMap<PathBuf, Omission>,
}

impl Summary {
    pub(crate) fn of(transitions: &Transitions) -> Self {
        let (mut summary, mut all) = (Self::default(), transitions.iter().peekable());
        while let Some((path, it)) = all.next() {
            if let Some(node) = it.nodes().find(|node| node.is_left_out()) {
                if let Kind::Omitted(why) = node.kind {
                    summary.omitted.insert(path.clone(), why);
                }
                continue;
            }
            // As in git, the entries of a new or removed directory stand for it.
            let is_implied = all.peek().is_some_and(|(next, _)| next.starts_with(path))
                && is_dir(&it.old) != is_dir(&it.new);
            let counts = |node: &Option<Node>| node.is_some() && !(is_implied && is_dir(node));
            let kind = match (counts(&it.old), counts(&it.new)) {
                (false, false) => continue,
                (false, true) => ChangeKind::Added,
                (true, true) => ChangeKind::Modified,
                (true, false) => ChangeKind::Deleted,
            };
            summary.review.extend(Review::of(path, it));
            if git::is_in_git_directory(path) {
                summary.git.count(kind);
            } else {
                summary.changed.count(kind);
                summary.changes.push(Change { path: path.clone(), kind });
            }
        }
        summary
    }
}

impl Counts {
    /// The number of changed paths.
    pub fn total(self) -> u64 {
        self.added.saturating_add(self.modified).saturating_add(self.deleted)
    }

    fn count(&mut self, kind: ChangeKind) {
        *match kind {
            ChangeKind::Added => &mut self.added,
            ChangeKind::Modified => &mut self.modified,
            ChangeKind::Deleted => &mut self.deleted,
        } += 1;
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all = [(self.added, "added"), (self.modified, "modified"), (self.deleted, "deleted")];
        let parts =
            all.iter().filter(|(count, _)| *count > 0).map(|(count, how)| format!("{count} {how}"));
        let text = parts.collect::<Vec<_>>().join(", ");
        f.pad(if text.is_empty() { "nothing" } else { &text })
    }
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Added => "added",
            Self::Modified => "modified",
            Self::Deleted => "deleted",
        })
    }
}
