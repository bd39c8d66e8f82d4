//! The part of a survey that reads configs, and goes to the paths that they name.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use sandbox_fs::FileType;

use super::{ConfigSummary, MAX_POINTER_SIZE, Survey, Task};
use crate::resolve::git::control::{Role, Tier, Verdict};
use crate::resolve::git::lookup::{Entry, Lookup};
use crate::resolve::git::parser::{self, Config};
use crate::resolve::git::settings::{self, Settings};
use crate::resolve::git::{hooks, path_of};

/// Git's own limit on the depth of includes.
const MAX_INCLUDE_DEPTH: usize = 10;

impl Survey<'_> {
    pub(super) fn config(&mut self, git_directory: &Path, name: &str) -> ConfigSummary {
        let mut summary = ConfigSummary::default();
        for _ in 0..2 {
            let Some(entry) = self.lookup.find(git_directory, name) else { break };
            let read = read_config(&mut self.lookup, &entry);
            let content = read.as_ref().ok().map(|(text, config)| (&**text, config));
            let format = content.and_then(|it| settings::last(it.1, "extensions", "objectformat"));
            summary.is_sha256 = format == Some(b"sha256");
            match self.lookup.inspect(&entry, Role::Config(content)) {
                Verdict::Follow => {}
                Verdict::Skip => break,
                Verdict::Reread => continue,
            }
            if let Some((_, config)) = self.lookup.checked(&entry.path, read) {
                let worktree = settings::last(&config, "core", "worktree");
                summary.worktree = worktree.map(|it| path_of(it).into());
                let mut settings = Settings::default();
                self.add_settings(git_directory, &config, &mut settings, 0);
                summary.settings = Rc::new(settings);
            }
            break;
        }
        summary
    }

    fn add_settings(&mut self, base: &Path, config: &Config, all: &mut Settings, depth: usize) {
        let home = self.scope.home.as_deref();
        all.add(config, home);
        for path in settings::includes(config, home) {
            self.include(base, &path, all, depth + 1);
        }
    }

    pub(super) fn include(&mut self, base: &Path, path: &Path, all: &mut Settings, depth: usize) {
        let Some(entry) = self.lookup.find(base, path).filter(|it| !it.is_dir()) else { return };
        let key = base.join(path);
        if depth > MAX_INCLUDE_DEPTH
            || all.included.contains(&key)
            || self.lookup.inspect(&entry, Role::Code) != Verdict::Follow
            || entry.metadata.file_type != FileType::File
        {
            return;
        }
        all.included.push(key);
        let read = read_config(&mut self.lookup, &entry);
        let Some((_, config)) = self.lookup.checked(&entry.path, read) else {
            return;
        };
        // A relative include starts beside the name that the file was reached by, which is not
        // where a symlink leads.
        let beside = match settings::includes(&config, None).next() {
            Some(_) => self.lookup.find_directory(base, path.parent().unwrap_or(path)),
            None => None,
        };
        self.add_settings(beside.as_deref().unwrap_or(base), &config, all, depth);
    }

    /// Goes to the paths that settings name. With no `base`, only to the absolute ones.
    pub(super) fn follow_settings(&mut self, settings: &Settings, base: Option<&Path>) {
        let is_global = std::ptr::eq(settings, &*self.global);
        let is_due = |path: &&PathBuf| match base {
            Some(_) => path.is_relative() || !is_global,
            None => path.is_absolute(),
        };
        let base = base.unwrap_or(Path::new("/"));
        for path in settings.hook_directories.iter().filter(is_due) {
            hooks::survey_configured(&mut self.lookup, &mut self.original_hooks, base, path);
        }
        for path in settings.programs.iter().filter(is_due) {
            if let Some(entry) = self.lookup.find(base, path).filter(|it| !it.is_dir()) {
                self.lookup.inspect(&entry, Role::Code);
            }
        }
        for path in settings.remotes.iter().filter(is_due) {
            settings::spellings(path).iter().for_each(|path| self.remote(base, path));
        }
    }

    /// A remote's path may lead to a repository, or straight to a `.git` file.
    fn remote(&mut self, base: &Path, path: &Path) {
        let Some(entry) = self.lookup.find(base, path) else { return };
        let tier = self.lookup.tier.max(Tier::Checked);
        if self.scope.root_of(&entry.path).is_none() {
        } else if entry.is_dir() {
            self.pending.push_back((Task::Directory(entry.path), tier));
        } else if self
            .lookup
            .read(&entry, MAX_POINTER_SIZE)
            .is_ok_and(|it| it.starts_with(b"gitdir: "))
        {
            self.lookup.inspect(&entry, Role::Code);
        }
    }
}

fn read_config(lookup: &mut Lookup<'_>, entry: &Entry) -> io::Result<(Vec<u8>, Config)> {
    let text = lookup.read(entry, parser::MAX_SIZE)?;
    let config = parser::parse(&text).map_err(io::Error::other)?;
    Ok((text, config))
}
