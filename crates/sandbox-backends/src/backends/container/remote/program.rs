//! Checks that the program exists before the container starts, because the engine's init would
//! report a failed exec as an ordinary exit code.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;

use bollard::query_parameters::ContainerArchiveInfoOptions;

use crate::backends::container::engine::has_status;
use crate::backends::container::lifecycle::Container;
use crate::{Error, Job};

/// These are bits of Go's `os.FileMode`.
const DIRECTORY: u32 = 1 << 31;
const EXECUTABLE: u32 = 0o111;

pub(super) fn check(
    container: &Container,
    job: &Job,
    variables: &BTreeMap<OsString, OsString>,
) -> Result<(), Error> {
    let mut failure = libc::ENOENT;
    for candidate in job.exec_candidates(variables) {
        let path = job.cwd().join(candidate).to_string_lossy().into_owned();
        let (name, options) = (container.name.clone(), Some(ContainerArchiveInfoOptions { path }));
        match container
            .engine
            .call(|api| async move { api.get_container_archive_info(&name, options).await })
        {
            Ok(found) if found.file_mode & DIRECTORY != 0 || found.file_mode & EXECUTABLE == 0 => {
                failure = libc::EACCES
            }
            Err(error) if has_status(&error, 404) => {}
            // Either it exists, or the engine cannot tell and the start will show.
            _ => return Ok(()),
        }
    }
    Err(job.exec_error(&io::Error::from_raw_os_error(failure)))
}
