//! Copies of the programs that have no Landlock rule, which are executed in their place.
//!
//! To execute a file the kernel needs the right to read it. A directory that holds something hidden
//! cannot have that right, and no rule can be added once the command runs. The run's private
//! directory has it. The command can change the copies, which affects only itself.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::io::Errno;
use sandbox_fs::{Dir, Metadata, Permissions, random_name};

use crate::sys::file_size_limit;

const DIRECTORY: &str = "programs";
const MAX_PROGRAM_BYTES: u64 = 4 << 30;
const MAX_PROGRAMS: usize = 4096;
/// Above this total, the copies that have not been executed for [`IDLE_TIME`] are removed.
const KEPT_BYTES: u64 = 256 << 20;
/// A thread has executed its copy long before this has passed.
const IDLE_TIME: Duration = Duration::from_secs(5);
/// A file can change again within this time and keep its timestamps.
const TIMESTAMP_GRANULARITY: Duration = Duration::from_millis(20);

/// The least recently executed comes first.
#[derive(Default)]
pub(super) struct ProgramCopies(VecDeque<ProgramCopy>);

struct ProgramCopy {
    original: PathBuf,
    /// The copy has the original's name, which becomes the name of the process.
    path: PathBuf,
    /// The original's metadata when it was copied, if a change since then is certain to show in it.
    version: Option<Metadata>,
    /// The size of the copy, or 0 once it is removed.
    bytes: u64,
    executed: Instant,
}

impl ProgramCopies {
    /// Returns the path of an up-to-date copy of `file`, which is at `original`.
    pub fn copy(
        &mut self,
        run_directory: &Path,
        original: &Path,
        mut file: File,
    ) -> io::Result<PathBuf> {
        let found = Metadata::of_file(&file)?;
        if found.size > MAX_PROGRAM_BYTES || !file_size_limit::allows(found.size as usize) {
            return Err(Errno::FBIG.into());
        }
        let name = original.file_name().ok_or(Errno::ACCESS)?;
        let known = self.0.iter().position(|it| it.original == original);
        let (path, version) = match known.and_then(|index| self.0.remove(index)) {
            Some(known) => (known.path, known.version),
            None => (run_directory.join(DIRECTORY).join(random_name("copy")).join(name), None),
        };
        let settled = is_settled(found).then_some(found);
        if version != Some(found) {
            let beneath = path.parent().and_then(|it| it.strip_prefix(run_directory).ok());
            let directory =
                Dir::open(run_directory)?.create_dirs(beneath.ok_or(Errno::ACCESS)?, 0o700)?;
            file.rewind()?;
            directory.replace(name, file.take(found.size), Permissions::Exact(0o700))?;
        }
        self.trim();
        self.0.push_back(ProgramCopy {
            original: original.into(),
            path: path.clone(),
            version: settled,
            bytes: found.size,
            executed: Instant::now(),
        });
        Ok(path)
    }

    /// Returns the program whose copy is, or was, at the target of a `/proc/PID/exe`.
    pub fn original_of(&self, target: &Path) -> Option<&Path> {
        let target = target.as_os_str().as_bytes();
        let target = target.strip_suffix(b" (deleted)").unwrap_or(target);
        self.0.iter().rfind(|it| it.path.as_os_str().as_bytes() == target).map(|it| &*it.original)
    }

    fn trim(&mut self) {
        if self.0.len() >= MAX_PROGRAMS {
            self.0.pop_front().iter_mut().for_each(ProgramCopy::remove);
        }
        let mut total: u64 = self.0.iter().map(|it| it.bytes).sum();
        for copy in self.0.iter_mut().filter(|it| it.bytes > 0) {
            if total <= KEPT_BYTES || copy.executed.elapsed() < IDLE_TIME {
                break;
            }
            total -= copy.bytes;
            copy.remove();
        }
    }
}

impl ProgramCopy {
    /// A process that is running the copy keeps it.
    fn remove(&mut self) {
        (self.version, self.bytes) = (None, 0);
        if let Some(own) = self.path.parent()
            && let Some((all, name)) = own.parent().zip(own.file_name())
        {
            // What is left goes with the run's directory.
            drop(Dir::open(all).and_then(|all| all.remove_tree(name)));
        }
    }
}

/// Returns whether the file last changed so long ago that another change would get a later ctime.
fn is_settled(found: Metadata) -> bool {
    let (seconds, nanoseconds) = found.changed;
    // Some filesystems record only whole seconds, or every other one.
    let granularity = if nanoseconds == 0 { Duration::from_secs(2) } else { TIMESTAMP_GRANULARITY };
    let changed = Duration::new(seconds.max(0) as u64, nanoseconds as u32);
    SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.saturating_sub(changed) > granularity)
}
