//! Reads the container's cgroup to detect when a limit was reached. The engine sets the limits.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::OFlags;

use super::handshake::open_inside;
use crate::linux::init::{Fd, Init, OomFiles, Script, Watcher};
use crate::sys::kernel_file::field;
use crate::{Denial, DenialKind, Error, Exit, Job, Observer, Termination};

pub(super) struct CgroupCounters {
    memory_events: Option<File>,
    memory_peak: Option<File>,
    /// The `pids.events` file, and the limit.
    pids_events: Option<(File, u32)>,
    observer: Observer,
}

impl CgroupCounters {
    pub fn open(init: &Init, job: &Job, observer: &Observer) -> Self {
        // The first name is for cgroup v2, and the second for v1.
        let open = |names: [&str; 2]| {
            let path = |name| Path::new("/sys/fs/cgroup").join(name);
            names.into_iter().find_map(|name| open_inside(init, &path(name), OFlags::RDONLY).ok())
        };
        let (memory, pids) = (job.policy().memory(), job.policy().pids());
        let pids_events = pids.and_then(|_| open(["pids.events", "pids/pids.events"])).zip(pids);
        if pids_events.is_some() {
            observer.watching(DenialKind::Pids);
        }
        Self {
            memory_events: memory
                .and_then(|_| open(["memory.events", "memory/memory.oom_control"])),
            memory_peak: memory
                .and_then(|_| open(["memory.peak", "memory/memory.max_usage_in_bytes"])),
            pids_events,
            observer: observer.clone(),
        }
    }

    /// The OOM killer kills one process, so this makes the init kill the rest of the process tree.
    pub fn end_on_oom(&self, init: &Init) -> Result<(), Error> {
        let Some(events) = &self.memory_events else { return Ok(()) };
        let mut script = Script::new();
        script.end_on_oom(OomFiles { counters: Fd::received(0), notifier_and_peak: None }, 0);
        init.run_with(script, &[events.as_fd()])
    }
}

impl Watcher for CgroupCounters {
    fn finish(&mut self, exit: &mut Exit, _survivors: u64) {
        exit.peak_memory = self
            .memory_peak
            .as_ref()
            .and_then(|it| read(it)?.trim().parse().ok())
            .or(exit.peak_memory);
        if let Some((events, limit)) = &self.pids_events
            && let Some(count @ 1..) = count(events, "max")
        {
            self.observer.deny(Denial { count, ..Denial::of_fork(*limit) });
        }
        if self.memory_events.as_ref().and_then(|it| count(it, "oom_kill")) > Some(0) {
            self.observer.end(Termination::OutOfMemory);
        }
    }
}

/// Returns the number on the line that starts with `key`.
fn count(file: &File, key: &str) -> Option<u64> {
    field(&read(file)?, key)
}

fn read(file: &File) -> Option<String> {
    let mut bytes = [0; 512];
    let length = file.read_at(&mut bytes, 0).ok()?;
    Some(String::from_utf8_lossy(&bytes[..length]).into_owned())
}
