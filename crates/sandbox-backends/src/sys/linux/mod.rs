//! The calls and files that only Linux has.

pub(crate) mod affinity;
pub(crate) mod counter;
pub(crate) mod enclosure;
pub(crate) mod inode;
pub(crate) mod kernel_file;
pub(crate) mod landlock;
pub(crate) mod lease;
pub(crate) mod loader;
pub(crate) mod memfd;
pub(crate) mod mountinfo;
pub(crate) mod pidfd;
pub(crate) mod proc_net;
pub(crate) mod proc_status;
pub(crate) mod process_tree;
pub(crate) mod seccomp;
pub(crate) mod sockaddr;
pub(crate) mod socket;
pub(crate) mod syscall_numbers;
pub(crate) mod sysv_ipc;
pub(crate) mod unix_diag;
pub(crate) mod vfork;

use std::ffi::c_long;
use std::io;

use rustix::io::Errno;

/// Returns the errno of an I/O error, or `EIO` if it has none.
pub(crate) fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

/// Turns the result of a C library call into the errno that it set.
fn checked(result: c_long) -> Result<c_long, Errno> {
    if result < 0 { Err(errno(io::Error::last_os_error())) } else { Ok(result) }
}
