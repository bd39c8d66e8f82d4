//! A file that is written after a run, in a directory that the command may be able to write too.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use sandbox_policy::printable;

use crate::{Error, ErrorKind};

/// A file to be written after a run, such as its report.
///
/// Its directory is opened before the run, and the file is put in place by a rename. So a command
/// that can write to that directory cannot redirect the write with a symlink, and an existing file
/// stays intact until the rename.
#[derive(Debug)]
pub struct OutputFile(Target);

#[derive(Debug)]
enum Target {
    Named {
        directory: Directory,
        name: OsString,
    },
    /// `/dev/stderr`, `/dev/fd/3` or a similar path, which cannot be replaced.
    Stream(File),
}

#[cfg(unix)]
use crate::sys::directory::Directory;
#[cfg(not(unix))]
type Directory = std::path::PathBuf;

impl OutputFile {
    /// Opens the file's directory, without creating the file yet.
    ///
    /// # Errors
    /// Fails if the file would not be writable.
    pub fn prepare(path: &Path) -> Result<Self, Error> {
        Self::target(path).map(Self).map_err(|cause| {
            let message = format!("cannot write {}: {cause}", printable(path));
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }

    /// Writes the file. A new file gets the permissions `mode`, less the umask.
    ///
    /// # Errors
    /// Fails if the file could not be written, in which case an existing file is untouched. Also
    /// fails if its directory has been moved, so that the path now refers to something else.
    pub fn write(self, bytes: &[u8], mode: u16) -> io::Result<()> {
        match self.0 {
            Target::Stream(mut stream) => stream.write_all(bytes),
            Target::Named { directory, name } => replace(&directory, &name, bytes, mode),
        }
    }

    /// Returns whether this is `/dev/stdout` or a similar path, which is written to and not
    /// replaced.
    pub fn is_stream(&self) -> bool {
        matches!(self.0, Target::Stream(_))
    }

    fn target(path: &Path) -> io::Result<Target> {
        let in_devices = path.starts_with("/dev") && !path.starts_with("/dev/shm");
        if in_devices || path.starts_with("/proc") {
            return File::options().append(true).open(path).map(Target::Stream);
        }
        let name =
            path.file_name().filter(|_| !path.symlink_metadata().is_ok_and(|it| it.is_dir()));
        let name = name.ok_or(io::ErrorKind::IsADirectory)?.to_owned();
        let directory = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        Ok(Target::Named { directory: open_directory(directory)?, name })
    }
}

#[cfg(unix)]
fn open_directory(path: &Path) -> io::Result<Directory> {
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?;
    Directory::open(&std::path::absolute(path)?)
}

#[cfg(unix)]
fn replace(directory: &Directory, name: &OsString, bytes: &[u8], mode: u16) -> io::Result<()> {
    directory.replace(name, bytes, mode)?;
    let identity = |directory: &Directory| directory.stat(".").map(|it| (it.st_dev, it.st_ino));
    if Directory::open(&directory.path).is_ok_and(|now| identity(&now) == identity(directory)) {
        return Ok(());
    }
    Err(io::Error::other("its directory was moved during the run; trust nothing at that path"))
}

#[cfg(not(unix))]
fn open_directory(path: &Path) -> io::Result<Directory> {
    path.canonicalize()
}

#[cfg(not(unix))]
fn replace(directory: &Directory, name: &OsString, bytes: &[u8], _mode: u16) -> io::Result<()> {
    let temporary = directory.join(format!(".sandbox-{}", std::process::id()));
    std::fs::write(&temporary, bytes)?;
    std::fs::rename(&temporary, directory.join(name))
        .inspect_err(|_| drop(std::fs::remove_file(&temporary)))
}
