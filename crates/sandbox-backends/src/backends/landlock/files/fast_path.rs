//! Picks out the lookups and reads that the kernel will answer as the supervisor would, which are
//! nearly all of them.
//!
//! Nothing here confines: such a call is safe whatever its path turns into. A wrong guess costs the
//! command an error, or the wrong one.

use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use sandbox_policy::Access;

use super::Files;
use super::calls::{Look, Named, Request};
use super::open::How;
use crate::linux::seccomp::Call;
use crate::sys::proc_status::path_to;

const MAX_REMEMBERED: usize = 4096;

impl Files {
    pub(super) fn is_plain(&mut self, call: &Call, request: Request) -> bool {
        let mut buffer = [0; 256];
        match request {
            Request::Look(Named { address: Some(address), .. }, look) if !look.asks_to_write() => {
                let text = call.read_short_c_string(address, &mut buffer);
                text.map(Path::new).is_some_and(|path| {
                    // A script in a private directory may name an interpreter there.
                    let may_be_private = || path.is_relative() || self.access_tree.is_private(path);
                    !(call.number == libc::SYS_execve && may_be_private())
                        && self.kernel_answers(path, look)
                })
            }
            Request::Open { address, flags, .. } if How::new(flags).only_looks() => {
                let text = call.read_short_c_string(address, &mut buffer);
                text.is_some_and(|text| self.kernel_opens(Path::new(text)))
            }
            _ => false,
        }
    }

    /// By the text alone.
    fn kernel_answers(&self, path: &Path, look: Look) -> bool {
        if path.is_relative() {
            let goes_up = path.components().any(|it| it == Component::ParentDir);
            return !goes_up && !self.entered_temporary.get();
        }
        // `realpath` asks of every directory from the root down whether it is a link.
        self.access_tree.plainly_shows(path)
            || matches!(look, Look::ReadLink(_)) && self.access_tree.is_plainly_on_the_way(path)
    }

    fn kernel_opens(&mut self, path: &Path) -> bool {
        if self.plain_paths.contains(path.as_os_str())
            || self.access_tree.is_ruled_loader_cache(path)
        {
            return true;
        }
        if path.is_relative() || !self.access_tree.plainly_shows(path) {
            return false;
        }
        let open = |links| openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), links);
        let written = without_parent_steps(path);
        let real = match open(ResolveFlags::NO_SYMLINKS) {
            Ok(_) | Err(Errno::NOENT) => Some(written.clone()),
            Err(Errno::LOOP) => (open(ResolveFlags::NO_MAGICLINKS).ok())
                .and_then(|file| std::fs::read_link(path_to(file.as_fd())).ok()),
            Err(_) => None,
        };
        let real = real.filter(|real| self.replaced.iter().all(|(replaced, _)| replaced != real));
        let Some(rights) = real.map(|real| self.access_tree.at(&real)).filter(|it| it.kernel_reads)
        else {
            return false;
        };
        if rights.access == Access::Read && self.access_tree.at(&written).access != Access::Write {
            if self.plain_paths.len() == MAX_REMEMBERED {
                self.plain_paths.clear();
            }
            self.plain_paths.insert(path.into());
        }
        true
    }
}

fn without_parent_steps(path: &Path) -> PathBuf {
    let mut plain = PathBuf::with_capacity(path.as_os_str().len());
    for component in path.components() {
        match component {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}
