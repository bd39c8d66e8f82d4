//! The system call numbers that the `libc` crate lacks for some targets.

use std::ffi::c_long;

pub(crate) const FCHMODAT2: c_long = 452;
pub(crate) const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };
