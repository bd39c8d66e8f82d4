//! Finds the symlinks among the files that git writes.
//!
//! Git writes through a symlink at `COMMIT_EDITMSG` or in a reflog, and a command chooses much of the
//! text. Such a symlink could lead to a hook, or to a shell's start-up file.

use std::path::{Path, PathBuf};

use sandbox_fs::FileType;

use super::control::{Role, Tier};
use super::lookup::{Listing, Lookup};
use crate::resolve::stamp::Time;

/// The subdirectories of a git directory in which git writes such text.
const DIRECTORIES: &[&str] =
    &["logs", "info", "rebase-merge", "rebase-apply", "sequencer", "rr-cache"];

/// Surveys a git directory, whose entries are `listing`. After a run, `since` is when that began.
pub(super) fn survey(lookup: &mut Lookup<'_>, path: &Path, listing: &Listing, since: Option<Time>) {
    // Git replaces some of these symlinks in its daily work, so they are not pinned.
    let tier = lookup.tier;
    lookup.tier = tier.max(Tier::Checked);
    inspect_symlinks(lookup, path, listing);
    let present = DIRECTORIES.iter().filter(|name| listing.may_have(name));
    let mut pending: Vec<(PathBuf, bool)> = present.map(|name| (path.join(name), false)).collect();
    while let Some((path, has_changed)) = pending.pop() {
        let Some(entry) = lookup.entry(path).filter(|it| it.is_dir()) else { continue };
        let has_changed = has_changed || since.is_some_and(|it| entry.metadata.changed >= it);
        // A directory with two links has no subdirectory, and there may be thousands of reflogs in
        // it. `git-new-workdir` puts a symlink of the user's in `logs`.
        if has_changed || entry.metadata.links != 2 || entry.path.ends_with("logs") {
            let listing = lookup.list(&entry.path);
            inspect_symlinks(lookup, &entry.path, &listing);
            pending.extend(listing.subdirectories().map(|it| (entry.path.join(it), has_changed)));
        } else {
            lookup.note_read(&entry.path);
        }
    }
    lookup.tier = tier;
}

fn inspect_symlinks(lookup: &mut Lookup<'_>, directory: &Path, listing: &Listing) {
    for (name, _) in listing.0.iter().filter(|(_, kind)| *kind == FileType::Symlink) {
        if let Some(entry) = lookup.entry(directory.join(name))
            && let Ok(target) = entry.directory.read_link(name)
        {
            lookup.inspect(&entry, Role::Symlink(&target));
        }
    }
}
