//! Works out what has happened since a checkpoint, to show it or to take it back.

use crate::checkpoint::CheckpointKind;
use crate::diff::{Diff, Sources};
use crate::error::{Error, ErrorKind, Result};
use crate::log::Record;
use crate::node::Node;
use crate::plan::{Planner, Restore, Restored, Source};
use crate::store::{History, Store};
use crate::transition::{self, Transition, Transitions};
use crate::{journal, snapshot, write};

impl Store {
    /// Returns what differs between the checkpoint `since` and the workspace or, without one, what
    /// [`undo`](Self::undo) would take back.
    ///
    /// # Errors
    /// There is no such checkpoint, or the store is damaged.
    pub fn diff(&mut self, since: Option<&str>) -> Result<Diff> {
        self.history(|history| {
            let record = history.chosen(since)?;
            let done =
                if since.is_some() { history.since(&record) } else { history.changes_of(&record) };
            let mut done = done?;
            let filter = &history.settings.filter;
            done.retain(|path, _| filter(path) != crate::Access::Hidden);
            if since.is_some() || record.is_unfinished() {
                let (tree, source) = (&history.tree, Source::Objects(&history.objects));
                let plan = Planner { tree, source, filter }.preview(transition::reversed(done))?;
                done = transition::reversed(plan.steps);
            }
            let sources =
                Sources { objects: Some(&history.objects), trees: [None, Some(&history.tree)] };
            Diff::new(done, &sources)
        })
    }

    /// Returns the workspace to the checkpoint `to` or, without one, takes back the latest run or apply
    /// that has not been taken back. The state that it leaves becomes a checkpoint.
    ///
    /// # Errors
    /// A path conflicts, the store is damaged, or a write fails. The workspace is then as it was.
    pub fn undo(&mut self, to: Option<&str>, restore: &Restore) -> Result<Restored> {
        self.history(|history| {
            let record = history.chosen(to)?;
            let mut restore = restore.clone();
            if !restore.force {
                history.check_no_overlap(&record)?;
            }
            // A manual checkpoint has no run, so every change since would count as a conflict.
            restore.force |= record.kind == CheckpointKind::Manual;
            let done =
                if to.is_some() { history.since(&record) } else { history.changes_of(&record) };
            let (tree, source) = (&history.tree, Source::Objects(&history.objects));
            let planner = Planner { tree, source, filter: &history.settings.filter };
            let mut plan =
                planner.plan(transition::reversed(done?), &restore, "since the run ended")?;
            write::freshen_times(&mut plan.steps, i64::MIN);

            let words = if to.is_some() { "undo --to" } else { "undo of" };
            let mut undo =
                history.log.next(CheckpointKind::Undo, &format!("{words} {}", record.id));
            undo.note = record.note;
            undo.head =
                if restore.paths.is_empty() { record.earlier_head } else { undo.earlier_head };
            let restored = journal::execute(history, undo, plan, None)?;
            Ok(Restored { returned_to: Some(record.id.to_string()), ..restored })
        })
    }
}

impl History<'_> {
    fn chosen(&self, id: Option<&str>) -> Result<Record> {
        id.map_or_else(|| self.next_to_undo(), |id| self.record(id)).cloned()
    }

    pub(crate) fn next_to_undo(&self) -> Result<&Record> {
        let mut id = self.log.head();
        while let Some(record) = self.log.records.get(&id).filter(|it| it.earlier_head < it.id) {
            if record.kind != CheckpointKind::Manual {
                return Ok(record);
            }
            id = record.earlier_head;
        }
        let is_manual = |record: &Record| record.kind == CheckpointKind::Manual;
        let message = match self.log.records.values().all(is_manual) {
            true if self.log.records.is_empty() => "this workspace has no checkpoint",
            true => "no run has a checkpoint; name one of those that were asked for",
            false => "each run that has a checkpoint has been undone",
        };
        Err(Error::new(ErrorKind::NotFound, message))
    }

    /// Refuses to take back a run whose changes cannot be told from another's.
    fn check_no_overlap(&self, record: &Record) -> Result<()> {
        let running = self.log.records.values().find(|it| self.is_running(it));
        let problem = match running {
            Some(running) => format!("the run of checkpoint {} has not ended", running.id),
            None if record.overlapped && record.kind == CheckpointKind::Run => format!(
                "the run of checkpoint {} overlapped another, whose changes would be taken back too",
                record.id
            ),
            None => return Ok(()),
        };
        Err(Error::conflict(format!("{problem}; nothing was changed"), Vec::new()))
    }

    /// Returns what changed during one run, apply or undo.
    fn changes_of(&mut self, record: &Record) -> Result<Transitions> {
        match (record.steps, record.before) {
            (Some(steps), _) => self.objects.decode(steps, transition::decode),
            (None, Some(before)) => {
                let after =
                    record.after.map_or_else(|| self.snapshot_without_contents(before), Ok)?;
                snapshot::compare(&self.objects, before, after)
            }
            (None, None) => Ok(Transitions::new()),
        }
    }

    /// Returns the transitions from the checkpoint `first` to the last recorded state of each path.
    ///
    /// Only runs have snapshots. So it joins the steps of each apply and undo up to the first
    /// snapshot, the difference from there to the last snapshot, and the steps after that. A path that
    /// has changed since without a record is added with no transition, so that it conflicts.
    fn since(&mut self, first: &Record) -> Result<Transitions> {
        let records: Vec<_> =
            self.log.records.range(first.id..).map(|(_, it)| it.clone()).collect();
        let with_snapshot = |record: &Record| record.before.is_some();
        let start = records.iter().position(with_snapshot).unwrap_or(records.len());
        let mut all = Transitions::new();
        for record in &records[..start] {
            compose(&mut all, self.changes_of(record)?);
        }
        let end = records.iter().rposition(with_snapshot).unwrap_or(start);
        let snapshot_at = |index: usize| records.get(index).and_then(|it| it.before);
        let Some((from, last)) = snapshot_at(start).zip(snapshot_at(end)) else { return Ok(all) };
        let now = self.snapshot_without_contents(records[end].after.unwrap_or(last))?;
        let last = records[end].after.unwrap_or(now);
        compose(&mut all, snapshot::compare(&self.objects, from, last)?);
        for record in records[end + 1..].iter().filter(|_| !records[end].is_unfinished()) {
            compose(&mut all, self.changes_of(record)?);
        }
        for (path, it) in snapshot::compare(&self.objects, last, now)? {
            let is_left_out = it.nodes().any(Node::is_left_out);
            let new = if is_left_out { it.new } else { it.old.clone() };
            all.entry(path).or_insert(Transition { old: it.old, new });
        }
        Ok(all)
    }
}

fn compose(all: &mut Transitions, later: Transitions) {
    for (path, it) in later {
        match all.get_mut(&path) {
            Some(earlier) => earlier.new = it.new,
            None => drop(all.insert(path, it)),
        }
    }
}
