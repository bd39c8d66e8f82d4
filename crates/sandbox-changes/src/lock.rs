//! The locks between processes: of the store, of a stage, and of a run that has not ended.

use std::fs::File;
use std::io;
use std::time::Duration;

use rustix::fs::{FlockOperation, Mode, OFlags, flock, openat};
use sandbox_fs::Dir;

use crate::objects::open_or_create;

/// An exclusive `flock`.
#[derive(Debug)]
pub(crate) struct Lock(File);

impl Lock {
    /// Waits for the lock of the directory itself, and calls `on_long_wait` after a second of that.
    pub(crate) fn take_directory(
        directory: &Dir,
        on_long_wait: Option<impl FnOnce()>,
    ) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        let file = File::from(openat(directory, ".", flags, Mode::empty())?);
        if let Some(on_long_wait) = on_long_wait {
            for _ in 0..500 {
                if flock(&file, FlockOperation::NonBlockingLockExclusive).is_ok() {
                    return Ok(Self(file));
                }
                std::thread::sleep(Duration::from_millis(2));
            }
            on_long_wait();
        }
        rustix::io::retry_on_intr(|| flock(&file, FlockOperation::LockExclusive))?;
        Ok(Self(file))
    }

    /// Locks a file, which is created if it is absent. Returns `None` if another holds the lock.
    pub(crate) fn try_take(directory: &Dir, name: &str) -> io::Result<Option<Self>> {
        open_or_create(directory, name).and_then(Self::of_file)
    }

    /// Returns whether some process holds the lock of this file.
    pub(crate) fn is_held(directory: &Dir, name: &str) -> bool {
        directory.open_file(name).and_then(Self::of_file).is_ok_and(|lock| lock.is_none())
    }

    fn of_file(file: File) -> io::Result<Option<Self>> {
        match flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(rustix::io::Errno::WOULDBLOCK) => Ok(None),
            locked => Ok(locked.map(|()| Some(Self(file)))?),
        }
    }
}

/// Closing is not enough, since another thread's fork may have the file open for a moment.
impl Drop for Lock {
    fn drop(&mut self) {
        let _ = flock(&self.0, FlockOperation::Unlock);
    }
}
