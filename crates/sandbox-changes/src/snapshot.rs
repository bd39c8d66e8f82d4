//! A snapshot is a tree of listings in the store, named by the hash of its top. Snapshots share the
//! listings that they have in common, so comparing two costs only as much as they differ.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::codec::{Reader, Writer};
use crate::content::Id;
use crate::error::Result;
use crate::node::{Kind, Node, Omission, are_same};
use crate::objects::Objects;
use crate::transition::{Transition, Transitions};

/// The entries of a directory, sorted by name.
pub(crate) type Listing = Vec<(OsString, Node)>;

pub(crate) fn put_listing(objects: &Objects, listing: &Listing) -> Result<Id> {
    let mut writer = Writer(Vec::with_capacity(listing.len() * 128));
    listing.iter().for_each(|(name, node)| node.encode(writer.path(name)));
    objects.put(&writer.0)
}

/// Reads the listing of a directory in a snapshot. Any other node has none.
pub(crate) fn listing(objects: &Objects, node: Option<&Node>) -> Result<Listing> {
    let Some(id) = node.and_then(Node::listing) else { return Ok(Vec::new()) };
    objects.decode(id, |bytes| {
        Reader(bytes).all(|reader| {
            let name = reader.os_str()?;
            let is_name = !matches!(name.as_bytes(), b"" | b"." | b"..");
            (is_name && !name.as_bytes().contains(&b'/')).then_some(())?;
            Some((name.into(), Node::decode(reader)?))
        })
    })
}

pub(crate) fn put_root(objects: &Objects, root: &Node) -> Result<Id> {
    let mut writer = Writer::default();
    root.encode(&mut writer);
    objects.put(&writer.0)
}

pub(crate) fn root(objects: &Objects, snapshot: Id) -> Result<Node> {
    objects.decode(snapshot, |bytes| Node::decode(&mut Reader(bytes)))
}

/// Returns what differs between two snapshots. Nothing is said of what lies beneath a path that either
/// leaves out.
pub(crate) fn compare(objects: &Objects, old: Id, new: Id) -> Result<Transitions> {
    let top = Transition { old: Some(root(objects, old)?), new: Some(root(objects, new)?) };
    let (mut pending, mut found) = (vec![(PathBuf::new(), top)], Vec::new());
    while let Some((path, it)) = pending.pop() {
        let listings = [&it.old, &it.new].map(|node| node.as_ref().and_then(Node::listing));
        if listings[0] != listings[1] && !it.nodes().any(Node::is_left_out) {
            let mut old = BTreeMap::from_iter(listing(objects, it.old.as_ref())?);
            for (name, new) in listing(objects, it.new.as_ref())? {
                let old = old.remove(&name);
                if old.as_ref() != Some(&new) {
                    pending.push((path.join(name), Transition { old, new: Some(new) }));
                }
            }
            let removed = |old| Transition { old: Some(old), new: None };
            pending.extend(old.into_iter().map(|(name, old)| (path.join(name), removed(old))));
        }
        if !are_same(&it.old, &it.new) && it.nodes().all(|it| it.kind != Kind::Hidden) {
            found.push((path, it));
        }
    }
    Ok(found.into_iter().collect())
}

/// Returns the paths that a snapshot leaves out, other than the hidden ones.
pub(crate) fn omissions(objects: &Objects, snapshot: Id) -> Result<BTreeMap<PathBuf, Omission>> {
    let (mut pending, mut found) = (vec![(PathBuf::new(), root(objects, snapshot)?)], Vec::new());
    while let Some((path, node)) = pending.pop() {
        if let Kind::Omitted(why) = node.kind {
            found.push((path, why));
        } else if node.has_omissions {
            let entries = listing(objects, Some(&node))?.into_iter();
            let entries = entries.filter(|(_, node)| node.has_omissions);
            pending.extend(entries.map(|(name, node)| (path.join(name), node)));
        }
    }
    Ok(found.into_iter().collect())
}
