//! The file calls of a session.

use std::io;
use std::path::Path;

use super::{DirEntry, FileInfo, FileReader, FileWriter, Session};
use crate::Stdio;

/// A confined process makes each of these calls, so they see and can change what a command can. A
/// relative path starts at the session's directory, not at its shell's.
///
/// # Errors
/// A denied or missing file gives the error that a command would get, with its
/// [`raw_os_error`](io::Error::raw_os_error). If the session has ended, the error wraps an
/// [`Error`](crate::Error).
#[allow(clippy::missing_errors_doc, reason = "they are the same for all")]
impl Session {
    /// Returns the contents of a file of up to 1 GiB.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        self.0.read(path.as_ref())
    }

    /// Creates or replaces a file.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl Into<Vec<u8>>) -> io::Result<()> {
        self.0.write_from(path.as_ref(), Stdio::bytes(contents), false)
    }

    /// Opens a file of any size for reading.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<FileReader> {
        self.0.open(path.as_ref())
    }

    /// Creates or empties a file, and opens it for writing.
    pub fn create(&self, path: impl AsRef<Path>) -> io::Result<FileWriter> {
        self.0.create(path.as_ref(), false)
    }

    /// Opens a file for writing at its end, and creates it if it is missing.
    pub fn append(&self, path: impl AsRef<Path>) -> io::Result<FileWriter> {
        self.0.create(path.as_ref(), true)
    }

    /// Describes a file, following a symlink.
    pub fn metadata(&self, path: impl AsRef<Path>) -> io::Result<FileInfo> {
        self.0.stat(path.as_ref(), true)
    }

    /// Describes a file, or a symlink itself.
    pub fn symlink_metadata(&self, path: impl AsRef<Path>) -> io::Result<FileInfo> {
        self.0.stat(path.as_ref(), false)
    }

    /// Lists a directory, sorted by name.
    pub fn read_dir(&self, path: impl AsRef<Path>) -> io::Result<Vec<DirEntry>> {
        self.0.read_dir(path.as_ref())
    }

    /// Makes a directory.
    pub fn create_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.0.create_dir(path.as_ref(), false)
    }

    /// Makes a directory and those above it, unless they exist.
    pub fn create_dir_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.0.create_dir(path.as_ref(), true)
    }

    /// Renames a file or a directory, and replaces a file at `to`.
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        self.0.rename(from.as_ref(), to.as_ref())
    }

    /// Removes a file or a symlink.
    pub fn remove_file(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.0.remove(path.as_ref(), false)
    }

    /// Removes an empty directory.
    pub fn remove_dir(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.0.remove(path.as_ref(), true)
    }

    /// Removes a directory with all that is in it, or a file. It follows no symlink.
    pub fn remove_dir_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.0.remove_tree(path.as_ref())
    }
}
