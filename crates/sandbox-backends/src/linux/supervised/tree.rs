//! What `/proc` says of the sandbox's processes.

use std::fs;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

/// No real tree is deeper. Ids that are reused during a walk could make it go round.
const MAX_DEPTH: usize = 32_768;

/// The processes beneath the init. It is a subreaper, so none can leave.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tree {
    pub init: i32,
}

impl Tree {
    /// Whether a process or thread is the sandbox's. The init is not.
    pub fn holds(self, id: i32) -> bool {
        let (mut current, mut at_start) = (id, true);
        for _ in 0..MAX_DEPTH {
            match Status::of(current).and_then(|status| status.number("PPid:")) {
                Ok(parent) if parent == self.init => return true,
                Ok(0) => return false,
                Ok(parent) => (current, at_start) = (parent, false),
                Err(_) if at_start => return false,
                // An ancestor has just ended, and its children have a new parent.
                Err(Errno::NOENT | Errno::SRCH) if !self.is_parent(current, id) => {
                    (current, at_start) = (id, true);
                }
                Err(_) => return false,
            }
        }
        false
    }

    /// Its processes, parents first.
    pub fn members(self) -> Vec<i32> {
        crate::linux::limits::members(self.init)
    }

    /// Whether `ancestor` is still named on the way up from `id`, though it cannot be read.
    fn is_parent(self, ancestor: i32, id: i32) -> bool {
        let parent = |id: &i32| Status::of(*id).and_then(|status| status.number("PPid:")).ok();
        std::iter::successors(Some(id), parent).take(MAX_DEPTH).any(|it| it == ancestor)
    }
}

/// A file of `/proc` with a field on each line.
pub(super) struct Status(Vec<u8>);

impl Status {
    pub fn of(thread: i32) -> Result<Self, Errno> {
        Self::read(&format!("/proc/{thread}/status"))
    }

    /// Reads the first lines, which hold all that is asked for.
    pub fn read(path: &str) -> Result<Self, Errno> {
        let file = rustix::fs::open(path, OFlags::CLOEXEC, Mode::empty())?;
        let mut bytes = vec![0; 512];
        let length = rustix::io::read(file, &mut bytes)?;
        bytes.truncate(length);
        Ok(Self(bytes))
    }

    pub fn whole(thread: i32) -> Result<Self, Errno> {
        fs::read(format!("/proc/{thread}/status")).map(Self).map_err(super::errno)
    }

    /// Whether a signal waits that this very thread is sure to take.
    pub fn is_signalled(&self) -> bool {
        let set =
            |name| self.field(name).and_then(|it| u64::from_str_radix(it, 16).ok()).unwrap_or(0);
        let shared = if self.number("Threads:") == Ok(1) { set("ShdPnd:") } else { 0 };
        (set("SigPnd:") | shared) & !set("SigBlk:") != 0
    }

    pub fn number(&self, name: &str) -> Result<i32, Errno> {
        self.field(name).and_then(|text| text.parse().ok()).ok_or(Errno::SRCH)
    }

    pub fn umask(&self) -> Result<u32, Errno> {
        self.field("Umask:").and_then(|text| u32::from_str_radix(text, 8).ok()).ok_or(Errno::SRCH)
    }

    // A process chooses its name, but the kernel escapes a newline in it.
    fn field(&self, name: &str) -> Option<&str> {
        let mut lines = self.0.split(|byte| *byte == b'\n');
        let value = lines.find_map(|line| line.strip_prefix(name.as_bytes()))?;
        str::from_utf8(value).ok().map(str::trim)
    }
}

/// The link to a thread's descriptor.
pub(super) fn descriptor_link(thread: i32, number: i32) -> String {
    format!("/proc/{thread}/fd/{number}")
}

/// A path that leads to what one of the supervisor's own descriptors refers to, and nowhere else.
pub(super) fn path_to(fd: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/thread-self/fd/{}", fd.as_raw_fd()).into()
}
