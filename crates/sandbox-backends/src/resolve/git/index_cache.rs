//! Remembers the gitlinks of large indexes, so that a start does not read one that has not changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::control::{Role, State};
use super::index::{self, Gitlinks};
use super::lookup::{Entry, Lookup};
use crate::resolve::stamp::{self, Stamp};

/// An index up to this size is read about as fast as its gitlinks are looked up.
const SMALL: u64 = 16 << 10;

#[cfg(target_os = "linux")]
pub(crate) const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;

#[derive(Clone, Debug, Default)]
pub(crate) struct IndexCache {
    /// The gitlinks by the path of their index.
    pub known: BTreeMap<PathBuf, (Stamp, Arc<Gitlinks>)>,
    /// The indexes in `known` that this process has read.
    pub fresh: Vec<PathBuf>,
}

impl IndexCache {
    pub(super) fn gitlinks(
        &mut self,
        lookup: &mut Lookup<'_>,
        git_directory: &Path,
        is_sha256: bool,
        is_after_run: bool,
    ) -> Arc<Gitlinks> {
        let Some(entry) = lookup.find(git_directory, "index") else { return Arc::default() };
        let stamp = Stamp::of(&entry.metadata);
        // Each mount of an overlay has a device number of its own.
        let is_same = |known: &Stamp| match lookup.stage.overlay() {
            Some(_) => (known.id.1, known.changed) == (stamp.id.1, stamp.changed),
            None => *known == stamp,
        };
        if let Some((_, known)) = self.known.get(&entry.path).filter(|it| is_same(&it.0))
            && !is_sha256
            && !(is_after_run && hides_mapped_writes(&entry))
        {
            return known.clone();
        }
        let (now, mut is_split) = (stamp::now(), false);
        let bytes = match lookup.read(&entry, index::MAX_SIZE) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Arc::default(),
            read => read.ok(),
        };
        let read_shared = |name: &str| {
            is_split = true;
            let shared = lookup.find(git_directory, name)?;
            lookup.read(&shared, index::MAX_SIZE).ok()
        };
        let hash_size = if is_sha256 { 32 } else { 20 };
        let Some(found) = bytes.and_then(|it| index::gitlinks(&it, hash_size, read_shared)) else {
            lookup.inspect(&entry, Role::State(State::MalformedIndex));
            return Arc::default();
        };
        let found = Arc::new(found);
        // The stamp says nothing of a shared index, nor of the hash that the config chooses.
        if entry.metadata.size > SMALL && stamp.is_settled(now) && !is_split && !is_sha256 {
            self.fresh.push(entry.path.clone());
            self.known.insert(entry.path, (stamp, found.clone()));
        }
        found
    }
}

/// On tmpfs, a write through a shared mapping does not always change the ctime.
fn hides_mapped_writes(_entry: &Entry) -> bool {
    #[cfg(target_os = "linux")]
    return !rustix::fs::fstatfs(&*_entry.directory).is_ok_and(|it| it.f_type != TMPFS_MAGIC);
    #[cfg(not(target_os = "linux"))]
    false
}
