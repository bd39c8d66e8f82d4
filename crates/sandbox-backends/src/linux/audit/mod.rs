//! Watches the calls that name a path or a socket, and says which of them the sandbox denies.
//!
//! It only looks. Each call goes on to the other handlers and to the kernel as it was made, so a
//! command that changes an argument after it was read can mislead the report, and gains nothing.

mod attempt;
mod calls;
#[cfg(feature = "learn")]
mod record;
mod root_view;
mod routine;
mod sockets;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::init::Monitors;
use super::seccomp::{Call, Filter, Handler, Reply};
use crate::{DenialKind, Job, Launch, Observer};
use calls::{Attempt, Intent};
use root_view::RootView;
pub(crate) use root_view::{Root, SupervisorRules};
use sockets::Sockets;

/// Has `filter` report the calls that are watched. Call it last: it leaves every refusal as it is.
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
            job: launch.job.clone(),
            #[cfg(feature = "learn")]
            recorder: launch.recorder.cloned(),
            observer: launch.observer.clone(),
            started: false,
            seen: false,
            missed: 0,
        };
        monitors.handlers.insert(0, Box::new(auditor));
    }
}

struct Auditor {
    job: Arc<Job>,
    #[cfg(feature = "learn")]
    recorder: Option<Arc<dyn crate::contract::Recorder>>,
    observer: Observer,
    view: RootView,
    sockets: Sockets,
    started: bool,
    seen: bool,
    /// Calls whose process could not be looked into.
    missed: u64,
}

impl Handler for Auditor {
    fn handle(&mut self, call: &Call) -> Option<Reply> {
        match self.observe(call) {
            Ok(()) => self.seen = true,
            // Until its first exec the command is a copy of the init, which cannot be inspected.
            Err(_) if !self.started && call.number == libc::SYS_execve => return None,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => self.missed += 1,
            // A bad argument, which the kernel refuses too, or a thread that is gone.
            Err(_) => {}
        }
        self.started |= call.number != libc::SYS_execve;
        None
    }
}

impl Auditor {
    fn observe(&mut self, call: &Call) -> io::Result<()> {
        self.view.enter(call)?;
        for attempt in calls::attempts(call)? {
            match attempt {
                Attempt::Path { directory, path, intent, follow } => {
                    self.path(call, &absolute(call, directory, path)?, intent, follow);
                }
                Attempt::Address { address, binds } => {
                    if let Some(denial) = self.sockets.judge(call, address, binds) {
                        self.observer.deny(denial);
                    }
                }
            }
        }
        Ok(())
    }

    fn path(&mut self, call: &Call, path: &Path, intent: Intent, follow: bool) {
        if intent == Intent::Bind {
            self.sockets.note_bind();
        }
        if self.judge(call, path, intent, follow) || intent != Intent::Execute {
            return;
        }
        // The kernel opens a script's interpreter with no call of the command's.
        let interpreter = self.view.interpreter(path);
        if let Some(Ok(path)) = interpreter.map(|it| absolute(call, libc::AT_FDCWD, it)) {
            self.judge(call, &path, intent, true);
        }
    }

    /// Says whether it is denied.
    fn judge(&self, call: &Call, path: &Path, intent: Intent, follow: bool) -> bool {
        let narrowest = &*self.job;
        #[cfg(feature = "learn")]
        let narrowest = self.recorder.as_ref().map_or(narrowest, |it| it.confined_job());
        if self.view.is_plainly_allowed(narrowest, path, intent) {
            return false;
        }
        let Some(way) = self.view.follow(path, follow) else { return false };
        let case = attempt::Case { job: &self.job, view: &self.view, way: &way, intent };
        let denied = match intent {
            Intent::Connect => self.sockets.is_denied(&self.view, &way),
            _ => case.is_denied(),
        };
        // What was read is of this thread only if it still waits; if not, it will call again.
        if denied && call.is_pending() {
            let outline = case.outline();
            self.observer.deny(if self.observer.adds_detail(&outline) {
                case.denial()
            } else {
                outline
            });
        }
        #[cfg(feature = "learn")]
        if let Some(recorder) = self.recorder.as_deref().filter(|_| !denied) {
            let way = &record::with_hidden_link(recorder, path, follow, way.clone());
            record::record(recorder, &attempt::Case { way, ..case });
        }
        denied
    }
}

impl Drop for Auditor {
    fn drop(&mut self) {
        if self.seen {
            let kinds = [DenialKind::Read, DenialKind::Write, DenialKind::UnixSocket];
            kinds.into_iter().for_each(|kind| self.observer.watching(kind));
        }
        if self.seen && self.sockets.watches_network() {
            self.observer.watching(DenialKind::Network);
        }
        if self.missed > 0 {
            self.observer.notice(format!(
                "the audit missed {} calls of processes that cannot be inspected: they are not \
                 dumpable, or kernel.yama.ptrace_scope is above 1",
                self.missed
            ));
        }
    }
}

/// `path` from the root of the calling thread. A relative one starts at the descriptor `directory`.
fn absolute(call: &Call, directory: i32, path: PathBuf) -> io::Result<PathBuf> {
    if path.has_root() {
        return Ok(path);
    }
    let start = std::fs::read_link(match directory {
        libc::AT_FDCWD => format!("/proc/{}/cwd", call.thread),
        _ => format!("/proc/{}/fd/{directory}", call.thread),
    })?;
    // A pipe or a socket has a name that is no path.
    start.has_root().then(|| start.join(path)).ok_or_else(|| io::ErrorKind::NotADirectory.into())
}
