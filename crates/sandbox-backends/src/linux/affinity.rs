//! Which CPUs a process may run on.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::init::{Script, call};

/// Those of the calling thread.
pub(crate) fn allowed() -> Vec<usize> {
    let Ok(set) = sched_getaffinity(None) else { return Vec::new() };
    (0..CpuSet::MAX_CPU).filter(|cpu| set.is_set(*cpu)).take(set.count() as usize).collect()
}

/// Adds the call that keeps the script's process to these.
pub(crate) fn keep_to<'a>(script: &mut Script, cpus: impl IntoIterator<Item = &'a usize>) {
    let mut mask = [0_u8; CpuSet::MAX_CPU / 8];
    cpus.into_iter().for_each(|cpu| mask[cpu / 8] |= 1 << (cpu % 8));
    let set = script.bytes(&mask);
    call!(script, SYS_sched_setaffinity, 0, mask.len(), set);
}

/// Keeps a child off the calling thread's CPU, and gives the CPUs that it had. A scheduler may leave
/// a new process beside its parent, where the two only take turns.
pub(crate) fn send_elsewhere(child: i32) -> Option<Vec<usize>> {
    let (all, here) = (Some(allowed()).filter(|all| all.len() > 1)?, sched_getcpu());
    let mut others = CpuSet::new();
    all.iter().filter(|cpu| **cpu != here).for_each(|cpu| others.set(*cpu));
    sched_setaffinity(Some(Pid::from_raw(child)?), &others).ok().and(Some(all))
}
