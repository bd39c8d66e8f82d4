//! Finds the git directory that is granted along with a linked worktree or a submodule.

use std::path::{Path, PathBuf};

use sandbox_fs::{Dir, FileType};

use super::control::pointer_target;
use super::{parser, path_of, settings};
use crate::resolve::history::History;
use crate::resolve::symlinks::SymlinkResolver;

/// Returns the common git directory that the workspace's `.git` file points to, if it lies outside
/// the workspace and points back at it.
///
/// An earlier run may have written that file, so the link back is the proof. Neither way may lead
/// through a symlink that a command could have made.
pub(super) fn git_directory(
    workspace: &Path,
    history: &History,
    resolver: &mut SymlinkResolver,
) -> Option<PathBuf> {
    let dot_git = resolver.find(&workspace.join(".git"));
    if dot_git.is_dir != Some(false) || !dot_git.links.is_empty() {
        return None;
    }
    let mut resolve = |base: &Path, path: &Path| {
        let found = resolver.find(&base.join(path));
        let is_planted = |link: &Path| link.starts_with(workspace) || history.was_writable(link);
        let is_trusted = !found.links.iter().any(|(link, _)| is_planted(link));
        (found.is_dir.is_some() && is_trusted).then_some(found.path)
    };
    let read =
        |directory: &Path, name: &str, limit| Dir::open(directory).ok()?.read(name, limit).ok();

    let target = pointer_target(&read(workspace, ".git", 4096)?, "gitdir: ")?;
    let own = resolve(workspace, &target).filter(|it| !it.starts_with(workspace))?;
    let link_back = read(&own, "gitdir", 4096).and_then(|text| pointer_target(&text, ""));
    let common = if link_back.and_then(|it| resolve(&own, &it)) == Some(dot_git.path) {
        own.parent().filter(|it| it.ends_with("worktrees"))?.parent()?
    } else {
        let config = parser::parse(&read(&own, "config", parser::MAX_SIZE)?).ok()?;
        let checkout = resolve(&own, path_of(settings::last(&config, "core", "worktree")?))?;
        (checkout == workspace).then_some(&own)?
    };
    let directory = Dir::open(common).ok()?;
    let kind = |name| directory.metadata(name).ok().map(|it| it.file_type);
    let is_git = kind("HEAD").is_some_and(|it| it != FileType::Directory)
        && matches!(kind("objects"), Some(FileType::Directory | FileType::Symlink));
    is_git.then(|| common.into())
}
