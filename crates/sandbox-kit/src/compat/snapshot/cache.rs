//! The snapshot cache: a directory of snapshots, each named by a hash of everything that affects
//! it.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rustix::process::{getegid, geteuid};
use sandbox_backends::internal::{trusted_path, was_writable};
use sandbox_fs::Dir;
use sandbox_policy::{Access, Preset, printable};
use sha2::{Digest, Sha256};

use super::capture::{cannot_write, take};
use super::{SnapshotError, executor, load, read, startup_files};
use crate::compat::path_search::find_program;
use crate::{Command, Error, ErrorKind, Output, Plan};

const EXTENSION: &str = "snapshot";
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// These environment variables differ from one call to the next, and do not affect a snapshot.
const VOLATILE: &[&str] = &["_", "OLDPWD", "SHLVL"];

impl Command {
    /// Returns 64 hexadecimal digits that change whenever this shell's [`snapshot`](Self::snapshot)
    /// may change. They cover the release, the backend, the whole policy, the working directory,
    /// the environment variables that are passed on, the shell's program, its start-up files, and
    /// `environment_id`, which the caller chooses. They do not cover files that the start-up files
    /// source from elsewhere.
    ///
    /// # Errors
    /// The errors with which a run would be refused.
    pub fn snapshot_key(&self, environment_id: &str) -> Result<String, Error> {
        Ok(self.clone().key_and_plan(environment_id)?.0)
    }

    /// Returns the snapshot in `directory` for this shell's [`snapshot_key`](Self::snapshot_key),
    /// and takes it first if it is missing or damaged. Taking one removes the snapshots there that
    /// are over 30 days old.
    ///
    /// # Errors
    /// No snapshot could be taken, or a command or another user could write in the directory.
    pub fn cached_snapshot(
        &self,
        directory: impl AsRef<Path>,
        environment_id: &str,
    ) -> Result<PathBuf, SnapshotError> {
        executor::complete(self.clone().cached(
            directory.as_ref(),
            environment_id,
            executor::run_blocking,
        ))
    }

    /// The async form of [`cached_snapshot`](Self::cached_snapshot). Dropping the future kills the
    /// shell's process tree.
    ///
    /// # Errors
    /// No snapshot could be taken, or a command or another user could write in the directory.
    #[cfg(feature = "tokio")]
    pub async fn cached_snapshot_async(
        &self,
        directory: impl AsRef<Path>,
        environment_id: &str,
    ) -> Result<PathBuf, SnapshotError> {
        self.clone().cached(directory.as_ref(), environment_id, executor::run_async).await
    }

    /// Returns the snapshot's file, and takes the snapshot with `run` if it is not in the cache.
    async fn cached<F: Future<Output = Result<Output, Error>>>(
        mut self,
        directory: &Path,
        environment_id: &str,
        run: fn(Self) -> F,
    ) -> Result<PathBuf, SnapshotError> {
        let (directory, key) = {
            let (key, plan) = self.key_and_plan(environment_id)?;
            (prepare(directory, &plan)?, key)
        };
        let file = directory.join(key).with_extension(EXTENSION);
        if !file.symlink_metadata().is_ok_and(|it| is_own(&it)) || load(&file).is_err() {
            // A leftover does no harm.
            drop(remove_old(&directory));
            take(&self, &file, run).await?;
        }
        Ok(file)
    }

    fn key_and_plan(&mut self, environment_id: &str) -> Result<(String, Plan), Error> {
        let (shell, inputs, plan) = (self.shell()?, self.read_inputs()?, self.plan()?);
        let policy = serde_json::to_vec(&inputs.policy)
            .map_err(|cause| Error::new(ErrorKind::InvalidPolicy, cause.to_string()))?;
        let mut key = Key::default();
        for part in [env!("CARGO_PKG_VERSION"), plan.backend(), environment_id] {
            key.add(part);
        }
        key.add(policy);
        key.add_path(&std::env::current_dir().unwrap_or_default());
        // The scratch directory has a new name each time.
        if inputs.policy.preset() != Preset::Scratch {
            key.add_path(plan.job().cwd());
            key.add_path(plan.job().workspace().unwrap_or(Path::new("")));
        }

        key.add(self.program.as_bytes());
        let path = inputs.variable("PATH").into_iter().flat_map(std::env::split_paths);
        let program = find_program(&self.program, path);
        let program = program.unwrap_or_else(|| self.program.clone().into()).metadata();
        key.add(format!("{:?}", program.map(|it| (it.size(), it.mtime())).ok()));
        let system = startup_files::of_system(shell).iter().map(PathBuf::from);
        for path in system.chain(startup_files::of_user(shell, &inputs)) {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            let mut files: Vec<_> = entries.map(|entry| entry.path()).chain([path]).collect();
            files.sort();
            for file in files {
                key.add_path(&file);
                key.add(read(&file).unwrap_or_default());
            }
        }

        let passed = sandbox_env::filter(inputs.parent, inputs.policy.env()).into_variables();
        for (name, value) in passed.iter().filter(|it| !VOLATILE.iter().any(|name| it.0 == name)) {
            key.add(name.as_bytes());
            key.add(value.as_bytes());
        }
        Ok((key.0.finalize().iter().map(|byte| format!("{byte:02x}")).collect(), plan))
    }
}

/// Creates the cache directory and returns its path without symlinks. Fails if a command or another
/// user could write in the directory, or replace a symlink that leads to it.
fn prepare(directory: &Path, plan: &Plan) -> Result<PathBuf, Error> {
    let failed = |cause| cannot_write(&printable(directory), &cause);
    let refuse = |who: &str, place: &Path| {
        let message = format!(
            "{who} can write in {}, and so could plant a snapshot for another policy; keep the \
             cache elsewhere",
            printable(place)
        );
        Err(Error::new(ErrorKind::InvalidArgument, message))
    };
    let written = std::path::absolute(directory).map_err(failed)?;
    let job = plan.job();
    let is_confined = job.policy().preset() != Preset::Unconfined;
    let real = |path: &Path| path.canonicalize().ok();
    let links = written.ancestors().filter(|it| it.is_symlink());
    let places = links.filter_map(|link| real(link.parent()?));
    for place in places.chain(written.ancestors().find_map(real)).filter(|_| is_confined) {
        if job.rules().decide(&place).access == Access::Write {
            return refuse("commands", &place);
        }
    }
    if is_confined && was_writable(&written) {
        return refuse("commands of other runs", &written);
    }
    let directory = trusted_path(&written).map_err(failed)?;
    let relative = directory.strip_prefix("/").unwrap_or(&directory);
    Dir::open("/").and_then(|root| root.create_dirs(relative, 0o700)).map_err(failed)?;
    match directory.ancestors().find(|it| !it.symlink_metadata().is_ok_and(|it| is_safe(&it))) {
        Some(shared) => refuse("another user", shared),
        None => Ok(directory),
    }
}

fn is_own(file: &fs::Metadata) -> bool {
    file.is_file() && file.uid() == geteuid().as_raw() && file.mode() & 0o022 == 0
}

/// Returns whether only this user and root can replace this user's files in the directory.
fn is_safe(directory: &fs::Metadata) -> bool {
    // Many systems give each user a group of their own, and a umask of 002.
    let others = if directory.gid() == getegid().as_raw() { 0o002 } else { 0o022 };
    let is_sticky = directory.mode() & 0o1000 != 0;
    [0, geteuid().as_raw()].contains(&directory.uid())
        && (directory.mode() & others == 0 || is_sticky)
}

#[derive(Default)]
struct Key(Sha256);

impl Key {
    /// Hashes the part's length too, so that two different lists of parts never hash the same
    /// bytes.
    fn add(&mut self, part: impl AsRef<[u8]>) {
        self.0.update((part.as_ref().len() as u64).to_le_bytes());
        self.0.update(part);
    }

    fn add_path(&mut self, path: &Path) {
        self.add(path.as_os_str().as_bytes());
    }
}

fn remove_old(directory: &Path) -> std::io::Result<()> {
    let is_ours = |name: &Path| {
        let key = name.file_stem().unwrap_or_default().as_bytes();
        let is_key = key.len() == 64 && key.iter().all(u8::is_ascii_hexdigit);
        is_key && name.extension().is_some_and(|extension| extension == EXTENSION)
    };
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    let oldest = now.saturating_sub(LIFETIME).as_secs().cast_signed();
    let directory = Dir::open(directory)?;
    for (name, _) in directory.entries()?.iter().filter(|(name, _)| is_ours(name.as_ref())) {
        if directory.metadata(name).is_ok_and(|found| found.modified.0 < oldest) {
            // Another caller may have removed the file.
            drop(directory.remove_file(name));
        }
    }
    Ok(())
}
