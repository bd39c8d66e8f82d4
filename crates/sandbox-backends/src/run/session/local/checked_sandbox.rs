//! Keeps a session's promises about the host's files. Before each command the sandbox is brought in
//! line with the host, and after each the checks of a run are made.
//!
//! Both are skipped while inotify shows that nothing which they depend on has changed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sandbox_policy::Access;

use super::sandbox::Sandbox;
use crate::contract::{Followed, Renewal};
use crate::resolve::{Lifetime, Options};
use crate::run::resolve_and_prepare;
use crate::run::session::shell::Variables;
use crate::sys::thread::lock;
use crate::workspace::{BeforeRun, Finding, Finished, InputWatch, Processes};
use crate::{Error, Job, Request};

/// One sandbox, and what is known of the host for it.
pub(super) struct CheckedSandbox {
    pub sandbox: Arc<Sandbox>,
    pub job: Arc<Job>,
    pub variables: Arc<Variables>,
    /// The warnings of the launch, which hold for every command.
    pub warnings: Arc<[String]>,
    before: BeforeRun,
    changes: Option<InputWatch>,
    /// Whether the host has changed since the last resolution, and since the last check.
    needs_renewal: bool,
    needs_check: bool,
    /// Whether the job was resolved while processes lived, and so must be again when they are gone.
    is_provisional: bool,
    /// The number of process trees that live.
    trees: usize,
    /// Since when there have been processes whose work is not checked.
    unchecked_since: Option<Instant>,
    /// A session that runs only one command is spared inotify, which is slow to close.
    has_run_command: bool,
}

impl CheckedSandbox {
    pub fn new(sandbox: Arc<Sandbox>, job: Arc<Job>, mut before: BeforeRun) -> Self {
        before.pause();
        Self {
            variables: Arc::new(sandbox.variables_for(&job)),
            warnings: sandbox.take_warnings().into(),
            sandbox,
            job,
            before,
            changes: None,
            needs_renewal: true,
            needs_check: false,
            is_provisional: false,
            trees: 0,
            unchecked_since: None,
            has_run_command: false,
        }
    }

    pub fn has_processes(&self) -> bool {
        self.trees > 0
    }

    /// Gives up inotify, of which each user has few instances.
    pub fn stop_watching(&mut self) {
        (self.changes, self.has_run_command) = (None, false);
    }

    /// Brings the sandbox in line with the host. Returns a path that only a new sandbox can protect.
    pub fn refresh(
        &mut self,
        request: &Request,
        first: &Job,
        findings: &mut Vec<Finding>,
    ) -> Result<Option<PathBuf>, Error> {
        self.poll_changes();
        if !self.needs_renewal {
            return Ok(None);
        }
        // What a live process has planted must not be taken for the user's.
        if self.has_processes() {
            self.check(None, findings);
        }
        self.renew(request, first, &[], findings)
    }

    /// Resolves `request` again, whose policy has just been given the `granted` paths, and has the
    /// sandbox follow. Returns a path that it cannot follow.
    pub fn renew(
        &mut self,
        request: &Request,
        first: &Job,
        granted: &[(PathBuf, Access)],
        findings: &mut Vec<Finding>,
    ) -> Result<Option<PathBuf>, Error> {
        self.needs_renewal = true;
        let processes = match granted.iter().any(|(_, access)| *access == Access::Write) {
            _ if !self.has_processes() => Processes::None,
            true => Processes::LiveAndWidened,
            false => Processes::Live,
        };
        let latest = self.job.clone();
        let git_as_in = (processes == Processes::Live).then_some(&*latest);
        let resolve = || resolve_and_prepare(request, Options { git_as_in, ..options(first) });
        let mut job = resolve()?;
        self.is_provisional = git_as_in.is_some();
        let renewed = self.before.renew(&mut job, processes, resolve);
        if !self.has_processes() {
            self.before.pause();
        }
        renewed?;
        let job = Arc::new(job);
        let renewal = Renewal { job: &job, git_configs: &self.before.git_configs.clone(), granted };
        for follower in lock(&self.sandbox.followers).iter() {
            match follower.follow(&renewal)? {
                Followed::Wholly => {}
                Followed::Except(paths) => self.before.check_instead_of_protecting(&job, &paths),
                Followed::NeedsNewSandbox(path) => return Ok(Some(path)),
            }
        }
        let news = job.notices.iter().filter(|notice| !self.job.notices.contains(notice));
        findings.extend(news.cloned().map(Finding::Notice));
        if self.changes.is_none() && self.has_run_command {
            self.changes = InputWatch::new();
        }
        self.changes = self.changes.take().and_then(|changes| changes.watch(&job));
        self.variables = Arc::new(self.sandbox.variables_for(&job));
        (self.job, self.needs_renewal) = (job, false);
        Ok(None)
    }

    /// Call this just before a command starts.
    pub fn add_tree(&mut self, findings: &mut Vec<Finding>) {
        if !self.has_processes() {
            findings.extend(self.before.resume(&self.job));
            self.needs_check = false;
        }
        self.trees += 1;
        self.has_run_command = true;
        self.unchecked_since.get_or_insert_with(Instant::now);
        self.sandbox.wake();
    }

    /// Call this when a command has ended, or the last of what it left.
    pub fn after(
        &mut self,
        command: Option<&Finished<'_>>,
        is_tree_gone: bool,
        findings: &mut Vec<Finding>,
    ) {
        self.poll_changes();
        if self.needs_check {
            self.check(command, findings);
        } else if self.before.check_unwatched(&self.job, self.unchecked_time(), findings) {
            self.unchecked_since = Some(Instant::now());
        }
        findings
            .extend(command.into_iter().flat_map(|it| self.before.explain_failure(&self.job, it)));
        self.trees -= usize::from(is_tree_gone);
        if !self.has_processes() {
            self.needs_renewal |= self.is_provisional;
            self.unchecked_since = None;
            self.before.pause();
        }
    }

    /// Makes the last check, and frees the sandbox, which must have ended.
    pub fn close(mut self, findings: &mut Vec<Finding>) {
        if self.has_processes() {
            self.check(None, findings);
        }
        self.sandbox.release();
    }

    fn poll_changes(&mut self) {
        let has_changed = self.changes.as_mut().is_none_or(InputWatch::take);
        self.needs_renewal |= has_changed;
        self.needs_check |= has_changed;
    }

    fn unchecked_time(&self) -> Duration {
        self.unchecked_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    fn check(&mut self, command: Option<&Finished<'_>>, findings: &mut Vec<Finding>) {
        let own_time = command.map_or(Duration::ZERO, |command| command.time.elapsed());
        let lasted = self.unchecked_time().max(own_time);
        findings.extend(self.before.check(&self.job, command, lasted));
        (self.needs_check, self.unchecked_since) = (false, Some(Instant::now()));
    }
}

/// Returns the options for each job of a session after its `first`.
pub(super) fn options(first: &Job) -> Options<'_> {
    Options { lifetime: Lifetime::Session(first), ..Options::of_run(first.root_fs) }
}
