//! File leases, which make other processes' `open` calls wait.

use std::fs::File;
use std::os::fd::AsRawFd;

use rustix::io::Errno;

use super::checked;

/// The `libc` crate lacks this constant for most targets.
const F_SETSIG: i32 = 10;

/// Takes a write lease, which lasts until the file is closed. Fails with `EAGAIN` while the file is
/// open anywhere else.
pub(crate) fn take_write_lease(file: &File) -> Result<(), Errno> {
    // SAFETY: each of these commands takes an integer, and `file` is open.
    let fcntl = |command, value: i32| unsafe { libc::fcntl(file.as_raw_fd(), command, value) };
    // A lease makes this process the file's owner, which gets a signal when another opens the file.
    // `SIGIO` would kill it, so the signal is one that is ignored by default, until there is no
    // owner again.
    checked(fcntl(F_SETSIG, libc::SIGURG).into())?;
    checked(fcntl(libc::F_SETLEASE, libc::F_WRLCK).into())?;
    checked(fcntl(libc::F_SETOWN, 0).into()).map(drop)
}
