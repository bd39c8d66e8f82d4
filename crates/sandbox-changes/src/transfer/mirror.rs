//! The copy of another machine's workspace.

use std::fs::File;
use std::path::Path;

use sandbox_fs::Dir;

use super::Sink;
use super::index::{self, Index};
use super::receive::Receiver;
use super::records::{Meter, Record};
use super::send::{Batches, Sender};
use crate::error::{Context, Result};
use crate::node::{Kind, Node};
use crate::progress::Progress;
use crate::store::Access;
use crate::tree::Tree;

/// These names start with a dot, and the tree's does not.
const INDEX: &str = ".index";
const TREE: &str = ".tree";

/// Each batch takes a round trip.
const BATCH_SIZE: usize = 4 << 20;

/// A copy that this process alone may use. Dropping it saves its index for the next user.
pub struct Mirror {
    directory: Dir,
    root: Dir,
    agreed: Index,
    /// What was agreed before the latest changes were sent, in case the original drops them.
    before_changes: Option<Index>,
    receiving: Option<(Receiver, Meter)>,
    _lock: File,
}

impl Mirror {
    /// Takes the copy `name` in `directory`, and makes it if there is none. Returns `None` if another
    /// process has it. The name must not start with a dot.
    pub fn open(directory: Dir, name: &std::ffi::OsStr) -> Result<Option<Self>> {
        let Some(_lock) = directory.try_lock().context("lock", directory.path())? else {
            return Ok(None);
        };
        let root = directory.create_dirs(name, 0o755).and_then(|it| it.unlock().map(|()| it));
        let root = root.context("write in", directory.path())?;
        let agreed = index::load(&directory, INDEX);
        Ok(Some(Self { directory, root, agreed, before_changes: None, receiving: None, _lock }))
    }

    /// Returns when a process last let go of the copy in `directory`, in seconds since the epoch.
    pub fn last_used(directory: &Dir) -> Option<i64> {
        Some(directory.own_metadata().ok()?.modified.0)
    }

    /// The top of the copy.
    pub fn path(&self) -> &Path {
        self.root.path()
    }

    /// Removes what was never agreed on, and lists the rest for the original.
    pub fn list(&mut self, sink: &mut Sink<'_>) -> Result<()> {
        let (mut receiver, earlier) = (Receiver::new(self.tree()?)?, &self.agreed);
        let is_known = |path: &Path| earlier.get(path).is_some_and(|it| !it.is_left_out());
        let filter = |path: &Path| if is_known(path) { Access::Write } else { Access::Excluded };
        let (mut now, mut batches) = (Index::new(), Batches::new(BATCH_SIZE, sink));
        for (path, mut node) in index::scan(&receiver.tree, earlier, &filter)? {
            if node.is_left_out() || matches!(node.kind, Kind::Special | Kind::Whiteout) {
                receiver.remove(&path).context("remove", &path)?;
                continue;
            }
            if earlier.get(&path).is_some_and(|it: &Node| it.stamp.size == node.stamp.size) {
                receiver.tree.fill_in_hash(&path, &mut node);
            }
            batches.add(&Record::Describe(path.clone(), node.clone())).context("list", &path)?;
            now.insert(path, node);
        }
        self.agreed = now;
        drop(receiver);
        batches.add(&Record::End).context("list", self.path())
    }

    /// Writes one batch of the original's.
    pub fn receive(&mut self, batch: &[u8]) -> Result<()> {
        self.before_changes = None;
        let (mut receiver, mut meter) = match self.receiving.take() {
            Some(receiving) => receiving,
            None => (Receiver::new(self.tree()?)?, Meter::new(None)),
        };
        for record in Record::all(batch) {
            let record = record?;
            meter.count(&record)?;
            receiver.take(record, &mut self.agreed)?;
        }
        self.receiving = (!meter.has_ended).then_some((receiver, meter));
        Ok(())
    }

    /// Sends what has changed since the last transfer in either direction. If `is_retry`, the original has
    /// dropped the changes that were sent last, so they are sent again.
    pub fn send_changes(
        &mut self,
        is_excluded: &(dyn Fn(&Path) -> bool + Send + Sync),
        is_retry: bool,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        if let Some(before) = self.before_changes.take().filter(|_| is_retry) {
            self.agreed = before;
        }
        let tree = &self.tree()?;
        let filter = |path: &Path| if is_excluded(path) { Access::Excluded } else { Access::Write };
        let mut now = index::scan(tree, &self.agreed, &filter)?;
        let (batches, progress) = (Batches::new(BATCH_SIZE, sink), Progress::new(None, "", None));
        Sender { tree, batches, describes: false, progress, parent: None }
            .send(&self.agreed, &mut now)?;
        self.before_changes = Some(std::mem::replace(&mut self.agreed, now));
        Ok(())
    }

    fn tree(&self) -> Result<Tree> {
        Tree::open(self.root.try_clone().context("open", self.path())?, &self.directory, TREE)
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.receiving = None;
        index::save(&self.directory, INDEX, &self.agreed);
    }
}

impl std::fmt::Debug for Mirror {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Mirror").field("path", &self.path()).finish_non_exhaustive()
    }
}
