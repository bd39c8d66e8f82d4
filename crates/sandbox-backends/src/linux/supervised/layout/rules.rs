//! The Landlock rules for a layout.
//!
//! A Landlock right covers all that lies beneath its folder. So none is given above a hidden path,
//! and no right to change a folder is given at all: the supervisor does those things on request.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sandbox_policy::Access;

use super::{LOADER_CACHE, Layout, Node, SETTINGS};
use crate::linux::init::Script;
use crate::linux::landlock::{self, Ruleset};

impl Layout {
    /// Adds the rules that are safe with no supervisor.
    pub fn allow(&self, script: &mut Script, ruleset: &Ruleset) {
        self.root.allow(Path::new("/"), 0, script, ruleset);
        if self.loader_cache.is_some() {
            ruleset.allow_if_there(script, Path::new(LOADER_CACHE), false, landlock::READ_FILE);
        }
    }
}

impl Node {
    fn allow(&self, path: &Path, inherited: u64, script: &mut Script, ruleset: &Ruleset) {
        let rights = match self.access {
            _ if self.is_device => landlock::DEVICE,
            Access::None => 0,
            _ if self.is_link || self.hides_folder => 0,
            _ if self.hides => landlock::READ_DIR,
            _ => landlock::READ,
        };
        if self.is_device {
            ruleset.allow_if_there(script, path, false, rights);
        } else if rights & !inherited != 0 {
            ruleset.allow(script, path, !self.is_file, rights);
        }
        let is_split = self.access != Access::None && self.hides;
        if is_split && !path.starts_with(SETTINGS) && !path.starts_with("/proc") {
            self.allow_programs(path, script, ruleset);
        }
        for (name, child) in &self.children {
            child.allow(&path.join(name), inherited | rights, script, ruleset);
        }
    }

    /// The supervisor can open a file for the command, but only the kernel can execute one.
    fn allow_programs(&self, folder: &Path, script: &mut Script, ruleset: &Ruleset) {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name();
            let Ok(kind) = entry.file_type() else { continue };
            let is_program = || entry.metadata().is_ok_and(|it| it.mode() & 0o111 != 0);
            if !self.children.contains_key(&name)
                && (kind.is_dir() || kind.is_file() && is_program())
                && self.alias(folder, &name).is_none()
            {
                ruleset.allow_if_there(script, &entry.path(), kind.is_dir(), landlock::READ);
            }
        }
    }
}
