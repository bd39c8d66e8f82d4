//! Answers `stat`, `access` and similar lookups as a mount namespace would: hidden paths do not
//! exist, and the temporary directories are private.
//!
//! This is for compatibility, not confinement. Programs tolerate a missing file, but often fail on
//! one that exists and cannot be read.

use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Access as Permission, AtFlags, CWD, accessat, getxattr, listxattr, readlinkat};
use rustix::io::Errno;
use sandbox_policy::Access;

use super::calls::{Buffer, LookupKind, PathArgument};
use super::resolve::read_link;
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
        let Some(entry) = self.find_entry(call, argument)? else { return Ok(Reply::Continue) };
        let (asks_to_write, is_in_dev) = (lookup.asks_to_write(), entry.path.starts_with("/dev"));
        match lookup {
            _ if asks_to_write && self.is_copied_on_write(&entry) => Ok(Reply::Continue),
            _ if asks_to_write && entry.rights.access != Access::Write && !is_in_dev => {
                entry.open_path().and(Err(Errno::ACCESS))
            }
            LookupKind::ReadLink(buffer) if entry.path.starts_with("/proc") => {
                self.read_proc_link(call, &entry, buffer)
            }
            _ if entry.redirected || self.is_substitute(&entry, lookup) => {
                self.emulate_lookup(call, &entry, lookup)
            }
            _ => Ok(Reply::Continue),
        }
    }

    /// Answers a call that [may take a restart](LookupKind::may_restart).
    pub(super) fn redirect_call(
        &mut self,
        call: &Call,
        argument: PathArgument,
        lookup: LookupKind,
    ) -> Outcome {
        let Some(entry) = self.find_entry(call, argument)? else { return Ok(Reply::Continue) };
        match lookup {
            LookupKind::Execute => self.execute(call, &entry),
            LookupKind::Enter if self.track_temporary_entry(&entry) => Ok(Reply::Continue),
            _ if !entry.redirected => Ok(Reply::Continue),
            LookupKind::Watch => {
                entry.open_path()?;
                self.restart_with_path(call, 1, &entry.path).ok_or(Errno::NOENT)
            }
            _ => {
                entry.open_path()?;
                Ok(self.restart_with_path(call, 0, &entry.path).unwrap_or(Reply::Continue))
            }
        }
    }

    /// Returns `None` if the kernel is to answer.
    fn find_entry(&self, call: &Call, argument: PathArgument) -> Result<Option<Entry>, Errno> {
        let pathname = argument.address.and_then(|address| call.read_c_string(address).ok());
        let Some(pathname) = pathname.filter(|it| !it.is_empty()) else { return Ok(None) };
        let follow = argument.follow || pathname.as_encoded_bytes().ends_with(b"/");
        match self.resolve(call, argument.directory, &pathname, follow) {
            Ok(Resolved::Entry(entry)) if entry.rights.is_discoverable => Ok(Some(entry)),
            Ok(Resolved::Entry(_)) => Err(Errno::NOENT),
            Err(error @ (Errno::NOENT | Errno::NOTDIR)) => Err(error),
            Ok(Resolved::Object(_)) | Err(_) => Ok(None),
        }
    }

    /// Answers `getcwd` where the real path of a private directory is hidden.
    pub(super) fn current_directory(&self, call: &Call, buffer: Buffer) -> Outcome {
        let link = format!("/proc/{}/cwd", call.thread);
        let exists = || rustix::fs::stat(&link).is_ok_and(|it| it.st_nlink > 0);
        let apparent = read_link(&link).ok().and_then(|it| self.access_tree.apparent_path(&it));
        let Some(path) = apparent.filter(|_| exists()) else { return Ok(Reply::Continue) };
        let bytes = [path.as_os_str().as_bytes(), &[0]].concat();
        if bytes.len() > buffer.size { Err(Errno::RANGE) } else { reply_with(call, buffer, &bytes) }
    }

    /// Shows a link such as `/proc/self/exe` with the path by which the command knows its target.
    fn read_proc_link(&self, call: &Call, link: &Entry, buffer: Buffer) -> Outcome {
        let Ok(target) = read_link(&link.path) else { return Ok(Reply::Continue) };
        let original = self.program_copies.original_of(&target);
        let apparent = self.access_tree.apparent_path(&target);
        match original.or(apparent.as_deref()) {
            Some(path) => reply_with(call, buffer, path.as_os_str().as_bytes()),
            None => Ok(Reply::Continue),
        }
    }

    fn is_substitute(&self, entry: &Entry, lookup: LookupKind) -> bool {
        matches!(
            lookup,
            LookupKind::Describe(..) | LookupKind::Attribute(..) | LookupKind::Attributes(_)
        ) && self.substitutes.contains(&entry.path)
    }

    fn emulate_lookup(&self, call: &Call, entry: &Entry, lookup: LookupKind) -> Outcome {
        let file =
            match self.substitutes.get(&entry.path).filter(|_| self.is_substitute(entry, lookup)) {
                Some(substitute) => substitute?.try_clone().map_err(errno)?,
                None => entry.open_path()?,
            };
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
                let target = readlinkat(&entry.directory, entry.name(), Vec::new())?;
                reply_with(call, buffer, target.as_bytes())
            }
            LookupKind::Attribute(name, buffer) => {
                let name = call.read_c_string(name).map_err(errno)?;
                fill(buffer, &|bytes| getxattr(&path, &name, bytes))
            }
            LookupKind::Attributes(buffer) => fill(buffer, &|bytes| listxattr(&path, bytes)),
            LookupKind::Enter | LookupKind::Execute | LookupKind::Watch => Ok(Reply::Continue),
        }
    }
}

/// Completes the call with as many of `bytes` as fit in its buffer.
fn reply_with(call: &Call, buffer: Buffer, bytes: &[u8]) -> Outcome {
    let bytes = &bytes[..bytes.len().min(buffer.size)];
    call.write(buffer.address, bytes).map_err(errno).and(Ok(Reply::Value(bytes.len() as i64)))
}
