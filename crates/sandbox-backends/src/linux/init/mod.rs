//! The library's side of the init: starting it, writing its scripts, and receiving its events.

mod channel;
mod process;
mod script;
pub(crate) mod syscalls;
#[allow(dead_code, reason = "the init uses the rest")]
#[path = "../../../init/wire.rs"]
mod wire;

use std::fs::File;
use std::io;

pub(crate) use channel::Init;
pub(crate) use process::{InitProcess, Monitors, Watcher};
pub(crate) use script::{Fd, Kept, Script, Tag};
pub(crate) use syscalls::{At, Pid};

/// The init's executable.
pub(crate) const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/init"));

/// Returns the init's executable as a sealed memfd.
pub(crate) fn image() -> io::Result<File> {
    crate::sys::vfork::sealed_memfd(PROGRAM)
}
