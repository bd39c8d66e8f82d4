//! Answers `stat`, `access` and similar lookups as a mount namespace would: hidden paths do not
//! exist, and the temporary directories are private.
//!
//! This is for compatibility, not confinement. Programs tolerate a missing file, but often fail on
//! one that exists and cannot be read.

use std::os::fd::AsFd;

use rustix::fs::{Access as Permission, AtFlags, CWD, accessat, getxattr, listxattr, readlinkat};
use rustix::io::Errno;
use sandbox_policy::Access;

use super::calls::{Buffer, LookupKind, PathArgument};
use super::{Entry, Files, Resolved};
use crate::backends::landlock::{Outcome, SUCCESS};
use crate::linux::seccomp::{Call, Reply};
use crate::sys::proc_status::path_to;
use crate::sys::{errno, inode};

impl Files {
    pub(super) fn lookup(
        &self,
        call: &Call,
        argument: PathArgument,
        lookup: LookupKind,
    ) -> Outcome {
        let Some(Ok(string)) = argument.address.map(|address| call.read_c_string(address)) else {
            return Ok(Reply::Continue);
        };
        let asks_to_write = lookup.asks_to_write();
        if string.is_empty() {
            return Ok(Reply::Continue);
        }
        let follow = argument.follow || string.as_encoded_bytes().ends_with(b"/");
        let entry = match self.resolve(call, argument.directory, &string, follow) {
            Ok(Resolved::Entry(entry)) => entry,
            Err(error @ (Errno::NOENT | Errno::NOTDIR)) => return Err(error),
            Ok(Resolved::Object(_)) | Err(_) => return Ok(Reply::Continue),
        };
        let is_in_dev = entry.path.starts_with("/dev");
        match lookup {
            _ if !entry.rights.is_discoverable => Err(Errno::NOENT),
            LookupKind::Enter if self.track_temporary_entry(&entry) => Ok(Reply::Continue),
            _ if asks_to_write && self.is_copied_on_write(&entry) => Ok(Reply::Continue),
            _ if asks_to_write && entry.rights.access != Access::Write && !is_in_dev => {
                entry.open_path().and(Err(Errno::ACCESS))
            }
            LookupKind::Enter if self.access_tree.is_private(&entry.path) => {
                Ok(self.restart(call, &entry).unwrap_or(Reply::Continue))
            }
            _ if entry.redirected => self.emulate_lookup(call, &entry, lookup),
            _ => Ok(Reply::Continue),
        }
    }

    fn emulate_lookup(&self, call: &Call, entry: &Entry, lookup: LookupKind) -> Outcome {
        let file = entry.open_path()?;
        let path = path_to(file.as_fd());
        let fill = |Buffer { address, size }, read: &dyn Fn(&mut [u8]) -> Result<usize, Errno>| {
            let mut bytes = vec![0; size];
            let length = read(&mut bytes)?;
            call.write(address, &bytes[..length.min(size)]).map_err(errno)?;
            Ok(Reply::Value(length as i64))
        };
        match lookup {
            LookupKind::Describe(what, address) => call
                .write(address, &inode::describe(file.as_fd(), what)?)
                .map_err(errno)
                .and(SUCCESS),
            LookupKind::Access(mode) => {
                let permission = Permission::from_bits_retain(mode as _);
                accessat(CWD, path, permission, AtFlags::empty()).and(SUCCESS)
            }
            LookupKind::ReadLink(buffer) => {
                let string = readlinkat(&entry.directory, entry.name(), Vec::new())?.into_bytes();
                fill(buffer, &|bytes| {
                    Ok(bytes.iter_mut().zip(&string).map(|(to, from)| *to = *from).count())
                })
            }
            LookupKind::Attribute(name, buffer) => {
                let name = call.read_c_string(name).map_err(errno)?;
                fill(buffer, &|bytes| getxattr(&path, &name, bytes))
            }
            LookupKind::Attributes(buffer) => fill(buffer, &|bytes| listxattr(&path, bytes)),
            LookupKind::Enter => Ok(self.restart(call, entry).unwrap_or(Reply::Continue)),
            LookupKind::Watch => Err(Errno::NOENT),
        }
    }
}
