//! Creates the host files that a mount plan needs as sources: covers, empty directories and
//! generated files.

#![deny(clippy::disallowed_methods)]

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sandbox_fs::{Dir, Permissions};
use sandbox_policy::printable;

use super::engine::{Engine, Location};
use crate::resolve::mount_plan::{Entry, Mount, MountKind, MountPlan};
use crate::resolve::temporary::{new_protected_run_directory, new_run_directory_in_state};
use crate::workspace::TemporaryDirectory;
use crate::{Error, Job};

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
}

impl MountSources {
    pub fn build(engine: &Engine, job: &Job, plan: &MountPlan) -> Result<Self, Error> {
        if plan.mounts.len() > MAX_MOUNTS {
            return Err(Error::policy(format!(
                "the policy needs {} mounts, and a container gets at most {MAX_MOUNTS}; deny whole \
                 directories in place of their files",
                plan.mounts.len()
            )));
        }
        // The engine opens these files by path, the init among them, so no command may reach them.
        let path = match engine.location {
            // Colima, Lima and Docker Desktop on Linux share the home, and no temporary directory.
            Location::VirtualMachine => new_run_directory_in_state(job),
            _ => new_protected_run_directory(job),
        };
        let directory = TemporaryDirectory::create(&path)?;
        let binds = create_sources(directory.handle(), plan).map_err(|error| {
            Error::setup(format!("write in {}", printable(directory.path())), error)
        })?;
        Ok(Self { directory, binds })
    }
}

/// Makes the source of each mount that is not the host's in `directory`, and lists all bind mounts.
fn create_sources(directory: &Dir, plan: &MountPlan) -> io::Result<Vec<Bind>> {
    let mut binds = Vec::new();
    for (index, (target, mount)) in plan.mounts.iter().enumerate() {
        let name = index.to_string();
        let own = directory.path().join(&name);
        let (source, writable) = match &mount.kind {
            MountKind::Bind { source, writable } => (source.clone(), *writable),
            MountKind::Device { source } => (source.clone(), true),
            // The engine makes these.
            MountKind::Private | MountKind::Proc | MountKind::Devpts => continue,
            MountKind::Empty => {
                add_entries(&directory.create_dir(name, 0o755)?, target, mount)?;
                (own, false)
            }
            MountKind::Cover if mount.is_dir => {
                (directory.create_dir(name, 0).map(|_| own)?, false)
            }
            MountKind::Cover => {
                (directory.create_file(name, Permissions::Exact(0)).map(|_| own)?, false)
            }
            MountKind::Text(text) => {
                directory.create_file(name, Permissions::Exact(0o644))?.write_all(text)?;
                (own, false)
            }
        };
        binds.push(Bind { source, target: target.clone(), writable });
    }
    Ok(binds)
}

fn add_entries(source: &Dir, target: &Path, mount: &Mount) -> io::Result<()> {
    mount.entries.iter().try_for_each(|(path, entry)| {
        let relative = path.strip_prefix(target).map_err(io::Error::other)?;
        let directory = source.open_beneath(relative.parent().unwrap_or(relative))?;
        let name = relative.file_name().unwrap_or_default();
        match entry {
            Entry::Symlink(text) => directory.symlink(text, name),
            Entry::Directory => directory.create_dir(name, 0o755).map(drop),
            _ => directory.create_file(name, Permissions::Exact(0o755)).map(drop),
        }
    })
}
