//! The handler of all the calls that this backend's filter reports.
//!
//! A call continues only where the kernel's own rules make it safe whatever its pointers and
//! descriptors turn into. Any other is made here, from copies, with the command's own rights.

use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::credentials::Credentials;
use super::files::Files;
use super::ipc::Objects;
use super::process_tree::ProcessTree;
use super::sockets::Sockets;
use super::{Outcome, processes};
use crate::linux::seccomp::{Action, Call, Filter, Handler, Reply, Test};
use crate::sys::thread;

/// Keeps the command within reach of its supervisor.
pub(super) fn watch(filter: &mut Filter) {
    // Should this supervisor go, one of the command's own could let every call continue.
    let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32;
    let installs = Test::equals(0, libc::SECCOMP_SET_MODE_FILTER);
    let listens = Test::masked(1, listener, listener);
    filter.when(libc::SYS_seccomp, [installs, listens], Action::Errno(libc::EBUSY));
    // The memory of a process that is not dumpable cannot be read. This pretends to succeed.
    let hides = [Test::equals(0, libc::PR_SET_DUMPABLE as u32), Test::equals(1, 0)];
    filter.when(libc::SYS_prctl, hides, Action::Errno(0));
    // The supervisor would know nothing of the command's own ruleset, and make what that forbids.
    filter.rule(libc::SYS_landlock_create_ruleset).otherwise = Action::Errno(libc::EOPNOTSUPP);
    filter.restart_in_shells();
}

pub(super) struct Dispatcher {
    /// Until the supervisor's thread has assumed it.
    pub credentials: Option<Credentials>,
    pub tree: ProcessTree,
    pub files: Files,
    pub sockets: Sockets,
    pub objects: Objects,
}

impl Handler for Dispatcher {
    fn handle(&mut self, call: &Call) -> Option<Reply> {
        if self.credentials.is_some_and(|credentials| credentials.assume_in_thread().is_err()) {
            return Some(Reply::Errno(libc::EPERM));
        }
        self.credentials = None;
        let outcome = (self.files.handle(call))
            .or_else(|| self.sockets.handle(call, &self.files))
            .or_else(|| processes::handle(call, self.tree))
            .or_else(|| self.objects.handle(call))?;
        Some(reply(outcome))
    }
}

/// How many terminals the command may have, and how many calls that wait on threads of their own.
/// They hold descriptors, and it must not use up those of the program that runs it.
pub(super) fn most_of_a_kind() -> usize {
    getrlimit(Resource::Nofile).current.map_or(256, |limit| (limit / 12).min(256)) as usize
}

fn reply(outcome: Outcome) -> Reply {
    outcome.unwrap_or_else(|errno| Reply::Errno(errno.raw_os_error()))
}

/// Makes the calls that may block, so that the supervisor's own thread never does.
#[derive(Default)]
pub(super) struct Waiters(Arc<()>);

impl Waiters {
    pub fn run(
        &self,
        call: &Call,
        work: impl FnOnce(&Call) -> Outcome + Send + 'static,
    ) -> Outcome {
        if Arc::strong_count(&self.0) > most_of_a_kind() {
            return Err(Errno::NOBUFS);
        }
        let (call, place) = (call.clone(), self.0.clone());
        let answer = move || {
            call.reply(reply(work(&call)));
            drop(place);
        };
        thread::spawn("sandbox-call", answer).map(|_| Reply::Taken).or(Err(Errno::NOMEM))
    }
}
