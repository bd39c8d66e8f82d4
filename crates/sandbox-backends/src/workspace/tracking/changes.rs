//! Shows, takes back and applies a workspace's changes, within the rules that they were recorded under
//! and those that the operator has now.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandbox_changes::internal::{
    GitConfig, apply_stage_merging, notes_since, set_note, stage_notes, written_repositories,
};
use sandbox_changes::{Access as Use, Checkpoint, Diff, Restore, Restored, StageInfo, Store};
use sandbox_policy::{Access, Effective, PathRules, Policy, Preset, printable};

use super::rules::{self, Rules};
use super::{stores, to_error};
use crate::model::{Callback, Invocation, RootFs};
use crate::resolve::git::nested::Search;
use crate::resolve::{self, Options, dotenv, state, trusted_path};
use crate::sys::file_size_limit::FileSizeGuard;
use crate::workspace::git_config::GitConfigs;
use crate::workspace::git_quarantine::PendingCheck;
use crate::workspace::{Finding, RunTime, Whereabouts};
use crate::{Error, ErrorKind, Job};

/// Merges a preset and a layer with the operator's policy.
type Merge = Arc<dyn Fn(Preset, Policy) -> Result<Effective, Error> + Send + Sync>;

/// What `sandbox-kit`'s `Changes` wraps, and documents.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct WorkspaceChanges {
    workspace: PathBuf,
    state: Option<PathBuf>,
    merge: Merge,
    pub on_notice: Option<Callback<str>>,
    pub on_progress: Option<Callback<str>>,
}

#[allow(missing_docs, clippy::missing_errors_doc, reason = "`sandbox-kit` documents these")]
impl WorkspaceChanges {
    pub fn at(Whereabouts { workspace, state }: Whereabouts, merge: Merge) -> Self {
        let (workspace, state) = (workspace.into(), state.map(Into::into));
        Self { workspace, state, merge, on_notice: None, on_progress: None }
    }

    /// If `looks_above`, the workspace is the nearest directory from `directory` up that has a store.
    pub fn find(directory: &Path, looks_above: bool, merge: Merge) -> Result<Self, Error> {
        let found = trusted_path(directory);
        let found =
            found.map_err(|it| Error::setup(format!("use {}", printable(directory)), it))?;
        let state = state::of_this_process();
        let has_store =
            |path: &&Path| state.as_ref().is_some_and(|state| stores::exists(state, path));
        let workspace = found.ancestors().filter(|_| looks_above).find(has_store).unwrap_or(&found);
        Ok(Self::at(
            Whereabouts { workspace: workspace.into(), state: state.map(Into::into) },
            merge,
        ))
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    pub fn checkpoints(&self) -> Result<Vec<Checkpoint>, Error> {
        self.if_stored(|store| store.checkpoints().map_err(to_error)).map(Option::unwrap_or_default)
    }

    pub fn stages(&self) -> Result<Vec<StageInfo>, Error> {
        self.if_stored(|store| store.stages().map_err(to_error)).map(Option::unwrap_or_default)
    }

    pub fn diff(&self, since: Option<&str>) -> Result<Diff, Error> {
        self.with_store(None, |store| {
            let runs = self.decode(notes_since(store, since))?;
            let masked = masks_dotenv(&runs).then(|| self.job_like(&runs));
            self.filter_checkpoints(store, runs, masked.as_ref())?;
            store.diff(since).map_err(to_error)
        })
    }

    pub fn undo(&self, to: Option<&str>, restore: &Restore) -> Result<Restored, Error> {
        self.with_store(None, |store| {
            let runs = self.decode(notes_since(store, to))?;
            // What a killed run planted for git must not get into the checkpoint that `undo` leaves.
            let job = self
                .job_like(&runs)
                .and_then(|mut job| self.finish_killed_runs(&mut job, &runs).map(|_| job));
            let masked = masks_dotenv(&runs).then_some(&job);
            self.filter_checkpoints(store, runs, masked)?;
            store.undo(to, restore).map_err(to_error)
        })
    }

    pub fn diff_stage(&self, name: &str) -> Result<Diff, Error> {
        self.with_store(Some(name), |store| {
            let (runs, ceiling) = (self.decode(stage_notes(store, name))?, self.ceiling()?);
            let is_masked = self.masks(masks_dotenv(&runs).then(|| self.job_like(&runs)).as_ref());
            store.filter(move |path| match is_masked(path) {
                true => Use::Hidden,
                false => usable(staged_access(&runs, path).min(ceiling.access(path))),
            });
            store.diff_stage(name).map_err(to_error)
        })
    }

    pub fn apply(&self, name: &str, restore: &Restore) -> Result<Restored, Error> {
        self.with_store(Some(name), |store| {
            let (runs, ceiling) = (self.decode(stage_notes(store, name))?, self.ceiling()?);
            // Applying is checked as a run would be that had these runs' grants, and started now.
            let (mut job, began) = (self.job_like(&runs)?, RunTime::starting_now());
            let mut check = self.finish_killed_runs(&mut job, &runs)?;
            let (note, configs) = (rules::note(&job, &self.workspace), GitConfigs::read(&job));
            let now = Rules::decode(&note, &self.workspace)?;
            let merged: Vec<_> = runs.iter().flat_map(|it| it.git_configs.clone()).collect();
            store.filter(move |path| {
                usable(staged_access(&runs, path).min(now.access(path)).min(ceiling.access(path)))
            });

            let mut lines = Vec::new();
            let merge = |GitConfig { path, base, staged, current, .. }: GitConfig<'_>| {
                let file = configs
                    .copyable_at(&self.workspace.join(path))
                    .filter(|_| merged.iter().any(|it| it == path))?;
                let (text, said) =
                    file.merge_texts(&job, [base, staged, current]).unwrap_or_else(|error| {
                        (
                            None,
                            vec![format!(
                                "dropped the stage's changes to {}: {error}",
                                printable(&file.path)
                            )],
                        )
                    });
                lines.extend(said);
                Some(text.unwrap_or_else(|| current.into()))
            };
            set_note(store, note);
            let mut restored =
                apply_stage_merging(store, name, restore, merge).map_err(to_error)?;
            let mut findings = Vec::new();
            check.expect_repositories(
                written_repositories(&restored).iter().map(|it| self.workspace.join(it)),
            );
            check.check(&job, began.elapsed().max(Search::FREE), &mut findings);
            crate::workspace::dotenv::record_written(&job, began, &mut findings);
            let notices = findings
                .into_iter()
                .filter_map(|it| if let Finding::Notice(line) = it { Some(line) } else { None });
            restored.notes.extend(lines.into_iter().chain(notices));
            Ok(restored)
        })
    }

    pub fn discard(&self, name: &str) -> Result<(), Error> {
        self.with_store(Some(name), |store| store.discard_stage(name).map_err(to_error))
    }

    pub fn fork(&self, name: &str, new_name: &str) -> Result<(), Error> {
        self.with_store(Some(name), |store| {
            let runs = self.decode(stage_notes(store, name))?;
            store.filter(move |path| usable(staged_access(&runs, path)));
            store.fork_stage(name, new_name).map_err(to_error)
        })
    }
}

impl WorkspaceChanges {
    fn if_stored<T>(
        &self,
        work: impl FnOnce(&mut Store) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let Some(state) = self.state.as_ref().filter(|it| stores::exists(it, &self.workspace))
        else {
            return Ok(None);
        };
        let (_guard, mut store) = (FileSizeGuard::hold(), stores::open(state, &self.workspace)?);
        if let Some(on_notice) = self.on_notice.clone() {
            store.on_notice(move |line| on_notice(line));
        }
        if let Some(on_progress) = self.on_progress.clone() {
            store.on_progress(move |line| on_progress(line));
        }
        // Without the runs' own limit, the default would prune checkpoints that they may keep.
        work(store.max_size(Some(u64::MAX))).map(Some)
    }

    /// `stage` is the stage that `work` needs, or `None` if it needs a checkpoint.
    fn with_store<T>(
        &self,
        stage: Option<&str>,
        work: impl FnOnce(&mut Store) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.if_stored(work)?.ok_or_else(|| {
            let workspace = printable(&self.workspace);
            let message = match stage {
                Some(name) => format!(
                    "{workspace} has no stage \"{}\"; a run with --stage makes one",
                    printable(name)
                ),
                None => format!("{workspace} has no checkpoint; a run with --checkpoint makes one"),
            };
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }

    fn decode(
        &self,
        notes: Result<Vec<Vec<u8>>, sandbox_changes::Error>,
    ) -> Result<Vec<Rules>, Error> {
        notes.map_err(to_error)?.iter().map(|note| Rules::decode(note, &self.workspace)).collect()
    }

    fn layer(&self) -> Policy {
        let mut layer = Policy::default();
        layer.filesystem.workspace = Some(self.workspace.clone());
        layer.filesystem.cwd = Some(self.workspace.clone());
        layer
    }

    fn ceiling(&self) -> Result<Ceiling, Error> {
        let rules = resolve::operator_ceiling(&(self.merge)(Preset::Workspace, self.layer())?)?;
        let overlaps =
            |path: &Path| path.starts_with(&self.workspace) || self.workspace.starts_with(path);
        let restricts = rules.rules().iter().any(|it| !it.kind.is_grant() && overlaps(&it.path));
        Ok(Ceiling { rules: restricts.then_some(rules), workspace: self.workspace.clone() })
    }

    /// Resolves a job, on the workspace as it is now, that has all the grants of these runs in it.
    fn job_like(&self, runs: &[Rules]) -> Result<Job, Error> {
        let preset = match runs.iter().map(|it| it.preset) {
            presets if presets.clone().any(|it| it == Preset::Unconfined) => Preset::Unconfined,
            presets if presets.clone().all(|it| it == Preset::Agent) => Preset::Agent,
            _ => Preset::Workspace,
        };
        let (mut layer, absolute) = (self.layer(), |path| self.workspace.join(path));
        let exists = |path: &PathBuf| sandbox_fs::Metadata::at(path).is_ok();
        layer
            .filesystem
            .read
            .extend(runs.iter().flat_map(|it| &it.read).map(absolute).filter(exists));
        layer
            .filesystem
            .write
            .extend(runs.iter().flat_map(|it| &it.write).map(absolute).filter(exists));
        let policy = &(self.merge)(preset, layer)?;
        let invocation = Invocation {
            program: "true".as_ref(),
            args: &[],
            policy,
            environment: None,
            directory: None,
            asks_for_hosts: false,
        };
        resolve::resolve(invocation, Options::of_run(RootFs::Filtered).without_cache())
    }

    /// Checks what killed runs have left for git, and returns the check of what is written from now on.
    fn finish_killed_runs(&self, job: &mut Job, runs: &[Rules]) -> Result<PendingCheck, Error> {
        let known = job.notices.clone();
        let check = PendingCheck::begin(job, || self.job_like(runs))?;
        let news = job.notices.iter().filter(|line| !known.contains(line));
        news.for_each(|line| self.on_notice.iter().for_each(|on_notice| on_notice(line)));
        Ok(check)
    }

    /// `job` knows which `.env` files are the user's now. If it could not be resolved, all are.
    fn masks(&self, job: Option<&Result<Job, Error>>) -> impl Fn(&Path) -> bool + use<> {
        let masks_all = job.is_some_and(Result::is_err);
        let masked = job.into_iter().flatten().flat_map(Job::masked_files);
        let masked: Vec<PathBuf> =
            masked.filter_map(|it| Some(it.strip_prefix(&self.workspace).ok()?.into())).collect();
        move |path| {
            path.file_name().is_some_and(dotenv::search::is_dotenv)
                && (masks_all || masked.iter().any(|it| it == path))
        }
    }

    fn filter_checkpoints(
        &self,
        store: &mut Store,
        runs: Vec<Rules>,
        masked: Option<&Result<Job, Error>>,
    ) -> Result<(), Error> {
        let (ceiling, is_masked) = (self.ceiling()?, self.masks(masked));
        store.filter(move |path| match ceiling.access(path) {
            _ if is_masked(path) || runs.iter().any(|it| it.denies(path)) => Use::Hidden,
            Access::Write if runs.iter().any(|it| it.excludes(path)) => Use::Excluded,
            access => usable(access),
        });
        Ok(())
    }
}

impl std::fmt::Debug for WorkspaceChanges {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Changes").field("workspace", &self.workspace).finish_non_exhaustive()
    }
}

/// The operator's rules, if they restrict anything in the workspace.
struct Ceiling {
    rules: Option<PathRules>,
    workspace: PathBuf,
}

impl Ceiling {
    fn access(&self, path: &Path) -> Access {
        let Some(rules) = &self.rules else { return Access::Write };
        let path = self.workspace.join(path);
        let leads_to_grant =
            || rules.rules().iter().any(|it| it.kind.is_grant() && it.path.starts_with(&path));
        match rules.decide(&path).access {
            Access::None if leads_to_grant() => Access::Read,
            access => access,
        }
    }
}

fn masks_dotenv(runs: &[Rules]) -> bool {
    runs.iter().any(|it| it.preset == Preset::Agent)
}

fn staged_access(runs: &[Rules], path: &Path) -> Access {
    runs.iter().filter(|it| !it.denies(path)).map(|it| it.access(path)).max().unwrap_or_default()
}

fn usable(access: Access) -> Use {
    match access {
        Access::None => Use::Hidden,
        Access::Read => Use::Read,
        Access::Write => Use::Write,
    }
}
