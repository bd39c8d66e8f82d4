//! Recognises the lookups and read-only opens that the kernel would answer as the supervisor does,
//! which is nearly all of them.
//!
//! This does not confine: such a call is safe even if its path changes after the check. A wrong
//! guess only causes an error for the command, or a different error.

use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use sandbox_policy::Access;

use super::calls::{LookupKind, PathArgument};
use super::resolve::Start;
use super::{Files, GitConfigCopies};
use crate::linux::seccomp::Call;
use crate::sys::proc_status::path_to;
use crate::sys::thread::lock;

const MAX_CACHED_PATHS: usize = 4096;

impl Files {
    pub(super) fn can_continue(
        &self,
        call: &Call,
        argument: PathArgument,
        lookup: LookupKind,
    ) -> bool {
        let mut buffer = [0; 256];
        let address = argument.address.filter(|_| !lookup.asks_to_write());
        let pathname = address.and_then(|it| call.read_short_c_string(it, &mut buffer));
        pathname.map(Path::new).is_some_and(|path| {
            let may_restart = matches!(lookup, LookupKind::Execute) && self.may_be_new(path);
            !(may_restart || self.may_be_git_config(path) || self.substitutes.may_name(path))
                && self.kernel_answers(path, lookup)
        })
    }

    /// Returns whether the kernel can open `pathname` for reading.
    pub(super) fn kernel_opens(&self, start: &Start, pathname: &Path, follow: bool) -> bool {
        if start.is_replaced || self.may_be_git_config(pathname) {
            return false;
        }
        let path = start.path.join(pathname);
        // This is how a directory traversal opens its files. No symlink can be on the way.
        if !follow && pathname.file_name() == Some(pathname.as_os_str()) {
            return self.kernel_reads(&path);
        }
        self.kernel_opens_absolute(&path)
    }

    /// `path` has no symlink.
    fn kernel_reads(&self, path: &Path) -> bool {
        !(self.may_be_git_config(path) || self.substitutes.contains(path))
            && self.access_tree.kernel_reads(path)
    }

    fn may_be_git_config(&self, path: &Path) -> bool {
        self.git_config.is_some() && GitConfigCopies::may_name(path)
    }

    /// Returns whether a program may lack a Landlock rule, or name an interpreter that the command
    /// has made.
    fn may_be_new(&self, program: &Path) -> bool {
        program.is_relative() || {
            let rights = self.access_tree.at(&normalize_lexically(program));
            rights.access == Access::Write || rights.access == Access::Read && !rights.kernel_reads
        }
    }

    /// Decides from the path string alone, without accessing the filesystem.
    fn kernel_answers(&self, path: &Path, lookup: LookupKind) -> bool {
        if self.links_to_temporary.load(Relaxed) {
            return false;
        }
        if path.is_relative() {
            let goes_up = path.components().any(|it| it == Component::ParentDir);
            return !goes_up && !self.entered_temporary.load(Relaxed);
        }
        // `realpath` calls `readlink` on every directory from the root down.
        self.access_tree.is_lexically_visible(path)
            || matches!(lookup, LookupKind::ReadLink(_))
                && self.access_tree.is_lexical_ancestor(path)
    }

    fn kernel_opens_absolute(&self, path: &Path) -> bool {
        if lock(&self.cached_paths).contains(path.as_os_str())
            || self.access_tree.is_allowed_loader_cache(path)
        {
            return true;
        }
        if !self.access_tree.is_lexically_visible(path) {
            return false;
        }
        let open = |links| openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), links);
        let lexical = normalize_lexically(path);
        let real = match open(ResolveFlags::NO_SYMLINKS) {
            Ok(_) | Err(Errno::NOENT) => Some(lexical.clone()),
            Err(Errno::LOOP) => (open(ResolveFlags::NO_MAGICLINKS).ok())
                .and_then(|file| std::fs::read_link(path_to(file.as_fd())).ok()),
            Err(_) => None,
        };
        let Some(real) = real.filter(|real| self.kernel_reads(real)) else { return false };
        let rights = self.access_tree.at(&real);
        if rights.kernel_reads
            && rights.access == Access::Read
            && self.access_tree.at(&lexical).access != Access::Write
        {
            let mut cached = lock(&self.cached_paths);
            if cached.len() == MAX_CACHED_PATHS {
                cached.clear();
            }
            cached.insert(path.into());
        }
        true
    }
}

fn normalize_lexically(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::with_capacity(path.as_os_str().len());
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normalized.pop()),
            other => normalized.push(other),
        }
    }
    normalized
}
