//! The file system as the command has it, looked at from outside through `/proc/PID/root`.

use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat, StatVfsMountFlags};
use rustix::io::Errno;
use sandbox_policy::Access;

use super::calls::Intent;
use crate::Job;
use crate::linux::seccomp::Call;
use crate::resolve::{FileKind, ResolvedPath};
use crate::sys::shebang::Shebang;

/// How a backend keeps a command from a path.
pub(crate) enum Root {
    /// The command has a tree of mounts that lacks what is denied, or has it read-only.
    Own,
    /// It has the host's tree, and a supervisor that refuses calls.
    Shared(Arc<dyn SupervisorRules>),
}

/// What a supervisor does beyond the job's regions.
pub(crate) trait SupervisorRules: Send + Sync {
    fn access(&self, path: &Path) -> Access;
    /// Whether it says that the path does not exist.
    fn conceals(&self, path: &Path) -> bool;
    /// Where a path in a private directory really is.
    fn private(&self, path: &Path) -> Option<PathBuf>;
}

/// Something that the command can reach.
#[derive(Clone, Copy)]
pub(super) struct Reached {
    pub access: Access,
    /// A device or a pipe, whose use a read-only mount does not restrict.
    pub is_stream: bool,
}

pub(super) struct RootView {
    job: Arc<Job>,
    root: Root,
    /// One serves for the whole tree, since the filter lets no process change its root.
    top: Option<OwnedFd>,
}

impl RootView {
    pub fn new(job: Arc<Job>, root: Root) -> Self {
        Self { job, root, top: None }
    }

    pub fn enter(&mut self, call: &Call) -> io::Result<()> {
        if self.top.is_none() {
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let top = fs::open(format!("/proc/{}/root", call.thread), flags, Mode::empty())?;
            call.is_pending().then_some(()).ok_or(Errno::SRCH)?;
            self.top = Some(top);
        }
        Ok(())
    }

    pub fn conceals(&self, path: &Path) -> bool {
        matches!(&self.root, Root::Shared(supervised) if supervised.conceals(path))
    }

    pub fn has_own_root(&self) -> bool {
        matches!(self.root, Root::Own)
    }

    /// The answer for most calls, at the cost of one lookup: the path's text is granted, and it leads
    /// where it says.
    pub fn is_plainly_allowed(&self, job: &Job, path: &Path, intent: Intent) -> bool {
        // A file that only the host has there was looked for in vain.
        if let Root::Shared(supervised) = &self.root
            && let Some(private) = supervised.private(path)
        {
            let creates = matches!(
                intent,
                Intent::Open { create: true, .. } | Intent::Create | Intent::Bind | Intent::Replace
            );
            let has_directory = || private.parent().is_some_and(Path::exists);
            if private.exists() || !path.exists() || creates && has_directory() {
                return true;
            }
        }
        let needed = match intent {
            Intent::Remove | Intent::Replace | Intent::Connect => return false,
            Intent::Look | Intent::Enter | Intent::Execute => Access::Read,
            Intent::Ask { write: false } | Intent::Open { write: false, create: false } => {
                Access::Read
            }
            _ => Access::Write,
        };
        !path.components().any(|it| it == Component::ParentDir)
            && job.enforced_access(path) >= needed
            && matches!(self.open(path, OFlags::PATH), Ok(_) | Err(Errno::NOENT))
    }

    /// Where `path` leads, going on in the host's tree where the command's ends. What a process has
    /// under `/proc` is its own, and gives `None`.
    pub fn follow(&self, path: &Path, follow_last: bool) -> Option<ResolvedPath> {
        let mut opaque = false;
        let way = ResolvedPath::find(path, follow_last, |path| {
            opaque |= path.parent() == Some(Path::new("/proc")) && !path.ends_with("sys");
            if opaque { (FileKind::Absent, false) } else { self.look(path) }
        });
        (!opaque).then_some(way)
    }

    /// What the command finds at `path`, a link at its end not followed.
    pub fn reach(&self, path: &Path) -> Option<Reached> {
        let opened = self.open(path, OFlags::PATH | OFlags::NOFOLLOW).ok()?;
        let found = fs::fstat(&opened).ok()?;
        let access = match &self.root {
            Root::Own if self.is_mask(path, &found) => Access::None,
            Root::Own if fs::fstatvfs(&opened).ok()?.f_flag.contains(StatVfsMountFlags::RDONLY) => {
                Access::Read
            }
            Root::Own => Access::Write,
            Root::Shared(supervised) => supervised.access(path),
        };
        let kind = FileType::from_raw_mode(found.st_mode);
        let is_stream = !matches!(kind, FileType::RegularFile | FileType::Directory);
        Some(Reached { access, is_stream: is_stream && self.has_own_root() })
    }

    /// What the `#!` line of a script names.
    pub fn interpreter(&self, script: &Path) -> Option<PathBuf> {
        let path = self.follow(script, true)?.path;
        let is_file = |found: Stat| FileType::from_raw_mode(found.st_mode) == FileType::RegularFile;
        self.stat(&path).is_ok_and(is_file).then_some(())?;
        // The command may have put a pipe there since, which must not hold this thread.
        let file = self.open(&path, OFlags::NONBLOCK | OFlags::NOCTTY).ok()?;
        Shebang::read(std::fs::File::from(file)).map(|line| line.interpreter)
    }

    pub fn stat(&self, path: &Path) -> Result<Stat, Errno> {
        fs::statat(self.top()?, relative(path), AtFlags::SYMLINK_NOFOLLOW)
    }

    fn look(&self, path: &Path) -> (FileKind, bool) {
        let Some(found) = self.stat(path).ok().filter(|found| !self.is_mask(path, found)) else {
            if !self.has_own_root() || self.job.enforced_access(path) != Access::None {
                return (FileKind::Absent, false);
            }
            let on_host = FileKind::at(&self.job.host_path_of(path));
            let hidden = on_host != FileKind::Absent;
            return (on_host, hidden);
        };
        let entry = match FileType::from_raw_mode(found.st_mode) {
            FileType::Directory => FileKind::Directory,
            FileType::Symlink => (self.top())
                .and_then(|top| fs::readlinkat(top, relative(path), Vec::new()))
                .map_or(FileKind::Absent, |it| {
                    FileKind::Symlink(OsString::from_vec(it.into()).into())
                }),
            _ => FileKind::File,
        };
        (entry, false)
    }

    /// A mask has no permissions, and stands where the policy ends all access.
    fn is_mask(&self, path: &Path, found: &Stat) -> bool {
        let read_only =
            |opened| Ok(fs::fstatvfs(opened)?.f_flag.contains(StatVfsMountFlags::RDONLY));
        self.has_own_root()
            && found.st_mode & 0o777 == 0
            && self.job.enforced_access(path) == Access::None
            && self.open(path, OFlags::PATH).and_then(read_only) == Ok(true)
    }

    fn open(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        fs::openat2(self.top()?, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve)
    }

    fn top(&self) -> Result<&OwnedFd, Errno> {
        self.top.as_ref().ok_or(Errno::BADF)
    }
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
