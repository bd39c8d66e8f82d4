//! Shows a generated file in place of a host's: a mask, a filtered copy, or the sandbox's own
//! `/etc/hosts`. Lookups describe it too, since programs compare its size with what they read.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{Mode, SealFlags, fchmod, fcntl_add_seals};
use rustix::io::Errno;
use sandbox_policy::Access;

use crate::Job;
use crate::sys::errno;

#[derive(Default)]
pub(in super::super) struct Substitutes {
    /// The contents of each, and its file once it has been used.
    files: HashMap<PathBuf, (Vec<u8>, OnceLock<OwnedFd>)>,
    /// The last components of their paths, and of the symlinks that lead to them.
    names: HashSet<OsString>,
    /// All empty files share one, since a glob can mask thousands.
    empty: OnceLock<OwnedFd>,
}

impl Substitutes {
    /// `replaced` are files that the command may read, each with what it reads there.
    pub fn new(job: &Job, replaced: Vec<(PathBuf, String)>) -> Self {
        let replaced = replaced.into_iter().filter(|(path, _)| job.access(path) != Access::None);
        let denied = job
            .substitutes
            .iter()
            .filter_map(|(path, it)| Some((job.stage.in_copy(path).into(), it.contents()?.into())));
        let all = replaced.map(|(path, text)| (path, text.into())).chain(denied);
        let files: HashMap<_, _> =
            all.map(|(path, contents)| (path, (contents, OnceLock::new()))).collect();
        let links = job
            .user_config
            .files
            .iter()
            .filter(|it| files.contains_key(&it.real))
            .map(|it| &it.path);
        let paths = files.keys().chain(links).chain(&job.dotenv.search.files);
        let names = paths.filter_map(|path| path.file_name()).map(Into::into).collect();
        Self { files, names, empty: OnceLock::new() }
    }

    /// Decides from the last component alone, so that most paths need no other test.
    pub(super) fn may_name(&self, path: &Path) -> bool {
        !self.names.is_empty() && path.file_name().is_some_and(|name| self.names.contains(name))
    }

    pub(super) fn contains(&self, path: &Path) -> bool {
        !self.files.is_empty() && self.files.contains_key(path)
    }

    /// Returns the file that stands in for `path`, which has no symlink.
    pub(super) fn get(&self, path: &Path) -> Option<Result<&OwnedFd, Errno>> {
        let (contents, own) = self.files.get(path)?;
        let file = if contents.is_empty() { &self.empty } else { own };
        Some(match file.get() {
            Some(file) => Ok(file),
            None => sealed_file(contents).map(|new| file.get_or_init(|| new)).map_err(errno),
        })
    }
}

fn sealed_file(contents: &[u8]) -> io::Result<OwnedFd> {
    let mut file = crate::sys::memfd::for_data("sandbox")?;
    file.write_all(contents)?;
    fchmod(&file, Mode::from_raw_mode(0o644))?;
    fcntl_add_seals(
        &file,
        SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL,
    )?;
    Ok(file.into())
}
