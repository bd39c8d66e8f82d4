//! Finds the files in a git directory, other than its own hooks and config, that decide which
//! programs git runs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::config;
use crate::sys::directory::Directory;

/// Real nested submodules, and submodule names with slashes, stay far below this depth.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Something that git never creates, such as a symlink, or a `commondir` outside a worktree's
    /// directory.
    Redirection,
    /// A worktree's `commondir`.
    WorktreeCommondir,
    /// A worktree's `gitdir` file, which proves that a workspace belongs to this repository.
    WorktreeGitdir,
    Config,
    Hooks,
}

pub(crate) struct ControlFile<'a> {
    pub directory: &'a Directory,
    pub name: &'a OsStr,
    pub role: Role,
}

impl ControlFile<'_> {
    pub fn path(&self) -> PathBuf {
        self.directory.path.join(self.name)
    }

    /// Returns the submodule's working tree, if this is a submodule's config file.
    pub fn submodule_checkout(&self) -> Option<PathBuf> {
        (self.role == Role::Config && self.name == "config")
            .then(|| config::core_worktree(self.directory))?
    }
}

/// Opens a subdirectory without following a symlink.
type OpenChild = fn(&Directory, &OsStr) -> std::io::Result<Directory>;

/// Calls `visit` with each such file or directory that exists.
pub(crate) fn visit(
    directory: &Path,
    open_child: OpenChild,
    visit: &mut dyn FnMut(&ControlFile<'_>),
) {
    let mut walk = Walk { open_child, visit };
    let parent = directory.parent().and_then(|parent| Directory::open(parent).ok());
    let top = parent.zip(directory.file_name()).and_then(|(parent, name)| walk.open(&parent, name));
    if let Some(top) = top {
        walk.git_directory(&top, 0);
    }
}

struct Walk<'a> {
    open_child: OpenChild,
    visit: &'a mut dyn FnMut(&ControlFile<'_>),
}

impl Walk<'_> {
    fn git_directory(&mut self, directory: &Directory, depth: usize) {
        self.visit_existing(
            directory,
            &[("commondir", Role::Redirection), ("config.worktree", Role::Config)],
        );
        if let Some(worktrees) = self.enter(directory, "worktrees".as_ref(), depth) {
            for name in worktrees.names() {
                let Some(worktree) = self.enter(&worktrees, &name, depth) else { continue };
                self.visit_existing(
                    &worktree,
                    &[("commondir", Role::WorktreeCommondir), ("gitdir", Role::WorktreeGitdir)],
                );
                self.visit_existing(&worktree, &[("config.worktree", Role::Config)]);
                // If `commondir` were missing, git would use this directory's own config and hooks.
                self.visit_existing(
                    &worktree,
                    &[("config", Role::Redirection), ("hooks", Role::Redirection)],
                );
                self.modules(&worktree, "modules".as_ref(), depth + 1);
            }
        }
        self.modules(directory, "modules".as_ref(), depth + 1);
    }

    /// A submodule's name may contain slashes, so its git directory can be at any depth.
    fn modules(&mut self, parent: &Directory, name: &OsStr, depth: usize) {
        let Some(directory) = self.enter(parent, name, depth) else { return };
        if directory.kind("HEAD").is_some_and(|kind| kind != FileType::Directory) {
            self.visit_existing(&directory, &[("config", Role::Config), ("hooks", Role::Hooks)]);
            return self.git_directory(&directory, depth);
        }
        directory.names().iter().for_each(|name| self.modules(&directory, name, depth + 1));
    }

    fn enter(&mut self, directory: &Directory, name: &OsStr, depth: usize) -> Option<Directory> {
        let kind = directory.kind(name)?;
        if kind == FileType::Symlink || depth > MAX_DEPTH {
            (self.visit)(&ControlFile { directory, name, role: Role::Redirection });
            return None;
        }
        self.open(directory, name)
    }

    fn open(&self, directory: &Directory, name: &OsStr) -> Option<Directory> {
        (self.open_child)(directory, name).ok()
    }

    fn visit_existing(&mut self, directory: &Directory, files: &[(&str, Role)]) {
        for (name, role) in files.iter().filter(|(name, _)| directory.stat(name).is_some()) {
            (self.visit)(&ControlFile { directory, name: name.as_ref(), role: *role });
        }
    }
}
