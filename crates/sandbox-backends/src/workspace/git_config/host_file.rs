//! Reads and rewrites a config file of the host's.
//!
//! Git would write `config.lock` and rename it. That will not do here: a command in another sandbox
//! could open the lock file, and the rename would detach that sandbox's mount over the config. So
//! the lock file is only held, and the config is rewritten in place.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use sandbox_fs::{Dir, Metadata, Permissions};
use sandbox_policy::printable;

use crate::resolve::StageView;
use crate::resolve::git::parser::MAX_SIZE;
use crate::workspace::max_file_size;

/// Git holds its lock for a moment, so one that lasts this long is stale.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(1);

pub(super) fn read(path: &Path, stage: &StageView) -> io::Result<Vec<u8>> {
    let (directory, name) = stage.open_parent(path)?;
    Ok(read_in(&directory, name)?.0)
}

pub(super) fn read_in(directory: &Dir, name: &OsStr) -> io::Result<(Vec<u8>, Metadata)> {
    let file = directory.open_file(name)?;
    let found = Metadata::of_file(&file)?;
    Ok((read_all(&file, found.size)?, found))
}

/// Git's lock on a config file, and that file. Dropping it releases the lock.
pub(super) struct Locked {
    file: File,
    pub contents: Vec<u8>,
    _lock: Lock,
}

impl Locked {
    pub fn open(path: &Path, stage: &StageView) -> io::Result<Self> {
        let (directory, name) = stage.open_parent(path)?;
        let lock = Lock::take(directory, name, LOCK_TIMEOUT)?;
        let file = lock.directory.open_file_for_update(name)?;
        let found = Metadata::of_file(&file)?;
        if found.links > 1 {
            return Err(io::Error::other(
                "it has another hard link, which would change too; replace it with a copy of itself",
            ));
        }
        Ok(Self { contents: read_all(&file, found.size)?, file, _lock: lock })
    }

    /// The file is a valid config after each step, so a full disk or a kill spoils nothing.
    pub fn rewrite(self, mut new: Vec<u8>) -> io::Result<()> {
        if new.len().max(self.contents.len()) as u64 > max_file_size() {
            return Err(io::Error::other("the file would be larger than `ulimit -f` allows"));
        }
        self.hold_off_readers();
        let (old_length, new_length) = (self.contents.len(), new.len());
        let padding = vec![b'\n'; new_length.saturating_sub(old_length)];
        if let Err(error) = self.file.write_all_at(&padding, old_length as u64) {
            drop(self.file.set_len(old_length as u64));
            return Err(error);
        }
        new.resize(new_length.max(old_length), b'\n');
        let unchanged = self.contents.iter().zip(&new).take_while(|(old, new)| old == new).count();
        self.file.write_all_at(&new[unchanged..], unchanged as u64)?;
        self.file.set_len(new_length as u64)
    }

    /// Waits until nobody else has the file open, and makes those who open it wait, so that none
    /// reads half of each version. The merge goes on without that on a filesystem that has no
    /// leases, and if a process keeps the file open.
    fn hold_off_readers(&self) {
        #[cfg(target_os = "linux")]
        for _ in 0..200 {
            match crate::sys::lease::take_write_lease(&self.file) {
                Err(rustix::io::Errno::AGAIN) => sleep(PAUSE),
                _ => return,
            }
        }
    }
}

pub(super) struct Lock {
    directory: Dir,
    name: OsString,
}

impl Lock {
    pub fn take(directory: Dir, config: &OsStr, patience: Duration) -> io::Result<Self> {
        let name = [config, OsStr::new("lock")].join(OsStr::new("."));
        let deadline = Instant::now() + patience;
        loop {
            match directory.create_file(&name, Permissions::LessUmask(0o600)) {
                Ok(_) => return Ok(Self { directory, name }),
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                Err(_) if Instant::now() < deadline => sleep(PAUSE),
                Err(_) => {
                    let lock = printable(directory.path().join(name));
                    return Err(io::Error::other(format!(
                        "{lock} exists; remove it if no git is running"
                    )));
                }
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        drop(self.directory.remove_file(&self.name));
    }
}

/// Reads a file that is expected to be `length` bytes long.
fn read_all(file: &File, length: u64) -> io::Result<Vec<u8>> {
    let mut contents = Vec::with_capacity(length.min(MAX_SIZE) as usize + 1);
    file.take(MAX_SIZE + 1).read_to_end(&mut contents)?;
    if contents.len() as u64 > MAX_SIZE {
        let message = format!("it is larger than {} MiB", MAX_SIZE >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(contents)
}
