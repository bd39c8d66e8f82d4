//! Reading a directory's entries.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, Mode, OFlags};

use crate::dir::component;
use crate::{Dir, FileType, Metadata};

impl Dir {
    /// The name and type of each entry, without `.` and `..`, in no particular order.
    ///
    /// # Errors
    /// The directory cannot be read to its end.
    pub fn entries(&self) -> io::Result<Vec<(OsString, FileType)>> {
        let mut entries = Vec::new();
        for entry in fs::Dir::new(self.open_for_reading()?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                _ if name == "." || name == ".." => continue,
                // Some filesystems do not list types.
                fs::FileType::Unknown => match self.metadata(name) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    found => found?.file_type,
                },
                kind => FileType::of(kind),
            };
            entries.push((name.to_owned(), kind));
        }
        Ok(entries)
    }

    /// The metadata of an entry.
    ///
    /// # Errors
    /// It is absent, or the directory cannot be searched.
    pub fn metadata(&self, name: impl AsRef<OsStr>) -> io::Result<Metadata> {
        Ok(Metadata::of(&fs::statat(&self.fd, component(&name)?, AtFlags::SYMLINK_NOFOLLOW)?))
    }

    /// Opens a regular file for reading.
    ///
    /// # Errors
    /// It is absent or unreadable, or is not a regular file.
    pub fn open_file(&self, name: impl AsRef<OsStr>) -> io::Result<File> {
        self.open_regular(component(&name)?, OFlags::RDONLY)
    }

    /// Opens a regular file for reading and writing.
    ///
    /// # Errors
    /// As for [`open_file`](Self::open_file), or it cannot be written.
    pub fn open_file_for_update(&self, name: impl AsRef<OsStr>) -> io::Result<File> {
        self.open_regular(component(&name)?, OFlags::RDWR)
    }

    fn open_regular(&self, name: &OsStr, access: OFlags) -> io::Result<File> {
        let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        // A lease on the file fails the call. One that is held briefly is waited out.
        let mut attempts = 200;
        let file = loop {
            match fs::openat(&self.fd, name, flags, Mode::empty()) {
                Err(rustix::io::Errno::AGAIN) if attempts > 0 => attempts -= 1,
                opened => break File::from(opened?),
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        };
        if file.metadata()?.is_file() {
            return Ok(file);
        }
        Err(io::Error::new(io::ErrorKind::InvalidData, "not a regular file"))
    }

    /// The contents of a regular file.
    ///
    /// # Errors
    /// As for [`open_file`](Self::open_file), or it holds more than `limit` bytes.
    pub fn read(&self, name: impl AsRef<OsStr>, limit: u64) -> io::Result<Vec<u8>> {
        // With room to spare, a small file takes one read, and one more to find its end.
        let mut bytes = Vec::with_capacity(4096);
        self.open_file(name)?.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit {
            let message = format!("larger than {limit} bytes");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        Ok(bytes)
    }

    /// The target of a symlink.
    ///
    /// # Errors
    /// It is absent, or is not a symlink.
    pub fn read_link(&self, name: impl AsRef<OsStr>) -> io::Result<PathBuf> {
        let target = fs::readlinkat(&self.fd, component(&name)?, Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()).into())
    }
}
