//! Finds a program in the directories of a `PATH`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// Returns the first executable file called `name` in `directories`.
pub(super) fn find_program(
    name: impl AsRef<OsStr>,
    directories: impl IntoIterator<Item = PathBuf>,
) -> Option<PathBuf> {
    directories.into_iter().find_map(|directory| {
        // The `./` keeps `which` from expanding a leading `~`, which execvp(3) does not do.
        which::which_in_global(&name, Some(Path::new(".").join(directory))).ok()?.next()
    })
}
