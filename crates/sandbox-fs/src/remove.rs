//! Removing entries and trees.

use std::ffi::{OsStr, OsString};
use std::io;

use rustix::fs::{self, AtFlags};

use crate::dir::component;
use crate::{Dir, FileType, random_name};

impl Dir {
    /// Removes an entry that is not a directory.
    ///
    /// # Errors
    /// As for `unlink`.
    pub fn remove_file(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(fs::unlinkat(&self.fd, component(&name)?, AtFlags::empty())?)
    }

    /// Removes an empty subdirectory.
    ///
    /// # Errors
    /// As for `rmdir`.
    pub fn remove_dir(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(fs::unlinkat(&self.fd, component(&name)?, AtFlags::REMOVEDIR)?)
    }

    /// Removes a subdirectory with all that it holds, whatever its depth and its modes.
    ///
    /// Each nested directory is moved to the top of the tree before it is emptied, so this needs
    /// only a few file descriptors and no recursion.
    ///
    /// # Errors
    /// Something could not be removed, or a command is still changing the tree.
    pub fn remove_tree(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        let top = self.unlocked_child(&name)?;
        let mut pending = top.remove_all_but_directories()?;
        while let Some(name) = pending.pop() {
            let dir = top.unlocked_child(&name)?;
            for child in dir.remove_all_but_directories()? {
                // Moving a directory writes its `..` entry.
                dir.unlocked_child(&child)?;
                let moved = random_name("moved");
                dir.rename(&child, &top, &moved)?;
                pending.push(moved);
            }
            top.remove_dir(&name)?;
        }
        self.remove_dir(name)
    }

    /// Returns the names of the subdirectories.
    fn remove_all_but_directories(&self) -> io::Result<Vec<OsString>> {
        let mut directories = Vec::new();
        for (name, kind) in self.entries()? {
            match kind {
                FileType::Directory => directories.push(name),
                _ => self.remove_file(name)?,
            }
        }
        Ok(directories)
    }
}
