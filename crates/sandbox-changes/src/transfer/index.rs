//! What one side knows of its tree, and the file in which it keeps the hashes between runs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sandbox_fs::{Dir, Permissions};

use crate::codec::{Reader, Writer};
use crate::error::{Context, Result};
use crate::node::{Kind, Node, Omission, beneath};
use crate::store::{Access, Filter};
use crate::tree::Tree;

const FORMAT: &[u8] = b"sandbox-mirror-index-v1";
const MAX_FILE_SIZE: u64 = 1 << 30;

/// Every entry but the top, parents first.
pub(super) type Index = BTreeMap<PathBuf, Node>;

/// The modes by which a hidden node says whether its placeholder is a directory or a file.
pub(super) const HIDDEN_DIRECTORY: u32 = 0o700;
const HIDDEN_FILE: u32 = 0o600;

/// Lists a tree and reads no file. A file keeps the hash that `earlier` has, if it cannot have changed.
pub(super) fn scan(tree: &Tree, earlier: &Index, filter: &Filter<'_>) -> Result<Index> {
    let mut index = Index::new();
    tree.walk(Path::new(""), |path, mut node| {
        match filter(path) {
            // The walk shows the top only if it cannot be listed.
            _ if path.as_os_str().is_empty() => {
                let denied = std::io::ErrorKind::PermissionDenied;
                return Err(denied).context("list", tree.root.path());
            }
            Access::Hidden => {
                let mode = if node.is_dir() { HIDDEN_DIRECTORY } else { HIDDEN_FILE };
                node = Node { mode, ..Node::bare(Kind::Hidden) };
            }
            Access::Excluded => node = Node::bare(Kind::Omitted(Omission::Excluded)),
            Access::Read | Access::Write => {
                let known =
                    earlier.get(path).filter(|it| it.is_file() && it.still_describes(&node));
                known.into_iter().for_each(|it| node.kind = it.kind.clone());
            }
        }
        let is_dir = node.is_dir();
        index.insert(path.into(), node);
        Ok(is_dir)
    })?;
    Ok(index)
}

/// Takes out `path` and all that is beneath it, and returns them parents first.
pub(super) fn remove(index: &mut Index, path: &Path) -> Vec<(PathBuf, Node)> {
    let Some(top) = index.remove_entry(path) else { return Vec::new() };
    let paths: Vec<_> = beneath(index, path).map(|it| it.0.clone()).collect();
    [top].into_iter().chain(paths.iter().filter_map(|it| index.remove_entry(it))).collect()
}

/// An index only saves work, so one that cannot be read counts as empty.
pub(super) fn load(directory: &Dir, name: &str) -> Index {
    directory.read(name, MAX_FILE_SIZE).ok().and_then(|it| decode(&it)).unwrap_or_default()
}

pub(super) fn save(directory: &Dir, name: &str, index: &Index) {
    drop(directory.replace(name, &*encode(index), Permissions::Exact(0o600)));
}

fn encode(index: &Index) -> Vec<u8> {
    let mut writer = Writer::default();
    writer.bytes(FORMAT);
    index.iter().for_each(|(path, node)| node.encode(writer.path(path)));
    writer.framed()
}

fn decode(bytes: &[u8]) -> Option<Index> {
    let mut reader = Reader::of_frame(bytes)?;
    reader.bytes().filter(|it| *it == FORMAT)?;
    reader.all(|it| Some((it.path()?, Node::decode(it)?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::content::Id;

    #[test]
    fn version_1_keeps_loading() {
        let index = decode(include_bytes!("../../tests/fixtures/mirror-index-v1")).unwrap();
        let kinds: Vec<_> = index.iter().map(|it| (it.0.to_str().unwrap(), &it.1.kind)).collect();
        let file = Kind::File(Some(Id::of(b"one\n")));
        assert_eq!(kinds, [("d", &Kind::Directory(None)), ("d/a", &file)]);
    }
}
