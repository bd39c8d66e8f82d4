//! Answers questions about paths as a sandbox with mounts would: what is hidden does not exist, and
//! the temporary directories are the run's own.
//!
//! Nothing here confines. Programs go on without a file that is absent, and often fail on one that
//! exists and cannot be read.

use std::os::fd::AsFd;

use rustix::fs::{Access as Permission, AtFlags, CWD, accessat, getxattr, listxattr, readlinkat};
use rustix::io::Errno;
use sandbox_policy::Access;

use super::calls::{Buffer, Look, Named};
use super::{Entry, Files, Found};
use crate::backends::landlock::{DONE, Outcome};
use crate::linux::seccomp::{Call, Reply};
use crate::sys::proc_status::path_to;
use crate::sys::{errno, inode};

impl Files {
    pub(super) fn look(&self, call: &Call, named: Named, look: Look) -> Outcome {
        let Some(Ok(text)) = named.address.map(|address| call.read_c_string(address)) else {
            return Ok(Reply::Continue);
        };
        let asks_to_write = look.asks_to_write();
        if text.is_empty() {
            return Ok(Reply::Continue);
        }
        let follow = named.follow || text.as_encoded_bytes().ends_with(b"/");
        let entry = match self.resolve(call, named.directory, &text, follow) {
            Ok(Found::Entry(entry)) => entry,
            Err(error @ (Errno::NOENT | Errno::NOTDIR)) => return Err(error),
            Ok(Found::Object(_)) | Err(_) => return Ok(Reply::Continue),
        };
        let is_in_dev = entry.path.starts_with("/dev");
        match look {
            _ if !entry.rights.shown => Err(Errno::NOENT),
            Look::Enter if self.enters_temporary(&entry) => Ok(Reply::Continue),
            _ if asks_to_write && entry.rights.access != Access::Write && !is_in_dev => {
                entry.handle().and(Err(Errno::ACCESS))
            }
            Look::Enter if self.access_tree.is_private(&entry.path) => {
                Ok(self.reissue(call, &entry).unwrap_or(Reply::Continue))
            }
            _ if entry.moved => self.look_at(call, &entry, look),
            _ => Ok(Reply::Continue),
        }
    }

    fn look_at(&self, call: &Call, entry: &Entry, look: Look) -> Outcome {
        let file = entry.handle()?;
        let path = path_to(file.as_fd());
        let fill = |Buffer { address, size }, read: &dyn Fn(&mut [u8]) -> Result<usize, Errno>| {
            let mut bytes = vec![0; size];
            let length = read(&mut bytes)?;
            call.write(address, &bytes[..length.min(size)]).map_err(errno)?;
            Ok(Reply::Value(length as i64))
        };
        match look {
            Look::Describe(what, address) => {
                call.write(address, &inode::describe(file.as_fd(), what)?).map_err(errno).and(DONE)
            }
            Look::Access(mode) => {
                let permission = Permission::from_bits_retain(mode as _);
                accessat(CWD, path, permission, AtFlags::empty()).and(DONE)
            }
            Look::ReadLink(buffer) => {
                let text = readlinkat(&entry.directory, entry.name(), Vec::new())?.into_bytes();
                fill(buffer, &|bytes| {
                    Ok(bytes.iter_mut().zip(&text).map(|(to, from)| *to = *from).count())
                })
            }
            Look::Attribute(name, buffer) => {
                let name = call.read_c_string(name).map_err(errno)?;
                fill(buffer, &|bytes| getxattr(&path, &name, bytes))
            }
            Look::Attributes(buffer) => fill(buffer, &|bytes| listxattr(&path, bytes)),
            Look::Enter => Ok(self.reissue(call, entry).unwrap_or(Reply::Continue)),
            Look::Watch => Err(Errno::NOENT),
        }
    }
}
