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

/// Moves a child that is ready to run off the calling thread's CPU. A scheduler may leave a new
/// process beside its parent, where the two only take turns. It is not kept there, since the other
/// CPUs may be busy.
pub(crate) fn send_elsewhere(child: i32) -> std::io::Result<()> {
    let (child, all) = (Pid::from_raw(child), sched_getaffinity(None).unwrap_or_default());
    let mut others = all;
    others.unset(sched_getcpu().min(CpuSet::MAX_CPU - 1));
    if child.is_some() && others.count() > 0 && sched_setaffinity(child, &others).is_ok() {
        sched_setaffinity(child, &all)?;
    }
    Ok(())
}
