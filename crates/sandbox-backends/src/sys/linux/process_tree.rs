//! Lists an init's descendants from `/proc`. The init is a subreaper, so orphans are included.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use super::kernel_file::read;

/// The unit of CPU times in `/proc`, on every architecture that the init supports.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Member {
    pub pid: i32,
    pub process_group: i32,
    pub resident_pages: u64,
    /// User and system time, without that of its children.
    pub own_cpu_time: Duration,
    pub threads: u64,
    pub parent: i32,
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
        let ticks = u32::try_from(number(11)? + number(12)?).unwrap_or(u32::MAX);
        Some(Self {
            pid,
            threads: number(17)?,
            process_group: fields.get(2)?.parse().ok()?,
            resident_pages: number(21)?,
            own_cpu_time: TICK * ticks,
            parent: fields.get(1)?.parse().ok()?,
        })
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
            for member in pids.into_iter().filter(|pid| seen.insert(*pid)).filter_map(Member::of) {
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
    all().filter(|it| it.parent == init).map(|it| it.pid).collect()
}

/// Returns every process that `/proc` shows.
pub(crate) fn all() -> impl Iterator<Item = Member> {
    numeric_entries("/proc").filter_map(Member::of)
}

fn numeric_entries(directory: impl AsRef<Path>) -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir(directory).into_iter().flatten();
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_the_fields_after_it() {
        let stat = "7 (x) Z 0 0) S 1 7 7 0 -1 0 0 0 0 0 1 2 3 4 20 0 5 0 99 4096 12 0\n";
        let member = Member::parse(7, stat).unwrap();
        assert_eq!((member.parent, member.threads, member.resident_pages), (1, 5, 12));
        assert_eq!(member.own_cpu_time, Duration::from_millis(30));
    }
}
