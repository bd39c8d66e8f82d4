//! CPU affinity: which CPUs a process may run on.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Returns the CPUs that the calling thread may run on.
pub(crate) fn allowed() -> Vec<usize> {
    let Ok(set) = sched_getaffinity(None) else { return Vec::new() };
    (0..CpuSet::MAX_CPU).filter(|cpu| set.is_set(*cpu)).take(set.count() as usize).collect()
}

/// Moves a runnable child off the calling thread's CPU. The scheduler may leave a new process on
/// its parent's CPU, where the two cannot run in parallel. The child's affinity is then restored,
/// since the other CPUs may be busy.
pub(crate) fn move_to_another_cpu(child: i32) -> std::io::Result<()> {
    let (child, all) = (Pid::from_raw(child), sched_getaffinity(None).unwrap_or_default());
    let mut others = all;
    others.unset(sched_getcpu().min(CpuSet::MAX_CPU - 1));
    if child.is_some() && others.count() > 0 && sched_setaffinity(child, &others).is_ok() {
        sched_setaffinity(child, &all)?;
    }
    Ok(())
}
