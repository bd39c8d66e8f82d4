//! What the workspace held where a stage has something else.
//!
//! A copy's base is recorded while it is copied. Making an overlay must take no time, so its base is
//! recorded after each run, for the paths that the run touched. A file whose ctime is later than the
//! stage then counts as changed, since what it held is not known.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use sandbox_fs::{Dir, Permissions};

use super::{Opened, overlay};
use crate::codec::{Reader, Writer};
use crate::error::{Context, Error, Result};
use crate::node::{Kind, Node, are_same, beneath};
use crate::store::{Access, Settings};
use crate::transition::{Transition, Transitions};
use crate::tree::{Tree, optional};
use crate::{content, git};

/// How much is hashed after one run. Beyond that a file is known by its stamp, so that removing a large
/// tree in a stage stays quick.
const MAX_HASHED: u64 = 64 << 20;

#[derive(Clone, Default)]
pub(super) struct Base {
    pub entries: BTreeMap<PathBuf, Entry>,
    /// The text of each of git's config files, and the digest of each index.
    pub git: BTreeMap<PathBuf, Vec<u8>>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub node: Option<Node>,
    /// Whether all that is beneath it has been recorded.
    pub is_whole: bool,
}

pub(super) fn file_name(tree: &str) -> String {
    format!("{tree}.base")
}

impl Base {
    pub(super) fn read(stage: &Dir, tree: &str) -> Result<Self> {
        let bytes =
            optional(stage.read(file_name(tree), u64::MAX)).context("read", stage.path())?;
        let Some(bytes) = bytes else { return Ok(Self::default()) };
        let decode = |mut reader: Reader<'_>| {
            let git = Reader(reader.bytes()?).all(|it| Some((it.path()?, it.bytes()?.into())))?;
            let entries = reader.all(|it| {
                let (path, is_whole) = (it.path()?, it.byte()? != 0);
                Some((path, Entry { node: Node::decode_optional(it)?, is_whole }))
            });
            Some(Self { entries: entries?, git })
        };
        let base = Reader::of_frame(&bytes).and_then(decode);
        base.ok_or_else(|| Error::damaged("a stage's base has changed", stage.path()))
    }

    pub(super) fn write(&self, stage: &Dir, tree: &str) -> Result<()> {
        let (mut git, mut writer) = (Writer::default(), Writer::default());
        self.git.iter().fold(&mut git, |git, (path, bytes)| git.path(path).bytes(bytes));
        writer.bytes(&git.0);
        for (path, Entry { node, is_whole }) in &self.entries {
            Node::encode_optional(node.as_ref(), writer.path(path).byte((*is_whole).into()));
        }
        let written = stage.replace(file_name(tree), &*writer.framed(), Permissions::Exact(0o600));
        written.context("write in", stage.path())
    }

    pub(super) fn insert(&mut self, path: &Path, node: Option<Node>) {
        self.entries.insert(path.into(), Entry { node, is_whole: false });
    }

    pub(super) fn node(&self, path: &Path) -> Option<&Node> {
        self.entries.get(path)?.node.as_ref()
    }

    /// Keeps what a later merge or comparison needs of `path`, if that is one of git's files.
    pub(super) fn keep_git_file(&mut self, tree: &Tree, path: &Path) {
        self.git.extend(git_file(tree, path).map(|bytes| (path.into(), bytes)));
    }
}

/// Returns the text of one of git's config files, or the digest of an index.
pub(crate) fn git_file(tree: &Tree, path: &Path) -> Option<Vec<u8>> {
    match (git::is_config(path), git::is_index(path)) {
        (true, _) => tree.read(path, git::MAX_CONFIG_SIZE),
        (_, true) => tree.read(path, git::MAX_INDEX_SIZE).and_then(|it| digest(&it)),
        _ => None,
    }
}

fn digest(index: &[u8]) -> Option<Vec<u8>> {
    git::index_digest(index).map(|id| id.0.into())
}

/// Adds the workspace's entries to an overlay's base.
struct Recorder<'a> {
    base: &'a mut Base,
    workspace: &'a Tree,
    settings: &'a Settings,
    created: i64,
    unhashed: u64,
    has_recorded: bool,
}

impl Recorder<'_> {
    fn record(&mut self, path: &Path, mut node: Option<Node>) {
        self.has_recorded = true;
        if let Some(node) = node.as_mut().filter(|it| !it.is_dir() && !it.is_left_out()) {
            let (is_later, may_read) =
                (node.stamp.changed > self.created, (self.settings.filter)(path) != Access::Hidden);
            if may_read && (!is_later || git::is_config(path)) {
                self.base.keep_git_file(self.workspace, path);
            }
            if is_later {
                // This node equals no file, so the path will conflict.
                *node = Node::bare(Kind::File(None));
            } else if let Some(rest) = self.unhashed.checked_sub(node.weight).filter(|_| may_read) {
                self.unhashed = rest;
                self.workspace.fill_in_hash(path, node);
            }
        }
        self.base.insert(path, node);
    }

    /// Records the path where the upper directory has `found`. Returns whether the overlay merges the
    /// workspace's directory with that.
    fn visit(&mut self, upper: &Tree, path: &Path, found: &Node) -> Result<bool> {
        if !self.base.entries.contains_key(path) {
            self.record(path, self.workspace.node(path)?);
        }
        let is_open = |it: &Entry| !it.is_whole && it.node.as_ref().is_some_and(Node::is_dir);
        if found.is_left_out() || !self.base.entries.get(path).is_some_and(is_open) {
            return Ok(false);
        }
        if found.is_dir() && !overlay::is_opaque(upper, path) {
            return Ok(true);
        }
        self.workspace.walk(path, |path, node| {
            let is_hidden = (self.settings.filter)(path) == Access::Hidden;
            if node.is_left_out() || !self.base.entries.contains_key(path) {
                self.record(path, Some(if is_hidden { Node::bare(Kind::Hidden) } else { node }));
            }
            Ok(!is_hidden)
        })?;
        self.base.entries.entry(path.into()).and_modify(|it| it.is_whole = true);
        self.has_recorded = true;
        Ok(false)
    }
}

impl Opened {
    /// Records the workspace at each path that an overlay has newly touched. `index` is the workspace's
    /// git index from before that.
    pub(super) fn complete_base(
        &mut self,
        workspace: &Tree,
        settings: &Settings,
        index: Option<&File>,
    ) -> Result<()> {
        if self.is_copy {
            return Ok(());
        }
        let (index_path, top) = (Path::new(".git/index"), Path::new(""));
        let had_index = self.base.entries.contains_key(index_path);
        let (base, created) = (&mut self.base, self.info.created);
        let mut recorder = Recorder {
            base,
            workspace,
            settings,
            created,
            unhashed: MAX_HASHED,
            has_recorded: false,
        };
        if !recorder.base.entries.contains_key(top) {
            recorder.record(top, workspace.node(top)?);
        }
        self.tree.walk(top, |path, found| recorder.visit(&self.tree, path, &found))?;
        if !recorder.has_recorded {
            return Ok(());
        }
        if !had_index
            && self.base.node(index_path).is_some()
            && !self.base.git.contains_key(index_path)
        {
            let size =
                index.and_then(|it| it.metadata().ok()).map(|it| it.len().min(git::MAX_INDEX_SIZE));
            let bytes = index.zip(size).and_then(|(file, size)| content::read(file, size).ok());
            self.base
                .git
                .extend(bytes.and_then(|it| digest(&it)).map(|it| (index_path.into(), it)));
        }
        self.base.write(&self.directory, self.tree_name())
    }

    /// Returns the transitions from the base to what the stage holds.
    pub(super) fn changes(&self) -> Result<Transitions> {
        let mut unseen: BTreeMap<_, _> = self
            .base
            .entries
            .iter()
            .filter_map(|(path, it)| Some((&**path, it.node.as_ref()?)))
            .collect();
        let (mut changes, top) = (Transitions::new(), Path::new(""));
        let mut visit = |path: &Path, mut node: Node| {
            if node.kind == Kind::Whiteout {
                return Ok(false);
            }
            unseen.remove(path);
            let old = self.base.node(path);
            let is_placeholder = old.is_some_and(Node::is_left_out);
            if node.is_left_out() {
                beneath(&self.base.entries, path).for_each(|(path, _)| _ = unseen.remove(&**path));
            } else if is_placeholder && (node.is_dir() || node.stamp.size == 0) {
                return Ok(true);
            }
            if let Some(old) =
                old.filter(|it| it.is_file() && node.is_file() && it.stamp.size == node.stamp.size)
            {
                match old.still_describes(&node) {
                    true => node.kind = old.kind.clone(),
                    false => self.tree.fill_in_hash(path, &mut node),
                }
            }
            let it = Transition { old: old.cloned(), new: Some(node) };
            if !are_same(&it.old, &it.new) {
                changes.insert(path.into(), it);
            }
            Ok(true)
        };
        self.tree.node(top)?.into_iter().try_for_each(|node| visit(top, node).map(drop))?;
        self.tree.walk(top, visit)?;
        let removed = |(path, old): (&Path, &Node)| {
            (path.into(), Transition { old: Some(old.clone()), new: None })
        };
        changes.extend(unseen.into_iter().map(removed));
        Ok(changes)
    }
}
