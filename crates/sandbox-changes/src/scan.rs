//! Takes a snapshot of a tree.
//!
//! The first pass only lists, so that a tree which is too large is refused before anything is copied.
//! An earlier snapshot spares it reading each file and directory whose stamp is unchanged.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use sandbox_fs::Dir;

use crate::content::{self, Id};
use crate::error::{Context, Result};
use crate::node::{Kind, Node, Omission};
use crate::objects::Objects;
use crate::progress::Progress;
use crate::snapshot::{self, Listing};
use crate::store::{Access, Settings};
use crate::text::{shown, size_text};
use crate::tree::{self, LIST, Tree, is_absent};
use crate::watch::{Dirty, Watcher};
use crate::{git, parallel};

const CACHE_TAG: &str = "CACHEDIR.TAG";
const CACHE_SIGNATURE: &[u8] = b"Signature: 8a477f597d28d172789f06886806bc55";

pub(crate) struct Scanner<'a> {
    pub tree: &'a Tree,
    pub objects: &'a Objects,
    pub settings: &'a Settings,
    /// The watcher to tell of each entry.
    pub watcher: Option<&'a Watcher>,
    /// The only paths that have changed since the earlier snapshot, if that is known.
    pub dirty: Option<&'a Dirty>,
}

/// The directories that were listed, parents first.
pub(crate) struct Scan(Vec<Directory>);

struct Directory {
    path: PathBuf,
    /// The indexes of its parent, and of its entry there.
    place: (usize, usize),
    earlier: Option<Node>,
    /// Whether all that is beneath it must be looked at, and not only what is dirty.
    is_whole: bool,
    node: Node,
    entries: Listing,
    /// Whether its listing differs from the earlier one.
    is_changed: bool,
    subdirectories: Vec<Directory>,
}

impl Directory {
    fn new(path: PathBuf, index: usize, earlier: Option<Node>, is_whole: bool) -> Self {
        let (node, entries) = (Node::bare(Kind::Directory(None)), Vec::new());
        let (place, subdirectories) = ((0, index), Vec::new());
        Self { path, place, earlier, is_whole, node, entries, is_changed: true, subdirectories }
    }

    fn omit(&mut self, why: Omission) {
        (self.node, self.entries) = (Node::bare(Kind::Omitted(why)), Vec::new());
        self.subdirectories.clear();
    }

    fn unread(&self) -> usize {
        self.entries.iter().filter(|(_, node)| node.kind == Kind::File(None)).count()
    }
}

impl Scanner<'_> {
    pub(crate) fn list(&self, earlier: Option<Id>) -> Result<Scan> {
        let earlier = earlier.and_then(|id| snapshot::root(self.objects, id).ok());
        let is_whole = self.dirty.is_none_or(|it| it.contains(Path::new("")));
        let (mut all, mut done) = (vec![Directory::new(PathBuf::new(), 0, earlier, is_whole)], 0);
        while done < all.len() {
            let level = done..all.len();
            done = all.len();
            parallel::for_each(all[level.clone()].iter_mut().collect(), |it| {
                match self.visit(it) {
                    Err(error) if it.path.parent().is_none() => {
                        Err(error).context("list", &it.path)
                    }
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                        it.omit(Omission::Unreadable);
                        Ok(())
                    }
                    // It is being removed or replaced, and counts as empty.
                    Err(error) if is_absent(&error) => Ok(()),
                    visited => visited.context("list", &it.path),
                }
            })?;
            for parent in level {
                let mut subdirectories = std::mem::take(&mut all[parent].subdirectories);
                subdirectories.iter_mut().for_each(|it| it.place.0 = parent);
                all.append(&mut subdirectories);
            }
        }
        for index in (0..all.len()).rev() {
            let entries =
                all[index].entries.iter().filter(|(_, it)| it.kind != Kind::Directory(None));
            let own = entries.map(|(_, it)| it.weight).fold(0, u64::saturating_add);
            let (weight, parent) = (all[index].node.weight.saturating_add(own), all[index].place.0);
            all[index].node.weight = weight;
            if index > 0 {
                all[parent].node.weight = all[parent].node.weight.saturating_add(weight);
            }
        }
        Ok(Scan(all))
    }

    fn visit(&self, it: &mut Directory) -> io::Result<()> {
        if tree::is_too_deep(&it.path) {
            it.omit(Omission::TooDeep);
            return Ok(());
        }
        let (directory, node) = self.tree.directory(&it.path, LIST)?;
        it.node = node;
        if let Some(watcher) = self.watcher {
            // A change after the watch is an event, and one before it is seen by looking again.
            watcher.add_directory(&directory, &it.path);
            it.node = self.tree.describe(&directory, &it.path)?;
        }
        let known = snapshot::listing(self.objects, it.earlier.as_ref()).ok();
        let earlier = it.earlier.as_ref().filter(|it| it.is_dir() && known.is_some());
        let is_whole =
            it.is_whole || earlier.is_none_or(|earlier| earlier.stamp.inode != it.node.stamp.inode);
        it.is_changed = earlier.is_none();
        let mut known = known.unwrap_or_default();
        let listed = match earlier.is_some_and(|earlier| earlier.still_describes(&it.node)) {
            true => known.into_iter().map(|(name, node)| (name, Some(node))).collect(),
            false => {
                let names = tree::names(&directory)?;
                // What a checkpoint has held stays in, whatever a command plants beside it.
                let was_recorded =
                    it.earlier.as_ref().is_some_and(|it| !it.is_dir() && !it.is_left_out());
                if known.is_empty() && !was_recorded && is_rebuildable(&directory, &it.path, &names)
                {
                    it.omit(Omission::Rebuildable);
                    return Ok(());
                }
                it.is_changed |= !names.iter().eq(known.iter().map(|(name, _)| name));
                known.reverse();
                let with_node = |name: OsString| {
                    while known.pop_if(|(known, _)| *known < name).is_some() {}
                    let node = known.pop_if(|(known, _)| *known == name).map(|(_, node)| node);
                    (name, node)
                };
                names.into_iter().map(with_node).collect::<Vec<_>>()
            }
        };

        let (mut path, trusts_stamps) = (it.path.clone(), !tree::may_miss_writes(&directory));
        it.entries.reserve_exact(listed.len());
        for (name, earlier) in listed {
            path.push(&name);
            let is_dirty = self.dirty.is_some_and(|dirty| dirty.contains(&path));
            let is_clean = !is_whole && self.dirty.is_some_and(|it| !it.has_any_in(&path));
            let node = match earlier.as_ref().filter(|_| is_clean) {
                Some(earlier) => Some(earlier.clone()),
                None => {
                    let trusted = earlier.as_ref().filter(|_| trusts_stamps && !is_dirty);
                    self.entry(&directory, &path, trusted)?
                }
            };
            if node.as_ref().is_some_and(|node| node.kind == Kind::Directory(None)) {
                let (index, is_whole) = (it.entries.len(), is_whole || is_dirty);
                it.subdirectories.push(Directory::new(path.clone(), index, earlier, is_whole));
            } else {
                it.is_changed |= node != earlier;
            }
            it.entries.extend(node.map(|node| (name, node)));
            path.pop();
        }
        Ok(())
    }

    fn entry(
        &self,
        directory: &Dir,
        path: &Path,
        earlier: Option<&Node>,
    ) -> io::Result<Option<Node>> {
        match (self.settings.filter)(path) {
            Access::Hidden => return Ok(Some(Node::bare(Kind::Hidden))),
            Access::Excluded => return Ok(Some(Node::bare(Kind::Omitted(Omission::Excluded)))),
            Access::Read | Access::Write => {}
        }
        let mut node = self.tree.entry(directory, path)?;
        if let Some(watcher) = self.watcher.filter(|_| node.as_ref().is_some_and(Node::is_file)) {
            watcher.add_file(directory, path);
            node = self.tree.entry(directory, path)?;
        }
        let is_stored =
            |it: &&Node| it.content().is_some_and(|id| self.objects.locate(id).is_some());
        Ok(node.map(|node| {
            earlier
                .filter(|it| it.still_describes(&node))
                .filter(is_stored)
                .cloned()
                .unwrap_or(node)
        }))
    }

    /// Stores the files that are new or changed.
    pub(crate) fn read(&self, scan: &mut Scan) -> Result<()> {
        let total = scan.0.iter().map(Directory::unread).sum::<usize>() as u64;
        let progress =
            Progress::new(self.settings.on_progress.as_ref(), "taking a checkpoint", Some(total));
        parallel::for_each(scan.0.iter_mut().filter(|it| it.unread() > 0).collect(), |it| {
            let opened = tree::optional(self.tree.directory(&it.path, LIST));
            let Some((directory, _)) = opened.context("open", &it.path)? else { return Ok(()) };
            let is_racy = tree::may_miss_writes(&directory);
            for (name, node) in it.entries.iter_mut().filter(|it| it.1.kind == Kind::File(None)) {
                let path = it.path.join(name);
                match self.tree.file_in(&directory, &path) {
                    Ok((file, mut found)) => {
                        let (id, size) = self.objects.put_file(&file, found.stamp.size, &path)?;
                        found.has_reliable_stamp &= !is_racy;
                        (found.kind, found.stamp.size) = (Kind::File(Some(id)), size);
                        *node = found;
                    }
                    // Another process is removing or replacing it, or holds a lease on it.
                    Err(error)
                        if is_absent(&error)
                            || matches!(
                                error.kind(),
                                ErrorKind::PermissionDenied
                                    | ErrorKind::InvalidData
                                    | ErrorKind::WouldBlock
                            ) =>
                    {
                        *node = Node::bare(Kind::Omitted(Omission::Unreadable));
                    }
                    Err(error) => return Err(error).context("read", &path),
                }
                it.is_changed = true;
                progress.advance(node.weight);
            }
            Ok(())
        })
    }
}

impl Scan {
    pub(crate) fn weight(&self) -> u64 {
        self.0[0].node.weight
    }

    /// Names the entries at the top that hold the most, each narrowed to a subdirectory that holds
    /// most of it.
    pub(crate) fn largest(&self) -> String {
        let subdirectories =
            |parent| self.0.iter().enumerate().skip(1).filter(move |it| it.1.place.0 == parent);
        let narrowed = |(mut index, _): (usize, &Directory)| {
            // A command chooses the depth, and each step is a pass over all directories.
            for _ in 0..4 {
                let most = self.0[index].node.weight / 10 * 9;
                index = subdirectories(index)
                    .find(|it| it.1.node.weight > most)
                    .map_or(index, |it| it.0);
            }
            (self.0[index].node.weight, self.0[index].path.clone())
        };
        let mut top: Vec<_> = subdirectories(0).collect();
        top.sort_by_key(|it| std::cmp::Reverse(it.1.node.weight));
        let others = self.0[0].entries.iter().filter(|(_, it)| it.kind != Kind::Directory(None));
        let mut largest: Vec<_> = others.map(|(name, node)| (node.weight, name.into())).collect();
        largest.extend(top.into_iter().take(5).map(narrowed));
        largest.sort_by(|one, other| other.cmp(one));
        let largest = largest.iter().take(5).filter(|(weight, _)| *weight > 0);
        let named =
            largest.map(|(weight, path)| format!("{} ({})", shown(path), size_text(*weight)));
        named.collect::<Vec<_>>().join(", ")
    }

    /// Stores the listings, and returns the snapshot.
    pub(crate) fn store(mut self, objects: &mut Objects) -> Result<Id> {
        let mut root = Node::bare(Kind::Directory(None));
        while let Some(mut it) = self.0.pop() {
            if it.node.is_dir() {
                let earlier =
                    it.earlier.as_ref().and_then(Node::listing).filter(|_| !it.is_changed);
                let id = earlier.map_or_else(|| snapshot::put_listing(objects, &it.entries), Ok)?;
                it.node.kind = Kind::Directory(Some(id));
                it.node.has_omissions = it.entries.iter().any(|(_, node)| node.has_omissions);
            }
            match self.0.get_mut(it.place.0) {
                Some(parent) => {
                    parent.is_changed |= it.earlier.as_ref() != Some(&it.node);
                    parent.entries[it.place.1].1 = it.node;
                }
                None => root = it.node,
            }
        }
        let snapshot = snapshot::put_root(objects, &root)?;
        objects.flush().map(|()| snapshot)
    }
}

fn is_rebuildable(directory: &Dir, path: &Path, names: &[OsString]) -> bool {
    let has = |name: &str| names.binary_search_by(|it| it.as_os_str().cmp(name.as_ref())).is_ok();
    let is_tagged = || {
        let tag = directory.open_file(CACHE_TAG);
        let start = tag.and_then(|it| content::read(&it, CACHE_SIGNATURE.len() as u64));
        start.is_ok_and(|it| it == CACHE_SIGNATURE)
    };
    let is_marked = path.ends_with("node_modules")
        || has("pyvenv.cfg") && has("bin") && has("lib")
        || has(CACHE_TAG) && is_tagged();
    is_marked && path.parent().is_some() && !git::is_in_git_directory(path)
}
