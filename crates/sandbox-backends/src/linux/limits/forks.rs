//! Limits the number of processes and threads without a cgroup.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};

use crate::linux::init::{Script, Watcher};
use crate::linux::seccomp::{Action, Call, Filter, Handler, Reply};
use crate::sys::process_tree;
use crate::{Denial, DenialKind, Exit, Observer};

/// `clone3` is not listed, because the filter makes it fail with `ENOSYS`.
const FORKS: &[libc::c_long] = &[
    libc::SYS_clone,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_fork,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_vfork,
];

/// How long an allowed fork may take to appear in `/proc`.
const IN_FLIGHT: Duration = Duration::from_millis(20);

/// Sets `RLIMIT_NPROC`. From Linux 5.14 the kernel counts processes per user namespace. The init is
/// in the same namespace, so the limit is one higher.
pub(super) fn set_rlimit(script: &mut Script, pids: u32) {
    let limit = (u64::from(pids) + 1).min(getrlimit(Resource::Nproc).current.unwrap_or(u64::MAX));
    script.step(format!("allow {pids} processes in the user namespace"));
    script.set_process_rlimit(limit);
}

/// The forks that `RLIMIT_NPROC` fails cannot be observed, so this warns if a sample found the
/// process tree at its limit.
pub(super) struct RlimitWatcher {
    limit: u32,
    observer: Observer,
}

impl RlimitWatcher {
    pub fn new(limit: u32, observer: &Observer) -> Self {
        Self { limit, observer: observer.clone() }
    }
}

impl Watcher for RlimitWatcher {
    fn finish(&mut self, exit: &mut Exit, _survivors: u64) {
        let limit = self.limit;
        if exit.peak_threads >= u64::from(limit) {
            self.observer.warn(format!(
                "the command reached its limit of {limit} processes; --pids raises the limit"
            ));
        }
    }
}

pub(super) fn intercept_forks(filter: &mut Filter) {
    FORKS.iter().for_each(|fork| filter.rule(*fork).otherwise = Action::Notify);
    filter.rule(libc::SYS_clone3).otherwise = Action::Errno(libc::ENOSYS);
    filter.restart_in_shells();
}

pub(super) fn install_own_filter(script: &mut Script) {
    script.step("forbid new privileges, so that forks can be counted");
    script.set_no_new_privs();
    let mut filter = Filter::default();
    intercept_forks(&mut filter);
    filter.install(script);
}

/// A seccomp handler that allows a fork while the process tree is below its limit.
pub(super) struct ForkCounter {
    init: i32,
    limit: u32,
    observer: Observer,
    /// The last count plus every fork since. The process tree is walked only when this reaches the
    /// limit.
    upper_bound: u64,
    /// The threads whose fork was allowed but may not have completed yet.
    in_flight: HashMap<i32, Instant>,
}

impl ForkCounter {
    pub fn new(init: i32, limit: u32, observer: &Observer) -> Self {
        observer.watching(DenialKind::Pids);
        Self { init, limit, observer: observer.clone(), upper_bound: 1, in_flight: HashMap::new() }
    }

    fn has_room(&mut self) -> bool {
        let limit = u64::from(self.limit);
        while self.upper_bound >= limit {
            self.in_flight.retain(|_, since| since.elapsed() < IN_FLIGHT);
            let mut threads = 0;
            process_tree::walk(self.init, |member| threads += member.threads);
            self.upper_bound = threads + self.in_flight.len() as u64;
            if threads >= limit {
                return false;
            }
            if self.upper_bound >= limit {
                // The forks in flight may have been counted twice, so wait and count again.
                std::thread::sleep(IN_FLIGHT / 4);
            }
        }
        true
    }
}

impl Handler for ForkCounter {
    fn handle(&mut self, call: &Call) -> Option<Reply> {
        if !FORKS.contains(&call.number) {
            return None;
        }
        self.in_flight.remove(&call.thread);
        if !self.has_room() {
            self.observer.deny(Denial::of_fork(self.limit));
            return Some(Reply::Errno(libc::EAGAIN));
        }
        self.upper_bound += 1;
        self.in_flight.insert(call.thread, Instant::now());
        None
    }
}
