//! A file that is written after a run, in a directory that the command may be able to write too.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;

use sandbox_policy::printable;

use crate::sys::descriptor;
use crate::{Error, ErrorKind};

/// A file to be written after a run, such as its report.
///
/// Its directory is opened before the run, and the file is put in place by a rename. So a command
/// that can write to that directory cannot redirect the write with a symlink, and an existing file
/// stays intact until the rename. A symlink that an earlier command left in the path is refused.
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
use sandbox_fs::{Dir as Directory, Permissions};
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
            Target::Stream(stream) => descriptor::write_all(&stream, bytes),
            Target::Named { directory, name } => replace(&directory, &name, bytes, mode),
        }
    }

    /// Removes the file that is there now, so that nobody takes it for the result of a run that is
    /// killed before it can write its own.
    pub fn remove_existing(&self) {
        if let Target::Named { directory, name } = &self.0 {
            // If it cannot be removed, then neither can it be replaced, which is reported later.
            #[cfg(unix)]
            drop(directory.remove_file(name));
            #[cfg(not(unix))]
            drop(std::fs::remove_file(directory.join(name)));
        }
    }

    /// Returns whether this is `/dev/stdout` or a similar path, which is written to and not
    /// replaced.
    pub fn is_stream(&self) -> bool {
        matches!(self.0, Target::Stream(_))
    }

    fn target(path: &Path) -> io::Result<Target> {
        let name = path.file_name().ok_or(io::ErrorKind::IsADirectory)?.to_owned();
        let directory = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        // `/proc/self/cwd` and `/dev/fd/3` can lead to a directory that a command has written.
        if holds_streams(directory) && holds_streams(&crate::resolve::trusted_path(directory)?) {
            return open_stream(path).map(Target::Stream);
        }
        Ok(Target::Named { directory: open_directory(directory, &name)?, name })
    }
}

#[allow(clippy::disallowed_methods, reason = "no command can write in `/dev` or `/proc`")]
fn open_stream(path: &Path) -> io::Result<File> {
    // Linux cannot open a socket by its path, and Node's pipes are sockets.
    #[cfg(unix)]
    if let Some(number) = descriptor_number(path) {
        use std::os::unix::fs::FileTypeExt;
        if path.metadata()?.file_type().is_socket() {
            return descriptor::duplicate(number);
        }
    }
    File::options().append(true).open(path)
}

#[cfg(unix)]
fn descriptor_number(path: &Path) -> Option<i32> {
    match (path.parent()?.to_str()?, path.file_name()?.to_str()?) {
        ("/dev", "stdout") => Some(1),
        ("/dev", "stderr") => Some(2),
        ("/dev/fd" | "/proc/self/fd", number) => number.parse().ok(),
        _ => None,
    }
}

fn holds_streams(directory: &Path) -> bool {
    directory.starts_with("/dev") && !directory.starts_with("/dev/shm")
        || directory.starts_with("/proc")
}

#[cfg(unix)]
fn open_directory(path: &Path, name: &OsString) -> io::Result<Directory> {
    use rustix::fs::{Access, AtFlags, accessat};
    let directory = Directory::open(crate::resolve::trusted_path(path)?)?;
    if directory.child(name).is_ok() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    accessat(&directory, ".", Access::WRITE_OK, AtFlags::empty())?;
    Ok(directory)
}

#[cfg(unix)]
fn replace(directory: &Directory, name: &OsString, bytes: &[u8], mode: u16) -> io::Result<()> {
    directory.replace(name, bytes, Permissions::LessUmask(mode.into()))?;
    let now = Directory::open(directory.path()).and_then(|now| now.own_metadata());
    if now.is_ok_and(|now| directory.own_metadata().is_ok_and(|then| now.id == then.id)) {
        return Ok(());
    }
    Err(io::Error::other("its directory was moved during the run; trust nothing at that path"))
}

#[cfg(not(unix))]
fn open_directory(path: &Path, name: &OsString) -> io::Result<Directory> {
    if path.join(name).is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    path.canonicalize()
}

#[cfg(not(unix))]
fn replace(directory: &Directory, name: &OsString, bytes: &[u8], _mode: u16) -> io::Result<()> {
    let temporary = directory.join(format!(".sandbox-{}", std::process::id()));
    std::fs::write(&temporary, bytes)?;
    std::fs::rename(&temporary, directory.join(name))
        .inspect_err(|_| drop(std::fs::remove_file(&temporary)))
}
