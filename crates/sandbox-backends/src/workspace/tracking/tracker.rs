//! Takes the checkpoints of a run or a session, or holds its stage.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use sandbox_changes::internal::{add_stage_note, set_note};
use sandbox_changes::{Access, Recorded, Running, Stage, Store};
use sandbox_policy::internal::checkpoint_is_operators;
use sandbox_policy::printable;

use super::rules::{self, Rules};
use super::{stores, to_error};
use crate::model::Callback;
use crate::sys::thread::lock;
use crate::workspace::whereabouts::no_workspace;
use crate::workspace::{Finding, Whereabouts};
use crate::{Changed, Error, Job, LeftOut, Report};

const MAX_LEFT_OUT: usize = 1000;

/// It opens nothing until a policy asks for a checkpoint or a stage.
#[derive(Default)]
pub(crate) struct Tracker {
    open: Option<Box<Open>>,
    on_progress: Option<Callback<str>>,
    /// Whether many checkpoints will follow, so that watching the workspace pays.
    is_lasting: bool,
}

struct Open {
    store: Store,
    workspace: PathBuf,
    state: PathBuf,
    /// The rules that the store's filter was made from.
    note: Vec<u8>,
    notices: Arc<Mutex<Vec<Finding>>>,
    stage: Option<(String, Stage)>,
    has_started: bool,
}

/// One command's part in the changes. If it is dropped before the command has started, its checkpoint is
/// withdrawn.
pub(crate) struct Recording {
    /// It is `None` with a stage.
    running: Option<Running>,
    has_started: AtomicBool,
    place: (PathBuf, PathBuf),
}

impl Tracker {
    pub fn new(on_progress: Option<Callback<str>>) -> Self {
        Self { on_progress, ..Self::default() }
    }

    pub fn for_session() -> Self {
        Self { is_lasting: true, ..Self::default() }
    }

    fn open(&mut self, workspace: &Path, state: Option<&Path>) -> Result<&mut Open, Error> {
        let open = match self.open.take() {
            Some(open) => open,
            None => {
                let state = state.ok_or_else(stores::no_state_directory)?;
                let (mut store, notices) =
                    (stores::open(state, workspace)?, Arc::<Mutex<Vec<_>>>::default());
                let told = notices.clone();
                store.on_notice(move |line| lock(&told).push(Finding::Notice(line.into())));
                if let Some(on_progress) = self.on_progress.clone() {
                    store.on_progress(move |line| on_progress(line));
                }
                let (workspace, state) = (workspace.into(), state.into());
                Box::new(Open {
                    store,
                    workspace,
                    state,
                    note: Vec::new(),
                    notices,
                    stage: None,
                    has_started: false,
                })
            }
        };
        Ok(self.open.insert(open))
    }

    fn open_for(&mut self, job: &Job) -> Result<&mut Open, Error> {
        let workspace = Whereabouts::of(job)?.workspace;
        self.open(workspace.as_ref(), job.state.as_deref())
    }

    /// Returns the store of the job's workspace, and the stage that has been claimed in it.
    pub(super) fn store_for(&mut self, job: &Job) -> Result<(&mut Store, Option<&Stage>), Error> {
        let Open { store, stage, .. } = self.open_for(job)?;
        Ok((store, stage.as_ref().map(|it| &it.1)))
    }

    pub(super) fn take_findings(&self) -> Vec<Finding> {
        self.open.as_ref().map(|it| std::mem::take(&mut *lock(&it.notices))).unwrap_or_default()
    }

    /// Takes the stage for this run alone, and makes it if there is none.
    pub fn claim_stage(
        &mut self,
        workspace: Option<&Path>,
        state: Option<&Path>,
        name: &str,
    ) -> Result<&Stage, Error> {
        let workspace = workspace.ok_or_else(no_workspace)?;
        if let Some(state) = state.filter(|it| it.starts_with(workspace)) {
            return Err(Error::policy(format!(
                "the state directory {} lies in the workspace, which a stage would replace; set \
                 XDG_STATE_HOME to a directory elsewhere",
                printable(state)
            )));
        }
        let open = self.open(workspace, state)?;
        let stage = open.store.claim_stage(name).map_err(to_error)?;
        Ok(&open.stage.insert((name.into(), stage)).1)
    }

    /// Makes the stage a whole copy of all that the job may read.
    pub fn fill_stage(&mut self, job: &Job) -> Result<Option<&Stage>, Error> {
        let Open { store, workspace, stage: Some((_, stage)), .. } = self.open_for(job)? else {
            return Ok(None);
        };
        let rules = Rules::decode(&rules::note(job, workspace), workspace)?;
        store.filter(move |path| if rules.denies(path) { Access::Hidden } else { Access::Write });
        store.fill_stage(stage).map_err(to_error).map(|()| Some(&*stage))
    }

    /// Adds a line to the report of the next command.
    pub fn warn(&self, line: String) {
        self.open.iter().for_each(|open| lock(&open.notices).push(Finding::Warning(line.clone())));
    }

    pub fn before_command(
        &mut self,
        job: &Job,
        label: impl FnOnce() -> String,
        findings: &mut Vec<Finding>,
    ) -> Result<Option<Recording>, Error> {
        let (policy, is_lasting) = (job.policy(), self.is_lasting);
        if policy.stage().is_none() && !policy.checkpoint()
            || checkpoint_is_operators(policy) && Whereabouts::of(job).is_err()
        {
            return Ok(None);
        }
        let open = self.open_for(job)?;
        let begun = open.follow(job, is_lasting).and_then(|()| {
            let running = open.stage.is_none().then(|| open.store.begin(&label()));
            running.transpose().map_err(to_error)
        });
        findings.append(&mut lock(&open.notices));
        let place = (open.state.clone(), open.workspace.clone());
        Ok(Some(Recording { running: begun?, has_started: false.into(), place }))
    }

    pub fn command_started(&mut self, recording: Option<&Recording>) {
        self.open.iter_mut().for_each(|open| open.has_started = true);
        recording.into_iter().for_each(Recording::command_started);
    }

    pub fn after_command(
        &mut self,
        recording: Option<Recording>,
        report: &mut Report,
        findings: &mut Vec<Finding>,
    ) {
        let Some((open, mut recording)) = self.open.as_mut().zip(recording) else { return };
        let recorded = match (recording.running.take(), &open.stage) {
            (Some(running), _) => {
                report.checkpoint = Some(running.id());
                open.store.finish(running).map_err(|it| {
                    format!("the run can be undone, but its end was not recorded: {it}")
                })
            }
            (None, Some((name, stage))) => {
                report.stage = Some(name.clone());
                open.store
                    .record_stage(stage)
                    .map_err(|it| format!("the stage's changes were not counted: {it}"))
            }
            (None, None) => return,
        };
        findings.append(&mut lock(&open.notices));
        recorded
            .map_or_else(|line| findings.push(Finding::Notice(line)), |it| describe(it, report));
    }

    /// Takes a checkpoint that no command belongs to.
    pub fn checkpoint(&mut self, job: &Job, findings: &mut Vec<Finding>) -> Result<String, Error> {
        if job.policy().stage().is_some() {
            let message =
                "a session on a stage has no checkpoints; fork the stage to keep its present state";
            return Err(Error::new(crate::ErrorKind::InvalidArgument, message));
        }
        let is_lasting = self.is_lasting;
        let open = self.open_for(job)?;
        let taken = open
            .follow(job, is_lasting)
            .and_then(|()| open.store.checkpoint("session checkpoint").map_err(to_error));
        findings.append(&mut lock(&open.notices));
        taken
    }
}

impl Open {
    /// Gives the store the job's rules.
    fn follow(&mut self, job: &Job, watches: bool) -> Result<(), Error> {
        let note = rules::note(job, &self.workspace);
        if note == self.note {
            return Ok(());
        }
        let rules = Rules::decode(&note, &self.workspace)?;
        set_note(&mut self.store, note.clone());
        if let Some((_, stage)) = &self.stage {
            add_stage_note(stage, &note).map_err(to_error)?;
            let is_hidden = move |path: &Path| {
                rules.access(path) == sandbox_policy::Access::None || rules.denies(path)
            };
            self.store
                .filter(move |path| if is_hidden(path) { Access::Hidden } else { Access::Write });
        } else {
            self.store.max_size(job.policy().max_checkpoint_size());
            self.store.filter(move |path| rules.recorded_access(path));
            if watches {
                self.store.watch();
            }
        }
        self.note = note;
        Ok(())
    }
}

/// A stage that was made for a run which was then refused is removed again.
impl Drop for Open {
    fn drop(&mut self) {
        if let Some((name, stage)) = self.stage.take_if(|(_, it)| it.is_new() && !self.has_started)
        {
            drop(stage);
            drop(self.store.discard_stage(&name));
        }
    }
}

fn describe(Recorded { changed, git, omitted, .. }: Recorded, report: &mut Report) {
    let (added, modified, deleted) = (changed.added, changed.modified, changed.deleted);
    report.changed = Some(Changed { added, modified, deleted, git: git.total() });
    let left_out = |(path, why): (PathBuf, sandbox_changes::Omission)| LeftOut {
        path: printable(path),
        reason: why.as_str().into(),
    };
    report.left_out = omitted.into_iter().take(MAX_LEFT_OUT).map(left_out).collect();
}

impl Recording {
    pub fn command_started(&self) {
        self.has_started.store(true, Ordering::Relaxed);
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Some(running) = self.running.take_if(|_| !*self.has_started.get_mut()) {
            // If this fails, `undo` takes back a run that changed nothing.
            drop(stores::open(&self.place.0, &self.place.1).map(|mut store| store.cancel(running)));
        }
    }
}
