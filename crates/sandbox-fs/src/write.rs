//! Creating and renaming entries.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{self, AtFlags, Gid, OFlags, Uid};

use crate::Dir;
use crate::dir::{component, to_mode};

/// The mode of a new file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permissions {
    /// This mode, whatever the umask.
    Exact(u32),
    /// This mode without the bits of the umask, as for a file that the user asked for.
    LessUmask(u32),
}

/// `prefix` with a random suffix, which nobody could have taken beforehand.
pub fn random_name(prefix: impl AsRef<OsStr>) -> OsString {
    let mut name = prefix.as_ref().to_owned();
    name.push(format!("-{:012x}", RandomState::new().hash_one(std::process::id()) >> 16));
    name
}

impl Dir {
    /// Creates and opens a subdirectory. It gets exactly this mode, whatever the umask.
    ///
    /// # Errors
    /// Something has that name already, or the directory cannot be written.
    pub fn create_dir(&self, name: impl AsRef<OsStr>, mode: u32) -> io::Result<Self> {
        fs::mkdirat(&self.fd, component(&name)?, to_mode(mode))?;
        let child = self.unlocked_child(name)?;
        let found = child.own_metadata()?;
        // A command may have swapped in a directory that is not this user's to change.
        if found.uid == rustix::process::geteuid().as_raw() {
            if let Some((uid, gid)) = self.owner {
                let (uid, gid) = (Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)));
                fs::chownat(&child.fd, ".", uid, gid, AtFlags::empty())?;
            }
            if found.mode & 0o1777 != mode {
                child.set_mode(mode)?;
            }
        }
        Ok(child)
    }

    /// Opens the directory at a relative path, and creates what is missing of it with this mode.
    ///
    /// # Errors
    /// A component is a symlink or a file, or cannot be created.
    pub fn create_dirs(&self, relative: impl AsRef<Path>, mode: u32) -> io::Result<Self> {
        relative.as_ref().iter().try_fold(self.try_clone()?, |dir, name| match dir.child(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                match dir.create_dir(name, mode) {
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => dir.child(name),
                    created => created,
                }
            }
            opened => opened,
        })
    }

    /// Creates a file, and opens it for writing.
    ///
    /// # Errors
    /// Something has that name already, or the directory cannot be written.
    pub fn create_file(
        &self,
        name: impl AsRef<OsStr>,
        permissions: Permissions,
    ) -> io::Result<File> {
        let (Permissions::Exact(mode) | Permissions::LessUmask(mode)) = permissions;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&self.fd, component(&name)?, flags, to_mode(mode))?);
        if let Some((uid, gid)) = self.owner {
            fs::fchown(&file, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)))?;
        }
        if let Permissions::Exact(_) = permissions {
            fs::fchmod(&file, to_mode(mode))?;
        }
        Ok(file)
    }

    /// Puts a whole file in place by a rename, so that a reader sees the old one or the new one.
    ///
    /// The file is written under a random name in this directory first, where a command that can
    /// write in the directory could open it too.
    ///
    /// # Errors
    /// It could not be written. What had the name is then untouched.
    pub fn replace(
        &self,
        name: impl AsRef<OsStr>,
        mut contents: impl Read,
        permissions: Permissions,
    ) -> io::Result<()> {
        let temporary = random_name(".sandbox");
        let written = self
            .create_file(&temporary, permissions)
            .and_then(|mut file| io::copy(&mut contents, &mut file));
        let placed = written.and_then(|_| self.rename(&temporary, self, name));
        placed.inspect_err(|_| drop(self.remove_file(&temporary)))
    }

    /// Creates a symlink.
    ///
    /// # Errors
    /// Something has that name already, or the directory cannot be written.
    pub fn symlink(&self, target: impl AsRef<Path>, name: impl AsRef<OsStr>) -> io::Result<()> {
        Ok(fs::symlinkat(target.as_ref(), &self.fd, component(&name)?)?)
    }

    /// Renames an entry to `new_name` in the directory `to`, and replaces what has that name.
    ///
    /// # Errors
    /// As for `rename`.
    pub fn rename(
        &self,
        name: impl AsRef<OsStr>,
        to: &Self,
        new_name: impl AsRef<OsStr>,
    ) -> io::Result<()> {
        Ok(fs::renameat(&self.fd, component(&name)?, &to.fd, component(&new_name)?)?)
    }
}
