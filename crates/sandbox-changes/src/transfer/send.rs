//! Sends the difference between what the other side has and what a tree holds.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use sandbox_fs::Dir;

use super::Sink;
use super::index::{HIDDEN_DIRECTORY, Index};
use super::records::{Record, mode_of};
use crate::codec::Writer;
use crate::content::{self, Id};
use crate::error::{Context, Result};
use crate::node::{Kind, Node, Omission};
use crate::progress::Progress;
use crate::tree::{LIST, Tree, is_absent, split};

/// Gathers records into batches.
pub(super) struct Batches<'a, 'b> {
    writer: Writer,
    size: usize,
    sink: &'a mut Sink<'b>,
}

impl<'a, 'b> Batches<'a, 'b> {
    /// A batch passes `size` by one record at most.
    pub(super) fn new(size: usize, sink: &'a mut Sink<'b>) -> Self {
        Self { writer: Writer::default(), size, sink }
    }

    pub(super) fn add(&mut self, record: &Record<'_>) -> io::Result<()> {
        record.encode(&mut self.writer);
        if self.writer.0.len() < self.size && !matches!(record, Record::End) {
            return Ok(());
        }
        (self.sink)(std::mem::take(&mut self.writer.0))
    }
}

pub(super) struct Sender<'a, 'b> {
    pub tree: &'a Tree,
    pub batches: Batches<'a, 'b>,
    /// Whether the receiver has the unchanged files, so that a mode or a time can be sent alone.
    pub describes: bool,
    pub progress: Progress<'a>,
    /// The last directory that was read in.
    pub parent: Option<(PathBuf, Dir)>,
}

/// Returns what the other side has in the place of this node. A hidden one has an empty placeholder,
/// which the sandbox there covers, as it would the real thing.
fn as_sent(node: &Node) -> Option<Node> {
    match node.kind {
        Kind::Hidden if node.mode == HIDDEN_DIRECTORY => {
            Some(Node { kind: Kind::Directory(None), ..node.clone() })
        }
        Kind::Hidden => Some(Node { kind: Kind::File(Some(Id::of(&[]))), ..node.clone() }),
        Kind::Omitted(_) | Kind::Special | Kind::Whiteout => None,
        _ => Some(node.clone()),
    }
}

impl Sender<'_, '_> {
    /// `now` is the tree's index. Afterwards each file in it has its hash, or is marked as unreadable.
    pub(super) fn send(mut self, agreed: &Index, now: &mut Index) -> Result<()> {
        let sent = |index: &Index, path: &Path| index.get(path).and_then(as_sent);
        let is_dir = |path: &Path| {
            path.as_os_str().is_empty() || sent(now, path).is_some_and(|it| it.is_dir())
        };
        for (path, old) in agreed {
            if sent(now, path).is_none()
                && as_sent(old).is_some()
                && path.parent().is_some_and(is_dir)
            {
                self.batches.add(&Record::Remove(path.clone())).context("send", path)?;
            }
        }
        for (path, node) in now {
            self.entry(path, sent(agreed, path), node).context("send", path)?;
        }
        self.batches.add(&Record::End).context("send", self.tree.root.path())
    }

    fn entry(&mut self, path: &Path, old: Option<Node>, node: &mut Node) -> io::Result<()> {
        if old.as_ref().is_some_and(|it| it.content().is_some() && it.stamp.size == node.stamp.size)
        {
            self.tree.fill_in_hash(path, node);
        }
        let Some(new) = as_sent(node) else { return Ok(()) };
        if let Some(old) =
            old.as_ref().filter(|it| it.kind == new.kind && new.kind != Kind::File(None))
        {
            let has_its_mode = mode_of(old) == mode_of(&new);
            if self.describes && new.is_file() {
                let is_same = has_its_mode && old.stamp.modified == new.stamp.modified;
                return if is_same {
                    Ok(())
                } else {
                    self.batches.add(&Record::Describe(path.into(), new))
                };
            } else if has_its_mode {
                return Ok(());
            }
        }
        if node.is_file() {
            return self.file(path, old.is_some(), node);
        }
        let placeholder = new.content();
        self.batches.add(&Record::Put(path.into(), new))?;
        placeholder.into_iter().try_for_each(|id| self.batches.add(&Record::Close(id, 0)))
    }

    fn file(&mut self, path: &Path, replaces: bool, node: &mut Node) -> io::Result<()> {
        let (file, found) = match self.open(path) {
            Ok(opened) => opened,
            Err(error)
                if is_absent(&error)
                    || matches!(
                        error.kind(),
                        ErrorKind::PermissionDenied | ErrorKind::InvalidData
                    ) =>
            {
                *node = Node::bare(Kind::Omitted(Omission::Unreadable));
                return if replaces {
                    self.batches.add(&Record::Remove(path.into()))
                } else {
                    Ok(())
                };
            }
            Err(error) => return Err(error),
        };
        self.batches.add(&Record::Put(path.into(), found.clone()))?;
        let add = |bytes: &[u8], offset| self.batches.add(&Record::Data(offset, bytes));
        let (id, size) = content::stream(&file, found.stamp.size, add)?;
        let has_reliable_stamp = node.has_reliable_stamp && found.has_reliable_stamp;
        *node = Node { kind: Kind::File(Some(id)), has_reliable_stamp, ..found };
        node.stamp.size = size;
        self.progress.advance(node.weight);
        self.batches.add(&Record::Close(id, size))
    }

    fn open(&mut self, path: &Path) -> io::Result<(std::fs::File, Node)> {
        let (_, directory) = self.tree.reopen(&mut self.parent, split(path)?.0, LIST)?;
        self.tree.file_in(directory, path)
    }
}
