//! The part of a survey that finds the git directories of submodules.

use std::path::{Path, PathBuf};

use sandbox_fs::FileType;

use super::{Survey, Task};
use crate::resolve::git::lookup::{Entry, Listing};

/// The subdirectories of a git directory that hold git's own data, and never a submodule.
const DATA_DIRECTORIES: &[&str] =
    &["objects", "refs", "reftable", "logs", "hooks", "info", "branches", "lfs", "rr-cache"];

impl Survey<'_> {
    /// A submodule's name may contain slashes, so its git directory can be at any depth.
    pub(super) fn modules(&mut self, path: PathBuf) {
        if !self.module_directories.insert(path.clone()) {
            return;
        }
        let listing = self.lookup.list(&path);
        if listing.may_have("HEAD") {
            self.git_directory(&path, None);
        }
        // Git puts no submodule inside the git directory of another. Anything less than a valid
        // one could have been planted to hide those beneath it.
        let is_valid = !path.ends_with("modules") && self.is_valid(&path, &listing);
        for (name, kind) in &listing.0 {
            let is_data = name == "worktrees" || DATA_DIRECTORIES.iter().any(|it| name == it);
            if !(is_valid && is_data)
                && (*kind == FileType::Directory || *kind == FileType::Symlink && !is_valid)
                && let Some(child) = self.lookup.find_directory(&path, name)
                && self.scope.root_of(&child).is_some()
            {
                self.later(Task::Modules(child));
            }
        }
    }

    /// Returns true only for a directory that git accepts as a git directory.
    fn is_valid(&mut self, path: &Path, listing: &Listing) -> bool {
        let is_head = |text: Vec<u8>| {
            text.starts_with(b"ref: refs/")
                || text.get(..40).is_some_and(|id| id.iter().all(u8::is_ascii_hexdigit))
        };
        let is_searchable = |it: Entry| it.is_dir() && it.metadata.mode & 0o100 != 0;
        listing.may_have("HEAD")
            && !listing.may_have("commondir")
            && ["objects", "refs"]
                .iter()
                .all(|name| self.lookup.entry(path.join(name)).is_some_and(is_searchable))
            && self
                .lookup
                .entry(path.join("HEAD"))
                .is_some_and(|it| it.read(4096).is_ok_and(is_head))
    }
}
