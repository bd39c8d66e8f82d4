//! Brings a mount plan up to date when the host has removed or replaced a path that it protects, so
//! that a start which failed there can be tried again.

use std::collections::BTreeSet;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sandbox_policy::printable;

use super::{MountKind, MountPlan};
use crate::{Error, ErrorKind};

/// How often a start is tried while the host removes or replaces paths that the plan protects.
pub(crate) const MAX_ATTEMPTS: usize = 16;

/// File times come from a clock that lags by up to a tick.
const CLOCK_LAG: Duration = Duration::from_millis(20);

/// Adds the cause and the remedy to the error of the last attempt.
pub(crate) fn out_of_attempts(last: &Error) -> Error {
    let message = format!(
        "the host changed a protected path during each of {MAX_ATTEMPTS} attempts to start; run \
         again when that has stopped, or deny the path's directory instead. Last error: {last}"
    );
    Error::new(last.kind(), message)
}

/// A host path that a plan hides, makes read-only or pins.
pub(crate) struct ProtectedPath<'a> {
    target: &'a Path,
    pub host: PathBuf,
    is_dir: bool,
}

impl MountPlan {
    pub fn protected_paths(&self) -> impl Iterator<Item = ProtectedPath<'_>> {
        let restricting = self.mounts.iter().filter_map(|(target, mount)| {
            let host = self.covered_path(target).filter(|it| !it.starts_with("/dev"))?;
            let restricts = match &mount.kind {
                MountKind::Bind { source, writable } => !writable && *source == host,
                _ => mount.hides(),
            };
            restricts.then_some(ProtectedPath { target, host, is_dir: mount.is_dir })
        });
        let pins = self.mounts.values().flat_map(|mount| &mount.pins);
        restricting.chain(pins.filter_map(|(target, is_dir)| {
            Some(ProtectedPath { target, host: self.covered_path(target)?, is_dir: *is_dir })
        }))
    }

    /// Returns whether a start that `began` then failed at a protected path which the host has
    /// removed or replaced.
    pub fn host_changed_under(&self, error: &Error, began: SystemTime) -> bool {
        let since = began.duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(CLOCK_LAG);
        let since = (since.as_secs().cast_signed(), i64::from(since.subsec_nanos()));
        let has_changed = |path: ProtectedPath<'_>| match path.host.symlink_metadata() {
            Ok(now) => now.is_dir() != path.is_dir || (now.ctime(), now.ctime_nsec()) >= since,
            Err(error) => matches!(error.kind(), NotFound | NotADirectory),
        };
        let message = error.to_string();
        let is_named = |path: &ProtectedPath<'_>| message.contains(&printable(path.target));
        matches!(error.kind(), ErrorKind::Setup | ErrorKind::Unavailable)
            && self.protected_paths().filter(is_named).any(has_changed)
    }

    /// Drops the mounts and pins of the protected paths that are gone, and adapts those where a file
    /// has replaced a directory or the reverse. A new symlink is left to fail the start.
    /// Returns whether the plan was out of date.
    pub fn follow_host(&mut self) -> bool {
        let (mut changed, mut retyped) = (BTreeSet::new(), Vec::new());
        for path in self.protected_paths() {
            match path.host.symlink_metadata() {
                Ok(now) if now.is_symlink() || now.is_dir() == path.is_dir => continue,
                Ok(now) => retyped.extend(self.mounts.get(path.target).map(|mount| {
                    let kind = if mount.hides() { MountKind::Cover } else { mount.kind.clone() };
                    (path.target.to_owned(), kind, now.is_dir())
                })),
                Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {}
                Err(_) => continue,
            }
            changed.insert(path.target.to_owned());
        }
        if changed.is_empty() {
            return false;
        }
        let stays = |path: &Path| !path.ancestors().any(|it| changed.contains(it));
        self.mounts.retain(|target, _| stays(target));
        self.mounts.values_mut().for_each(|mount| mount.pins.retain(|pin, _| stays(pin)));
        for (target, kind, is_dir) in retyped {
            if target.parent().is_some_and(stays) {
                self.put(target, kind, is_dir);
            }
        }
        true
    }
}
