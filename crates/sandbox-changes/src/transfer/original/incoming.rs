//! Spools the mirror's changes, and then writes them into a stage.

use std::fs::File;
use std::io::{BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use sandbox_fs::random_name;

use super::{Original, checked};
use crate::codec::Writer;
use crate::error::{Context, Result};
use crate::node::{Kind, Node};
use crate::stage::{Recipient, Stage};
use crate::store::{Access, Store};
use crate::text::shown;
use crate::transfer::index;
use crate::transfer::receive::Receiver;
use crate::transfer::records::{Meter, Record, malformed};
use crate::tree::{self, LIST, Tree};
use crate::write;

/// The changes that a mirror is sending. They wait in a file with no name, so that a transfer which is
/// cut, too large or malformed changes nothing.
pub struct Incoming {
    spool: File,
    directory: PathBuf,
    batches: usize,
    meter: Meter,
}

impl Original {
    /// Begins to receive the mirror's changes.
    pub fn incoming(&self) -> Result<Incoming> {
        let (name, directory) = (random_name(".incoming"), self.records.path().to_owned());
        let spool = write::create_file(&self.records, &name).context("write in", &directory)?;
        self.records.remove_file(name).context("write in", &directory)?;
        Ok(Incoming { spool, directory, batches: 0, meter: Meter::new(self.max_size) })
    }

    /// Writes a whole transfer into the stage. Returns how many denied paths it left out.
    pub fn unpack(
        &mut self,
        store: &mut Store,
        stage: &Stage,
        mut incoming: Incoming,
    ) -> Result<u64> {
        let _lock = store.lock()?;
        let (mut recipient, tree) = Recipient::open(stage)?;
        let source = self.tree()?;
        let mut unpacker = Unpacker {
            receiver: Receiver::new(tree)?,
            recipient: &mut recipient,
            original: self,
            source,
            skipped: None,
            denied: 0,
        };
        incoming.spool.rewind().context("read in", &incoming.directory)?;
        let (mut spool, mut batch) = (BufReader::new(incoming.spool), Vec::new());
        let unpacked = (0..incoming.batches).try_for_each(|_| {
            let mut length = [0; 4];
            spool.read_exact(&mut length).context("read in", &incoming.directory)?;
            batch.resize(u32::from_le_bytes(length) as usize, 0);
            spool.read_exact(&mut batch).context("read in", &incoming.directory)?;
            Record::all(&batch).try_for_each(|record| unpacker.take(record?))
        });
        let Unpacker { receiver, denied, .. } = unpacker;
        unpacked.and(recipient.finish(&receiver.tree)).map(|()| denied)
    }
}

impl Incoming {
    /// Takes one batch. Returns whether that was the last.
    pub fn add(&mut self, batch: &[u8]) -> Result<bool> {
        if checked(batch, &mut self.meter)?.iter().any(|it| matches!(it, Record::Describe(..))) {
            return Err(malformed("a file comes without its contents"));
        }
        let written = self.spool.write_all(&Writer::default().bytes(batch).0);
        written.context("write in", &self.directory)?;
        self.batches += 1;
        Ok(self.meter.has_ended)
    }

    /// Returns whether nothing has changed.
    pub fn is_empty(&self) -> bool {
        self.meter.entries == 0
    }
}

struct Unpacker<'a> {
    original: &'a mut Original,
    source: Tree,
    recipient: &'a mut Recipient,
    receiver: Receiver,
    /// The last path that was left out. What is beneath it follows it, and is left out too.
    skipped: Option<PathBuf>,
    denied: u64,
}

impl Unpacker<'_> {
    fn take(&mut self, record: Record<'_>) -> Result<()> {
        if let Record::Put(path, _) | Record::Remove(path) = &record {
            if self.is_left_out(path) {
                return Ok(());
            }
            self.prepare(path)?;
            let is_dir = matches!(&record, Record::Put(_, node) if node.is_dir());
            if !(is_dir && self.original.agreed.get(path).is_some_and(Node::is_dir)) {
                self.clear(path)?;
            }
            if matches!(record, Record::Remove(_)) {
                return Ok(());
            }
        }
        self.receiver.take(record, &mut self.original.agreed)
    }

    fn is_left_out(&mut self, path: &Path) -> bool {
        if self.skipped.as_ref().is_some_and(|it| path.starts_with(it)) {
            return true;
        }
        let access = (self.original.filter)(path);
        let was_left_out =
            |path: &Path| self.original.agreed.get(path).is_some_and(Node::is_left_out);
        let is_left_out = matches!(access, Access::Hidden | Access::Excluded)
            || was_left_out(path)
            || path.parent().is_some_and(was_left_out);
        self.denied += u64::from(access == Access::Hidden);
        self.skipped = is_left_out.then(|| path.into());
        is_left_out
    }

    /// Checks the place of a change, and gives the stage the directories above it.
    fn prepare(&mut self, path: &Path) -> Result<()> {
        let Original { agreed, git, .. } = &*self.original;
        let above: Vec<_> = path.ancestors().skip(1).filter(|it| it.parent().is_some()).collect();
        if above.first().is_some_and(|it| !agreed.get(*it).is_some_and(Node::is_dir)) {
            return Err(malformed(format!("{} lies in no directory", shown(path))));
        }
        if !agreed.contains_key(path) && self.is_alias(path) {
            let why = format!("{} is another spelling of a name that exists", shown(path));
            return Err(malformed(why));
        }
        let missing = above.iter().take_while(|it| self.recipient.lacks(it)).count();
        for (directory, node) in
            above[..missing].iter().rev().filter_map(|it| agreed.get_key_value(*it))
        {
            self.recipient.record(directory, Some(node), git);
            self.receiver.put(directory, node).context("write", directory)?;
        }
        self.recipient.record(path, agreed.get(path), git);
        Ok(())
    }

    /// Where the filesystem ignores case, `.GIT/hooks` would pass the rule for `.git/hooks`.
    fn is_alias(&self, path: &Path) -> bool {
        let check = || {
            let (parent, name) = tree::split(path)?;
            let (parent, _) = self.source.directory(parent, LIST)?;
            parent.metadata(name)?;
            std::io::Result::Ok(!parent.entries()?.iter().any(|(found, _)| found == name))
        };
        check().unwrap_or(false)
    }

    /// Removes what the mirror had at and beneath `path`. What it never had stays, with its directories.
    fn clear(&mut self, path: &Path) -> Result<()> {
        for (path, node) in index::remove(&mut self.original.agreed, path).iter().rev() {
            self.recipient.record_removed(path, node, &self.original.git);
            let removed =
                self.receiver.parent_of(path).and_then(|(parent, name)| match node.kind {
                    Kind::Hidden | Kind::Omitted(_) => Ok(()),
                    Kind::Directory(_) => parent.remove_dir(name),
                    _ => parent.remove_file(name),
                });
            match tree::optional(removed) {
                Err(error) if error.kind() == std::io::ErrorKind::DirectoryNotEmpty => {}
                removed => drop(removed.context("remove", path)?),
            }
        }
        Ok(())
    }
}

impl std::fmt::Debug for Incoming {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Incoming").field("batches", &self.batches).finish_non_exhaustive()
    }
}
