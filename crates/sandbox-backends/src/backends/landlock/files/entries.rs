//! Makes, removes, renames and links names.

use std::os::fd::AsFd;

use rustix::fs::{
    AtFlags, CWD, FileType, RenameFlags, linkat, mkdirat, mknodat, renameat_with, symlinkat,
    unlinkat,
};
use rustix::io::Errno;
use sandbox_policy::Access;

use super::calls::{Made, Named};
use super::{Entry, Files, Found};
use crate::backends::landlock::{DONE, Outcome};
use crate::linux::seccomp::Call;
use crate::sys::errno;
use crate::sys::proc_status::path_to;

impl Entry {
    /// Whether something may be made here. Only a directory may stand where the host has removed a
    /// pinned path: a link would lead away from the rules beneath it.
    pub fn check_new(&self, is_directory: bool) -> Result<(), Errno> {
        let rights = self.rights;
        if rights.access == Access::Write && (is_directory || !rights.pinned) {
            return Ok(());
        }
        // `mkdir -p` goes on only after this error.
        Err(if rights.shown && self.exists() { Errno::EXIST } else { Errno::ACCESS })
    }

    /// Whether what is here may be taken away.
    fn check_loose(&self) -> Result<(), Errno> {
        match self.rights.access {
            _ if self.is_relation => Err(Errno::INVAL),
            Access::Write if self.rights.pinned => Err(Errno::BUSY),
            Access::Write => Ok(()),
            _ if self.rights.shown && self.exists() => Err(Errno::ACCESS),
            _ => Err(Errno::NOENT),
        }
    }
}

impl Files {
    pub(super) fn make(&self, call: &Call, named: Named, made: Made) -> Outcome {
        let link_text = match made {
            Made::Link(address) => call.read_c_string(address).map_err(errno)?,
            _ => Default::default(),
        };
        let entry = self.entry(call, named)?;
        entry.check_new(matches!(made, Made::Directory(_)))?;
        let (directory, name) = (&entry.directory, entry.spelling());
        let mode = match made {
            Made::Link(_) => return symlinkat(link_text, directory, name).and(DONE),
            Made::Directory(mode) => {
                let mode = Self::masked(call, mode)?;
                mkdirat(directory, name, mode).and(Ok(mode))?
            }
            Made::Node(mode) => {
                let kind = match mode & libc::S_IFMT {
                    0 | libc::S_IFREG => FileType::RegularFile,
                    libc::S_IFIFO => FileType::Fifo,
                    libc::S_IFSOCK => FileType::Socket,
                    _ => return Err(Errno::PERM),
                };
                let mode = Self::masked(call, mode)?;
                mknodat(directory, name, kind, mode, 0).and(Ok(mode))?
            }
        };
        if self.would_mask(mode) {
            Self::set_permissions(entry.handle()?, mode)?;
        }
        DONE
    }

    pub(super) fn remove(&self, call: &Call, named: Named, flags: u32) -> Outcome {
        let entry = self.entry(call, named)?;
        entry.check_loose()?;
        unlinkat(&entry.directory, entry.spelling(), AtFlags::from_bits_retain(flags)).and(DONE)
    }

    pub(super) fn rename(&self, call: &Call, from: Named, to: Named, flags: u32) -> Outcome {
        let flags = RenameFlags::from_bits_retain(flags);
        if !(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE).contains(flags) {
            return Err(Errno::INVAL);
        }
        let (from, to) = (self.entry(call, from)?, self.entry(call, to)?);
        from.check_loose()?;
        // `mv FILE DIRECTORY` first tries to give the file the directory's name.
        if flags.contains(RenameFlags::NOREPLACE) {
            to.check_new(false)?;
        }
        to.check_loose().map_err(|it| if it == Errno::NOENT { Errno::ACCESS } else { it })?;
        renameat_with(&from.directory, from.spelling(), &to.directory, to.spelling(), flags)
            .and(DONE)
    }

    pub(super) fn link(&self, call: &Call, from: Named, to: Named) -> Outcome {
        let (access, file) = match self.find(call, from)? {
            Found::Entry(entry) if !entry.rights.shown => return Err(Errno::NOENT),
            Found::Entry(entry) => (entry.rights.access, entry.handle()?),
            Found::Object(object) => (self.access_to(&object)?, object),
        };
        let to = self.entry(call, to)?;
        to.check_new(false)?;
        // The new name would make it writable. Programs copy the file after this error.
        if access != Access::Write {
            return Err(Errno::XDEV);
        }
        let follow = AtFlags::SYMLINK_FOLLOW;
        linkat(CWD, path_to(file.as_fd()), &to.directory, to.spelling(), follow).and(DONE)
    }

    fn entry(&self, call: &Call, named: Named) -> Result<Entry, Errno> {
        match self.find(call, named)? {
            Found::Entry(entry) => Ok(entry),
            Found::Object(_) => Err(Errno::NOENT),
        }
    }
}
