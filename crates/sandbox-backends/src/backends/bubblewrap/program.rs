//! Finds a `bwrap` that no sandboxed command could have put there, and asks its version.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sandbox_policy::{Access, printable};

use crate::{Error, ErrorKind, Job};

type Version = (u32, u32);

/// The first with `--perms`.
const OLDEST: Version = (0, 5);
/// The first with `--size`.
const WITH_SIZES: Version = (0, 7);

pub(super) struct Bwrap(PathBuf);

impl Bwrap {
    /// Looks on this process's `PATH`, never on the command's.
    pub fn find(job: &Job) -> Result<Self, Error> {
        let directories = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        let absolute = std::env::split_paths(&directories).filter(|it| it.is_absolute());
        let absolute = std::env::join_paths(absolute).ok().filter(|it| !it.is_empty());
        let mut passed_over = String::new();
        for path in which::which_in_global("bwrap", absolute).into_iter().flatten() {
            let directory = path.parent().unwrap_or(&path);
            let (Ok(directory), Ok(real)) = (directory.canonicalize(), path.canonicalize()) else {
                continue;
            };
            let why = if could_be_planted(job, &directory) || could_be_planted(job, &real) {
                "a sandboxed command could have put it there"
            } else if real.metadata().is_ok_and(|it| it.mode() & libc::S_ISUID != 0) {
                "it is setuid"
            } else {
                return Ok(Self(real));
            };
            passed_over = format!(" ({} is passed over, since {why})", printable(&path));
        }
        let message = format!(
            "the program bwrap is not on PATH{passed_over}; install the package bubblewrap"
        );
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn can_size_directories(&self) -> bool {
        self.version() >= Some(WITH_SIZES)
    }

    /// Asking takes a process, so a launch asks only after it has failed.
    pub fn check_version(&self) -> Result<(), Error> {
        let found = match self.version() {
            Some(version) if version >= OLDEST => return Ok(()),
            Some((major, minor)) => format!("is version {major}.{minor}"),
            None => "does not answer `--version` as bubblewrap does".into(),
        };
        let (path, (major, minor)) = (printable(&self.0), OLDEST);
        let message = format!("{path} {found}; install bubblewrap {major}.{minor} or later");
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    fn version(&self) -> Option<Version> {
        let mut command = Command::new(&self.0);
        command.arg("--version").env_clear().stdin(Stdio::null()).stderr(Stdio::null());
        // Not `output`, which fails in a host that reaps every child itself.
        let mut child = command.stdout(Stdio::piped()).spawn().ok()?;
        let text = child.stdout.take().map(std::io::read_to_string);
        drop(child.wait());
        let text = text?.ok()?;
        let mut numbers = text.strip_prefix("bubblewrap ")?.trim().split('.');
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }
}

/// A policy that makes all of `/` writable leaves no directory better than another.
fn could_be_planted(job: &Job, path: &Path) -> bool {
    let holds = |directory: &Path| directory.parent().is_some() && path.starts_with(directory);
    let decision = job.rules().decide(path);
    let mounted = job.bind_mounts.iter().flat_map(|mount| &mount.regions);
    job.workspace().is_some_and(holds)
        || (decision.access == Access::Write && decision.rule.is_some_and(|it| holds(&it.path)))
        || mounted.filter(|it| it.access == Access::Write).any(|it| holds(&it.path))
}
