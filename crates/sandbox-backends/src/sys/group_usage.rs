//! The current resource usage of the processes in one process group.

use std::time::Duration;

pub(crate) const IS_POSSIBLE: bool = cfg!(any(target_os = "linux", target_os = "macos"));

pub(crate) struct Member {
    pub pid: i32,
    pub threads: u64,
    pub resident_bytes: u64,
    pub cpu_time: Duration,
}

#[cfg(target_os = "linux")]
pub(crate) fn members(group: i32) -> Vec<Member> {
    let members = super::process_tree::all().filter(|it| it.process_group == group);
    let usage = |it: super::process_tree::Member| Member {
        pid: it.pid,
        threads: it.threads,
        resident_bytes: it.resident_pages * rustix::param::page_size() as u64,
        cpu_time: it.own_cpu_time,
    };
    members.map(usage).collect()
}

/// This has been compiled and linted, and never run.
#[cfg(target_os = "macos")]
pub(crate) fn members(group: i32) -> Vec<Member> {
    /// This exceeds the system's limit on processes per user.
    const MAX_PROCESSES: usize = 16_384;
    unsafe extern "C" {
        /// Writes the length of a tick in nanoseconds, as a numerator and a denominator.
        fn mach_timebase_info(fraction: *mut [u32; 2]) -> i32;
    }
    let (mut pids, mut tick) = (vec![0_i32; MAX_PROCESSES], [1, 1]);
    // SAFETY: `pids` is writable for the size passed, and `tick` has the layout of the two-field
    // timebase structure.
    unsafe {
        libc::proc_listpgrppids(group, pids.as_mut_ptr().cast(), size_of_val(&*pids) as i32);
        mach_timebase_info(&mut tick);
    }
    let member = |pid: i32| {
        let size = size_of::<libc::proc_taskinfo>() as i32;
        // SAFETY: all zeros is a valid structure of integers, and it is writable for `size`.
        let (written, task) = unsafe {
            let mut task: libc::proc_taskinfo = std::mem::zeroed();
            (libc::proc_pidinfo(pid, libc::PROC_PIDTASKINFO, 0, (&raw mut task).cast(), size), task)
        };
        let ticks = task.pti_total_user + task.pti_total_system;
        (written == size).then(|| Member {
            pid,
            threads: task.pti_threadnum.unsigned_abs().into(),
            resident_bytes: task.pti_resident_size,
            cpu_time: Duration::from_nanos(ticks) * tick[0] / tick[1].max(1),
        })
    };
    pids.into_iter().take_while(|pid| *pid != 0).filter_map(member).collect()
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub(crate) fn members(_group: i32) -> Vec<Member> {
    Vec::new()
}
