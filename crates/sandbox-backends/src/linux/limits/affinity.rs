//! Confines a command to as many CPUs as its limit, where no cgroup enforces that.

use crate::linux::init::Script;
use crate::sys::affinity;

/// Sets the CPU affinity. Programs size their thread pools by it, so most never need to be stopped.
pub(super) fn set(script: &mut Script, cpus: f64) {
    let (allowed, wanted) = (affinity::allowed(), cpus.ceil() as usize);
    if wanted >= allowed.len() {
        return;
    }
    // Start at a random CPU, so that several sandboxes do not all use the first.
    let first = crate::sys::random() as usize % allowed.len();
    script.step(format!("set the CPU affinity to {wanted} of the CPUs"));
    script.sched_setaffinity(allowed.iter().copied().cycle().skip(first).take(wanted));
}
