//! Lists an init's descendants from `/proc`. The init is a subreaper, so orphans are included.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::kernel_file::read;

/// The unit of CPU times in `/proc`, on every architecture that the init supports.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Member {
    pub pid: i32,
    /// The state letter that `ps` shows.
    pub state: u8,
    pub process_group: i32,
    pub resident_pages: u64,
    /// User and system time, without that of its children.
    pub own_cpu_time: Duration,
    pub threads: u64,
    /// The process's own CPU time plus that of the children that it has reaped.
    pub cpu_time: Duration,
    pub address_space: u64,
    /// The id of the parent thread, and the size of the parent's address space.
    pub parent: (i32, u64),
}

impl Member {
    pub fn of(pid: i32) -> Option<Self> {
        Self::parse(pid, &read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(pid: i32, stat: &str) -> Option<Self> {
        // The process chooses its own name, which may contain parentheses, so split at the last
        // one.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.splitn(23, ' ').collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        let time = |fields: std::ops::RangeInclusive<usize>| {
            let ticks = fields.map(number).sum::<Option<u64>>()?;
            Some(TICK * u32::try_from(ticks).unwrap_or(u32::MAX))
        };
        Some(Self {
            pid,
            state: *fields.first()?.as_bytes().first()?,
            threads: number(17)?,
            process_group: fields.get(2)?.parse().ok()?,
            resident_pages: number(21)?,
            own_cpu_time: time(11..=12)?,
            cpu_time: time(11..=14)?,
            address_space: number(20)?,
            parent: (fields.get(1)?.parse().ok()?, 0),
        })
    }

    /// Between a `vfork` and its exec, a child shows its parent's memory as its own.
    pub fn shares_parent_memory(&self) -> bool {
        let (thread, address_space) = self.parent;
        address_space == self.address_space && Self::of(thread).is_some_and(|it| it.state == b'D')
    }

    pub fn thread_ids(&self) -> Vec<i32> {
        if self.threads <= 1 {
            return vec![self.pid];
        }
        numeric_entries(format!("/proc/{}/task", self.pid)).collect()
    }
}

/// Returns whether the tree can be walked, which requires `CONFIG_PROC_CHILDREN` and a readable
/// `/proc`.
pub(crate) fn is_possible() -> bool {
    Path::new("/proc/thread-self/children").exists()
}

/// Visits each descendant of `init`, and lists a process's children only after visiting it.
pub(crate) fn walk(init: i32, mut visit: impl FnMut(&Member)) {
    let mut seen = HashSet::new();
    let mut pending = vec![Member { pid: init, ..Member::default() }];
    while let Some(parent) = pending.pop() {
        for thread in parent.thread_ids() {
            let pids = match read(format!("/proc/{}/task/{thread}/children", parent.pid)) {
                Ok(list) => list.split(' ').filter_map(|pid| pid.parse().ok()).collect(),
                Err(_) if parent.pid == init => scan_for_children(init),
                Err(_) => continue,
            };
            for mut member in
                pids.into_iter().filter(|pid| seen.insert(*pid)).filter_map(Member::of)
            {
                member.parent = (thread, parent.address_space);
                visit(&member);
                pending.push(member);
            }
        }
    }
}

/// Returns the process ids of an init's descendants, with parents before their children.
pub(crate) fn members(init: i32) -> Vec<i32> {
    let mut found = Vec::new();
    walk(init, |member| found.push(member.pid));
    found
}

/// Finds the init's children by scanning `/proc`. The init is not dumpable, so `hidepid` hides it
/// even from its own user.
fn scan_for_children(init: i32) -> Vec<i32> {
    all().filter(|it| it.parent.0 == init).map(|it| it.pid).collect()
}

/// Returns every process that `/proc` shows.
pub(crate) fn all() -> impl Iterator<Item = Member> {
    numeric_entries("/proc").filter_map(Member::of)
}

fn numeric_entries(directory: impl AsRef<Path>) -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir(directory).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// Runs `work`, and also returns the CPU time that it took on this thread. Wall-clock time would
/// include waiting on a busy machine.
pub(crate) fn with_cpu_time<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let before = now();
    (work(), now().saturating_sub(before))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_the_fields_after_it() {
        let stat = "7 (x) Z 0 0) S 1 7 7 0 -1 0 0 0 0 0 1 2 3 4 20 0 5 0 99 4096 12 0\n";
        let member = Member::parse(7, stat).unwrap();
        assert_eq!((member.state, member.threads, member.address_space), (b'S', 5, 4096));
        assert_eq!(member.cpu_time, Duration::from_millis(100));
    }
}
