//! Typed system calls, and parsers of the kernel's files and structures.
//!
//! This is the only module of the crate that may hold `unsafe`, and all that it exports is safe.

#![allow(unsafe_code)]

#[cfg(all(feature = "session", any(target_os = "linux", target_os = "macos")))]
pub(crate) mod daemon;
pub(crate) mod descriptor;
#[cfg(unix)]
pub(crate) mod file_size_limit;
#[cfg(unix)]
pub(crate) mod group_usage;
#[cfg(windows)]
pub(crate) mod job_object;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(all(feature = "session", any(target_os = "linux", target_os = "macos")))]
pub(crate) mod peer;
#[cfg(unix)]
pub(crate) mod session_leader;
pub(crate) mod shebang;
#[cfg(unix)]
pub(crate) mod signals;
pub(crate) mod static_build;
pub(crate) mod thread;

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;

#[cfg(target_os = "linux")]
pub(crate) use linux::*;

/// Returns a random number from the standard library's per-process key, which costs no system call.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(std::process::id())
}

/// Opens the null device for reading and writing.
pub(crate) fn open_null() -> io::Result<File> {
    File::options().read(true).write(true).open(if cfg!(windows) { "NUL" } else { "/dev/null" })
}
