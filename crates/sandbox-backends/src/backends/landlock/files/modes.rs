//! The permissions of the files that the supervisor creates for the command.

use std::cell::Cell;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags, chmod, fstat, lgetxattr};
use rustix::io::Errno;

use super::Files;
use crate::linux::seccomp::Call;
use crate::sys::proc_status::{Status, path_to};

impl Files {
    /// Returns `mode` with the calling thread's umask applied.
    pub fn apply_umask(call: &Call, mode: u32) -> Result<Mode, Errno> {
        Ok(Mode::from_raw_mode(mode & 0o7777 & !status_of(call.thread)?.umask()?))
    }

    /// Returns the mode for a new file in `directory`, and whether it must be set again afterwards.
    pub(super) fn creation_mode(
        &self,
        call: &Call,
        directory: &Path,
        mode: u32,
    ) -> Result<(Mode, bool), Errno> {
        let (whole, masked) = (Mode::from_raw_mode(mode & 0o7777), Self::apply_umask(call, mode)?);
        let needs_chmod = self.would_mask(masked);
        // A default ACL takes the place of every umask. Any ACL is longer than this buffer.
        let has_acl =
            || lgetxattr(directory, "system.posix_acl_default", &mut [0_u8]) == Err(Errno::RANGE);
        let follows_acl = (masked != whole || needs_chmod) && has_acl();
        Ok(if follows_acl { (whole, false) } else { (masked, needs_chmod) })
    }

    /// Returns whether this process's umask would clear bits of `mode`. A thread cannot have its
    /// own umask where `unshare` is forbidden.
    fn would_mask(&self, mode: Mode) -> bool {
        let read = || Status::read("/proc/thread-self/status").and_then(|it| it.umask());
        mode.as_raw_mode() & self.own_umask.get_or_init(|| read().unwrap_or(0o777)) != 0
    }

    /// Sets the permission bits of a newly created file to exactly those of `mode`.
    pub fn set_permissions(file: impl AsFd, mode: Mode) -> Result<(), Errno> {
        let inherited = fstat(&file)?.st_mode & 0o7000;
        chmod(path_to(file.as_fd()), Mode::from_raw_mode(inherited | mode.as_raw_mode() & 0o777))
    }
}

/// Keeps the file open, since a thread that creates one file mostly goes on to create more. Reading
/// it fails once that thread has exited, even if another has its id.
fn status_of(thread: i32) -> Result<Status, Errno> {
    thread_local!(static LAST: Cell<Option<(i32, OwnedFd)>> = const { Cell::new(None) });
    let read = |file: OwnedFd| {
        let status = Status::from_file(file.as_fd())?;
        LAST.set(Some((thread, file)));
        Ok(status)
    };
    let open =
        || rustix::fs::open(format!("/proc/{thread}/status"), OFlags::CLOEXEC, Mode::empty());
    match LAST.take() {
        Some((last, file)) if last == thread => read(file).or_else(|_: Errno| read(open()?)),
        _ => read(open()?),
    }
}
