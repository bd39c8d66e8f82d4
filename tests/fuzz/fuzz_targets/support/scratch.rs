//! A small workspace, an empty store, and a directory outside both, made anew for each input.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use sandbox_changes::{Access, Store};

/// The mode of each entry, and its contents or its target.
pub type Contents = BTreeMap<PathBuf, (u32, Vec<u8>)>;

pub struct Scratch {
    top: PathBuf,
    /// What no input may change.
    guarded: Contents,
}

/// The filter of every store and transfer.
pub fn access(path: &Path) -> Access {
    match path.iter().next().and_then(|it| it.to_str()) {
        Some(".env") => Access::Hidden,
        Some("fixed") => Access::Read,
        _ => Access::Write,
    }
}

impl Scratch {
    pub fn new() -> Self {
        let name = format!("sandbox-fuzz-{}", std::process::id());
        let top = std::env::temp_dir().canonicalize().unwrap().join(name);
        fs::create_dir(&top).unwrap();
        let mut scratch = Self { top, guarded: Contents::new() };
        for name in ["store", "outside", "workspace/dir"] {
            fs::create_dir_all(scratch.path(name)).unwrap();
        }
        for name in ["outside/a", "workspace/a", "workspace/.env", "workspace/fixed"] {
            fs::write(scratch.path(name), "old\n").unwrap();
        }
        symlink("../outside", scratch.path("workspace/out")).unwrap();
        scratch.guarded = scratch.read(&["outside", "workspace/.env", "workspace/fixed"]);
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.top.join(name)
    }

    pub fn store(&self) -> Store {
        let mut store = Store::open(self.path("store"), self.path("workspace")).unwrap();
        store.filter(access).max_age(std::time::Duration::MAX);
        store
    }

    pub fn workspace(&self) -> Contents {
        self.read(&["workspace"])
    }

    /// Asserts that these files, and all that is beneath them, are as they were at first.
    pub fn assert_untouched(&self, names: &[&str]) {
        let mut expected = self.guarded.clone();
        expected.retain(|path, _| names.iter().any(|it| path.starts_with(self.path(it))));
        assert_eq!(self.read(names), expected);
    }

    fn read(&self, names: &[&str]) -> Contents {
        let mut pending: Vec<_> = names.iter().map(|it| self.path(it)).collect();
        let mut contents = Contents::new();
        while let Some(path) = pending.pop() {
            let Ok(found) = path.symlink_metadata() else { continue };
            let mut bytes = Vec::new();
            if found.is_dir() {
                pending.extend(path.read_dir().into_iter().flatten().flatten().map(|it| it.path()));
            } else if found.is_file() {
                bytes = fs::read(&path).unwrap_or_default();
            } else if let Ok(target) = path.read_link() {
                bytes = target.into_os_string().into_encoded_bytes();
            }
            contents.insert(path, (found.mode(), bytes));
        }
        contents
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let parent = sandbox_fs::Dir::open(self.top.parent().unwrap()).unwrap();
        parent.remove_tree(self.top.file_name().unwrap()).unwrap();
    }
}
