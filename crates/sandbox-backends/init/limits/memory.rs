//! Samples the process tree's memory usage without a cgroup, for the report's peak and for the
//! limit.
//!
//! A sample costs time for each process. So under a limit the init often reads one cheap figure,
//! the number of pages that the whole kernel has allocated, and takes a sample once those could
//! have filled the room that was left.

use super::Verdict;
use super::descendants::{Descendants, Member};
use super::memory_files::MemoryFiles;
use super::pause::Pause;
use crate::file::File;
use crate::sys;
use crate::wire::reason;

const MIN_INTERVAL: u64 = 1_000;
const DEFAULT_INTERVAL: u64 = 100_000;
const MAX_INTERVAL: u64 = 1_000_000;

/// Memory that cannot be dropped and read again from a file, in bytes.
#[derive(Clone, Copy, Default)]
struct Usage {
    /// Anonymous memory, swap and page tables.
    private: u64,
    shared: u64,
    /// The part of `private` that is page tables.
    page_tables: u64,
}

impl Usage {
    /// Reads the RSS. This is cheap, but a page counts in full for each process that maps it.
    fn resident(member: &Member) -> Option<Self> {
        let keys: [&[u8]; 4] = [b"RssAnon:", b"VmSwap:", b"RssShmem:", b"VmPTE:"];
        let [anonymous, swap, shared, page_tables] = read_bytes(member, b"status\0", keys)?;
        Some(Self { private: anonymous + swap + page_tables, shared, page_tables })
    }

    /// Reads the PSS, which divides a page among the processes that map it. The kernel has to visit
    /// every page for this. A process that cannot be inspected counts with its RSS.
    fn proportional(member: &Member) -> Option<Self> {
        let resident = Self::resident(member)?;
        let keys: [&[u8]; 3] = [b"Pss_Anon:", b"SwapPss:", b"Pss_Shmem:"];
        Some(match read_bytes(member, b"smaps_rollup\0", keys) {
            Some([anonymous, swap, shared]) => {
                Self { private: anonymous + swap + resident.page_tables, shared, ..resident }
            }
            // The process may have exited meanwhile.
            None => Self::resident(member)?,
        })
    }

    fn add(&mut self, other: Option<Self>) {
        let other = other.unwrap_or_default();
        self.private += other.private;
        self.shared += other.shared;
    }

    /// A mapped file in memory is also shared memory, so only the larger of those two figures
    /// counts.
    fn total(self, in_files: u64) -> u64 {
        self.private + self.shared.max(in_files)
    }
}

fn read_bytes<const N: usize>(member: &Member, name: &[u8], keys: [&[u8]; N]) -> Option<[u64; N]> {
    let from = |thread| File::of_process(thread, name)?.fields(keys);
    let mut found = from(member.pid);
    // If the main thread has exited, only the other threads show the process's memory.
    if found.is_none() && member.threads > 1 {
        member.for_each_thread(&mut |thread| found = found.or_else(|| from(thread)));
    }
    found.map(|values| values.map(|kib| kib << 10))
}

pub struct Sampler {
    /// `u64::MAX` if the samples only measure the peak.
    limit: u64,
    /// The fastest that the process tree can fill memory, in bytes per microsecond.
    fastest_growth: u64,
    vmstat: Option<File>,
    pub files: MemoryFiles,
    pub peak: u64,
    pub peak_threads: u64,
    /// The usage at the last sample, and what the kernel had allocated just before it.
    last: (u64, u64),
    /// When a sample is due even if nothing was allocated.
    next_sample: u64,
    /// The CPU time that the last sample took.
    cost: u64,
    last_rss_total: u64,
    pause: Pause,
    /// The RSS total when the PSS was last read.
    checked: u64,
    /// The RSS total when it last changed noticeably, and the time of that change.
    steady: (u64, u64),
}

impl Sampler {
    pub const fn new() -> Self {
        Self {
            limit: u64::MAX,
            fastest_growth: 1,
            vmstat: None,
            files: MemoryFiles::new(),
            peak: 0,
            peak_threads: 0,
            last: (0, 0),
            next_sample: super::SHORT_RUN,
            cost: 0,
            last_rss_total: 0,
            pause: Pause::new(),
            checked: 0,
            steady: (0, 0),
        }
    }

    /// Returns 0, or a negated errno if the processes cannot be listed.
    pub fn set_limit(&mut self, [limit, fastest_growth, page_size, ..]: [u64; 5]) -> isize {
        (self.limit, self.fastest_growth, self.files.page_size) =
            (limit, fastest_growth, page_size);
        sys::shorten_time_slice();
        self.vmstat = File::open(sys::CWD, b"/proc/vmstat\0", 0).ok();
        self.last.1 = self.read_kernel_totals().map_or(0, |[allocated, _]| allocated);
        File::open(sys::CWD, b"/proc/thread-self/children\0", 0).err().unwrap_or(0)
    }

    pub fn check(&mut self, descendants: &mut Descendants, now: u64) -> Verdict {
        let totals = self.read_kernel_totals();
        let mut allocated = totals.map(|[total, _]| total.wrapping_sub(self.last.1));
        if now >= self.next_sample || allocated.is_none_or(|bytes| bytes >= self.room() / 2) {
            let before = sys::cpu_time();
            let is_late = allocated.is_some_and(|bytes| bytes > self.room());
            let used = self.measure(descendants, totals.map(|[_, shared]| shared), is_late, now)?;
            if used > self.limit {
                // Killing the tree one level at a time would let the deeper ones grow meanwhile.
                descendants
                    .members
                    .iter()
                    .for_each(|it| _ = sys::kill(it.pid as isize, sys::SIGKILL));
                return Err(reason::MEMORY);
            }
            self.pause.resume(descendants);
            self.last = (used, totals.map_or(0, |[total, _]| total));
            self.cost = sys::cpu_time() - before;
            let longest = MAX_INTERVAL.max(now - self.steady.1);
            self.next_sample = now + (self.cost * 400).max(DEFAULT_INTERVAL).min(longest);
            allocated = None;
        }
        if self.limit == u64::MAX {
            return Ok(self.next_sample - now);
        }
        let to_fill = (self.room() - allocated.unwrap_or(0)) / self.fastest_growth.max(1);
        // Without the kernel's figure every check is a sample, which must not use up a CPU.
        let shortest = if totals.is_some() { MIN_INTERVAL } else { self.cost * 4 };
        Ok(to_fill.min(DEFAULT_INTERVAL).max(shortest.clamp(MIN_INTERVAL, MAX_INTERVAL)))
    }

    /// Takes the last measurement, and returns whether the run went over the limit. The private
    /// directories are as large as the limit, so if they are full, the process that filled them
    /// took the total over it.
    pub fn finish(&mut self) -> bool {
        let in_directories = self.files.in_directories(0);
        self.peak = self.peak.max(in_directories);
        in_directories >= self.limit
    }

    /// Returns how much the usage may grow unseen. The allowance above the limit keeps a process
    /// tree that idles just below it from being sampled without a pause.
    fn room(&self) -> u64 {
        (self.limit - self.last.0).saturating_add(self.limit / 8)
    }

    fn may_be_full(&self) -> bool {
        let allocated = self.read_kernel_totals().map(|[total, _]| total.wrapping_sub(self.last.1));
        allocated.is_some_and(|bytes| bytes > self.limit - self.last.0)
    }

    /// Returns the bytes that the kernel has allocated since it booted, and those that are now in
    /// shared memory.
    fn read_kernel_totals(&self) -> Option<[u64; 2]> {
        let pages = self.vmstat.as_ref()?.fields([b"pgalloc_", b"nr_shmem "])?;
        Some(pages.map(|pages| pages.wrapping_mul(self.files.page_size)))
            .filter(|[total, _]| *total > 0)
    }

    /// Returns the memory usage, or an upper bound that is within the limit. Busy processes leave
    /// the init little CPU time, so they are stopped meanwhile if they may be over the limit, as
    /// when the sample `is_late`.
    fn measure(
        &mut self,
        descendants: &mut Descendants,
        host_shared: Option<u64>,
        is_late: bool,
        now: u64,
    ) -> Verdict {
        let (mut resident, mut largest, mut threads) = (Usage::default(), 0, 0);
        let walked = descendants.walk(&mut |member| {
            if is_late {
                self.pause.stop(member);
            }
            let usage = Usage::resident(member);
            largest = largest.max(usage.map_or(0, |usage| usage.total(0)));
            resident.add(usage);
            threads += member.threads;
        });
        if walked.is_none() && self.limit != u64::MAX {
            return Err(reason::UNMEASURABLE);
        }
        self.peak_threads = self.peak_threads.max(threads);
        let in_files = self.files.measure(descendants, host_shared, resident.private, self.limit);
        let rss_total = resident.total(in_files);
        if rss_total.abs_diff(self.steady.0) > rss_total / 64 {
            self.steady = (rss_total, now);
        }
        let growth =
            rss_total.saturating_sub(core::mem::replace(&mut self.last_rss_total, rss_total));
        // Reading the PSS only for the peak would delay the next sample when it matters most.
        let is_growing = growth > self.limit / 16;
        let new_high = !is_growing
            && rss_total > self.peak
            && rss_total.abs_diff(self.checked) > rss_total / 8;
        let used = if descendants.members.len() <= 1 {
            rss_total
        } else if largest > self.limit {
            largest
        } else if rss_total > self.limit || new_high {
            // A fork raises the RSS too, but allocates next to nothing.
            if rss_total > self.limit && !is_late && is_growing && self.may_be_full() {
                descendants.members.iter().for_each(|member| _ = self.pause.stop(member));
            }
            let mut shares = Usage::default();
            for member in descendants.members.iter().filter(|it| !it.shares_parent_memory()) {
                if shares.total(in_files) <= self.limit {
                    shares.add(Usage::proportional(member));
                }
            }
            shares.total(in_files)
        } else {
            return Ok(rss_total);
        };
        self.checked = rss_total;
        self.peak = self.peak.max(used);
        Ok(used)
    }
}
