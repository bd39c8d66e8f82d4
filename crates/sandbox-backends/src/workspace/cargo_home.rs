//! Seeds a workspace's own `CARGO_HOME` with the packages in `Cargo.lock` that the host already
//! has, so that a build that works offline outside the sandbox also works offline inside.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_policy::Access;

use crate::Job;
use crate::sys::directory::Directory;

const MAX_LOCK_BYTES: u64 = 16 << 20;

pub(super) fn seed(job: &Job, own: &Directory, host: &Path) -> io::Result<()> {
    let seeder = Seeder { job, own, host: host.canonicalize()? };
    let cargo_finds_config =
        job.cwd().ancestors().any(|directory| directory.join(".cargo") == host);
    for name in ["config.toml", "config"].into_iter().filter(|_| !cargo_finds_config) {
        if seeder.visible(name).is_some() {
            own.link(name, &seeder.host.join(name))?;
        }
    }

    let inside = |directory: &&Path| job.access(directory) != Access::None;
    let lock_in = |directory: &Path| {
        let readable = job.access(&directory.join("Cargo.lock")) != Access::None;
        Directory::open(directory).ok().filter(|_| readable)?.read("Cargo.lock", MAX_LOCK_BYTES)
    };
    let Some(lock) = job.cwd().ancestors().take_while(inside).find_map(lock_in) else {
        return Ok(());
    };
    let registries = seeder.names("registry/cache");
    let changed = |path: PathBuf| seeder.host.join(path).metadata().map_or(0, |it| it.mtime());
    let times = registries.iter().map(|name| changed(Path::new("registry/cache").join(name)));
    let stamp = [format!("{:?}\n", times.collect::<Vec<_>>()).as_bytes(), &lock].concat();
    if own.read(".seeded", 2 * MAX_LOCK_BYTES).as_ref() == Some(&stamp) {
        return Ok(());
    }

    for package in String::from_utf8_lossy(&lock).split("[[package]]") {
        let field = |key: &str| {
            package
                .lines()
                .find_map(|line| line.strip_prefix(key)?.strip_prefix(" = \"")?.strip_suffix('"'))
        };
        let is_plain = |text: &&str| {
            text.starts_with(|it: char| it.is_ascii_alphanumeric())
                && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.+".contains(&it))
        };
        let (name, version) = (field("name").filter(is_plain), field("version").filter(is_plain));
        match (name.zip(version), field("source").map(|source| source.strip_prefix("git+"))) {
            (Some((name, version)), Some(None)) => {
                registries
                    .iter()
                    .try_for_each(|registry| seeder.package(registry, name, version))?;
            }
            (_, Some(Some(url))) => seeder.git_source(url)?,
            _ => {}
        }
    }
    own.replace(".seeded", &stamp[..], 0o644)
}

struct Seeder<'a> {
    job: &'a Job,
    own: &'a Directory,
    host: PathBuf,
}

impl Seeder<'_> {
    fn package(&self, registry: &Path, name: &str, version: &str) -> io::Result<()> {
        let (archives, archive) =
            (Path::new("registry/cache").join(registry), format!("{name}-{version}.crate"));
        if let Some(source) = self.visible(archives.join(&archive)) {
            self.own.make(&archives)?.link(archive, &source)?;
        }
        // Index files are copied, because cargo rewrites them in place when it finds a newer
        // version.
        let name = name.to_ascii_lowercase();
        let index_prefix = match name.len() {
            length @ (1 | 2) => length.to_string(),
            3 => format!("3/{}", &name[..1]),
            _ => format!("{}/{}", &name[..2], &name[2..4]),
        };
        let index = Path::new("registry/index").join(registry);
        self.copy(&index.join("config.json"))?;
        if name.contains('.') {
            Ok(())
        } else {
            self.copy(&index.join(".cache").join(index_prefix).join(name))
        }
    }

    /// Cargo names a repository's directory after the last part of its URL and a hash.
    fn git_source(&self, url: &str) -> io::Result<()> {
        let path = url.split(['?', '#']).next().unwrap_or(url).trim_end_matches('/');
        let stem = path.rsplit('/').next().unwrap_or(path).trim_end_matches(".git");
        for name in self.names("git/db") {
            let matches = name
                .to_string_lossy()
                .rsplit_once('-')
                .is_some_and(|it| it.0.eq_ignore_ascii_case(stem));
            if matches {
                self.copy(&Path::new("git/db").join(name))?;
            }
        }
        Ok(())
    }

    /// Copies a file or a directory tree, but keeps any file that is newer than the host's copy.
    fn copy(&self, path: &Path) -> io::Result<()> {
        let Some(source) = self.visible(path) else { return Ok(()) };
        let found = source.symlink_metadata()?;
        if found.is_dir() {
            self.own.make(path)?;
            return self.names(path).iter().try_for_each(|name| self.copy(&path.join(name)));
        }
        let (Some(directory), Some(name), true) =
            (path.parent(), path.file_name(), found.is_file())
        else {
            return Ok(());
        };
        let directory = self.own.make(directory)?;
        let own_time =
            directory.file(name).and_then(|file| file.metadata().ok()).map(|it| it.mtime());
        if own_time > Some(found.mtime()) {
            return Ok(());
        }
        directory.replace(name, File::open(source)?, 0o644)
    }

    /// Returns the host path, if it exists and the command may read it.
    fn visible(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        let path = self.host.join(path);
        let real = path.canonicalize().ok()?;
        (self.job.access(&real) != Access::None).then_some(path)
    }

    fn names(&self, directory: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.host.join(directory)).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().into()).collect()
    }
}
