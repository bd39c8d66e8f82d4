//! Follows links by hand, to learn which ones lie on the way, and asks the disk once for each name.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

/// As many as Linux follows.
pub(super) const MAX_LINKS: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Entry {
    Directory,
    File,
    Link(PathBuf),
    Absent,
    /// The directory that holds it cannot be searched.
    Unknown,
}

#[derive(Default)]
pub(super) struct SymlinkResolver {
    entries: HashMap<OsString, Entry>,
}

/// Where a path leads.
pub(super) struct Found {
    /// Free of links as far as it exists.
    pub path: PathBuf,
    /// Whether it is a directory, if it exists.
    pub is_dir: Option<bool>,
    /// The links on the way, each with its text.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The directory on the way that could not be searched.
    pub blocked_at: Option<PathBuf>,
}

impl SymlinkResolver {
    pub fn find(&mut self, path: &Path) -> Found {
        let start = PathBuf::with_capacity(path.as_os_str().len());
        let mut found =
            Found { path: start, is_dir: Some(true), links: Vec::new(), blocked_at: None };
        // Most paths lie in a directory that has been found already.
        let (directory, name) = (path.parent().unwrap_or(path), path.file_name());
        if let Some(name) = name
            && self.entries.get(directory.as_os_str()) == Some(&Entry::Directory)
        {
            found.path.extend([directory.as_os_str(), name]);
            found.is_dir = self.step(&mut found);
        } else {
            self.walk(path, &mut found);
        }
        found
    }

    /// Whether a path that was found before is a directory, if it exists.
    pub fn is_dir(&self, path: &Path) -> Option<bool> {
        match self.entries.get(path.as_os_str()) {
            Some(Entry::Directory) => Some(true),
            Some(Entry::File) => Some(false),
            _ => path.parent().is_none().then_some(true),
        }
    }

    /// Records what a listing has shown.
    pub fn learn(&mut self, path: &Path, is_dir: bool) {
        self.entries.insert(path.into(), if is_dir { Entry::Directory } else { Entry::File });
    }

    /// Records a directory that will be made, with its parents, before the command starts.
    pub fn assume_directory(&mut self, path: &Path) {
        path.ancestors().for_each(|directory| self.learn(directory, true));
    }

    fn walk(&mut self, path: &Path, found: &mut Found) {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => drop(found.path.pop()),
                Component::Normal(name) => {
                    found.path.push(name);
                    found.is_dir = if found.is_dir == Some(true) { self.step(found) } else { None };
                }
                root => found.path.push(root),
            }
        }
    }

    fn step(&mut self, found: &mut Found) -> Option<bool> {
        match self.entry(&found.path) {
            Entry::Directory => Some(true),
            Entry::File => Some(false),
            Entry::Link(target) if found.links.len() < MAX_LINKS => {
                found.links.push((found.path.clone(), target.clone()));
                found.path.pop();
                self.walk(&target, found);
                found.is_dir
            }
            Entry::Link(_) | Entry::Absent => None,
            Entry::Unknown => {
                found.blocked_at = found.path.parent().map(Into::into);
                None
            }
        }
    }

    fn entry(&mut self, path: &Path) -> Entry {
        if let Some(entry) = self.entries.get(path.as_os_str()) {
            return entry.clone();
        }
        let entry = match path.symlink_metadata() {
            Ok(found) if found.is_dir() => Entry::Directory,
            Ok(found) if found.is_symlink() => path.read_link().map_or(Entry::Unknown, Entry::Link),
            Ok(_) => Entry::File,
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidInput => {
                    Entry::Absent
                }
                _ => Entry::Unknown,
            },
        };
        self.entries.insert(path.into(), entry.clone());
        entry
    }
}
