//! Records the workspace, by itself or before and after a run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Serialize, Serializer};

use crate::content::Id;
use crate::diff::{Counts, Summary};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::log::Record;
use crate::node::Omission;
use crate::text::{shown, size_text};

use crate::lock::Lock;
use crate::scan::Scanner;
use crate::snapshot;
use crate::store::{History, Store};
use crate::watch::Watcher;

/// Why a checkpoint was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CheckpointKind {
    /// A command was about to run.
    Run,
    /// It was asked for.
    Manual,
    /// A stage was about to be applied.
    Apply,
    /// Something was about to be undone.
    Undo,
}

/// A state that the workspace can be returned to.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Checkpoint {
    /// Its name in this workspace.
    pub id: String,
    /// Why it was made.
    pub kind: CheckpointKind,
    /// When it was made. It serializes as seconds since the epoch.
    #[serde(serialize_with = "seconds")]
    pub time: SystemTime,
    /// What came next, such as a command line.
    pub label: String,
    /// What that changed, outside `.git`. This is `None` while a run lasts, and if it was killed.
    pub changed: Option<Counts>,
    /// Whether `undo` would take that back next.
    pub is_next_to_undo: bool,
}

/// A run between its two snapshots. If this is dropped, the run counts as killed: all that changes
/// until the next checkpoint is taken for its work.
#[derive(Debug)]
pub struct Running {
    id: u64,
    _lock: Lock,
}

impl Running {
    /// The checkpoint from before the run.
    pub fn id(&self) -> String {
        self.id.to_string()
    }
}

/// What a run changed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Recorded {
    /// The changes outside `.git`.
    pub changed: Counts,
    /// The changes in `.git`.
    pub git: Counts,
    /// What the checkpoint left out, before or after the run. Hidden paths are not named.
    pub omitted: BTreeMap<PathBuf, Omission>,
}

pub(crate) fn seconds<S: Serializer>(
    time: &SystemTime,
    to: S,
) -> std::result::Result<S::Ok, S::Error> {
    to.serialize_u64(time.duration_since(UNIX_EPOCH).map_or(0, |it| it.as_secs()))
}

pub(crate) fn system_time(nanoseconds: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_nanos(nanoseconds.try_into().unwrap_or(0))
}

fn lock_name(id: u64) -> String {
    format!("running-{id}")
}

impl Store {
    /// Records the workspace, and returns the checkpoint's id.
    ///
    /// # Errors
    /// The workspace is too large, or the store cannot be written.
    pub fn checkpoint(&mut self, label: &str) -> Result<String> {
        self.history(|history| {
            let mut record = history.open_record(CheckpointKind::Manual, label)?;
            record.after = record.before;
            let id = record.id.to_string();
            history.log.append(record).map(|()| id)
        })
    }

    /// As [`checkpoint`](Self::checkpoint), before a run that `undo` is to take back.
    ///
    /// # Errors
    /// As for `checkpoint`.
    pub fn begin(&mut self, label: &str) -> Result<Running> {
        self.history(|history| {
            let mut record = history.open_record(CheckpointKind::Run, label)?;
            let (id, directory) = (record.id, &history.directory);
            let lock = Lock::try_take(directory, &lock_name(id));
            let lock = lock.and_then(|it| it.ok_or(std::io::ErrorKind::WouldBlock.into()));
            let lock = lock.context("write in", directory.path())?;
            record.overlapped = history.overlap_running()?;
            history.log.append(record).map(|()| Running { id, _lock: lock })
        })
    }

    /// Records the workspace after a run.
    ///
    /// # Errors
    /// The store cannot be written. The run then counts as killed, and can still be undone.
    pub fn finish(&mut self, running: Running) -> Result<Recorded> {
        self.history(|history| {
            let record = history.record(&running.id())?.clone();
            let after = history.snapshot(true)?;
            let mut recorded = history.close_record(record.clone(), after)?;
            for snapshot in record.before.into_iter().chain([after]) {
                recorded.omitted.append(&mut snapshot::omissions(&history.objects, snapshot)?);
            }
            Ok(recorded)
        })
    }

    /// Records that the run never started, so that `undo` passes over it.
    ///
    /// # Errors
    /// The store cannot be written.
    pub fn cancel(&mut self, running: Running) -> Result<()> {
        self.history(|history| {
            let record = history.record(&running.id())?.clone();
            drop(history.directory.remove_file(lock_name(record.id)));
            let (kind, after, head) = (CheckpointKind::Manual, record.before, record.earlier_head);
            history.log.append(Record { kind, after, head, ..record })
        })
    }

    /// Lists the checkpoints, the oldest first.
    ///
    /// # Errors
    /// The store is damaged.
    pub fn checkpoints(&mut self) -> Result<Vec<Checkpoint>> {
        self.history(|history| {
            let next = history.next_to_undo().ok().map(|it| it.id);
            let describe = |record: &Record| Checkpoint {
                id: record.id.to_string(),
                kind: record.kind,
                time: system_time(record.time),
                label: record.label.clone(),
                changed: (!record.is_unfinished()).then_some(record.changed),
                is_next_to_undo: Some(record.id) == next,
            };
            Ok(history.log.records.values().map(describe).collect())
        })
    }
}

/// Returns the distinct [notes](crate::internal::set_note) of the checkpoint `id` and of all later ones
/// or, without an id, the note of the checkpoint that `undo` would take back.
pub fn notes_since(store: &mut Store, id: Option<&str>) -> Result<Vec<Vec<u8>>> {
    store.history(|history| {
        let ids = match id {
            Some(id) => history.record(id)?.id..=u64::MAX,
            None => history.next_to_undo().map(|it| it.id..=it.id)?,
        };
        let notes = history.log.records.range(ids).filter_map(|(_, it)| it.note);
        let notes: std::collections::HashSet<_> = notes.collect();
        notes.into_iter().map(|note| history.objects.read(note)).collect()
    })
}

impl History<'_> {
    pub(crate) fn record(&self, id: &str) -> Result<&Record> {
        id.trim().parse().ok().and_then(|id| self.log.records.get(&id)).ok_or_else(|| {
            let message = format!("there is no checkpoint \"{}\"", shown(id.as_ref()));
            Error::new(ErrorKind::NotFound, message)
        })
    }

    pub(crate) fn is_running(&self, record: &Record) -> bool {
        record.is_unfinished() && Lock::is_held(&self.directory, &lock_name(record.id))
    }

    /// Marks the runs that are going on as overlapped, and returns whether there is one.
    pub(crate) fn overlap_running(&mut self) -> Result<bool> {
        let running = self.log.records.values().filter(|it| self.is_running(it));
        let running: Vec<_> = running.cloned().collect();
        for record in running.iter().filter(|it| !it.overlapped) {
            self.log.append(Record { overlapped: true, ..record.clone() })?;
        }
        Ok(!running.is_empty())
    }

    /// Takes a snapshot, which also ends each run that was killed, and makes the next record.
    fn open_record(&mut self, kind: CheckpointKind, label: &str) -> Result<Record> {
        let (note, snapshot) = (self.objects.put(&self.settings.note)?, self.snapshot(false)?);
        let killed =
            self.log.records.values().filter(|it| it.is_unfinished() && !self.is_running(it));
        for record in killed.cloned().collect::<Vec<_>>() {
            // If its first snapshot is damaged, `undo` will say so.
            if self.close_record(record.clone(), snapshot).is_err() {
                self.log.append(Record { after: Some(snapshot), ..record })?;
            }
        }
        Ok(Record { note: Some(note), before: Some(snapshot), ..self.log.next(kind, label) })
    }

    fn close_record(&mut self, record: Record, after: Id) -> Result<Recorded> {
        let transitions = snapshot::compare(&self.objects, record.before.unwrap_or(after), after)?;
        let (Summary { changed, git, .. }, name) =
            (Summary::of(&transitions), lock_name(record.id));
        self.log.append(Record { after: Some(after), changed, ..record })?;
        drop(self.directory.remove_file(name));
        Ok(Recorded { changed, git, omitted: BTreeMap::new() })
    }

    /// Takes a snapshot. After a run, one that is too large is taken without the new files' contents,
    /// which is enough to undo the run.
    fn snapshot(&mut self, is_after_run: bool) -> Result<Id> {
        let since = self.watcher.as_mut().and_then(|watcher| watcher.since.take());
        let since = since.filter(|id| self.objects.locate(*id).is_some());
        let dirty = self.watcher.as_mut().and_then(Watcher::take_dirty).filter(|_| since.is_some());
        let earlier = since.or(self.log.latest);
        let scanner = Scanner {
            tree: &self.tree,
            objects: &self.objects,
            settings: self.settings,
            watcher: self.watcher.as_ref(),
            dirty: dirty.as_ref(),
        };
        let mut scan = scanner.list(earlier)?;
        let excess = self.settings.max_size.filter(|max| scan.weight() > *max).map(|max| {
            format!(
                "the workspace holds {}, and a checkpoint at most {}; the largest are {}",
                size_text(scan.weight()),
                size_text(max),
                scan.largest()
            )
        });
        match &excess {
            None => scanner.read(&mut scan)?,
            Some(excess) if is_after_run => self.settings.notice(&format!(
                "the run can be undone, but the next checkpoint will be refused: {excess}"
            )),
            Some(excess) => return Err(Error::new(ErrorKind::TooLarge, excess)),
        }
        let snapshot = scan.store(&mut self.objects)?;
        self.announce_omissions(earlier, snapshot)?;
        *self.watcher = self.watcher.take().filter(|watcher| !watcher.has_failed());
        let is_whole = excess.is_none();
        self.watcher.iter_mut().for_each(|watcher| watcher.since = is_whole.then_some(snapshot));
        Ok(snapshot)
    }

    /// A command can make a directory look as if it could be rebuilt, so each new omission is named.
    fn announce_omissions(&self, earlier: Option<Id>, snapshot: Id) -> Result<()> {
        const MAX_NAMED: usize = 20;
        if earlier == Some(snapshot) {
            return Ok(());
        }
        let known = earlier.and_then(|it| snapshot::omissions(&self.objects, it).ok());
        let mut new = snapshot::omissions(&self.objects, snapshot)?;
        let known = known.unwrap_or_default();
        new.retain(|path, why| *why != Omission::Excluded && known.get(path) != Some(why));
        let named =
            new.iter().take(MAX_NAMED).map(|(path, why)| format!("{} ({why})", shown(path)));
        let more = new.len().checked_sub(MAX_NAMED + 1).map(|it| format!("{} more", it + 1));
        let named: Vec<_> = named.chain(more).collect();
        if !named.is_empty() {
            self.settings.notice(&format!("checkpoints leave out {}", named.join(", ")));
        }
        Ok(())
    }

    /// Takes a snapshot that names the changed files, but does not hold their contents.
    pub(crate) fn snapshot_without_contents(&mut self, earlier: Id) -> Result<Id> {
        let Self { tree, objects, settings, .. } = &*self;
        let scanner = Scanner { tree, objects, settings, watcher: None, dirty: None };
        scanner.list(Some(earlier))?.store(&mut self.objects)
    }
}
