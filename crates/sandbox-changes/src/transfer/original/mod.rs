//! The side that has the workspace: it updates the mirror, and takes the mirror's changes into a stage.

mod incoming;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sandbox_fs::Dir;

use super::Sink;
use super::index::{self, Index};
use super::records::{MAX_ENTRIES, Meter, Record, malformed};
use super::send::{Batches, Sender};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::node::{Kind, Node, Omission};
use crate::progress::Progress;
use crate::stage::{Layout, Stage, git_file};
use crate::store::{Access, Filter, Store};
use crate::text::{list, shown, size_text};
use crate::tree::Tree;
pub use incoming::Incoming;

const INDEX: &str = "sent";
const TREE: &str = "sending";

/// Batches are small and pipelined, so that reading, sending and writing overlap.
const BATCH_SIZE: usize = 128 << 10;

/// A workspace, or a stage that is a copy of one, as the source of a [`Mirror`](super::Mirror).
pub struct Original {
    root: Dir,
    /// The directory of the store or of the stage, which keeps the index.
    records: Dir,
    filter: Box<Filter<'static>>,
    max_size: Option<u64>,
    /// What the mirror has.
    agreed: Index,
    listing: Meter,
    /// What [`scan`](Self::scan) has found, and the index that it began with.
    scanned: Option<(Index, Index)>,
    /// The contents of git's configs and indexes as they were sent, for merging and comparing them later.
    git: BTreeMap<PathBuf, Vec<u8>>,
}

impl Original {
    /// With a `stage`, which must be a copy, that takes the workspace's place.
    pub fn new(store: &Store, stage: Option<&Stage>, max_size: Option<u64>) -> Result<Self> {
        let (root, records) = match stage.map(|it| (it.layout(), it.path())) {
            Some((Layout::Copy(copy), directory)) => (copy, directory),
            _ => (store.workspace.clone(), store.directory.path()),
        };
        Ok(Self {
            root: Dir::open(&root).context("open", &root)?,
            records: Dir::open(records).context("open", records)?,
            filter: Box::new(|_| Access::Hidden),
            max_size,
            agreed: Index::new(),
            listing: Meter::new(None),
            scanned: None,
            git: BTreeMap::new(),
        })
    }

    /// Says which paths stay here, and are not taken from the mirror. At first that is all of them.
    pub fn filter(&mut self, filter: impl Fn(&Path) -> Access + Send + Sync + 'static) {
        self.filter = Box::new(filter);
    }

    /// Lists the tree for the next [`send`](Self::send), and refuses one that is too large.
    pub fn scan(&mut self) -> Result<()> {
        let earlier = index::load(&self.records, INDEX);
        let now = index::scan(&self.tree()?, &earlier, &self.filter)?;
        let size = now.values().map(|it| it.weight).fold(0, u64::saturating_add);
        let excess = match self.max_size.filter(|most| size > *most) {
            Some(most) => format!("{}, and a copy may hold {}", size_text(size), size_text(most)),
            None if now.len() > MAX_ENTRIES => format!("over {MAX_ENTRIES} paths"),
            None => {
                self.scanned = Some((now, earlier));
                return Ok(());
            }
        };
        let message = format!("the workspace holds {excess}; the largest are {}", largest(&now));
        Err(Error::new(ErrorKind::TooLarge, message))
    }

    /// Takes one batch of the mirror's listing. Returns whether that was the last.
    pub fn add_listing(&mut self, batch: &[u8]) -> Result<bool> {
        for record in checked(batch, &mut self.listing)? {
            match record {
                Record::Describe(path, node) => drop(self.agreed.insert(path, node)),
                Record::End => {}
                _ => return Err(malformed("a listing holds a change")),
            }
        }
        Ok(self.listing.has_ended)
    }

    /// Sends what the mirror lacks of the last scan. The store's listeners are told how that goes.
    pub fn send(&mut self, store: &Store, sink: &mut Sink<'_>) -> Result<()> {
        let Some((mut now, earlier)) = self.scanned.take() else { return Ok(()) };
        let tree = &self.tree()?;
        let files = now.iter().filter(|(_, node)| node.is_file());
        self.git = files.filter_map(|(it, _)| Some((it.clone(), git_file(tree, it)?))).collect();
        let progress = Progress::new(store.settings.on_progress.as_ref(), "copying", None);
        let batches = Batches::new(BATCH_SIZE, sink);
        Sender { tree, batches, describes: true, progress, parent: None }
            .send(&self.agreed, &mut now)?;
        if now != earlier {
            index::save(&self.records, INDEX, &now);
        }
        let is_missed =
            |it: &Node| matches!(it.kind, Kind::Omitted(why) if why != Omission::Excluded);
        let missed: Vec<_> = now.iter().filter(|it| is_missed(it.1)).map(|it| it.0).collect();
        if !missed.is_empty() {
            let line =
                format!("the copy lacks {}, which cannot be read or lies too deep", list(missed));
            store.settings.notice(&line);
        }
        self.agreed = now;
        Ok(())
    }

    fn tree(&self) -> Result<Tree> {
        Tree::open(self.root.try_clone().context("open", self.root.path())?, &self.records, TREE)
    }
}

fn checked<'a>(batch: &'a [u8], meter: &mut Meter) -> Result<Vec<Record<'a>>> {
    if batch.is_empty() {
        return Err(malformed("a batch is empty"));
    }
    Record::all(batch).map(|it| it.and_then(|it| meter.count(&it).map(|()| it))).collect()
}

/// Names the entries at the top that hold the most.
fn largest(index: &Index) -> String {
    let mut tops = BTreeMap::<_, u64>::new();
    for (path, node) in index {
        let size = tops.entry(path.iter().next().unwrap_or_default()).or_default();
        *size = size.saturating_add(node.weight);
    }
    let mut tops: Vec<_> = tops.into_iter().collect();
    tops.sort_by_key(|it| std::cmp::Reverse(it.1));
    let named =
        tops.iter().take(5).map(|it| format!("{} ({})", shown(it.0.as_ref()), size_text(it.1)));
    named.collect::<Vec<_>>().join(", ")
}

impl std::fmt::Debug for Original {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Original").field("path", &self.root.path()).finish_non_exhaustive()
    }
}
