//! Looks at a stage in place of the workspace.
//!
//! A staged job keeps the workspace's paths, since those are what its command and its policy know. Each
//! look at the host goes through the job's [`StageView`]. So rules bind to the stage's files, and the
//! checks after the run act on them.

use std::borrow::Cow;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[cfg(unix)]
use sandbox_fs::Dir;
use sandbox_policy::printable;

use super::{Job, rebase};
use crate::Error;

/// The default shows the workspace itself.
#[derive(Clone, Default)]
pub(crate) struct StageView(Option<Arc<Staged>>);

struct Staged {
    workspace: PathBuf,
    /// The directory in the state directory that holds the stage.
    directory: PathBuf,
    /// A path by which this process reaches the stage's files.
    reachable: PathBuf,
    /// Its path is the workspace's. It is closed before the overlay is dropped.
    #[cfg(unix)]
    root: Dir,
    overlay: Option<Box<dyn Overlay>>,
}

/// A process in whose namespaces an overlay lies over the workspace.
pub(crate) trait Overlay: Send + Sync {
    /// Returns a detached mount of the overlay.
    #[cfg(unix)]
    fn clone_mount(&self) -> Result<std::os::fd::OwnedFd, Error>;

    #[cfg(unix)]
    fn pidfd(&self) -> Result<std::os::fd::BorrowedFd<'_>, Error>;

    /// Writes files in `/proc/PID` for a process whose user namespace is nested in this one's.
    fn write_process_files(&self, pid: i32, files: &[(&str, String)]) -> Result<(), Error>;

    /// Lets the process exit, once no more sandboxes will be started. The view stays usable.
    fn release(&self);
}

#[cfg(unix)]
impl StageView {
    pub fn of_copy(workspace: &Path, directory: &Path, copy: PathBuf) -> std::io::Result<Self> {
        let root = std::os::fd::AsFd::as_fd(&Dir::open(&copy)?).try_clone_to_owned()?;
        Ok(Self::new(workspace, directory, (root, copy), None))
    }

    /// `root` is the top of the mounted overlay, to which no path of this process leads.
    pub fn of_overlay(
        workspace: &Path,
        directory: &Path,
        root: std::os::fd::OwnedFd,
        overlay: Box<dyn Overlay>,
    ) -> Self {
        let reachable = format!("/proc/self/fd/{}/.", std::os::fd::AsRawFd::as_raw_fd(&root));
        Self::new(workspace, directory, (root, reachable.into()), Some(overlay))
    }

    fn new(
        workspace: &Path,
        directory: &Path,
        (root, reachable): (std::os::fd::OwnedFd, PathBuf),
        overlay: Option<Box<dyn Overlay>>,
    ) -> Self {
        let (root, workspace, directory) =
            (Dir::from_fd(root, workspace), workspace.into(), directory.into());
        Self(Some(Arc::new(Staged { workspace, directory, reachable, root, overlay })))
    }

    /// As [`Dir::open`]. The handle has the path that was asked for.
    pub fn open(&self, path: &Path) -> std::io::Result<Dir> {
        match self.split(path) {
            Some((staged, rest)) => staged.root.open_beneath(rest),
            None => Dir::open(path),
        }
    }

    /// Opens the directory that holds `path`, and returns it with the path's last component.
    pub fn open_parent<'a>(&self, path: &'a Path) -> std::io::Result<(Dir, &'a std::ffi::OsStr)> {
        let (parent, name) =
            path.parent().zip(path.file_name()).ok_or(std::io::ErrorKind::InvalidInput)?;
        Ok((self.open(parent)?, name))
    }
}

impl StageView {
    fn split<'a>(&self, path: &'a Path) -> Option<(&Staged, &'a Path)> {
        let staged = self.0.as_deref()?;
        Some((staged, path.strip_prefix(&staged.workspace).ok()?))
    }

    /// The workspace, if there is a stage in its place.
    pub fn workspace(&self) -> Option<&Path> {
        Some(&self.0.as_ref()?.workspace)
    }

    pub fn directory(&self) -> Option<&Path> {
        Some(&self.0.as_ref()?.directory)
    }

    pub fn overlay(&self) -> Option<&dyn Overlay> {
        self.0.as_ref()?.overlay.as_deref()
    }

    pub fn is_copy(&self) -> bool {
        self.0.is_some() && self.overlay().is_none()
    }

    /// Returns whether the stage stands in for `path`.
    pub fn holds(&self, path: &Path) -> bool {
        self.split(path).is_some()
    }

    /// Returns a path by which this process reaches what the command finds at `path`.
    pub fn path<'a>(&self, path: &'a Path) -> Cow<'a, Path> {
        match self.split(path) {
            Some((staged, rest)) if rest.as_os_str().is_empty() => staged.reachable.clone().into(),
            Some((staged, rest)) => staged.reachable.join(rest).into(),
            None => path.into(),
        }
    }

    /// As [`path`](Self::path) for a copy, which any process can reach. An overlay leaves `path` as it is.
    pub fn in_copy<'a>(&self, path: &'a Path) -> Cow<'a, Path> {
        if self.is_copy() { self.path(path) } else { path.into() }
    }

    /// The reverse of [`in_copy`](Self::in_copy).
    pub fn out_of_copy<'a>(&self, path: &'a Path) -> Cow<'a, Path> {
        match self.0.as_ref().filter(|it| self.is_copy() && path.starts_with(&it.reachable)) {
            Some(staged) => rebase(path, &staged.reachable, &staged.workspace).into(),
            None => path.into(),
        }
    }
}

impl PartialEq for StageView {
    fn eq(&self, other: &Self) -> bool {
        self.directory() == other.directory()
    }
}

impl Eq for StageView {}

impl fmt::Debug for StageView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.directory().fmt(f)
    }
}

/// Refuses a job that its stage does not fit, and says what the stage does not cover.
pub(super) fn check(job: &mut Job) -> Result<(), Error> {
    let Some(workspace) = job.stage.workspace() else { return Ok(()) };
    if job.workspace() != Some(workspace) {
        let message = format!(
            "{} stopped being the workspace while its stage was prepared; try again",
            printable(workspace)
        );
        return Err(Error::new(crate::ErrorKind::Setup, message));
    }
    #[cfg(unix)]
    {
        if let Some(cache) = job.cache.as_ref().filter(|it| it.path.starts_with(workspace)) {
            return Err(Error::policy(format!(
                "the cache {} lies in the workspace, which a stage would replace; set XDG_CACHE_HOME to \
                 a directory elsewhere",
                printable(&cache.path)
            )));
        }
        job.notices.extend(job.git.scope.linked.iter().map(|it| {
            format!(
                "git's directory {} lies outside the workspace, so commits are not staged",
                printable(it)
            )
        }));
    }
    Ok(())
}
