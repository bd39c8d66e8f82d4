//! Dispatches the system calls that this backend's seccomp filter sends to the supervisor.
//!
//! A call is allowed to continue only if the kernel's own checks make it safe, even if the command
//! changes its memory or file descriptors afterwards. The supervisor performs any other call
//! itself, on copies of the arguments and with the command's credentials.

use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::credentials::Credentials;
use super::files::SharedFiles;
use super::ipc::IpcObjects;
use super::process_tree::ProcessTree;
use super::sockets::Sockets;
use super::{Outcome, processes};
use crate::linux::seccomp::{Action, Call, Filter, Handler, Reply, Test};
use crate::sys::seccomp::supports_killable_wait;
use crate::sys::thread;

/// Adds the rules that stop the command from evading its supervisor.
pub(super) fn add_filter_rules(filter: &mut Filter) {
    // If this supervisor exited, a listener that the command installed could allow every call.
    let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32;
    let installs = Test::equals(0, libc::SECCOMP_SET_MODE_FILTER);
    let listens = Test::masked(1, listener, listener);
    filter.when(libc::SYS_seccomp, [installs, listens], Action::Errno(libc::EBUSY));
    // The supervisor cannot read the memory of a non-dumpable process, so this fakes success.
    let has_hidden_path = [Test::equals(0, libc::PR_SET_DUMPABLE as u32), Test::equals(1, 0)];
    filter.when(libc::SYS_prctl, has_hidden_path, Action::Errno(0));
    // The supervisor would not know of the command's own ruleset, and would perform calls that it
    // forbids.
    filter.rule(libc::SYS_landlock_create_ruleset).otherwise = Action::Errno(libc::EOPNOTSUPP);
    filter.restart_in_shells();
}

pub(super) struct Dispatcher {
    /// This is `Some` until the supervisor's thread has dropped to these credentials.
    pub credentials: Option<Credentials>,
    pub tree: ProcessTree,
    pub files: SharedFiles,
    pub sockets: Sockets,
    pub ipc_objects: IpcObjects,
}

impl Handler for Dispatcher {
    fn handle(&mut self, call: &Call) -> Option<Reply> {
        if self.credentials.is_some_and(|credentials| credentials.apply_to_thread().is_err()) {
            return Some(Reply::Errno(libc::EPERM));
        }
        self.credentials = None;
        let outcome = (self.files.answer(call))
            .or_else(|| self.sockets.handle(call, &self.files.read()))
            .or_else(|| processes::handle(call, self.tree))
            .or_else(|| self.ipc_objects.handle(call))?;
        Some(reply(outcome))
    }

    fn concurrent_part(&self) -> Option<Box<dyn Handler>> {
        // A worker gets its credentials from the thread that starts it. Where `open` must reply before
        // the supervisor closes the file, only a single thread keeps the next call waiting for that.
        (self.credentials.is_none() && supports_killable_wait())
            .then(|| Box::new(self.files.clone()) as _)
    }
}

impl Handler for SharedFiles {
    fn handle(&mut self, call: &Call) -> Option<Reply> {
        self.answer(call).map(reply)
    }
}

/// Returns the limit on the command's PTYs, and separately on its blocking calls. Both hold file
/// descriptors in the calling program, which the command must not be able to exhaust.
pub(super) fn per_resource_limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(256, |limit| (limit / 12).min(256)) as usize
}

fn reply(outcome: Outcome) -> Reply {
    outcome.unwrap_or_else(|errno| Reply::Errno(errno.raw_os_error()))
}

/// Runs each call that may block on its own thread, so that the supervisor never blocks.
#[derive(Default)]
pub(super) struct BlockingCalls(Arc<()>);

impl BlockingCalls {
    pub fn run(
        &self,
        call: &Call,
        work: impl FnOnce(&Call) -> Outcome + Send + 'static,
    ) -> Outcome {
        if Arc::strong_count(&self.0) > per_resource_limit() {
            return Err(Errno::NOBUFS);
        }
        let (call, slot) = (call.clone(), self.0.clone());
        let answer = move || {
            call.reply(reply(work(&call)));
            call.charge_cpu_time(Duration::ZERO);
            drop(slot);
        };
        thread::spawn("sandbox-call", answer).map(|_| Reply::Taken).or(Err(Errno::NOMEM))
    }
}
