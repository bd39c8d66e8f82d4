//! Names the private copies of git's config files, and lets a nested sandbox read the outer one's.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use sandbox_policy::{PathRule, RuleKind};

use super::TEMPORARY_DIRECTORIES;
use super::path_rules::is_write_guard;
use super::symlinks::SymlinkResolver;

/// Returns the file name of the copy of the config file at `path`. It depends on the path, so that
/// a symlink which an earlier run copied never leads to another repository's config.
pub(crate) fn copy_name(path: &Path) -> String {
    let mut hasher = DefaultHasher::new();
    path.as_os_str().hash(&mut hasher);
    format!(".git-config-{:016x}", hasher.finish())
}

/// Inside another run, a config file is a symlink into a temporary directory, which this run would
/// hide. A command that plants such a symlink gains nothing, since no other file has that name.
pub(super) fn grant_outer_copies(rules: &mut Vec<PathRule>, resolver: &mut SymlinkResolver) {
    let guards_config = |rule: &&PathRule| {
        is_write_guard(rule)
            && rule.path.file_name().is_some_and(|it| it == "config" || it == "config.worktree")
    };
    let grant = |guard: &PathRule| {
        let found = resolver.find(&guard.path);
        let directory = found.path.parent()?;
        let is_copy = TEMPORARY_DIRECTORIES.iter().any(|it| directory == Path::new(it))
            && found.is_dir == Some(false)
            && found.path.ends_with(copy_name(&guard.path));
        let mut grant = is_copy.then(|| guard.clone())?;
        (grant.path, grant.kind, grant.guard) = (found.path, RuleKind::Read, false);
        Some(grant)
    };
    let grants: Vec<_> = rules.iter().filter(guards_config).filter_map(grant).collect();
    rules.extend(grants);
}
