//! `/proc/PID/status` and files of the same form, and the paths of file descriptors in `/proc`.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::{fs, io};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

/// The contents of a `/proc` file that has one field per line.
pub(crate) struct Status(Vec<u8>);

impl Status {
    pub fn of(thread: i32) -> Result<Self, Errno> {
        Self::read(&format!("/proc/{thread}/status"))
    }

    pub fn read(path: &str) -> Result<Self, Errno> {
        Self::from_file(rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty())?.as_fd())
    }

    /// Reads only the first 512 bytes, which hold the ids and the umask, but not the signal sets.
    pub fn from_file(file: BorrowedFd<'_>) -> Result<Self, Errno> {
        let mut bytes = vec![0; 512];
        let length = rustix::io::pread(file, &mut bytes, 0)?;
        bytes.truncate(length);
        Ok(Self(bytes))
    }

    pub fn whole(thread: i32) -> Result<Self, Errno> {
        fs::read(format!("/proc/{thread}/status")).map(Self).map_err(super::errno)
    }

    /// Returns whether a thread that waits for a seccomp reply will handle a signal on its return.
    ///
    /// A signal for the whole process interrupts only the thread that the kernel has chosen. That one
    /// has left its interruptible sleep for a killable one, which shows as the state `D`.
    pub fn is_signalled(&self) -> bool {
        let set = |name| self.signal_set(name);
        let is_chosen = self.number("Threads:") == Ok(1)
            || self.field("State:").is_some_and(|it| it.starts_with('D'));
        let shared = if is_chosen { set("ShdPnd:") } else { 0 };
        (set("SigPnd:") | shared) & !set("SigBlk:") != 0
    }

    pub fn blocks(&self, signal: i32) -> bool {
        self.signal_set("SigBlk:") >> (signal - 1) & 1 != 0
    }

    pub fn number(&self, name: &str) -> Result<i32, Errno> {
        self.field(name).and_then(|text| text.parse().ok()).ok_or(Errno::SRCH)
    }

    pub fn umask(&self) -> Result<u32, Errno> {
        self.field("Umask:").and_then(|text| u32::from_str_radix(text, 8).ok()).ok_or(Errno::SRCH)
    }

    fn signal_set(&self, name: &str) -> u64 {
        self.field(name).and_then(|it| u64::from_str_radix(it, 16).ok()).unwrap_or(0)
    }

    // A process chooses its name, but the kernel escapes a newline in it.
    fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.split(|byte| *byte == b'\n');
        let value = lines.find_map(|line| line.strip_prefix(name.as_bytes()))?;
        str::from_utf8(value).ok().map(str::trim)
    }
}

/// Returns the path of the `/proc` symlink for a thread's file descriptor.
pub(crate) fn descriptor_link(thread: i32, number: i32) -> String {
    format!("/proc/{thread}/fd/{number}")
}

/// Makes a thread's `path` absolute in its own root directory. A relative path starts at its file
/// descriptor `directory`, which may be `AT_FDCWD`.
pub(crate) fn absolute_for(thread: i32, directory: i32, path: PathBuf) -> io::Result<PathBuf> {
    if path.has_root() {
        return Ok(path);
    }
    let start = fs::read_link(match directory {
        libc::AT_FDCWD => format!("/proc/{thread}/cwd"),
        _ => descriptor_link(thread, directory),
    })?;
    // The link of a pipe or a socket is not a path.
    start.has_root().then(|| start.join(path)).ok_or_else(|| io::ErrorKind::NotADirectory.into())
}

/// Returns a `/proc` path that resolves to exactly the file that one of this process's file
/// descriptors refers to.
pub(crate) fn path_to(fd: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/thread-self/fd/{}", fd.as_raw_fd()).into()
}
