//! The files in a git directory, besides its own hooks and config, that decide what git runs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::config;
use crate::sys::directory::Directory;

/// Submodules within submodules, and names with slashes, go nowhere near this deep.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Git never makes this: a link, or a `commondir` outside a worktree's directory.
    Redirection,
    /// A worktree's `commondir`.
    WorktreePointer,
    /// A worktree's `gitdir`, which is what entitles a workspace to this repository.
    BackLink,
    Config,
    Hooks,
}

pub(crate) struct Part<'a> {
    pub directory: &'a Directory,
    pub name: &'a OsStr,
    pub role: Role,
}

impl Part<'_> {
    pub fn path(&self) -> PathBuf {
        self.directory.path.join(self.name)
    }

    /// If this is a submodule's config: where that is checked out.
    pub fn submodule_checkout(&self) -> Option<PathBuf> {
        (self.role == Role::Config && self.name == "config")
            .then(|| config::checkout(self.directory))?
    }
}

/// Opens a subdirectory without following a symlink.
type OpenChild = fn(&Directory, &OsStr) -> std::io::Result<Directory>;

/// Calls `visit` with each part that exists.
pub(crate) fn visit(directory: &Path, open_child: OpenChild, visit: &mut dyn FnMut(&Part<'_>)) {
    let mut walk = Walk { open_child, visit };
    let parent = directory.parent().and_then(|parent| Directory::open(parent).ok());
    let top = parent.zip(directory.file_name()).and_then(|(parent, name)| walk.open(&parent, name));
    if let Some(top) = top {
        walk.git_directory(&top, 0);
    }
}

struct Walk<'a> {
    open_child: OpenChild,
    visit: &'a mut dyn FnMut(&Part<'_>),
}

impl Walk<'_> {
    fn git_directory(&mut self, directory: &Directory, depth: usize) {
        self.offer(
            directory,
            &[("commondir", Role::Redirection), ("config.worktree", Role::Config)],
        );
        if let Some(worktrees) = self.enter(directory, "worktrees".as_ref(), depth) {
            for name in worktrees.names() {
                let Some(worktree) = self.enter(&worktrees, &name, depth) else { continue };
                self.offer(
                    &worktree,
                    &[("commondir", Role::WorktreePointer), ("gitdir", Role::BackLink)],
                );
                self.offer(&worktree, &[("config.worktree", Role::Config)]);
                // Without its pointer, git would take this directory's own config and hooks.
                self.offer(
                    &worktree,
                    &[("config", Role::Redirection), ("hooks", Role::Redirection)],
                );
                self.modules(&worktree, "modules".as_ref(), depth + 1);
            }
        }
        self.modules(directory, "modules".as_ref(), depth + 1);
    }

    /// A submodule's name may have slashes, so its git directory lies at any depth.
    fn modules(&mut self, parent: &Directory, name: &OsStr, depth: usize) {
        let Some(directory) = self.enter(parent, name, depth) else { return };
        if directory.kind("HEAD").is_some_and(|kind| kind != FileType::Directory) {
            self.offer(&directory, &[("config", Role::Config), ("hooks", Role::Hooks)]);
            return self.git_directory(&directory, depth);
        }
        directory.names().iter().for_each(|name| self.modules(&directory, name, depth + 1));
    }

    fn enter(&mut self, directory: &Directory, name: &OsStr, depth: usize) -> Option<Directory> {
        let kind = directory.kind(name)?;
        if kind == FileType::Symlink || depth > MAX_DEPTH {
            (self.visit)(&Part { directory, name, role: Role::Redirection });
            return None;
        }
        self.open(directory, name)
    }

    fn open(&self, directory: &Directory, name: &OsStr) -> Option<Directory> {
        (self.open_child)(directory, name).ok()
    }

    fn offer(&mut self, directory: &Directory, parts: &[(&str, Role)]) {
        for (name, role) in parts.iter().filter(|(name, _)| directory.stat(name).is_some()) {
            (self.visit)(&Part { directory, name: name.as_ref(), role: *role });
        }
    }
}
