//! Opens the host's Unix sockets that a job allows.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use sandbox_policy::printable;

use crate::{Error, Job};

/// Returns an `O_PATH` file descriptor for each socket, which is still the file that the job was
/// resolved with. While it is open, no other file can get its inode number.
pub(crate) fn open(job: &Job) -> Result<Vec<File>, Error> {
    let open_one = |(path, id): (&PathBuf, &(u64, u64))| {
        let open = || {
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let file =
                File::from(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?);
            let found = file.metadata()?;
            if (found.dev(), found.ino()) != *id {
                return Err(std::io::Error::other("it has just been replaced; try again"));
            }
            Ok(file)
        };
        open().map_err(|cause| Error::setup(format!("open the socket {}", printable(path)), cause))
    };
    job.sockets.iter().zip(&job.socket_ids).map(open_one).collect()
}
