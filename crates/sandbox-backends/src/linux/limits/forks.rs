//! A limit on processes and threads without a cgroup.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

use crate::linux::init::Script;
use crate::linux::seccomp::{Action, Call, Filter, Handler, Reply};
use crate::sys::process_tree;
use crate::{Denial, DenialKind, Observer};

/// `clone3` does not exist under a filter.
const FORKS: &[libc::c_long] = &[
    libc::SYS_clone,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_fork,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_vfork,
];

/// How long a fork that was let through may take to show in `/proc`.
const IN_FLIGHT: Duration = Duration::from_millis(20);

/// From Linux 5.14 the kernel counts for each user namespace, and the init is in this one too.
pub(super) fn set_rlimit(script: &mut Script, pids: u32) {
    let most = (u64::from(pids) + 1).min(getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX));
    script.step(format!("allow {pids} processes in the user namespace"));
    script.set_process_rlimit(most);
}

pub(super) fn report_in(filter: &mut Filter) {
    FORKS.iter().for_each(|fork| filter.rule(*fork).otherwise = Action::Notify);
    filter.rule(libc::SYS_clone3).otherwise = Action::Errno(libc::ENOSYS);
    filter.restart_in_shells();
}

pub(super) fn install_own_filter(script: &mut Script) {
    script.step("forbid new privileges, so that forks can be counted");
    script.set_no_new_privs();
    let mut filter = Filter::default();
    report_in(&mut filter);
    filter.install(script);
}

/// Lets a fork through while the tree has room for it.
pub(super) struct Gate {
    init: i32,
    limit: u32,
    observer: Observer,
    /// The last count and every fork since. Only when that reaches the limit is the tree walked.
    at_most: u64,
    /// Each thread whose fork may not have happened yet.
    in_flight: HashMap<i32, Instant>,
}

impl Gate {
    pub fn new(init: i32, limit: u32, observer: &Observer) -> Self {
        observer.watching(DenialKind::Pids);
        Self { init, limit, observer: observer.clone(), at_most: 1, in_flight: HashMap::new() }
    }

    fn has_room(&mut self) -> bool {
        let limit = u64::from(self.limit);
        while self.at_most >= limit {
            self.in_flight.retain(|_, since| since.elapsed() < IN_FLIGHT);
            let mut threads = 0;
            process_tree::walk(self.init, |member| threads += member.threads);
            self.at_most = threads + self.in_flight.len() as u64;
            if threads >= limit {
                return false;
            }
            if self.at_most >= limit {
                // Those in flight may have been counted twice. Time tells.
                std::thread::sleep(IN_FLIGHT / 4);
            }
        }
        true
    }
}

impl Handler for Gate {
    fn handle(&mut self, call: &Call) -> Option<Reply> {
        if !FORKS.contains(&call.number) {
            return None;
        }
        self.in_flight.remove(&call.thread);
        if !self.has_room() {
            self.observer.deny(Denial::of_fork(self.limit));
            return Some(Reply::Errno(libc::EAGAIN));
        }
        self.at_most += 1;
        self.in_flight.insert(call.thread, Instant::now());
        None
    }
}
