//! Changes a file's mode, owner, timestamps, size, extended attributes and inode flags, none of
//! which Landlock fully covers.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, Uid, XattrFlags, chmod,
    chownat, fstat, ftruncate, removexattr, setxattr, utimensat,
};
use rustix::io::Errno;
use sandbox_policy::Access;

use super::calls::{Change, PathArgument};
use super::resolve::check_pending;
use super::{Files, Resolved};
use crate::backends::landlock::{Outcome, SUCCESS};
use crate::linux::seccomp::Call;
use crate::sys::proc_status::path_to;
use crate::sys::{errno, inode};

const MAX_ATTRIBUTE: u64 = 1 << 16;

impl Files {
    pub(super) fn change(&self, call: &Call, argument: PathArgument, change: Change) -> Outcome {
        let (access, file) = match self.find(call, argument)? {
            Resolved::Entry(entry) if !entry.rights.is_discoverable => return Err(Errno::NOENT),
            Resolved::Entry(entry) => (entry.rights.access, entry.open_path()?),
            Resolved::Object(object) => (self.access_to(&object)?, object),
        };
        if access != Access::Write {
            return Err(Errno::ACCESS);
        }
        apply(call, &file, change).and(SUCCESS)
    }
}

/// Changes exactly the file that was checked, even if it is a symlink.
fn apply(call: &Call, file: &OwnedFd, change: Change) -> Result<(), Errno> {
    let path = path_to(file.as_fd());
    let kind = || fstat(file).map(|it| FileType::from_raw_mode(it.st_mode));
    let open =
        |flags| rustix::fs::open(&path, flags | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
    let bytes = |address, size| {
        let bytes = call.read_exactly(address, size).map_err(errno)?;
        check_pending(call).and(Ok(bytes))
    };
    let string = |address| call.read_c_string(address).map_err(errno);
    match change {
        Change::Mode(_) if kind()? == FileType::Symlink => Err(Errno::OPNOTSUPP),
        Change::Mode(mode) => chmod(&path, Mode::from_raw_mode(mode & 0o7777)),
        Change::Owner(user, group) => {
            let given = |id: u32| Some(id).filter(|id| *id != u32::MAX);
            let (user, group) = (given(user).map(Uid::from_raw), given(group).map(Gid::from_raw));
            chownat(file, c"", user, group, AtFlags::EMPTY_PATH)
        }
        Change::Times(address, unit) => {
            let size = if unit.is_some() { 32 } else { 16 };
            let given = (address != 0).then(|| bytes(address, size)).transpose()?;
            utimensat(file, c"", &timestamps(given.as_deref(), unit)?, AtFlags::EMPTY_PATH)
        }
        Change::Length(length) => match kind()? {
            FileType::RegularFile => ftruncate(open(OFlags::WRONLY)?, length),
            FileType::Directory => Err(Errno::ISDIR),
            _ => Err(Errno::INVAL),
        },
        Change::SetAttribute { size, .. } if size > MAX_ATTRIBUTE => Err(Errno::TOOBIG),
        Change::SetAttribute { name, value, size, flags } => {
            let (name, value) = (string(name)?, bytes(value, size as usize)?);
            setxattr(&path, name, &value, XattrFlags::from_bits_retain(flags))
        }
        Change::RemoveAttribute(name) => removexattr(&path, string(name)?),
        Change::Flags(address, size) => match kind()? {
            FileType::RegularFile | FileType::Directory => {
                inode::set_flags(open(OFlags::RDONLY)?.as_fd(), &bytes(address, size)?)
            }
            _ => Err(Errno::NOTTY),
        },
    }
}

/// Parses two timestamps. Each has seconds and, if there is a `unit` (in nanoseconds), a fraction
/// in that unit.
fn timestamps(given: Option<&[u8]>, unit: Option<i64>) -> Result<Timestamps, Errno> {
    let words = given.map(|bytes| bytes.as_chunks().0.iter().map(|it| i64::from_ne_bytes(*it)));
    let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
    let (last_access, last_modification) =
        match (&words.into_iter().flatten().collect::<Vec<_>>()[..], unit) {
            ([], _) => (time(0, UTIME_NOW), time(0, UTIME_NOW)),
            (&[accessed, modified], None) => (time(accessed, 0), time(modified, 0)),
            (&[accessed, accessed_fraction, modified, modified_fraction], Some(unit)) => (
                time(accessed, accessed_fraction.saturating_mul(unit)),
                time(modified, modified_fraction.saturating_mul(unit)),
            ),
            _ => return Err(Errno::INVAL),
        };
    Ok(Timestamps { last_access, last_modification })
}
