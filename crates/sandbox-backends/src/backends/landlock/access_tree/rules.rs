//! Turns an [`AccessTree`] into Landlock rules.
//!
//! A Landlock right covers everything beneath its directory, so none is granted above a hidden
//! path. No right to modify a directory is granted at all: the supervisor performs those calls.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ::landlock::AccessFs;
use sandbox_policy::Access;

use super::{AccessTree, ETC, LOADER_CACHE, Node};
use crate::Error;
use crate::linux::landlock::{self, Rights, Ruleset};

impl AccessTree {
    /// Adds the rules that are safe with no supervisor.
    pub fn allow(&self, ruleset: &mut Ruleset) -> Result<(), Error> {
        let mut granted = Vec::new();
        self.root.allow(Path::new("/"), Rights::EMPTY, false, ruleset, &mut granted)?;
        let inodes =
            granted.iter().filter(|it| !self.at(it).kernel_reads).filter_map(|it| inode(it));
        self.granted_inodes.get_or_init(|| inodes.collect());
        if self.loader_cache.is_some() {
            ruleset.allow_if_present(Path::new(LOADER_CACHE), false, AccessFs::ReadFile.into())?;
        }
        Ok(())
    }

    /// Returns whether the command can open `path`, which has no symlink, with no help. Beside
    /// something hidden, that holds within each directory that was there at the launch.
    pub fn kernel_reads(&self, path: &Path) -> bool {
        let rights = self.at(path);
        rights.kernel_reads
            || rights.access != Access::None
                && !self.kernel_reads_too_much
                && self.launched.as_deref().unwrap_or(self).is_in_granted_directory(path)
    }

    fn is_in_granted_directory(&self, path: &Path) -> bool {
        let Some(granted) = self.granted_inodes.get().filter(|it| !it.is_empty()) else {
            return false;
        };
        // The rule is on the first directory of the path that holds nothing hidden.
        let (mut node, mut names) = (Some(&self.root), path.components());
        names.next();
        while let Some(split) = node.filter(|it| it.has_hidden_path) {
            node = names.next().and_then(|name| split.children.get(name.as_os_str()));
        }
        let directory = path.ancestors().nth(names.count());
        !path.starts_with("/proc")
            && directory.and_then(inode).is_some_and(|it| granted.contains(&it))
    }

    /// Returns whether a rule lets the kernel execute the file at `path`, which has no symlink. A
    /// rule stays with its inode, wherever that is moved.
    pub fn kernel_executes(&self, path: &Path) -> bool {
        if let Some(launched) = &self.launched {
            return launched.kernel_executes(path);
        }
        let is_granted = |path| {
            self.granted_inodes.get().zip(inode(path)).is_some_and(|(all, it)| all.contains(&it))
        };
        self.at(path).kernel_reads || path.ancestors().any(is_granted)
    }
}

fn inode(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|found| (found.dev(), found.ino()))
}

impl Node {
    /// `within_visible` says that the command can see the parent directory. The host may remove a
    /// path there at any time, which takes only its rule away. Each path that gets the right to
    /// execute is added to `granted`.
    fn allow(
        &self,
        path: &Path,
        inherited: Rights,
        within_visible: bool,
        ruleset: &mut Ruleset,
        granted: &mut Vec<PathBuf>,
    ) -> Result<(), Error> {
        let rights = match self.access {
            _ if self.is_device => landlock::DEVICE,
            Access::None => Rights::EMPTY,
            _ if self.is_symlink || self.is_absent || self.has_hidden_directory => Rights::EMPTY,
            _ if self.has_hidden_path => AccessFs::ReadDir.into(),
            _ => landlock::READ,
        };
        if self.is_device {
            ruleset.allow_if_present(path, false, rights)?;
        } else if !inherited.contains(rights) && within_visible {
            ruleset.allow_if_present(path, !self.is_file, rights)?;
        } else if !inherited.contains(rights) {
            ruleset.allow(path, !self.is_file, rights)?;
        }
        if rights == landlock::READ && !inherited.contains(rights) {
            granted.push(path.into());
        }
        let is_split = self.access != Access::None && self.has_hidden_path;
        if is_split && !path.starts_with(ETC) && !path.starts_with("/proc") {
            self.allow_programs(path, ruleset, granted)?;
        }
        for (name, child) in &self.children {
            child.allow(
                &path.join(name),
                inherited | rights,
                self.access != Access::None,
                ruleset,
                granted,
            )?;
        }
        Ok(())
    }

    /// The supervisor can open a file for the command, but only the kernel can execute one.
    fn allow_programs(
        &self,
        directory: &Path,
        ruleset: &mut Ruleset,
        granted: &mut Vec<PathBuf>,
    ) -> Result<(), Error> {
        for entry in directory.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name();
            let Ok(kind) = entry.file_type() else { continue };
            let is_program = || entry.metadata().is_ok_and(|it| it.mode() & 0o111 != 0);
            if !self.children.contains_key(&name)
                && (kind.is_dir() || kind.is_file() && is_program())
                && self.alias(directory, &name).is_none()
            {
                ruleset.allow_if_present(&entry.path(), kind.is_dir(), landlock::READ)?;
                granted.push(entry.path());
            }
        }
        Ok(())
    }
}
