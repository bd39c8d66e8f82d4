//! What differs between two states of a workspace, for people and for programs.

mod hunks;
mod patch;
mod review;
mod summary;

use std::io;
use std::path::{Path, PathBuf};

use sandbox_fs::Dir;
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use crate::content;
use crate::error::{Context, Error, Result};
use crate::node::{Kind, Node, Omission};
use crate::objects::{Location, ObjectFiles, Objects};
use crate::text::escaped;
use crate::transition::{Transition, Transitions};
use crate::tree::{Tree, split};
pub use review::Review;
pub(crate) use summary::Summary;
pub use summary::{Change, ChangeKind, Counts};

/// A larger file is described in a line.
const MAX_TEXT_SIZE: u64 = 4 << 20;

/// The changes between two states. It serializes as `sandbox-changes-v1`.
#[derive(Debug)]
pub struct Diff {
    summary: Summary,
    pub(crate) conflicts: Vec<PathBuf>,
    /// The old and the new side of each change.
    sides: Vec<[Option<Side>; 2]>,
    objects: Option<ObjectFiles>,
    trees: [Option<Dir>; 2],
}

/// Where the old and the new contents are. The store is tried first.
pub(crate) struct Sources<'a> {
    pub objects: Option<&'a Objects>,
    pub trees: [Option<&'a Tree>; 2],
}

#[derive(Debug)]
struct Side {
    node: Node,
    location: Option<Location>,
}

impl Diff {
    pub(crate) fn new(mut transitions: Transitions, sources: &Sources<'_>) -> Result<Self> {
        let summary = Summary::of(&transitions);
        let side = |node: Node| {
            let location = sources.objects.zip(node.content()).and_then(|(it, id)| it.locate(id));
            Side { node, location }
        };
        let sides = summary.changes.iter().filter_map(|change| {
            let Transition { old, new } = transitions.remove(&change.path)?;
            let old = old.filter(|_| change.kind != ChangeKind::Added);
            Some([old, new.filter(|_| change.kind != ChangeKind::Deleted)].map(|it| it.map(side)))
        });
        let [old, new] = sources.trees.map(|tree| {
            tree.map(|it| it.root.try_clone().context("open", it.root.path())).transpose()
        });
        Ok(Self {
            sides: sides.collect(),
            summary,
            conflicts: Vec::new(),
            objects: sources.objects.map(|it| it.files.try_clone()).transpose()?,
            trees: [old?, new?],
        })
    }

    /// The changes outside `.git`, sorted by path.
    pub fn changes(&self) -> &[Change] {
        &self.summary.changes
    }

    /// How many of those there are.
    pub fn changed(&self) -> Counts {
        self.summary.changed
    }

    /// How many changes there are in `.git`.
    pub fn git(&self) -> Counts {
        self.summary.git
    }

    /// The changed files that may be run outside a sandbox, such as a build script.
    pub fn review(&self) -> &[Review] {
        &self.summary.review
    }

    /// The paths that appeared or went, and whose contents are not known.
    pub fn omitted(&self) -> impl Iterator<Item = (&Path, Omission)> {
        self.summary.omitted.iter().map(|(path, why)| (&**path, *why))
    }

    /// For a stage, the paths that have changed in the workspace too.
    pub fn conflicts(&self) -> &[PathBuf] {
        &self.conflicts
    }

    /// Reads the old (0) or the new (1) side of a change. An error is the store's damage; a file that is
    /// no text gives the reason instead.
    fn text(&self, change: usize, side: usize) -> io::Result<std::result::Result<Vec<u8>, NoText>> {
        let Some(Side { node, location }) = &self.sides[change][side] else {
            return Ok(Ok(Vec::new()));
        };
        let path = &self.summary.changes[change].path;
        let bytes = match (&node.kind, &self.objects, &self.trees[side]) {
            (Kind::Symlink(target), ..) => target.as_os_str().as_encoded_bytes().into(),
            (Kind::File(_), ..) if node.stamp.size > MAX_TEXT_SIZE => {
                return Ok(Err(NoText::Large));
            }
            (Kind::File(Some(id)), Some(objects), tree) if location.is_some() || tree.is_none() => {
                let read = location.map(|it| objects.read(*id, it)).transpose()?.flatten();
                let what = || format!("its copy of {} is missing or has changed", escaped(path));
                read.ok_or_else(|| {
                    io::Error::other(Error::damaged(what(), objects.directory.path()))
                })?
            }
            (Kind::File(_), _, tree) => {
                match tree.as_ref().and_then(|it| read_if_unchanged(it, path, node)) {
                    Some(bytes) => bytes,
                    None => return Ok(Err(NoText::Unavailable)),
                }
            }
            _ => return Ok(Err(NoText::NoFile)),
        };
        Ok(if bytes.contains(&0) { Err(NoText::Binary) } else { Ok(bytes) })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum NoText {
    Binary,
    Large,
    /// It was not stored, and cannot be read or has changed again.
    Unavailable,
    /// It is a directory, a FIFO, a socket or a device.
    NoFile,
}

fn read_if_unchanged(root: &Dir, path: &Path, node: &Node) -> Option<Vec<u8>> {
    let (parent, name) = split(path).ok()?;
    let file = root.open_beneath(parent).ok()?.open_file(name).ok()?;
    let found = Node::of(&rustix::fs::fstat(&file).ok()?, 0).stamp;
    let is_same = (found.inode, found.size) == (node.stamp.inode, node.stamp.size);
    content::read(
        &file,
        Some(found.size).filter(|_| is_same && found.modified == node.stamp.modified)?,
    )
    .ok()
}

pub(crate) fn path_text<S: Serializer>(path: &Path, to: S) -> std::result::Result<S::Ok, S::Error> {
    match path.to_str().filter(|it| !it.is_empty()) {
        Some(text) => to.serialize_str(text),
        None => to.serialize_str(&escaped(path)),
    }
}

impl Serialize for Diff {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Omitted<'a> {
            path: Text<'a>,
            reason: Omission,
        }
        #[derive(Serialize)]
        struct Text<'a>(#[serde(serialize_with = "path_text")] &'a Path);

        let omitted = self.omitted().map(|(path, reason)| Omitted { path: Text(path), reason });
        let mut fields = to.serialize_struct("Diff", 6)?;
        fields.serialize_field("schema", "sandbox-changes-v1")?;
        fields.serialize_field("changes", self.changes())?;
        fields.serialize_field("git", &self.git())?;
        fields.serialize_field("review", self.review())?;
        fields.serialize_field("left_out", &omitted.collect::<Vec<_>>())?;
        fields.serialize_field(
            "conflicts",
            &self.conflicts.iter().map(|it| Text(it)).collect::<Vec<_>>(),
        )?;
        fields.end()
    }
}
