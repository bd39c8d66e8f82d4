//! `--audit`: observes the system calls that take a path or a socket address, and records those
//! that the sandbox denies.
//!
//! The audit enforces nothing. Each call continues unchanged to the other handlers and the kernel,
//! so a command that changes an argument after it was read can falsify the report, but gains no
//! access.

mod attempt;
mod calls;
#[cfg(feature = "learn")]
mod record;
mod root_view;
mod routine;
mod sockets;

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::init::Monitors;
use super::seccomp::{Call, Filter, Handler, Mailbox, Reply};
use crate::contract::{Followed, Follower, Renewal};
use crate::sys::proc_status::absolute_for;
use crate::{DenialKind, Error, Job, Launch, Observer};
use calls::{Attempt, Intent};
use root_view::RootView;
pub(crate) use root_view::{Root, SupervisorRules};
use sockets::Sockets;

/// Makes `filter` notify the supervisor of the audited calls. Call this last: it keeps every denial
/// that the filter already has.
pub(crate) fn watch_calls(filter: &mut Filter, job: &Job) {
    if job.policy().audit() {
        calls::watch(filter);
        filter.restart_in_shells();
    }
}

/// Adds the handler for the calls of [`watch_calls`], ahead of all others.
pub(crate) fn add_monitors(monitors: &mut Monitors, launch: &Launch<'_>, root: Root) {
    if launch.job.policy().audit() {
        let auditor = Auditor {
            sockets: Sockets::new(launch.job, &root),
            view: RootView::new(launch.job.clone(), root),
            new_job: Mailbox::default(),
            job: launch.job.clone(),
            #[cfg(feature = "learn")]
            recorder: launch.recorder.cloned(),
            observer: launch.observer.clone(),
            started: false,
            seen: false,
            missed: 0,
        };
        if launch.session.is_some() {
            auditor.state_what_is_observed();
            monitors.followers.push(Box::new(auditor.new_job.clone()));
        }
        monitors.handlers.insert(0, Box::new(auditor));
    }
}

impl Follower for Mailbox<Arc<Job>> {
    fn follow(&self, renewal: &Renewal<'_>) -> Result<Followed, Error> {
        self.put(renewal.job.clone());
        Ok(Followed::Wholly)
    }
}

struct Auditor {
    job: Arc<Job>,
    #[cfg(feature = "learn")]
    recorder: Option<Arc<dyn crate::contract::Recorder>>,
    observer: Observer,
    view: RootView,
    new_job: Mailbox<Arc<Job>>,
    sockets: Sockets,
    started: bool,
    seen: bool,
    /// The number of calls whose process could not be inspected.
    missed: u64,
}

impl Handler for Auditor {
    fn handle(&mut self, call: &Call) -> Option<Reply> {
        if let Some(job) = self.new_job.take() {
            (self.view.job, self.job) = (job.clone(), job);
        }
        match self.observe(call) {
            Ok(()) => self.seen = true,
            // Until its first exec the command is a copy of the init, which cannot be inspected.
            Err(_) if !self.started && call.number == libc::SYS_execve => return None,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => self.missed += 1,
            // Either an argument is invalid, and the kernel rejects it too, or the thread has
            // exited.
            Err(_) => {}
        }
        self.started |= call.number != libc::SYS_execve;
        None
    }
}

impl Auditor {
    fn state_what_is_observed(&self) {
        let kinds = [DenialKind::Read, DenialKind::Write, DenialKind::UnixSocket];
        let network = self.sockets.watches_network().then_some(DenialKind::Network);
        kinds.into_iter().chain(network).for_each(|kind| self.observer.watching(kind));
    }

    fn observe(&mut self, call: &Call) -> io::Result<()> {
        self.view.open_root(call)?;
        for attempt in calls::attempts(call)? {
            match attempt {
                Attempt::Path { directory, path, intent, follow } => {
                    self.observe_path(
                        call,
                        &absolute_for(call.thread, directory, path)?,
                        intent,
                        follow,
                    );
                }
                Attempt::Address { address, binds } => {
                    if let Some(denial) = self.sockets.check_address(call, address, binds) {
                        self.observer.deny(denial);
                    }
                }
            }
        }
        Ok(())
    }

    fn observe_path(&mut self, call: &Call, path: &Path, intent: Intent, follow: bool) {
        if intent == Intent::Bind {
            self.sockets.note_bind();
        }
        if self.check_path(call, path, intent, follow) || intent != Intent::Execute {
            return;
        }
        // The kernel opens a script's interpreter itself, so no system call shows that access.
        let interpreter = self.view.interpreter(path);
        if let Some(Ok(path)) = interpreter.map(|it| absolute_for(call.thread, libc::AT_FDCWD, it))
        {
            self.check_path(call, &path, intent, true);
        }
    }

    /// Records the access, and returns whether it is denied.
    fn check_path(&self, call: &Call, path: &Path, intent: Intent, follow: bool) -> bool {
        let narrowest = &*self.job;
        #[cfg(feature = "learn")]
        let narrowest = self.recorder.as_ref().map_or(narrowest, |it| it.confined_job());
        if self.view.is_trivially_allowed(narrowest, path, intent) {
            return false;
        }
        let Some(resolved) = self.view.resolve(path, follow) else { return false };
        let attempt =
            attempt::PathAttempt { job: &self.job, view: &self.view, resolved: &resolved, intent };
        let denied = match intent {
            Intent::Connect => self.sockets.is_denied(&self.view, &resolved),
            _ => attempt.is_denied(),
        };
        // The data belongs to this thread only if its call is still pending. An interrupted thread
        // will repeat the call.
        if denied && call.is_pending() {
            let summary = attempt.summary();
            self.observer.deny(if self.observer.adds_detail(&summary) {
                attempt.denial()
            } else {
                summary
            });
        }
        #[cfg(feature = "learn")]
        if let Some(recorder) = self.recorder.as_deref().filter(|_| !denied) {
            let resolved = &record::with_hidden_symlink(recorder, path, follow, resolved.clone());
            record::record(recorder, &attempt::PathAttempt { resolved, ..attempt });
        }
        denied
    }
}

impl Drop for Auditor {
    fn drop(&mut self) {
        if self.seen {
            self.state_what_is_observed();
        }
        // A session's reapers cannot be inspected either.
        if self.missed > 0 && !self.job.is_session {
            self.observer.notice(format!(
                "the audit missed {} calls of processes that cannot be inspected: they are not \
                 dumpable, or kernel.yama.ptrace_scope is above 1",
                self.missed
            ));
        }
    }
}
