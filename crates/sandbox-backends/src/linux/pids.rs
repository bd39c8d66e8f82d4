//! Starts a pid namespace's ids at a random number. If every run began at 2, the id in a lock file
//! that an earlier run left would name a live process.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use super::init::Script;
use crate::sys::random;

/// These lie below the kernel's default `pid_max`.
const FIRST: Range<u64> = 1000..32_000;

/// Adds the step for an init in a new pid namespace. The file applies to the namespace of its writer.
/// The caller opens it, since the sandbox's `/proc` is read-only.
pub(crate) fn start_at_random(script: &mut Script) {
    let Ok(file) = File::options().write(true).open("/proc/sys/kernel/ns_last_pid") else { return };
    script.step("start the process ids at a random number");
    let file = script.attach(&Arc::new(file));
    let last = FIRST.start + random() % (FIRST.end - FIRST.start);
    script.write(file, last.to_string().as_bytes());
    script.last_call().tolerate_all();
}
