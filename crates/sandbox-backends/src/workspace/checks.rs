//! Notes the host's state before a launch, and checks against it what commands have left. A run makes
//! the checks once, and a session after each command.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::git_config::GitConfigs;
use super::git_quarantine::PendingCheck;
use super::hints::{self, IndexBeforeRun};
use super::redirected::InUse;
use super::unpinned_symlinks::UnpinnedSymlinks;
use super::{
    Finding, Finished, RunTime, cache, dotenv, home, new_hard_links, new_restricted_paths,
};
use crate::resolve::git::nested::Search;
use crate::{Error, Exit, Job};

pub(crate) struct BeforeRun {
    pub git_configs: Arc<GitConfigs>,
    index: Option<IndexBeforeRun>,
    time: RunTime,
    /// There are several only in a session that was widened while its processes lived.
    quarantines: Vec<PendingCheck>,
    in_use: [Option<InUse>; 2],
    symlinks: UnpinnedSymlinks,
}

/// Whether a session has had a process since its last check.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Processes {
    /// It has had none, so all that has changed is the user's.
    None,
    /// It has. Such a process may hold a file open that is read-only by now, so what was writable when
    /// it started is still checked.
    Live,
    /// As `Live`, and the new job lets them write in more places.
    LiveAndWidened,
}

impl BeforeRun {
    /// Also finishes the checks of killed runs, and then replaces the job with what `resolve`
    /// returns.
    pub fn note(job: &mut Job, resolve: impl Fn() -> Result<Job, Error>) -> Result<Self, Error> {
        Ok(Self {
            quarantines: vec![PendingCheck::begin(job, resolve)?],
            in_use: [home::fill(job)?, cache::show_grants(job)],
            git_configs: GitConfigs::read(job).into(),
            index: IndexBeforeRun::open(job),
            symlinks: UnpinnedSymlinks::note(job),
            time: RunTime::starting_now(),
        })
    }

    /// Checks what a run's command left behind. Its whole process tree must be gone.
    pub fn check_after_run(mut self, job: &Job, exit: &Exit, lasted: Duration) -> Vec<Finding> {
        let command = Finished { program: job.program(), args: job.args(), exit, time: self.time };
        let mut findings = self.check(job, Some(&command), lasted);
        findings.extend(self.explain_failure(job, &command));
        findings.extend(hints::ended_with_run(job, exit));
        findings
    }

    /// `command` is the one that has just ended, if any. `lasted` bounds the work of the searches.
    pub fn check(
        &mut self,
        job: &Job,
        command: Option<&Finished<'_>>,
        lasted: Duration,
    ) -> Vec<Finding> {
        let (mut findings, time) = (Vec::new(), self.time);
        new_hard_links::break_all(job, time, &mut findings);
        self.symlinks.check(&mut findings);
        self.check_git(job, lasted, &mut findings);
        findings.extend(self.index.take().and_then(|index| index.files_left_behind(job)));
        if let Some(command) = command {
            findings.extend(hints::staged_empty(job, command.time));
            dotenv::record_written(job, command.time, &mut findings);
            findings.extend(hints::missing_lfs_hook(job, command));
        }
        new_restricted_paths::announce(job, &mut findings);
        findings
    }

    fn check_git(&mut self, job: &Job, lasted: Duration, findings: &mut Vec<Finding>) {
        // The quarantine judges a mended config, and removes what a merged key could bring into use.
        self.git_configs.mend_copied_symlinks(job, self.time, findings);
        self.quarantines.iter_mut().for_each(|it| it.check(job, lasted, findings));
        self.git_configs.merge(job, self.time, findings);
    }

    pub fn explain_failure(&self, job: &Job, command: &Finished<'_>) -> Vec<Finding> {
        let hints =
            [self.git_configs.explain_failure(job, command), hints::explain_failure(job, command)];
        hints.into_iter().flatten().collect()
    }
}

/// The steps of a session between its commands.
impl BeforeRun {
    /// As [`note`](Self::note), for the job that a session has resolved again.
    pub fn renew(
        &mut self,
        job: &mut Job,
        processes: Processes,
        resolve: impl Fn() -> Result<Job, Error>,
    ) -> Result<(), Error> {
        if processes == Processes::None {
            self.quarantines.clear();
        }
        if processes != Processes::Live {
            self.quarantines.push(PendingCheck::begin(job, resolve)?);
        }
        // Only a run that is alone removes what the home no longer shows.
        self.in_use = [None, None];
        self.in_use = [home::fill(job)?, cache::show_grants(job)];
        self.git_configs = self.git_configs.renew(job, processes == Processes::None).into();
        self.symlinks = UnpinnedSymlinks::note(job);
        (self.index, self.time) = (IndexBeforeRun::open(job), RunTime::starting_now());
        Ok(())
    }

    /// Has the quarantine check these files of git's, which the sandbox cannot make read-only.
    pub fn check_instead_of_protecting(&mut self, job: &Job, paths: &[PathBuf]) {
        self.quarantines.iter_mut().for_each(|it| it.take_as_writable(job, paths));
    }

    /// Takes the place of [`check`](Self::check) if nothing that the job was resolved from has changed.
    /// Returns whether it had anything to do.
    pub fn check_unwatched(
        &mut self,
        job: &Job,
        lasted: Duration,
        findings: &mut Vec<Finding>,
    ) -> bool {
        let is_due = lasted >= Search::FREE || self.git_configs.has_unmerged_changes();
        if is_due {
            self.check_git(job, lasted, findings);
        }
        is_due
    }

    /// Records that the session has no process, and that all has been checked.
    pub fn pause(&mut self) {
        self.quarantines.iter_mut().for_each(PendingCheck::pause);
    }

    /// Records that a session which had no process is about to start one.
    pub fn resume(&mut self, job: &Job) -> Option<Finding> {
        self.time = RunTime::starting_now();
        self.index = self.index.take().or_else(|| IndexBeforeRun::open(job));
        self.quarantines.iter_mut().filter_map(PendingCheck::resume).last()
    }
}
