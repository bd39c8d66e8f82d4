//! After a run, sets aside what the command left that could make git run its code on the host.
//!
//! What that check needs is recorded before the launch. If the runner is killed, the next run makes
//! the check before its own command starts.

mod baseline;
mod check;
mod records;
#[cfg(target_os = "linux")]
mod unchanged;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandbox_fs::{Dir, Permissions};

use super::{Finding, state};
use crate::resolve::git::control::Tier;
use crate::resolve::git::index_cache::IndexCache;
use crate::resolve::git::nested::{Clones, Search};
use crate::resolve::git::notes::{self, MAX_CLONES, Notes};
use crate::resolve::git::standard::{Standard, memoized};
use crate::resolve::git::survey::Survey;
use crate::resolve::stamp;
use crate::resolve::state::VERSION;
use crate::{Error, Job};
use baseline::Baseline;
use check::{Outcome, Quarantine};
use records::{Others, Record};
#[cfg(target_os = "linux")]
pub(super) use unchanged::is_local_filesystem;

/// A command chooses how much there is to say, so only this many lines of each kind are shown.
const MAX_LINES: usize = 20;

/// A run that is shorter than this is not worth reading the notes again for.
const BRIEF: Duration = Duration::from_millis(10);

/// The check that is due after a run. Dropping it says that the command never started.
pub(crate) struct PendingCheck {
    baseline: Baseline,
    record: Option<(Dir, Record)>,
    /// Whether the last check failed. Its record is then left for the next run.
    has_failed: bool,
}

impl PendingCheck {
    /// Finishes the checks of killed runs, and then records this one. If they changed anything, the
    /// job is replaced with what `resolve` returns.
    pub fn begin(job: &mut Job, resolve: impl Fn() -> Result<Job, Error>) -> Result<Self, Error> {
        let (mut notices, mut warnings) = (Vec::new(), Vec::new());
        let mut opened = open_records(job);
        if let Ok(Some((directory, others))) = &mut opened
            && !others.killed.is_empty()
        {
            finish_killed(job, directory, others, &mut notices, &mut warnings);
            // What was set aside is announced also if this run is refused.
            *job = resolve().map_err(|error| {
                let lines: Vec<_> =
                    [error.to_string()].into_iter().chain(notices.clone()).collect();
                Error::new(error.kind(), lines.join("; "))
            })?;
            // Runs may have started since the records were read.
            others.free = None;
            let again = records::read_all(directory).map(|it| *others = it);
            opened = again.and(opened);
        }
        job.notices.append(&mut notices);
        job.warnings.append(&mut warnings);

        let mut check = Self { baseline: Baseline::of(job), record: None, has_failed: false };
        if check.baseline.scope.roots.is_empty() {
            return Ok(check);
        }
        let written = match opened {
            Ok(Some((directory, Others { live, killed, free }))) => {
                for other in live.iter().chain(killed.iter().map(|(baseline, _)| baseline)) {
                    check.baseline.distrust_work_of(other, job)?;
                }
                Record::write(&directory, free, &check.baseline).map(|it| Some((directory, it)))
            }
            other => other.map(|_| None),
        };
        match written {
            Ok(record) => check.record = record,
            Err(error) => job.notices.push(unrecorded(&error)),
        }
        let (found, noted) = (&job.git.found, job.git.noted.as_ref());
        save_notes(job, &check.baseline, noted, &found.clones, &found.indexes);
        Ok(check)
    }

    /// Checks what the command left. Only once its whole process tree is gone is that final.
    pub fn check(&mut self, job: &Job, lasted: Duration, findings: &mut Vec<Finding>) {
        if self.baseline.scope.roots.is_empty() {
            return;
        }
        #[cfg(target_os = "linux")]
        if lasted < Search::FREE
            && job.git.read.as_ref().is_some_and(|it| unchanged::is_unchanged(&self.baseline, it))
        {
            return;
        }
        let mut indexes = job.git.found.indexes.clone();
        indexes.fresh.clear();
        let mut outcome = check(job, &self.baseline, "the run", lasted, indexes);
        findings.extend(outcome.warnings.drain(..).map(Finding::Warning));
        self.has_failed = !outcome.failures.is_empty();
        findings.extend(lines(outcome).map(Finding::Notice));
        let names = self.baseline.new_protected_names("the run");
        if !names.is_empty() && !self.baseline.sets_aside_names {
            self.baseline.absent.retain(|path| rustix::fs::lstat(&*job.stage.path(path)).is_err());
        }
        findings.extend(names.into_iter().map(Finding::Notice));
    }

    /// Has the check look at these directories, which a search might not reach.
    #[cfg(feature = "changes")]
    pub fn expect_repositories(&mut self, paths: impl Iterator<Item = PathBuf>) {
        for path in paths.filter(|it| !self.baseline.scope.workspaces.contains(it)) {
            self.baseline.clones.entry(path).or_insert(Tier::Checked);
        }
    }

    pub fn take_as_writable(&mut self, job: &Job, paths: &[PathBuf]) {
        self.baseline.take_as_writable(job, paths);
    }

    /// Empties the record, so that what the user changes from now on is not taken for a command's.
    pub fn pause(&mut self) {
        self.record.iter().filter(|_| !self.has_failed).for_each(|(_, record)| record.empty());
    }

    pub fn resume(&mut self) -> Option<Finding> {
        if !self.has_failed {
            self.baseline.started = stamp::now();
        }
        let error = self.record.as_ref()?.1.fill(&self.baseline).err()?;
        Some(Finding::Notice(unrecorded(&error)))
    }
}

fn unrecorded(error: &io::Error) -> String {
    format!(
        "if this run is killed, no later one will check what it left for git, since it could not be \
         recorded: {error}"
    )
}

impl Drop for PendingCheck {
    fn drop(&mut self) {
        if let Some((directory, record)) = self.record.take()
            && !self.has_failed
            && !std::thread::panicking()
        {
            record.clear(&directory);
        }
    }
}

fn open_records(job: &Job) -> io::Result<Option<(Dir, Others)>> {
    let Some(state) = &job.state else { return Ok(None) };
    let directory = match Dir::open(state.join(VERSION).join(records::DIRECTORY)) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        Err(_) if job.git.scope.roots.is_empty() => return Ok(None),
        Err(_) => state::open(job, records::DIRECTORY)?,
        Ok(directory) => directory,
    };
    let others = records::read_all(&directory)?;
    Ok(Some((directory, others)))
}

fn finish_killed(
    job: &Job,
    directory: &Dir,
    others: &mut Others,
    notices: &mut Vec<String>,
    warnings: &mut Vec<String>,
) {
    const RUN: &str = "an earlier run that was cut short";
    for (baseline, record) in others.killed.drain(..) {
        let mut outcome = check(job, &baseline, RUN, Duration::MAX, IndexCache::default());
        warnings.append(&mut outcome.warnings);
        if !outcome.must_repeat {
            record.clear(directory);
        }
        notices.extend(lines(outcome));
        notices.extend(baseline.new_protected_names(RUN));
    }
}

/// Checks the run that `baseline` describes, which need not be the job's own.
fn check(
    job: &Job,
    baseline: &Baseline,
    run: &str,
    lasted: Duration,
    mut indexes: IndexCache,
) -> Outcome {
    let scope = &baseline.scope;
    let mut known = baseline.clones.clone();
    // Other runs may have come across more clones in the meantime.
    let notes = (lasted > BRIEF).then(|| load_notes(job, baseline)).flatten();
    for path in notes.into_iter().flat_map(|it| it.clones.into_keys()) {
        known.entry(path).or_insert(Tier::Unseen);
    }
    let was_writable =
        memoized(|path| baseline.could_write(path) || job.history.was_writable(path));
    let mut quarantine =
        Quarantine::new(baseline, Standard { scope, was_writable: &was_writable }, run);
    let mut survey = Survey::new(scope, Some(baseline.started), &mut indexes, &mut quarantine);
    // A worktree or a submodule that nothing leads to any more is a clone from now on.
    for path in baseline.checkouts.iter().filter(|it| !survey.has_visited(it)) {
        known.insert(path.clone(), Tier::Checked);
    }
    let search = Search::after_run(baseline.started, lasted);
    let clones = survey.visit_clones(&known, Tier::Checked, |_| Some(search));
    let surveyed = survey.finish();
    save_notes(job, baseline, Some(&baseline.clones), &clones, &indexes);
    let mut outcome = quarantine.finish(&surveyed.git_directories);
    outcome.warnings.truncate(MAX_LINES);
    outcome.warnings.extend(
        surveyed.is_incomplete.then(|| {
            format!("{run} changed more directories than are searched for new repositories")
        }),
    );
    outcome
}

fn load_notes(job: &Job, baseline: &Baseline) -> Option<Notes> {
    Notes::load(job.state.as_ref()?, baseline.scope.workspaces.first()?, &baseline.scope.stage)
}

/// Adds what a survey found to the workspace's notes, if that differs from what it began with.
fn save_notes(
    job: &Job,
    baseline: &Baseline,
    before: Option<&Clones>,
    now: &Clones,
    indexes: &IndexCache,
) {
    let workspaces = &baseline.scope.workspaces;
    let is_noted = |path: &Path| workspaces.iter().any(|it| path.starts_with(it));
    let is_new = |path: &Path| is_noted(path) && before.is_none_or(|it| !it.contains_key(path));
    let is_gone =
        |path: &Path| before.is_some_and(|it| it.contains_key(path)) && !now.contains_key(path);
    let has_news = before.is_none_or(|before| {
        before.keys().any(|it| is_gone(it))
            || before.len() < MAX_CLONES && now.keys().any(|it| is_new(it))
    });
    // A workspace that is not writable has not been searched.
    let searched = workspaces.first().filter(|it| baseline.scope.root_of(it).is_some());
    let Some(workspace) = searched.filter(|_| has_news || !indexes.fresh.is_empty()) else {
        return;
    };

    let mut notes = load_notes(job, baseline).unwrap_or_default();
    notes.clones.retain(|path, _| !is_gone(path));
    for (path, tier) in now.iter().filter(|(path, _)| is_new(path)) {
        if notes.clones.len() < MAX_CLONES {
            notes.clones.entry(path.clone()).or_insert(*tier);
        }
    }
    let stage = &baseline.scope.stage;
    notes.indexes.known.retain(|path, _| rustix::fs::lstat(&*stage.path(path)).is_ok());
    let fresh = indexes.fresh.iter().filter_map(|path| indexes.known.get_key_value(path));
    notes.indexes.known.extend(fresh.map(|(path, index)| (path.clone(), index.clone())));
    // Without its notes, the next start only has to search again.
    let directory = stage.directory().map_or_else(|| state::open(job, notes::DIRECTORY), Dir::open);
    drop(directory.and_then(|directory| {
        let bytes = notes.encode(workspace);
        directory.replace(Notes::file_name(workspace), &*bytes, Permissions::Exact(0o600))
    }));
}

fn lines(outcome: Outcome) -> impl Iterator<Item = String> {
    let shortened = |mut lines: Vec<String>, what: &str| {
        lines.dedup();
        let more = lines.len().saturating_sub(MAX_LINES);
        lines.truncate(MAX_LINES);
        lines.extend((more > 0).then(|| format!("{more} more of git's files {what}")));
        lines
    };
    let done = shortened(outcome.done, "were set aside, as NAME.set-aside-*");
    let doubts = shortened(outcome.doubts, "are taken for yours");
    done.into_iter()
        .chain(doubts)
        .chain(shortened(outcome.failures, "could not be checked or set aside"))
}
