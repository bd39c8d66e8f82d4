//! The processes beneath an init, as `/proc` lists them. The init adopts orphans, so that is the tree.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::kernel_file::read;

/// The unit of times in `/proc`, on every architecture that has an init.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Member {
    pub pid: i32,
    /// The letter that `ps` shows.
    pub state: u8,
    pub process_group: i32,
    pub resident_pages: u64,
    /// User and system time, without that of its children.
    pub own_cpu_time: Duration,
    pub threads: u64,
    /// Its own, and that of the children which it has reaped.
    pub cpu_time: Duration,
    pub address_space: u64,
    /// The thread that started it, and the size of that one's address space.
    pub parent: (i32, u64),
}

impl Member {
    pub fn of(pid: i32) -> Option<Self> {
        Self::parse(pid, &read(format!("/proc/{pid}/stat")).ok()?)
    }

    fn parse(pid: i32, stat: &str) -> Option<Self> {
        // The name before it is the process's own choice, brackets and all.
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
    pub fn borrows_memory(&self) -> bool {
        let (thread, address_space) = self.parent;
        address_space == self.address_space && Self::of(thread).is_some_and(|it| it.state == b'D')
    }

    pub fn thread_ids(&self) -> Vec<i32> {
        if self.threads <= 1 {
            return vec![self.pid];
        }
        numbered(format!("/proc/{}/task", self.pid)).collect()
    }
}

/// It takes `CONFIG_PROC_CHILDREN`, and a `/proc` that can be read.
pub(crate) fn is_possible() -> bool {
    Path::new("/proc/thread-self/children").exists()
}

/// Visits each process before it looks for that one's children.
pub(crate) fn walk(init: i32, mut visit: impl FnMut(&Member)) {
    let mut seen = HashSet::new();
    let mut pending = vec![Member { pid: init, ..Member::default() }];
    while let Some(parent) = pending.pop() {
        for thread in parent.thread_ids() {
            let pids = match read(format!("/proc/{}/task/{thread}/children", parent.pid)) {
                Ok(list) => list.split(' ').filter_map(|pid| pid.parse().ok()).collect(),
                Err(_) if parent.pid == init => children_by_search(init),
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

/// The ids of the processes beneath an init, parents first.
pub(crate) fn members(init: i32) -> Vec<i32> {
    let mut found = Vec::new();
    walk(init, |member| found.push(member.pid));
    found
}

/// The init is not dumpable, so a `/proc` with `hidepid` hides it even from its own user.
fn children_by_search(init: i32) -> Vec<i32> {
    all().filter(|it| it.parent.0 == init).map(|it| it.pid).collect()
}

/// Every process that `/proc` shows.
pub(crate) fn all() -> impl Iterator<Item = Member> {
    numbered("/proc").filter_map(Member::of)
}

fn numbered(directory: impl AsRef<Path>) -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir(directory).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// Gives what `work` cost this thread. The clock on the wall would count a busy machine too.
pub(crate) fn costed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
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
