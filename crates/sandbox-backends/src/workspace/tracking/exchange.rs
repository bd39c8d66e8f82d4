//! Sends a workspace to another machine within its policy, and takes the changes back through a stage.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_changes::internal::{Incoming, Original, Sink, add_stage_note};
use sandbox_changes::{ChangeKind, Restore, Restored};
use sandbox_policy::Layers;
use sandbox_policy::internal::layers;

use super::rules::{self, Rules};
use super::{Tracker, WorkspaceChanges, to_error};
use crate::sys::file_size_limit::FileSizeGuard;
use crate::workspace::{Finding, Whereabouts};
use crate::{Changed, Error, ErrorKind, Job, Report};

/// This machine's side of a workspace that has a mirror.
pub(crate) struct Exchange {
    tracker: Tracker,
    original: Original,
    workspace: PathBuf,
    /// The job of the latest scan.
    job: Arc<Job>,
    /// The encoded rules of each job that has been scanned for.
    notes: Vec<Vec<u8>>,
    /// The stage that takes the changes, where the policy names none. It exists from their arrival until
    /// they are applied.
    name: String,
    is_pending: bool,
}

impl Exchange {
    /// `tracker` holds the policy's stage, as a copy, if the policy names one.
    pub fn new(job: &Arc<Job>, mut tracker: Tracker) -> Result<Self, Error> {
        let (store, stage) = tracker.store_for(job)?;
        let original = Original::new(store, stage, job.policy().max_checkpoint_size());
        Ok(Self {
            original: original.map_err(to_error)?,
            tracker,
            workspace: job.workspace().unwrap_or(Path::new("")).into(),
            job: job.clone(),
            notes: Vec::new(),
            name: format!("remote-{:08x}", crate::sys::random() as u32),
            is_pending: false,
        })
    }

    /// Lists what `job` may read, for the next [`send`](Self::send).
    pub fn scan(&mut self, job: &Arc<Job>) -> Result<(), Error> {
        let note = rules::note(job, &self.workspace);
        let rules = Rules::decode(&note, &self.workspace)?;
        self.original.filter(move |path| rules.recorded_access(path));
        self.notes.extend((!self.notes.contains(&note)).then_some(note));
        self.job = job.clone();
        self.original.scan().map_err(to_error)
    }

    /// Returns whether that was the last batch of the mirror's listing.
    pub fn add_listing(&mut self, batch: &[u8]) -> Result<bool, sandbox_changes::Error> {
        self.original.add_listing(batch)
    }

    pub fn send(&mut self, sink: &mut Sink<'_>, findings: &mut Vec<Finding>) -> Result<(), Error> {
        let _guard = FileSizeGuard::hold();
        let sent = self.original.send(self.tracker.store_for(&self.job)?.0, sink);
        findings.append(&mut self.tracker.take_findings());
        sent.map_err(to_error)
    }

    pub fn incoming(&self) -> Result<Incoming, Error> {
        self.original.incoming().map_err(to_error)
    }

    /// Returns whether a stage holds changes that could not be applied. Sending would then undo them in the
    /// mirror. The user may apply or discard that stage at any time.
    pub fn is_pending(&mut self) -> bool {
        if self.is_pending
            && let Ok((store, _)) = self.tracker.store_for(&self.job)
            && let Ok(stages) = store.stages()
        {
            self.is_pending = stages.iter().any(|it| it.name == self.name);
        }
        self.is_pending
    }

    /// Keeps the policy's stage even if no change comes back.
    pub fn command_started(&mut self) {
        self.tracker.command_started(None);
    }

    /// Writes the changes into the stage.
    pub fn unpack(&mut self, incoming: Incoming, findings: &mut Vec<Finding>) -> Result<(), Error> {
        let (_guard, was_pending) = (FileSizeGuard::hold(), self.is_pending());
        let (store, named) = self.tracker.store_for(&self.job)?;
        if named.is_none() && incoming.is_empty() {
            return Ok(());
        }
        let own;
        let stage = match named {
            Some(stage) => stage,
            None => {
                own = store.claim_stage(&self.name).map_err(to_error)?;
                &own
            }
        };
        let noted = self.notes.iter().try_for_each(|note| add_stage_note(stage, note));
        let unpacked = noted.and_then(|()| self.original.unpack(store, stage, incoming));
        self.is_pending = was_pending || named.is_none() && unpacked.is_ok();
        let line = |denied: &u64| {
            let plural = if *denied == 1 { "" } else { "s" };
            Finding::Notice(format!("left {denied} denied path{plural} alone"))
        };
        findings.extend(unpacked.as_ref().ok().filter(|it| **it > 0).map(line));
        unpacked.map(drop).map_err(to_error)
    }

    /// Removes a stage that only a failed transfer has made.
    pub fn discard_partial(&mut self) {
        if let (false, Ok((store, None))) = (self.is_pending, self.tracker.store_for(&self.job)) {
            drop(store.discard_stage(&self.name));
        }
    }

    /// Applies the changes unless the policy names a stage, and says in `report` what became of them.
    pub fn apply(&mut self, report: &mut Report, findings: &mut Vec<Finding>) -> Result<(), Error> {
        let (job, name) = (self.job.clone(), &self.name);
        if !self.is_pending {
            // This counts a stage's changes, or gives `undo` a run that changed nothing.
            let recording = self.tracker.before_command(&job, || "remote run".into(), findings)?;
            self.tracker.command_started(recording.as_ref());
            self.tracker.after_command(recording, report, findings);
            return Ok(());
        }
        let restored = self.changes()?.apply(name, &Restore::default()).map_err(|error| {
            report.stage = Some(name.clone());
            let message = format!(
                "the changes were not applied: {error}. They are kept as the stage {name}: see them \
                 with `sandbox-runner diff --stage {name}`, keep them with `sandbox-runner stage apply {name}`"
            );
            let kind = if error.kind() == ErrorKind::Conflict { error.kind() } else { ErrorKind::Setup };
            Error::new(kind, message)
        })?;
        self.is_pending = false;
        let Restored { checkpoint, changes, git, notes, .. } = restored;
        findings.extend(notes.into_iter().map(Finding::Notice));
        if job.policy().checkpoint() {
            let count = |kind| changes.iter().filter(|it| it.kind == kind).count() as u64;
            let [added, modified, deleted] =
                [ChangeKind::Added, ChangeKind::Modified, ChangeKind::Deleted].map(count);
            report.changed = Some(Changed { added, modified, deleted, git: git.total() });
            report.checkpoint = Some(checkpoint);
        }
        Ok(())
    }

    /// Records the workspace as it is now.
    pub fn checkpoint(&mut self, findings: &mut Vec<Finding>) -> Result<String, Error> {
        let _guard = FileSizeGuard::hold();
        self.tracker.checkpoint(&self.job, findings)
    }

    /// Unlocks the policy's stage.
    pub fn release(&mut self) {
        self.tracker = Tracker::default();
    }

    pub fn whereabouts(&self) -> Result<Whereabouts, Error> {
        Whereabouts::of(&self.job)
    }

    fn changes(&self) -> Result<WorkspaceChanges, Error> {
        let mut operators = Layers::default();
        for (name, _, layer) in
            layers(self.job.policy()).filter(|(_, is_operators, _)| *is_operators)
        {
            operators.push_operator(name, layer.clone());
        }
        let merge = move |preset, layer| {
            Ok(operators.clone().preset(preset).push("the call", layer).merge()?)
        };
        Ok(WorkspaceChanges::at(self.whereabouts()?, Arc::new(merge)))
    }
}
