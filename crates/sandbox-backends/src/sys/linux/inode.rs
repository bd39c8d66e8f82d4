//! Reads and sets an inode's metadata as the raw structures that another process asked for.

use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Errno;

use super::checked;

/// Which metadata structure to read.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Description {
    Stat,
    Statx { mask: u32 },
    Statfs,
}

/// Returns the bytes of the structure, as the kernel writes them for the file that `fd` refers to.
pub(crate) fn describe(fd: BorrowedFd<'_>, what: Description) -> Result<Vec<u8>, Errno> {
    let (mut buffer, fd) = ([0_u64; 32], fd.as_raw_fd());
    let (out, empty) = (buffer.as_mut_ptr(), c"".as_ptr());
    // SAFETY: the buffer is as large as the largest of the three, `statx`.
    let (result, size) = unsafe {
        match what {
            Description::Stat => (libc::syscall(libc::SYS_fstat, fd, out), size_of::<libc::stat>()),
            Description::Statx { mask } => {
                (libc::syscall(libc::SYS_statx, fd, empty, libc::AT_EMPTY_PATH, mask, out), 256)
            }
            Description::Statfs => {
                (libc::syscall(libc::SYS_fstatfs, fd, out), size_of::<libc::statfs>())
            }
        }
    };
    checked(result)?;
    Ok(buffer.iter().flat_map(|word| word.to_ne_bytes()).take(size).collect())
}

/// Sets a file's flags from `value`, with `FS_IOC_SETFLAGS` or, if it is longer,
/// `FS_IOC_FSSETXATTR`.
pub(crate) fn set_flags(fd: BorrowedFd<'_>, value: &[u8]) -> Result<(), Errno> {
    let mut padded = [0_u8; 28];
    padded.iter_mut().zip(value).for_each(|(to, from)| *to = *from);
    let request = if value.len() > 4 { SET_EXTENDED_FLAGS } else { SET_FLAGS };
    // SAFETY: neither request reads more than the 28 bytes of `padded`.
    checked(unsafe { libc::syscall(libc::SYS_ioctl, fd.as_raw_fd(), request, padded.as_ptr()) })
        .map(drop)
}

pub(crate) const SET_FLAGS: u32 = 0x4008_6602;
pub(crate) const SET_EXTENDED_FLAGS: u32 = 0x401c_5820;
