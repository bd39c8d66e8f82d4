//! What earlier runs found in a workspace, so that a start need not search it again.

use std::path::Path;
use std::sync::Arc;

use sandbox_fs::Dir;

use super::control::Tier;
use super::index::Gitlinks;
use super::index_cache::IndexCache;
use super::nested::Clones;
use crate::resolve::fields::{self, Writer};
use crate::resolve::history::WritableRoot;
use crate::resolve::{StageView, state};

/// The subdirectory of the state directory that holds the notes.
pub(crate) const DIRECTORY: &str = "repositories";

const FORMAT: &str = "sandbox-repositories-v1";
const MAX_SIZE: u64 = 64 << 20;

/// Each clone costs every start some thirty system calls, so only this many are remembered.
pub(crate) const MAX_CLONES: usize = 256;

#[derive(Clone, Debug, Default)]
pub(crate) struct Notes {
    pub clones: Clones,
    pub indexes: IndexCache,
}

impl Notes {
    pub fn file_name(workspace: &Path) -> String {
        WritableRoot { path: workspace, had_carve_outs: false }.record_name()
    }

    /// A stage has notes of its own, since it may have other clones, and starts with the workspace's.
    pub fn load(state: &Path, workspace: &Path, stage: &StageView) -> Option<Self> {
        let read = |directory: &Path| {
            Dir::open(directory).ok()?.read(Self::file_name(workspace), MAX_SIZE).ok()
        };
        let own = stage.directory().and_then(read);
        Self::decode(&own.or_else(|| read(&state.join(state::VERSION).join(DIRECTORY)))?)
    }

    /// Returns whether a run has had this directory as its workspace, and could write it.
    pub fn exist(state: &Path, workspace: &Path) -> bool {
        let directory = Dir::open(state.join(state::VERSION).join(DIRECTORY));
        directory.is_ok_and(|it| it.metadata(Self::file_name(workspace)).is_ok())
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (mut notes, mut indexes) = (Self::default(), Vec::new());
        for (tag, path, value) in fields::read(FORMAT, bytes)? {
            match tag {
                "clone" => drop(notes.clones.insert(path.into(), Tier::from_name(value)?)),
                "index" => indexes.push((path, fields::parse_stamp(value)?, Gitlinks::default())),
                "gitlink" => indexes.last_mut()?.2.paths.push(path.into()),
                "sparse" => indexes.last_mut()?.2.sparse.push(path.into()),
                _ => {}
            }
        }
        let known =
            indexes.into_iter().map(|(path, stamp, it)| (path.into(), (stamp, Arc::new(it))));
        notes.indexes.known = known.collect();
        Some(notes)
    }

    pub fn encode(&self, workspace: &Path) -> Vec<u8> {
        let mut writer = Writer::new(FORMAT);
        writer.put("workspace", workspace, "");
        for (path, tier) in &self.clones {
            writer.put("clone", path, tier.name());
        }
        for (path, (stamp, gitlinks)) in &self.indexes.known {
            writer.put("index", path, fields::stamp_text(stamp));
            writer.put_all("gitlink", &gitlinks.paths);
            writer.put_all("sparse", &gitlinks.sparse);
        }
        writer.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::Notes;

    #[test]
    fn version_1_keeps_loading() {
        let fixture = include_str!("../../../tests/fixtures/repositories-v1.txt");
        let bytes = fixture.replace(['|', '\n'], "\0").into_bytes();
        let notes = Notes::decode(&bytes).unwrap();
        assert_eq!((notes.clones.len(), notes.indexes.known.len()), (3, 1));
        assert_eq!(notes.encode("/w".as_ref()), bytes);
    }
}
