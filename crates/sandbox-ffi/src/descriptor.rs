//! Duplicates the caller's file descriptors. The originals are never closed.

use std::fs::File;
use std::io;

use crate::error::{Result, SANDBOX_ERROR_SETUP, sandbox_error};

/// A file descriptor, or on Windows a HANDLE.
pub type sandbox_fd = isize;

/// Selects the default for a stream: the command's input bytes, if any, or captured output.
pub const SANDBOX_FD_DEFAULT: sandbox_fd = -1;

const NAMES: [&str; 3] = ["stdin_fd", "stdout_fd", "stderr_fd"];

/// # Safety
/// No other thread closes any of `fds` during the call.
pub(crate) unsafe fn duplicate_all(fds: [sandbox_fd; 3]) -> Result<[Option<File>; 3]> {
    let given = || fds.into_iter().enumerate().filter(|(_, fd)| *fd != SANDBOX_FD_DEFAULT);
    // All are checked first, because a duplicate of one could reuse the number of another that is
    // closed.
    if let Some((index, fd)) = given().find(|(_, fd)| !is_open(*fd)) {
        let name = NAMES[index];
        return Err(sandbox_error::argument(format!("{name} is {fd}, which is not open")));
    }
    let mut copies = [None, None, None];
    for (index, fd) in given() {
        // SAFETY: `fd` was open at the check above, and the caller keeps it open.
        copies[index] = Some(unsafe { duplicate(fd) }.map_err(|error| {
            let name = NAMES[index];
            sandbox_error::new(SANDBOX_ERROR_SETUP, format!("cannot copy {name}: {error}"))
        })?);
    }
    Ok(copies)
}

#[cfg(unix)]
fn is_open(fd: sandbox_fd) -> bool {
    // SAFETY: `F_GETFD` takes no pointer, and fails with `EBADF` for a number that is not open.
    fd.try_into().is_ok_and(|fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } >= 0)
}

#[cfg(unix)]
unsafe fn duplicate(fd: sandbox_fd) -> io::Result<File> {
    // SAFETY: the caller guarantees that it stays open while it is borrowed.
    unsafe { std::os::fd::BorrowedFd::borrow_raw(fd as _) }.try_clone_to_owned().map(File::from)
}

/// Negative values are pseudo-handles for the process and its threads. Any other value is checked
/// when it is duplicated.
#[cfg(windows)]
fn is_open(handle: sandbox_fd) -> bool {
    handle > 0
}

#[cfg(windows)]
unsafe fn duplicate(handle: sandbox_fd) -> io::Result<File> {
    // SAFETY: the caller guarantees that it stays open while it is borrowed.
    let handle = unsafe { std::os::windows::io::BorrowedHandle::borrow_raw(handle as _) };
    handle.try_clone_to_owned().map(File::from)
}
