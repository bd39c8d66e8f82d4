//! Makes on the host what a layout needs of its own: masks, empty directories and small files.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use sandbox_policy::printable;

use crate::resolve::mount_plan::{Entry, Mount, MountKind, MountPlan};
use crate::resolve::rebase;
use crate::workspace::TemporaryDirectory;
use crate::{Error, Observer};

/// An engine takes milliseconds for each.
const MAX_MOUNTS: usize = 1000;

/// A path for the engine to mount.
#[derive(Clone, Debug)]
pub(super) struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
    pub writable: bool,
}

/// It must outlive the container.
pub(super) struct MountSources {
    pub directory: TemporaryDirectory,
    /// Parents first.
    pub binds: Vec<Bind>,
    /// Each with its text at launch.
    loose_links: Vec<(PathBuf, Option<PathBuf>)>,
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
        let binds = fill(directory.path(), plan).map_err(|error| {
            Error::setup(format!("write in {}", printable(directory.path())), error)
        })?;
        let loose_links =
            super::mounts::unpinned_symlinks(plan).map(|it| (it.clone(), it.read_link().ok()));
        Ok(Self { directory, binds, loose_links: loose_links.collect() })
    }

    /// Once the tree is gone.
    pub fn announce_changed_links(&self, observer: &Observer) {
        for (link, _) in
            self.loose_links.iter().filter(|(link, text)| link.read_link().ok() != *text)
        {
            observer.notice(format!(
                "the link {} led to something protected, and was replaced during the run; look at it \
                 before anything uses it",
                printable(link)
            ));
        }
    }
}

/// Makes the source of each mount that is not the host's in `directory`, and lists all bind mounts.
fn fill(directory: &Path, plan: &MountPlan) -> io::Result<Vec<Bind>> {
    let mut binds = Vec::new();
    for (index, (target, mount)) in plan.mounts.iter().enumerate() {
        let own = directory.join(index.to_string());
        let (source, writable) = match &mount.kind {
            MountKind::Bind { source, writable } => (source.clone(), *writable),
            MountKind::Device { source } => (source.clone(), true),
            // The engine makes these.
            MountKind::Private | MountKind::Proc | MountKind::Devpts => continue,
            MountKind::Empty => (make_with_entries(&own, target, mount).map(|()| own)?, false),
            MountKind::Mask => (make(&own, mount.is_dir, 0).map(|()| own)?, false),
            MountKind::Text(text) => {
                fs::write(&own, text)?;
                (make(&own, false, 0o644).map(|()| own)?, false)
            }
        };
        binds.push(Bind { source, target: target.clone(), writable });
    }
    Ok(binds)
}

fn make_with_entries(source: &Path, target: &Path, mount: &Mount) -> io::Result<()> {
    make(source, true, 0o755)?;
    mount.entries.iter().try_for_each(|(path, entry)| {
        let path = rebase(path, target, source);
        match entry {
            Entry::Symlink(text) => symlink(text, path),
            _ => make(&path, *entry == Entry::Directory, 0o755),
        }
    })
}

/// Makes it if it is not there, and gives it this mode whatever the umask.
pub(super) fn make(path: &Path, is_dir: bool, mode: u32) -> io::Result<()> {
    match if is_dir { fs::create_dir(path) } else { File::create_new(path).map(drop) } {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => fs::set_permissions(path, Permissions::from_mode(mode)),
    }
}
