//! Pseudo-terminals: the command can open those that it made, and none of the host's.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, fstat};
use rustix::io::Errno;

use super::Entry;
use super::open::How;
use crate::backends::landlock::Outcome;
use crate::backends::landlock::dispatcher::most_of_a_kind;
use crate::linux::seccomp::Call;

const MULTIPLEXERS: [&str; 2] = ["/dev/ptmx", "/dev/pts/ptmx"];

/// A handle on the node of each. The kernel reuses a number with a new node, and the old one then
/// opens nothing.
#[derive(Default)]
pub(super) struct Ptys(HashMap<PathBuf, OwnedFd>);

impl Ptys {
    /// `None` if `entry` is no terminal of the command's.
    pub fn open(&mut self, call: &Call, entry: &Entry, how: How) -> Option<Outcome> {
        if MULTIPLEXERS.iter().any(|path| entry.path == Path::new(path)) {
            return Some(self.create(entry, how).and_then(|master| how.deliver(call, &master)));
        }
        let node = self.0.get(&entry.path)?;
        Some(how.reopen(node).and_then(|terminal| how.deliver(call, &terminal)))
    }

    pub fn open_again(&self, call: &Call, object: &OwnedFd, how: How) -> Option<Outcome> {
        let identity = |fd: &OwnedFd| fstat(fd).ok().map(|it| (it.st_dev, it.st_ino));
        let node = self.0.values().find(|node| identity(node) == identity(object))?;
        Some(how.reopen(node).and_then(|terminal| how.deliver(call, &terminal)))
    }

    fn create(&mut self, entry: &Entry, how: How) -> Result<OwnedFd, Errno> {
        self.0.retain(|_, node| fstat(node).is_ok_and(|it| it.st_nlink > 0));
        if self.0.len() >= most_of_a_kind() {
            return Err(Errno::NOSPC);
        }
        let master = how.reopen(&entry.handle()?)?;
        let path = rustix::pty::ptsname(&master, Vec::new())?;
        let node = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        self.0.insert(path.to_string_lossy().into_owned().into(), node);
        Ok(master)
    }
}
