//! Makes the symlinks and copies that `resolve::redirected` has planned, in a directory that
//! commands can write. A record of them lets a later run remove those that it does not need.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, Mode, OFlags, flock, openat};
use sandbox_fs::{Dir, Permissions};
use sandbox_policy::printable;

use crate::resolve::fields::{self, Writer};
use crate::resolve::git::path_of;
use crate::resolve::redirected::{Entries, Shown};
use crate::resolve::state::digest;

/// The name of the record.
pub(super) const RECORD: &str = "shown";
const FORMAT: &str = "sandbox-shown-v1";
const MAX_RECORD_SIZE: u64 = 64 << 20;
const MAX_COPY_SIZE: u64 = 8 << 20;

/// A shared lock on the record's directory, which says that a run uses what is shown.
pub(super) struct InUse {
    lock: OwnedFd,
    is_alone: bool,
}

impl InUse {
    pub fn claim(records: &Dir) -> io::Result<Self> {
        let lock = openat(records, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let is_alone = flock(&lock, FlockOperation::NonBlockingLockExclusive).is_ok();
        let in_use = Self { lock, is_alone };
        if !is_alone {
            in_use.share();
        }
        Ok(in_use)
    }

    /// Where the filesystem has no locks, no run is ever alone, and nothing is removed.
    fn share(&self) {
        let _ = rustix::io::retry_on_intr(|| flock(&self.lock, FlockOperation::LockShared));
    }

    /// Brings `own` up to date. Returns a line for each entry that could not be made.
    pub fn show(&self, records: &Dir, own: &Dir, entries: &Entries) -> Vec<String> {
        let recorded = records.read(RECORD, MAX_RECORD_SIZE).unwrap_or_default();
        let before = decode(&recorded).unwrap_or_default();
        let mut now: Record =
            entries.iter().map(|(path, it)| (path.clone(), Made::of(it))).collect();
        // A copy that a symlink displaces stays on record, so that it returns with its changes.
        for (path, made) in before.iter().filter(|it| matches!(it.1, Made::Copy(_))) {
            let is_aside = path.extension() == Some("shadowed".as_ref());
            let place = if is_aside { path.with_extension("") } else { path.clone() };
            if matches!(now.get(&place), Some(Made::Symlink(_))) {
                now.insert(shadowed(place.as_ref()).into(), made.clone());
            }
        }
        for (path, made) in &before {
            match now.get(path) {
                Some(wanted) if wanted == made => {}
                None if !self.is_alone => drop(now.insert(path.clone(), made.clone())),
                // What cannot be removed is a command's own by now.
                _ => drop(remove(own, path, made)),
            }
        }
        let is_new = |path: &Path| {
            before.get(path) != now.get(path)
                && before.get(Path::new(&shadowed(path.as_ref()))) != now.get(path)
        };
        let notices = make_all(own, entries, is_new);
        if now != before {
            drop(records.replace(RECORD, &*encode(&now), Permissions::Exact(0o600)));
        }
        if self.is_alone {
            self.share();
        }
        notices
    }
}

/// Makes the entries. A copy for which `is_new` does not hold keeps a command's changes.
pub(crate) fn make_all(
    own: &Dir,
    entries: &Entries,
    is_new: impl Fn(&Path) -> bool,
) -> Vec<String> {
    let (mut parent, mut failures) = (None::<(&Path, Dir)>, Vec::new());
    for (path, shown) in entries {
        let Some((directory, name)) = path.parent().zip(path.file_name()) else { continue };
        let opened = match parent.take().filter(|(open, _)| *open == directory) {
            Some((_, open)) => Ok(open),
            None => own.create_dirs(directory, 0o700),
        };
        let made = opened
            .and_then(|it| make(&parent.insert((directory, it)).1, name, shown, is_new(path)));
        failures.extend(made.err().map(|error| (path, error)));
    }
    let line = |(path, error): &(&PathBuf, io::Error)| {
        format!(
            "{} cannot be made ({error}), so a tool of yours may miss its files; `sandbox-runner state \
             clean` resets that directory",
            printable(own.path().join(path))
        )
    };
    failures.first().map(line).into_iter().collect()
}

fn make(parent: &Dir, name: &OsStr, shown: &Shown, is_new: bool) -> io::Result<()> {
    match shown {
        Shown::Copy(text) if is_new || parent.metadata(name).is_err() => {
            parent.replace(name, &text[..], Permissions::Exact(0o600))
        }
        Shown::Copy(_) => Ok(()),
        Shown::Symlink { target, is_asked_for } => {
            match parent.read_link(name) {
                Ok(found) if found == *target => return Ok(()),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                _ if *is_asked_for => parent.rename(name, parent, shadowed(name))?,
                _ => return Ok(()),
            }
            match parent.symlink(target, name) {
                // Another run has just made it.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
                linked => linked,
            }
        }
    }
}

/// Removes an entry unless a command has changed it, and brings back what it had displaced.
fn remove(own: &Dir, path: &Path, made: &Made) -> io::Result<()> {
    let (directory, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::NotFound)?;
    let parent = own.open_beneath(directory)?;
    let is_unchanged = match made {
        Made::Symlink(target) => parent.read_link(name)? == *target,
        Made::Copy(of_text) => digest(&parent.read(name, MAX_COPY_SIZE)?) == *of_text,
    };
    if is_unchanged {
        parent.remove_file(name)?;
        if parent.rename(shadowed(name), &parent, name).is_err() {
            // A tool may take an empty directory for a broken installation.
            let (above, name) =
                directory.parent().zip(directory.file_name()).ok_or(ErrorKind::NotFound)?;
            own.open_beneath(above)?.remove_dir(name)?;
        }
    }
    Ok(())
}

fn shadowed(name: &OsStr) -> OsString {
    [name, ".shadowed".as_ref()].into_iter().collect()
}

type Record = BTreeMap<PathBuf, Made>;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Made {
    Symlink(PathBuf),
    /// The digest of its text.
    Copy(String),
}

impl Made {
    fn of(shown: &Shown) -> Self {
        match shown {
            Shown::Symlink { target, .. } => Self::Symlink(target.clone()),
            Shown::Copy(text) => Self::Copy(digest(text)),
        }
    }
}

fn encode(record: &Record) -> Vec<u8> {
    let mut writer = Writer::new(FORMAT);
    for (path, made) in record {
        match made {
            Made::Symlink(target) => {
                writer.put("symlink", path, target.as_os_str().as_encoded_bytes())
            }
            Made::Copy(digest) => writer.put("copy", path, digest),
        }
    }
    writer.finish()
}

fn decode(bytes: &[u8]) -> Option<Record> {
    let item = |(tag, path, value): (&str, &Path, &[u8])| match tag {
        "symlink" => Some((path.into(), Made::Symlink(path_of(value).into()))),
        "copy" => Some((path.into(), Made::Copy(str::from_utf8(value).ok()?.into()))),
        _ => None,
    };
    fields::read(FORMAT, bytes)?.into_iter().map(item).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_keeps_loading() {
        let fixture = include_str!("../../tests/fixtures/shown-v1.txt");
        let bytes = fixture.replace(['|', '\n'], "\0").into_bytes();
        let record = decode(&bytes).unwrap();
        assert_eq!(record[Path::new(".gitconfig")], Made::of(&Shown::Copy(Vec::new())));
        assert_eq!(encode(&record), bytes);
    }
}
