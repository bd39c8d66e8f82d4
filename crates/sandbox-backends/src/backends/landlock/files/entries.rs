//! Creates, removes, renames and hard-links directory entries for the command.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{
    AtFlags, CWD, FileType, RenameFlags, linkat, mkdirat, mknodat, renameat_with, symlinkat,
    unlinkat,
};
use rustix::io::Errno;
use sandbox_policy::Access;

use super::calls::{NewEntry, PathArgument};
use super::resolve::read_link;
use super::{Entry, Files, Resolved};
use crate::backends::landlock::{Outcome, SUCCESS};
use crate::linux::seccomp::Call;
use crate::sys::errno;
use crate::sys::proc_status::path_to;

impl Entry {
    /// Checks that this entry may be created. If the host has removed a pinned path, only a
    /// directory may replace it, because a symlink would bypass the rules beneath it.
    pub fn check_creatable(&self, is_directory: bool) -> Result<(), Errno> {
        let rights = self.rights;
        if rights.access == Access::Write && (is_directory || !rights.pinned) {
            return Ok(());
        }
        // `mkdir -p` continues only after `EEXIST`.
        Err(if rights.is_discoverable && self.exists() { Errno::EXIST } else { Errno::ACCESS })
    }

    /// Checks that this entry may be removed or renamed.
    fn check_removable(&self) -> Result<(), Errno> {
        match self.rights.access {
            _ if self.is_dot_or_root => Err(Errno::INVAL),
            Access::Write if self.rights.pinned => Err(Errno::BUSY),
            Access::Write => Ok(()),
            _ if self.rights.is_discoverable && self.exists() => Err(Errno::ACCESS),
            _ => Err(Errno::NOENT),
        }
    }
}

impl Files {
    pub(super) fn create(
        &self,
        call: &Call,
        argument: PathArgument,
        new_entry: NewEntry,
    ) -> Outcome {
        let symlink_target = match new_entry {
            NewEntry::Link(address) => call.read_c_string(address).map_err(errno)?,
            _ => Default::default(),
        };
        let entry = self.entry(call, argument)?;
        entry.check_creatable(matches!(new_entry, NewEntry::Directory(_)))?;
        let (directory, name) = (&entry.directory, entry.name_with_slash());
        let (mode, is_masked) = match new_entry {
            NewEntry::Link(_) => {
                if self.access_tree.redirected_path(symlink_target.as_ref()).is_some() {
                    self.links_to_temporary.store(true, Relaxed);
                }
                return symlinkat(symlink_target, directory, name).and(SUCCESS);
            }
            NewEntry::Directory(mode) => {
                let (mode, is_masked) = self.creation_mode(call, entry.parent(), mode)?;
                mkdirat(directory, name, mode).and(Ok((mode, is_masked)))?
            }
            NewEntry::Node(mode) => {
                let kind = match mode & libc::S_IFMT {
                    0 | libc::S_IFREG => FileType::RegularFile,
                    libc::S_IFIFO => FileType::Fifo,
                    libc::S_IFSOCK => FileType::Socket,
                    _ => return Err(Errno::PERM),
                };
                let (mode, is_masked) = self.creation_mode(call, entry.parent(), mode)?;
                mknodat(directory, name, kind, mode, 0).and(Ok((mode, is_masked)))?
            }
        };
        if is_masked {
            Self::set_permissions(entry.open_path()?, mode)?;
        }
        SUCCESS
    }

    pub(super) fn remove(&self, call: &Call, argument: PathArgument, flags: u32) -> Outcome {
        let entry = self.entry(call, argument)?;
        entry.check_removable()?;
        unlinkat(&entry.directory, entry.name_with_slash(), AtFlags::from_bits_retain(flags))
            .and(SUCCESS)
    }

    pub(super) fn rename(
        &self,
        call: &Call,
        from: PathArgument,
        to: PathArgument,
        flags: u32,
    ) -> Outcome {
        let flags = RenameFlags::from_bits_retain(flags);
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return Err(Errno::INVAL);
        }
        let (from, to) = (self.entry(call, from)?, self.entry(call, to)?);
        from.check_removable()?;
        // `mv FILE DIRECTORY` first tries to give the file the directory's name.
        if flags.contains(RenameFlags::NOREPLACE) {
            to.check_creatable(false)?;
        }
        if !self.git_config.as_ref().is_some_and(|it| it.commits_lock(&from, &to)) {
            to.check_removable()
                .map_err(|it| if it == Errno::NOENT { Errno::ACCESS } else { it })?;
            // What is moved may have a second hard link, or contain one, that stays behind.
            if !self.access_tree.is_same_region(&from.path, &to.path) {
                return Err(Errno::XDEV);
            }
        }
        renameat_with(
            &from.directory,
            from.name_with_slash(),
            &to.directory,
            to.name_with_slash(),
            flags,
        )
        .and(SUCCESS)
    }

    pub(super) fn link(&self, call: &Call, from: PathArgument, to: PathArgument) -> Outcome {
        let (access, file, path) = match self.find(call, from)? {
            Resolved::Entry(entry) if !entry.rights.is_discoverable => return Err(Errno::NOENT),
            Resolved::Entry(entry) => (entry.rights.access, entry.open_path()?, entry.path),
            Resolved::Object(object) => {
                let path = read_link(path_to(object.as_fd()))?;
                (self.access_to(&object)?, object, path)
            }
        };
        let to = self.entry(call, to)?;
        to.check_creatable(false)?;
        // Through a hard link in another region, this run or a later one could write the file with
        // no grant. Programs fall back to copying after `EXDEV`.
        if access != Access::Write || !self.access_tree.is_same_region(&path, &to.path) {
            return Err(Errno::XDEV);
        }
        let follow = AtFlags::SYMLINK_FOLLOW;
        linkat(CWD, path_to(file.as_fd()), &to.directory, to.name_with_slash(), follow).and(SUCCESS)
    }

    fn entry(&self, call: &Call, argument: PathArgument) -> Result<Entry, Errno> {
        match self.find(call, argument)? {
            Resolved::Entry(entry) => Ok(entry),
            Resolved::Object(_) => Err(Errno::NOENT),
        }
    }
}
