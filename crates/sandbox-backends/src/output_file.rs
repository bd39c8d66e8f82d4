//! A file that is written after a run, in a folder that the command may be able to write too.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use sandbox_policy::printable;

use crate::{Error, ErrorKind};

/// A file to be written after a run, such as its report.
///
/// Its folder is opened beforehand and the file is put in place by a rename. So a command that can
/// write there cannot redirect the write with a link, and an earlier file stays whole until then.
#[derive(Debug)]
pub struct OutputFile(Target);

#[derive(Debug)]
enum Target {
    Named {
        folder: Folder,
        name: OsString,
    },
    /// `/dev/stderr`, `/dev/fd/3` and their kin, which cannot be replaced.
    Stream(File),
}

#[cfg(unix)]
use crate::folder::Folder;
#[cfg(not(unix))]
type Folder = std::path::PathBuf;

impl OutputFile {
    /// Creates nothing yet.
    ///
    /// # Errors
    /// The file could not be written.
    pub fn prepare(path: &Path) -> Result<Self, Error> {
        Self::target(path).map(Self).map_err(|cause| {
            let message = format!("cannot write {}: {cause}", printable(path));
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }

    /// Writes the file. A new one gets the permissions `mode`, less the umask.
    ///
    /// # Errors
    /// It could not be written, and an earlier file is untouched. Or its folder has been moved, so
    /// that the path leads to something else.
    pub fn write(self, bytes: &[u8], mode: u16) -> io::Result<()> {
        match self.0 {
            Target::Stream(mut stream) => stream.write_all(bytes),
            Target::Named { folder, name } => replace(&folder, &name, bytes, mode),
        }
    }

    /// Whether it is `/dev/stdout` or its kin, which is written to and not replaced.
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
        let folder = path.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        Ok(Target::Named { folder: open_folder(folder)?, name })
    }
}

#[cfg(unix)]
fn open_folder(path: &Path) -> io::Result<Folder> {
    rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?;
    Folder::open(&std::path::absolute(path)?)
}

#[cfg(unix)]
fn replace(folder: &Folder, name: &OsString, bytes: &[u8], mode: u16) -> io::Result<()> {
    folder.replace(name, bytes, mode)?;
    let identity = |folder: &Folder| folder.stat(".").map(|it| (it.st_dev, it.st_ino));
    if Folder::open(&folder.path).is_ok_and(|now| identity(&now) == identity(folder)) {
        return Ok(());
    }
    Err(io::Error::other("its folder was moved during the run; trust nothing at that path"))
}

#[cfg(not(unix))]
fn open_folder(path: &Path) -> io::Result<Folder> {
    path.canonicalize()
}

#[cfg(not(unix))]
fn replace(folder: &Folder, name: &OsString, bytes: &[u8], _mode: u16) -> io::Result<()> {
    let temporary = folder.join(format!(".sandbox-{}", std::process::id()));
    std::fs::write(&temporary, bytes)?;
    std::fs::rename(&temporary, folder.join(name))
        .inspect_err(|_| drop(std::fs::remove_file(&temporary)))
}
