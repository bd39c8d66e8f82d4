//! Calls on file descriptors that this process has inherited or been given.

use std::fs::File;
use std::io::{self, Write};

/// Duplicates the file descriptor with this number.
#[cfg(unix)]
pub(crate) fn duplicate(number: i32) -> io::Result<File> {
    use std::os::fd::FromRawFd;
    // SAFETY: the call takes no pointer, and fails if the number is not open.
    let copy = nix::errno::Errno::result(unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) })?;
    // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(copy) })
}

/// Like `Write::write_all`, but also works on a file descriptor that its owner has made
/// non-blocking.
pub(crate) fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            #[cfg(unix)]
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                use rustix::event::{PollFd, PollFlags, poll};
                let mut fds = [PollFd::new(file, PollFlags::OUT)];
                rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(unix)]
pub(crate) fn set_window_size(terminal: &File, rows: u16, columns: u16) -> io::Result<()> {
    let size =
        rustix::termios::Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(rustix::termios::tcsetwinsize(terminal, size)?)
}

#[cfg(not(unix))]
pub(crate) fn set_window_size(_: &File, _: u16, _: u16) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
