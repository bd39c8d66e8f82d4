//! Writes a transfer's records into a tree, following no symlink.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::fstat;
use sandbox_fs::{Dir, FileType};

use super::index::{self, Index};
use super::records::Record;
use crate::error::{Context, Result};
use crate::node::{self, Kind, Node};
use crate::tree::{CHANGE, Tree, may_miss_writes, optional, split};
use crate::write;

pub(super) struct Receiver {
    pub tree: Tree,
    /// New entries belong to the owner of the tree, where this user may arrange that.
    owner: (u32, u32),
    /// The file that is being written, with how far its data goes.
    file: Option<(File, PathBuf, Node, u64)>,
    /// The last directory that was written in.
    parent: Option<(PathBuf, Dir)>,
    /// The directories that do not have their modes yet.
    directories: BTreeMap<PathBuf, u32>,
    written: Vec<PathBuf>,
}

impl Receiver {
    pub(super) fn new(tree: Tree) -> Result<Self> {
        let top = tree.directory(Path::new(""), CHANGE).context("open", tree.root.path())?.1;
        let (directories, written) = Default::default();
        Ok(Self { tree, owner: top.owner, file: None, parent: None, directories, written })
    }

    /// Carries out a record that a `Meter` has passed, and brings `index` up to date.
    pub(super) fn take(&mut self, record: Record<'_>, index: &mut Index) -> Result<()> {
        match record {
            Record::Remove(path) => {
                index::remove(index, &path);
                self.remove(&path).context("remove", &path)
            }
            Record::Put(path, node) => {
                let old = index.get(&path);
                let node = Node { owner: old.map_or(self.owner, |it| it.owner), ..node };
                if old.is_some_and(Node::is_dir) && !node.is_dir() {
                    index::remove(index, &path);
                }
                self.put(&path, &node).context("write", &path)?;
                if !node.is_file() {
                    index.insert(path, node);
                }
                Ok(())
            }
            Record::Data(offset, bytes) => {
                self.file.as_mut().map_or(Ok(()), |(file, path, _, end)| {
                    *end = offset + bytes.len() as u64;
                    file.write_all_at(bytes, offset).context("write", path)
                })
            }
            Record::Close(id, size) => {
                let Some((file, path, node, end)) = self.file.take() else { return Ok(()) };
                if end < size {
                    file.set_len(size).context("write", &path)?;
                }
                self.finish_file(&file, path, Node { kind: Kind::File(Some(id)), ..node }, index)
            }
            Record::Describe(path, node) => {
                let (file, found) = self.tree.file(&path).context("open", &path)?;
                // A command that is running may have written to it since it was hashed.
                let known = index.get(&path).filter(|it| it.stamp == found.stamp);
                let Some(kind) = known.map(|it| it.kind.clone()) else { return Ok(()) };
                self.finish_file(&file, path, Node { kind, owner: found.owner, ..node }, index)
            }
            Record::End => self.end(index),
        }
    }

    /// Makes any entry. A file stays open for its data.
    pub(super) fn put(&mut self, path: &Path, node: &Node) -> io::Result<()> {
        match self.create(path, node) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let (parent, name) = self.parent_of(path)?;
                if !(node.is_dir() && parent.metadata(name)?.file_type == FileType::Directory) {
                    self.remove(path)?;
                    self.create(path, node)?;
                }
            }
            created => created?,
        }
        self.directories.extend(node.is_dir().then(|| (path.into(), node.mode)));
        Ok(())
    }

    fn create(&mut self, path: &Path, node: &Node) -> io::Result<()> {
        let (parent, name) = self.parent_of(path)?;
        if node.is_file() {
            self.file = Some((write::create_file(parent, name)?, path.into(), node.clone(), 0));
            return Ok(());
        }
        write::create_other(parent, name, node).map(drop)
    }

    pub(super) fn remove(&mut self, path: &Path) -> io::Result<()> {
        let removed = self.parent_of(path).and_then(|(parent, name)| {
            match parent.metadata(name)?.file_type {
                FileType::Directory => parent.remove_tree(name),
                _ => parent.remove_file(name),
            }
        });
        optional(removed).map(drop)
    }

    /// The directory that is kept open is always the parent of the last path, so it is never one that
    /// has been removed.
    pub(super) fn parent_of<'a>(&mut self, path: &'a Path) -> io::Result<(&Dir, &'a OsStr)> {
        let (parent, name) = split(path)?;
        Ok((&self.tree.reopen(&mut self.parent, parent, CHANGE)?.1, name))
    }

    fn finish_file(
        &mut self,
        file: &File,
        path: PathBuf,
        node: Node,
        index: &mut Index,
    ) -> Result<()> {
        let stat = write::set_metadata(file, &node).and_then(|()| Ok(fstat(file)?));
        let found = Node::of(&stat.context("write", &path)?, 0);
        self.written.push(path.clone());
        index.insert(path, Node { kind: node.kind, ..found });
        Ok(())
    }

    fn end(&mut self, index: &mut Index) -> Result<()> {
        self.parent = None;
        while let Some((path, mode)) = self.directories.pop_last() {
            optional(self.tree.set_directory_mode(&path, mode))
                .context("set the mode of", &path)?;
        }
        let (now, is_racy) = (node::now(), may_miss_writes(&self.tree.root));
        for path in self.written.drain(..) {
            index
                .entry(path)
                .and_modify(|it| it.has_reliable_stamp = !is_racy && it.stamp.is_reliable_at(now));
        }
        Ok(())
    }
}
