//! Lists a hidden directory that lies above a visible path, such as the home directory.
//!
//! The real one would show every name. The command gets a private directory instead, which holds an
//! empty placeholder for each name that it may see. Placeholders have no permissions, so a call that
//! reaches one without the supervisor fails and does not find it empty.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::Mode;
use rustix::io::Errno;
use sandbox_fs::{Dir, Permissions};

use super::Files;
use super::open::OpenFlags;
use crate::sys::errno;

/// The listing of `/a/b` is `listings/3/a/b`. The depth keeps it apart from the placeholder for `b`.
const DIRECTORY: &str = "listings";

impl Files {
    /// Returns `None` unless `path` is such a directory.
    pub(super) fn open_listing(
        &self,
        path: &Path,
        open_flags: OpenFlags,
    ) -> Option<Result<OwnedFd, Errno>> {
        let (names, run) =
            (self.access_tree.listed_names(path)?, self.access_tree.run_directory()?);
        let depth = path.iter().count().to_string();
        let beneath = Path::new(DIRECTORY).join(depth).join(path.strip_prefix("/").ok()?);
        let create = || {
            let listing = Dir::open(run)?.create_dirs(beneath, 0o700)?;
            for (name, is_directory) in names {
                let created = if is_directory {
                    listing.create_dir(name, 0).map(drop)
                } else {
                    listing.create_file(name, Permissions::Exact(0)).map(drop)
                };
                created.or_else(|error| listing.metadata(name).map(drop).or(Err(error)))?;
            }
            io::Result::Ok(listing)
        };
        // The command can make the listing its current directory.
        self.entered_temporary.store(true, Relaxed);
        Some(
            create()
                .map_err(errno)
                .and_then(|it| open_flags.open(it.as_fd(), ".".as_ref(), Mode::empty())),
        )
    }

    /// Returns the directory that `path` is the listing of.
    pub(super) fn listed_directory(&self, path: &Path) -> Option<PathBuf> {
        let beneath = path.strip_prefix(self.access_tree.run_directory()?).ok()?;
        let names = beneath.strip_prefix(DIRECTORY).ok()?.iter().skip(1);
        let directory: PathBuf = Path::new("/").iter().chain(names).collect();
        // The command can make up such a path, and resolving must not start at one with a symlink.
        let is_listed = self.access_tree.listed_names(&directory).is_some();
        is_listed.then_some(directory)
    }
}
