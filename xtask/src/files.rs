//! Files and directories, with errors that name them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::shell::{self, command};

pub fn read(path: impl AsRef<Path>) -> Result<String> {
    let path = path.as_ref();
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Also creates the parent directories.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
    let path = path.as_ref();
    let made = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, content));
    made.with_context(|| format!("cannot write {}", path.display()))
}

/// Copies a file with its mode, and creates the parent directories of the copy.
pub fn copy(from: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
    let (from, to) = (from.as_ref(), to.as_ref());
    let copied = fs::create_dir_all(to.with_file_name("")).and_then(|()| fs::copy(from, to));
    copied.map(drop).with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}

/// The sorted relative paths of every file and symlink under a directory.
pub fn beneath(directory: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let found = shell::output(command("find . ! -type d -print0").current_dir(directory))?;
    let mut paths: Vec<PathBuf> =
        found.split_terminator('\0').map(|path| path.trim_start_matches("./").into()).collect();
    paths.sort();
    Ok(paths)
}

/// Creates an empty directory of this name in the target directory, replacing any old one.
pub fn fresh(name: &str) -> Result<PathBuf> {
    let directory = shell::target_dir().join(name);
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir_all(&directory)?;
    Ok(directory)
}
