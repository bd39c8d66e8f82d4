//! Reaches a file by a path that must contain no symlink.

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use sandbox_fs::{Dir, Metadata};

use super::StageView;

/// Opens the directory that holds `path`, and returns it with the path's last component.
pub(crate) fn open_parent(path: &Path) -> io::Result<(Dir, &OsStr)> {
    StageView::default().open_parent(path)
}

/// Reads a regular file of at most `limit` bytes.
pub(crate) fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    open_parent(path).and_then(|(directory, name)| directory.read(name, limit))
}

/// Returns the metadata of the entry itself, also if that is a symlink.
pub(crate) fn metadata(path: &Path) -> io::Result<Metadata> {
    open_parent(path).and_then(|(directory, name)| directory.metadata(name))
}
