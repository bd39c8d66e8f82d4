//! Creates the host files that a mount plan needs as sources: masks, empty directories and
//! generated files.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use sandbox_policy::printable;

use crate::resolve::mount_plan::{Entry, Mount, MountKind, MountPlan};
use crate::resolve::rebase;
use crate::workspace::TemporaryDirectory;
use crate::{Error, Observer};

/// An engine takes milliseconds for each mount.
const MAX_MOUNTS: usize = 1000;

/// A path for the engine to mount.
#[derive(Clone, Debug)]
pub(super) struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
}

/// The sources of a container's bind mounts. They must outlive the container.
pub(super) struct MountSources {
    pub directory: TemporaryDirectory,
    /// The bind mounts, parents first.
    pub binds: Vec<Bind>,
    /// The protected symlinks that cannot be pinned, each with its target at launch.
    unpinned_symlinks: Vec<(PathBuf, Option<PathBuf>)>,
}

impl MountSources {
    pub fn build(plan: &MountPlan) -> Result<Self, Error> {
        if plan.mounts.len() > MAX_MOUNTS {
            return Err(Error::policy(format!(
                "the policy needs {} mounts, and a container gets at most {MAX_MOUNTS}; deny whole \
                 directories in place of their files",
                plan.mounts.len()
            )));
        }
        let directory = TemporaryDirectory::new()?;
        let binds = create_sources(directory.path(), plan).map_err(|error| {
            Error::setup(format!("write in {}", printable(directory.path())), error)
        })?;
        let unpinned_symlinks =
            super::mounts::unpinned_symlinks(plan).map(|it| (it.clone(), it.read_link().ok()));
        Ok(Self { directory, binds, unpinned_symlinks: unpinned_symlinks.collect() })
    }

    /// Warns of each protected symlink that has changed. Call it after the process tree has exited.
    pub fn warn_of_changed_symlinks(&self, observer: &Observer) {
        for (link, _) in
            self.unpinned_symlinks.iter().filter(|(link, text)| link.read_link().ok() != *text)
        {
            observer.notice(format!(
                "the symlink {} led to something protected, and was replaced during the run; look at it \
                 before anything uses it",
                printable(link)
            ));
        }
    }
}

/// Makes the source of each mount that is not the host's in `directory`, and lists all bind mounts.
fn create_sources(directory: &Path, plan: &MountPlan) -> io::Result<Vec<Bind>> {
    let mut binds = Vec::new();
    for (index, (target, mount)) in plan.mounts.iter().enumerate() {
        let own = directory.join(index.to_string());
        let (source, writable) = match &mount.kind {
            MountKind::Bind { source, writable } => (source.clone(), *writable),
            MountKind::Device { source } => (source.clone(), true),
            // The engine makes these.
            MountKind::Private | MountKind::Proc | MountKind::Devpts => continue,
            MountKind::Empty => (create_with_entries(&own, target, mount).map(|()| own)?, false),
            MountKind::Mask => (create_with_mode(&own, mount.is_dir, 0).map(|()| own)?, false),
            MountKind::Text(text) => {
                fs::write(&own, text)?;
                (create_with_mode(&own, false, 0o644).map(|()| own)?, false)
            }
        };
        binds.push(Bind { source, target: target.clone(), writable });
    }
    Ok(binds)
}

fn create_with_entries(source: &Path, target: &Path, mount: &Mount) -> io::Result<()> {
    create_with_mode(source, true, 0o755)?;
    mount.entries.iter().try_for_each(|(path, entry)| {
        let path = rebase(path, target, source);
        match entry {
            Entry::Symlink(text) => symlink(text, path),
            _ => create_with_mode(&path, *entry == Entry::Directory, 0o755),
        }
    })
}

/// Creates the file or directory if it is missing, and sets `mode` regardless of the umask.
pub(super) fn create_with_mode(path: &Path, is_dir: bool, mode: u32) -> io::Result<()> {
    match if is_dir { fs::create_dir(path) } else { File::create_new(path).map(drop) } {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => fs::set_permissions(path, Permissions::from_mode(mode)),
    }
}
