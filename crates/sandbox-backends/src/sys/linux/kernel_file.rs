//! Reads and writes the small text files of `/proc` and cgroups with as few system calls as
//! possible.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, openat};

pub(crate) fn open(directory: impl AsFd, name: impl AsRef<Path>, how: OFlags) -> io::Result<File> {
    Ok(openat(directory, name.as_ref(), how | OFlags::CLOEXEC, Mode::empty())?.into())
}

pub(crate) fn read(path: impl AsRef<Path>) -> io::Result<String> {
    read_at(CWD, path)
}

/// Invalid UTF-8 is replaced, since these files can contain a name that a process chose.
pub(crate) fn read_at(directory: impl AsFd, name: impl AsRef<Path>) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(4096);
    // `take` keeps `read_to_end` from asking for a size, which these files do not have.
    open(directory, name, OFlags::RDONLY)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub(crate) fn write(path: impl AsRef<Path>, value: impl ToString) -> io::Result<()> {
    write_at(CWD, path, value)
}

pub(crate) fn write_at(
    directory: impl AsFd,
    name: impl AsRef<Path>,
    value: impl ToString,
) -> io::Result<()> {
    open(directory, name, OFlags::WRONLY)?.write_all(value.to_string().as_bytes())
}

/// Returns the number after `key`, which must be the first word of its line.
pub(crate) fn field(text: &str, key: &str) -> Option<u64> {
    let mut values = text.lines().filter_map(|line| line.strip_prefix(key));
    values.find(|rest| rest.starts_with([' ', '\t']))?.split_whitespace().next()?.parse().ok()
}

/// Creates a directory, such as a cgroup, that its owner can use whatever the umask is.
pub(crate) fn create_directory(path: &Path) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    sandbox_fs::Dir::open_trusted(parent)?.create_dir(name, 0o755).map(drop)
}
