//! System V shared memory, semaphores and message queues.

use std::ffi::c_int;

use rustix::io::Errno;

use super::checked;

/// A kind of System V object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Ipc {
    Memory,
    Semaphores,
    Queue,
}

impl Ipc {
    /// Creates an object with the key `IPC_PRIVATE`, and returns its id.
    pub fn create(self, size: u64, flags: c_int) -> Result<c_int, Errno> {
        let key = libc::IPC_PRIVATE;
        // SAFETY: the call is passed no pointer.
        let id = unsafe {
            match self {
                Self::Memory => libc::shmget(key, size as usize, flags),
                Self::Semaphores => libc::semget(key, size as c_int, flags),
                Self::Queue => libc::msgget(key, flags),
            }
        };
        checked(id.into()).map(|_| id)
    }

    pub fn remove(self, id: c_int) -> Result<(), Errno> {
        let (remove, none) = (libc::IPC_RMID, std::ptr::null_mut::<u8>());
        // SAFETY: `IPC_RMID` ignores the buffer argument, so it may be null.
        let result = unsafe {
            match self {
                Self::Memory => libc::shmctl(id, remove, none.cast()),
                Self::Semaphores => libc::semctl(id, 0, remove),
                Self::Queue => libc::msgctl(id, remove, none.cast()),
            }
        };
        checked(result.into()).map(drop)
    }
}
