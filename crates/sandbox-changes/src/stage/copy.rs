//! Copies trees: the workspace into a stage, and a stage into its fork.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, fstat, linkat};
use sandbox_fs::{Dir, Permissions};

use super::base::{self, Base};
use super::{COPY, Opened, UPPER, WORK, overlay};
use crate::error::{Context, Result};
use crate::node::{self, Kind, Node, Omission};
use crate::progress::Progress;
use crate::store::{Access, Settings};
use crate::text::list;
use crate::tree::{CHANGE, Tree, is_absent, optional, split};
use crate::{content, write};

struct Copier<'a> {
    to: &'a Tree,
    settings: &'a Settings,
    progress: Progress<'a>,
    /// The directories that do not have their modes yet, parents first.
    directories: Vec<(PathBuf, u32)>,
    /// By its inode, the first name and the copy of each file of a stage that has several names.
    linked: HashMap<u64, (PathBuf, Node)>,
    /// The last directory that was written in.
    parent: Option<(PathBuf, Dir)>,
    omitted: Vec<PathBuf>,
}

/// Creates the directory `name` in a stage, for a copy of the tree `like`.
fn new_tree(stage: &Dir, name: &str, like: &Tree) -> Result<(Tree, u32)> {
    let root = like.directory(Path::new(""), 0).context("open", like.root.path())?.1;
    let create = || {
        optional(stage.remove_tree(name))?;
        write::create_other(stage, name.as_ref(), &root).and_then(|_| stage.child(name))
    };
    Ok((Tree::open(create().context("write in", stage.path())?, stage, name)?, root.mode))
}

pub(super) fn fill(mut stage: Opened, workspace: &Tree, settings: &Settings) -> Result<()> {
    if stage.is_copy {
        return add_revealed(stage, workspace, settings);
    }
    let top = Path::new("");
    let mut fill = || {
        let (copy, mode) = new_tree(&stage.directory, COPY, &stage.tree)?;
        let mut copier = Copier::new(&copy, settings, vec![(top.into(), mode)]);
        // Each path of the upper directory, and whether the workspace shows through there.
        // A path that only the base has was removed.
        let known = stage.base.entries.iter().filter(|it| it.1.node.is_some());
        let mut staged: BTreeMap<_, _> = known.map(|(path, _)| (path.clone(), false)).collect();
        stage.tree.walk(top, |path, node| {
            staged.insert(path.to_owned(), node.is_dir() && !overlay::is_opaque(&stage.tree, path));
            copier.copy_staged(&stage.tree, path, &node).map(|_| true)
        })?;
        workspace.walk(top, |path, node| match staged.get(path) {
            Some(is_merged) => Ok(*is_merged),
            None => copier.copy_from_workspace(workspace, path, node, &mut stage.base),
        })?;
        copier.finish(&mut stage.base)?;
        stage.base.write(&stage.directory, COPY)
    };
    fill().inspect_err(|_| drop(stage.directory.remove_tree(COPY)))?;
    drop(stage.tree);
    [UPPER, WORK].iter().for_each(|name| drop(stage.directory.remove_tree(name)));
    drop(stage.directory.remove_file(base::file_name(UPPER)));
    Ok(())
}

/// Replaces each placeholder whose path is no longer hidden.
fn add_revealed(mut stage: Opened, workspace: &Tree, settings: &Settings) -> Result<()> {
    let hidden = stage
        .base
        .entries
        .iter()
        .filter(|it| it.1.node.as_ref().is_some_and(|it| it.kind == Kind::Hidden));
    let revealed =
        hidden.map(|it| it.0.clone()).filter(|path| (settings.filter)(path) != Access::Hidden);
    let revealed: Vec<_> = revealed.collect();
    let mut copier = Copier::new(&stage.tree, settings, Vec::new());
    for path in &revealed {
        let remove = || {
            let (parent, name) = split(path)?;
            let (parent, _) = stage.tree.directory(parent, CHANGE)?;
            optional(parent.remove_file(name).or_else(|_| parent.remove_tree(name)))
        };
        // If the stage has removed the directory above it, there is nothing to reveal.
        if optional(remove()).context("replace", path)?.is_none() {
            continue;
        }
        stage.base.entries.remove(path);
        let mut copy =
            |path: &Path, node| copier.copy_from_workspace(workspace, path, node, &mut stage.base);
        if let Some(node) = workspace.node(path)?
            && copy(path, node)?
        {
            workspace.walk(path, copy)?;
        }
    }
    copier.finish(&mut stage.base)?;
    if revealed.is_empty() { Ok(()) } else { stage.base.write(&stage.directory, COPY) }
}

pub(super) fn fork(stage: &Opened, to: &Dir, settings: &Settings) -> Result<()> {
    let ((tree, mode), top) = (new_tree(to, stage.tree_name(), &stage.tree)?, Path::new(""));
    let (mut copier, mut base) =
        (Copier::new(&tree, settings, vec![(top.into(), mode)]), stage.base.clone());
    stage.tree.walk(top, |path, node| {
        if let Some(copy) = copier.copy_staged(&stage.tree, path, &node)?
            && stage.is_copy
            && copy.is_file()
            && base.node(path).is_some_and(|it| it.is_same(&copy))
        {
            // With the fork's own stamp, a diff need not read the file.
            base.insert(path, Some(copy));
        }
        let mut mark = || match node.kind {
            Kind::Whiteout => overlay::make_whiteout(copier.parent_of(path)?, split(path)?.1),
            Kind::Directory(_) if overlay::is_opaque(&stage.tree, path) => {
                overlay::make_opaque(&copier.parent_of(path)?.child(split(path)?.1)?)
            }
            _ => Ok(()),
        };
        if stage.is_copy { Ok(true) } else { mark().map(|()| true).context("copy", path) }
    })?;
    copier.finish(&mut base)?;
    base.write(to, stage.tree_name())
}

impl<'a> Copier<'a> {
    fn new(to: &'a Tree, settings: &'a Settings, directories: Vec<(PathBuf, u32)>) -> Self {
        let progress = Progress::new(settings.on_progress.as_ref(), "copying into the stage", None);
        Self {
            to,
            settings,
            progress,
            directories,
            linked: HashMap::new(),
            parent: None,
            omitted: Vec::new(),
        }
    }

    fn parent_of(&mut self, path: &Path) -> io::Result<&Dir> {
        Ok(&self.to.reopen(&mut self.parent, split(path)?.0, CHANGE)?.1)
    }

    /// Copies one entry, and describes the copy. Returns `None` for what is gone or cannot be made.
    fn copy(&mut self, from: &Tree, path: &Path, node: &Node) -> io::Result<Option<Node>> {
        let (_, name) = split(path)?;
        if !node.is_file() {
            let is_made = write::create_other(self.parent_of(path)?, name, node)?;
            self.directories.extend(node.is_dir().then(|| (path.into(), node.mode)));
            return Ok(is_made.then(|| node.clone()));
        }
        let (source, found) = match from.file(path) {
            Err(error) if is_absent(&error) || error.kind() == io::ErrorKind::InvalidData => {
                return Ok(None);
            }
            opened => opened?,
        };
        let file = write::create_file(self.parent_of(path)?, name)?;
        let (id, _) = content::copy(&source, found.stamp.size, &file)?;
        write::set_metadata(&file, &found)?;
        self.progress.advance(found.weight);
        Ok(Some(Node { kind: Kind::File(Some(id)), ..Node::of(&fstat(&file)?, 0) }))
    }

    /// As [`copy`](Self::copy), and keeps hard links. The workspace's are not kept, since one may join paths
    /// with different rights.
    fn copy_staged(&mut self, from: &Tree, path: &Path, node: &Node) -> Result<Option<Node>> {
        let mut copy = || {
            if node.is_left_out() {
                self.omitted.push(path.into());
                return Ok(None);
            }
            if let Some((first, copy)) = self.linked.get(&node.stamp.inode).cloned() {
                let ((directory, first), (_, name)) = (split(&first)?, split(path)?);
                let (directory, _) = self.to.directory(directory, CHANGE)?;
                linkat(directory, first, self.parent_of(path)?, name, AtFlags::empty())?;
                return Ok(Some(copy));
            }
            let copy = self.copy(from, path, node)?;
            let first = copy.clone().filter(|_| node.has_hard_links);
            self.linked.extend(first.map(|it| (node.stamp.inode, (path.into(), it))));
            io::Result::Ok(copy)
        };
        copy().context("copy", path)
    }

    /// Copies one entry and adds it to the base. Returns whether its own entries are to be copied.
    fn copy_from_workspace(
        &mut self,
        workspace: &Tree,
        path: &Path,
        node: Node,
        base: &mut Base,
    ) -> Result<bool> {
        let left_out = |kind: Kind, this: &mut Self| {
            let (parent, (_, name)) = (this.parent_of(path)?, split(path)?);
            match node.is_dir() {
                true => drop(parent.create_dir(name, 0o700)?),
                false => drop(parent.create_file(name, Permissions::Exact(0o600))?),
            }
            io::Result::Ok(Some(Node::bare(kind)))
        };
        let copy = match node.kind {
            Kind::Omitted(_) => Ok(Some(node.clone())),
            _ if (self.settings.filter)(path) == Access::Hidden => left_out(Kind::Hidden, self),
            _ => self.copy(workspace, path, &node).or_else(|error| match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    left_out(Kind::Omitted(Omission::Unreadable), self)
                }
                _ => Err(error),
            }),
        };
        let Some(copy) = copy.context("copy", path)? else { return Ok(false) };
        if matches!(copy.kind, Kind::Omitted(_)) {
            self.omitted.push(path.into());
        } else if copy.is_file() {
            base.keep_git_file(self.to, path);
        }
        let is_dir = copy.is_dir();
        base.insert(path, Some(copy));
        Ok(is_dir)
    }

    fn finish(self, base: &mut Base) -> Result<()> {
        for (path, mode) in self.directories.iter().rev() {
            self.to.set_directory_mode(path, *mode).context("set the mode of", path)?;
        }
        // No command has seen the copy yet, so only from now on can a change go unnoticed.
        let now = node::now();
        let files = base.entries.values_mut().filter_map(|it| it.node.as_mut());
        for node in files.filter(|it| it.content().is_some() && it.stamp.changed >= self.to.opened)
        {
            node.has_reliable_stamp = node.stamp.is_reliable_at(now);
        }
        if !self.omitted.is_empty() {
            let omitted = list(&self.omitted);
            self.settings.notice(&format!(
                "the stage lacks {omitted}, which cannot be read or lies too deep"
            ));
        }
        Ok(())
    }
}
