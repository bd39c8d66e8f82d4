//! Seeds a workspace's own `CARGO_HOME` with the packages in `Cargo.lock` that the host already
//! has, so that a build that works offline outside the sandbox also works offline inside.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_fs::{Dir, Permissions};
use sandbox_policy::Access;

use super::cargo_lock::{self, Package};
use crate::Job;
use crate::resolve::{Cache, Owner, files, trusted_path};

const MAX_LOCK_BYTES: u64 = 16 << 20;
/// A git database is about six directories deep.
const MAX_DEPTH: usize = 32;
const FILE_MODE: Permissions = Permissions::Exact(0o644);

pub(super) fn seed(job: &Job, cache: &Cache, own: &Dir, host: &Path) -> io::Result<()> {
    let seeder = Seeder { job, own, owner: cache.owner, host: trusted_path(host)? };
    let cargo_finds_config =
        job.cwd().ancestors().any(|directory| directory.join(".cargo") == host);
    for name in ["config.toml", "config"].into_iter().filter(|_| !cargo_finds_config) {
        seeder.link(Path::new(name))?;
    }

    let inside = |directory: &&Path| job.access(directory) != Access::None;
    let lock_in = |directory: &Path| {
        let mut lock = Vec::new();
        let file = seeder.open(&directory.join("Cargo.lock"))?;
        file.take(MAX_LOCK_BYTES).read_to_end(&mut lock).ok().map(|_| lock)
    };
    let Some(lock) = job.cwd().ancestors().take_while(inside).find_map(lock_in) else {
        return Ok(());
    };
    let registries = seeder.names("registry/cache");
    let changed = |path: PathBuf| {
        let found = seeder.host_directory(path).and_then(|it| it.own_metadata().ok());
        found.map_or(0, |it| it.modified.0)
    };
    let times = registries.iter().map(|name| changed(Path::new("registry/cache").join(name)));
    let stamp = [format!("{:?}\n", times.collect::<Vec<_>>()).as_bytes(), &lock].concat();
    if own.read(".seeded", 2 * MAX_LOCK_BYTES).is_ok_and(|seeded| seeded == stamp) {
        return Ok(());
    }

    for package in cargo_lock::packages(&String::from_utf8_lossy(&lock)) {
        match package {
            Package::Registry { name, version } => {
                registries.iter().try_for_each(|it| seeder.package(it, name, version))?;
            }
            Package::Git { repository } => seeder.git_source(repository)?,
        }
    }
    own.replace(".seeded", &stamp[..], FILE_MODE)
}

struct Seeder<'a> {
    job: &'a Job,
    own: &'a Dir,
    /// The user that the command runs as, if root starts it.
    owner: Option<Owner>,
    host: PathBuf,
}

impl Seeder<'_> {
    fn package(&self, registry: &Path, name: &str, version: &str) -> io::Result<()> {
        let archives = Path::new("registry/cache").join(registry);
        self.link(&archives.join(format!("{name}-{version}.crate")))?;
        // Index files are copied, because cargo rewrites them in place when it finds a newer
        // version.
        let index = Path::new("registry/index").join(registry);
        self.copy(&index.join("config.json"))?;
        cargo_lock::index_file(name).map_or(Ok(()), |it| self.copy(&index.join(".cache").join(it)))
    }

    /// Cargo names a repository's directory after the last part of its URL and a hash.
    fn git_source(&self, repository: &str) -> io::Result<()> {
        for name in self.names("git/db") {
            let matches = name
                .to_string_lossy()
                .rsplit_once('-')
                .is_some_and(|it| it.0.eq_ignore_ascii_case(repository));
            if matches {
                self.copy(&Path::new("git/db").join(name))?;
            }
        }
        Ok(())
    }

    /// Makes a symlink to the host's file, unless the name already exists.
    fn link(&self, path: &Path) -> io::Result<()> {
        let Some((directory, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        let source = self.host.join(path);
        let has_copy =
            || trusted_path(&source).is_ok_and(|it| self.job.substitutes.contains_key(&it));
        if self.visible(&source).and_then(|real| Self::open_real(&real)).is_none() && !has_copy() {
            return Ok(());
        }
        match self.own.create_dirs(directory, 0o700)?.symlink(source, name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        }
    }

    /// Copies a file or a directory tree, but keeps any file that is newer than the host's copy.
    fn copy(&self, path: &Path) -> io::Result<()> {
        if path.iter().count() < MAX_DEPTH && self.host_directory(path).is_some() {
            self.own.create_dirs(path, 0o700)?;
            return self.names(path).iter().try_for_each(|name| self.copy(&path.join(name)));
        }
        let (Some(directory), Some(name), Some(source)) =
            (path.parent(), path.file_name(), self.open(&self.host.join(path)))
        else {
            return Ok(());
        };
        let directory = self.own.create_dirs(directory, 0o700)?;
        let host_time = source.metadata()?.mtime();
        if directory.metadata(name).is_ok_and(|own| own.modified.0 > host_time) {
            return Ok(());
        }
        directory.replace(name, source, FILE_MODE)
    }

    /// Opens a file to be copied, if the command could read it itself. Root can read more than the
    /// user that the command becomes.
    fn open(&self, path: &Path) -> Option<File> {
        let real = self.visible(path).filter(|real| self.owner.is_none() || real == path)?;
        let file = Self::open_real(&real)?;
        let found = file.metadata().ok()?;
        let may_read = |owner: Owner| found.uid() == owner.user || found.mode() & 0o004 != 0;
        self.owner.is_none_or(may_read).then_some(file)
    }

    fn open_real(path: &Path) -> Option<File> {
        files::open_parent(path).and_then(|(directory, name)| directory.open_file(name)).ok()
    }

    /// Returns the path without symlinks, if the policy lets the command read it.
    fn visible(&self, path: &Path) -> Option<PathBuf> {
        trusted_path(path).ok().filter(|real| self.job.access(real) != Access::None)
    }

    /// Opens a directory of the host's `CARGO_HOME` that is not itself a symlink, which could form a
    /// loop.
    fn host_directory(&self, path: impl AsRef<Path>) -> Option<Dir> {
        let path = self.host.join(path);
        let real = trusted_path(path.parent()?).ok()?.join(path.file_name()?);
        Dir::open(&real).ok().filter(|_| self.job.access(&real) != Access::None)
    }

    fn names(&self, directory: impl AsRef<Path>) -> Vec<PathBuf> {
        let real = trusted_path(&self.host.join(directory));
        let entries = real.and_then(Dir::open).and_then(|it| it.entries()).unwrap_or_default();
        entries.into_iter().map(|(name, _)| name.into()).collect()
    }
}
