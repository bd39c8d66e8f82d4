//! The state before a run: all that the checks after it need, also if another process makes them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use sandbox_policy::{Access, Preset, printable};

use crate::resolve::Region;
use crate::resolve::fields::{self, Writer};
use crate::resolve::git::control::{Control, Role, Tier};
use crate::resolve::git::nested::Clones;
use crate::resolve::git::{Scope, Seen, path_of};
use crate::resolve::stamp::{Stamp, Time};
use crate::workspace::protected_names;
use crate::{Error, ErrorKind, Job};

pub(super) const FORMAT: &str = "sandbox-run-v1";

#[derive(Debug, Default)]
pub(super) struct Baseline {
    pub scope: Scope,
    pub started: Time,
    /// Whether the command can write at and beneath each path, through any mount.
    writable: BTreeMap<PathBuf, bool>,
    seen: BTreeMap<PathBuf, Seen>,
    pub clones: Clones,
    /// The other directories that held a repository. The command may cut the way to one.
    pub checkouts: Vec<PathBuf>,
    /// The protected names, such as `.envrc`, that the command can create.
    pub absent: Vec<PathBuf>,
    /// Whether those are quarantined, and not only announced.
    pub sets_aside_names: bool,
}

impl Baseline {
    pub fn of(job: &Job) -> Self {
        let git = &job.git;
        let mut baseline = Self {
            scope: git.scope.clone(),
            started: git.surveyed,
            writable: writable_regions(job),
            seen: BTreeMap::new(),
            clones: git.found.clones.clone(),
            checkouts: git
                .checkouts
                .iter()
                .filter(|it| !git.found.clones.contains_key(*it))
                .cloned()
                .collect(),
            absent: protected_names::absent(job).map(Into::into).collect(),
            sets_aside_names: job.policy().preset() == Preset::Agent,
        };
        baseline.absent.retain(|path| could_write(&baseline.writable, path));
        // A symlink that leads to a restricted path must stay where it is, whatever git makes of it.
        let is_gits = |path: &&PathBuf| git.protected.seen.contains_key(*path);
        let pinned = job.protected_symlinks.iter().filter(|it| !is_gits(it));
        baseline.writable.extend(pinned.map(|path| (path.clone(), false)));
        for (path, seen) in &git.protected.seen {
            baseline.note(job, path, seen.clone());
        }
        // The check of a run that has just ended may have taken one away since the survey.
        for (path, stamp) in &git.protected.files {
            if rustix::fs::lstat(&*job.stage.path(path)).is_err() {
                baseline.note(job, path, Seen::Unchanged(*stamp));
            }
        }
        baseline
    }

    /// A noted file can be quarantined, which must not happen to one that the user's own rules keep
    /// from the command.
    fn note(&mut self, job: &Job, path: &Path, seen: Seen) {
        if self.could_write(path) || job.is_only_guarded(path) {
            self.seen.insert(path.into(), seen);
        }
    }

    /// Stops taking for the user's what a run that is not yet checked may have planted. That run's
    /// check will deal with it, and this command must not be able to put it back.
    pub fn distrust_work_of(&mut self, other: &Self, job: &Job) -> Result<(), Error> {
        let may_be_planted = |path: &Path, stamp: &Stamp| {
            stamp.changed >= other.started
                && other.could_write(path)
                && !other.scope.is_granted(path)
        };
        for (path, stamp) in job.git.protected.files.iter().filter(|it| may_be_planted(it.0, it.1))
        {
            let is_own_git_file = self.scope.workspaces.iter().any(|it| it.join(".git") == *path);
            if is_own_git_file && self.scope.linked.iter().any(|it| !other.could_write(it)) {
                let message = format!(
                    "{} appeared during another run that could write it, so the repository that it \
                     names is not granted; try again when that run has ended",
                    printable(path)
                );
                return Err(Error::new(ErrorKind::Setup, message));
            }
            self.note(job, path, Seen::Unchanged(*stamp));
        }
        for (path, seen) in &job.git.protected.seen {
            if let Seen::Symlink(_) = seen
                && other.seen.get(path) != Some(seen)
                && let Some(stamp) = stamp_of(job, path).filter(|it| may_be_planted(path, it))
            {
                self.note(job, path, Seen::Unchanged(stamp));
            }
        }
        Ok(())
    }

    /// Stops relying on these paths being read-only. What they hold now is the user's.
    pub fn take_as_writable(&mut self, job: &Job, paths: &[PathBuf]) {
        self.writable.extend(paths.iter().map(|path| (path.clone(), true)));
        for (path, stamp) in &job.git.protected.files {
            if paths.iter().any(|it| path.starts_with(it)) && stamp.changed < self.started {
                self.seen.entry(path.clone()).or_insert(Seen::Unchanged(*stamp));
            }
        }
    }

    pub fn could_write(&self, path: &Path) -> bool {
        could_write(&self.writable, path)
    }

    /// Returns whether a rule or a grant names something beneath this directory. Renaming the
    /// directory would move that away from its rule.
    pub fn has_rules_beneath(&self, directory: &Path) -> bool {
        let mut named = self.writable.keys().chain(&self.scope.granted);
        named.any(|path| path.starts_with(directory) && path != directory)
    }

    /// Returns whether the command cannot be what made this control file what it is.
    pub fn trusts(&self, control: &Control<'_>) -> bool {
        let stamp = Stamp::of(&control.entry.metadata);
        let is_read_only = || !self.could_write(control.path());
        match (self.seen.get(control.path()), control.role) {
            (Some(Seen::Symlink(before)), Role::Symlink(now)) if before == now => true,
            (Some(Seen::Unchanged(before)), _) => *before == stamp,
            (Some(Seen::HardLinked(before)), _) if before.id == stamp.id => *before == stamp,
            (Some(Seen::Unverified), _) => control.tier >= Tier::Unverified && is_read_only(),
            _ => is_read_only(),
        }
    }

    /// Returns a line for each protected name that has appeared, and quarantines it if that is due.
    pub fn new_protected_names(&self, run: &str) -> Vec<String> {
        protected_names::announce_new(&self.absent, &self.scope.stage, self.sets_aside_names, run)
    }

    pub fn seen(&self, path: &Path) -> Option<&Seen> {
        self.seen.get(path)
    }

    /// Another process would look at the workspace, so nothing is said of a stage. What a killed run
    /// leaves in one is checked when that is applied.
    pub fn encode(&self) -> Vec<u8> {
        let (mut writer, scope) = (Writer::new(FORMAT), &self.scope);
        let staged = scope.stage.workspace();
        let is_real = |path: &Path| staged.is_none_or(|it| !path.starts_with(it));
        writer.put("started", "", fields::time_text(self.started));
        writer.put_all("root", &scope.roots);
        writer.put_all("workspace", &scope.workspaces);
        writer.put_all("linked", &scope.linked);
        writer.put_all("granted", &scope.granted);
        writer.put_all("start", &scope.start);
        writer.put_all("home", &scope.home);
        writer.put_all("config", &scope.global_configs);
        writer.put_all("hooks", &scope.hook_directories);
        writer.put_all("git-dir", &scope.git_directory);
        writer.put_all("checkout", self.checkouts.iter().filter(|it| is_real(it)));
        writer.put_all("absent", self.absent.iter().filter(|it| is_real(it)));
        writer.put_all("set-aside-names", self.sets_aside_names.then_some(""));
        writer.put_all("read-only", staged);
        for (path, is_writable) in self.writable.iter().filter(|it| is_real(it.0)) {
            writer.put(if *is_writable { "writable" } else { "read-only" }, path, "");
        }
        for (path, tier) in self.clones.iter().filter(|it| is_real(it.0)) {
            writer.put("clone", path, tier.name());
        }
        for (path, seen) in self.seen.iter().filter(|it| is_real(it.0)) {
            match seen {
                Seen::Symlink(to) => writer.put("symlink", path, to.as_os_str().as_encoded_bytes()),
                Seen::Pointer(text) => writer.put("pointer", path, text),
                Seen::Unchanged(stamp) => writer.put("unchanged", path, fields::stamp_text(stamp)),
                Seen::HardLinked(stamp) => {
                    writer.put("hard-linked", path, fields::stamp_text(stamp))
                }
                Seen::Unverified => writer.put("unverified", path, ""),
            }
        }
        writer.finish()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut all = Self::default();
        for (tag, path, value) in fields::read(FORMAT, bytes)? {
            let (path, scope) = (path.to_owned(), &mut all.scope);
            match tag {
                "started" => all.started = fields::parse_time(value)?,
                "root" => scope.roots.push(path),
                "workspace" => scope.workspaces.push(path),
                "linked" => scope.linked.push(path),
                "granted" => scope.granted.push(path),
                "start" => scope.start = Some(path),
                "home" => scope.home = Some(path),
                "config" => scope.global_configs.push(path),
                "hooks" => scope.hook_directories.push(path),
                "git-dir" => scope.git_directory = Some(path),
                "checkout" => all.checkouts.push(path),
                "absent" => all.absent.push(path),
                "set-aside-names" => all.sets_aside_names = true,
                "writable" | "read-only" => drop(all.writable.insert(path, tag == "writable")),
                "clone" => drop(all.clones.insert(path, Tier::from_name(value)?)),
                _ => drop(all.seen.insert(path, decode_seen(tag, value)?)),
            }
        }
        Some(all)
    }
}

fn decode_seen(tag: &str, value: &[u8]) -> Option<Seen> {
    Some(match tag {
        "symlink" => Seen::Symlink(path_of(value).into()),
        "pointer" => Seen::Pointer(value.into()),
        "unchanged" => Seen::Unchanged(fields::parse_stamp(value)?),
        "hard-linked" => Seen::HardLinked(fields::parse_stamp(value)?),
        "unverified" => Seen::Unverified,
        _ => return None,
    })
}

fn stamp_of(job: &Job, path: &Path) -> Option<Stamp> {
    let (directory, name) = job.stage.open_parent(path).ok()?;
    directory.metadata(name).ok().map(|it| Stamp::of(&it))
}

fn could_write(writable: &BTreeMap<PathBuf, bool>, path: &Path) -> bool {
    path.ancestors().find_map(|it| writable.get(it)).is_some_and(|it| *it)
}

/// Merges the job's regions with those of its bind mounts.
fn writable_regions(job: &Job) -> BTreeMap<PathBuf, bool> {
    let view = |regions: &Vec<Region>| {
        let mut view = BTreeMap::new();
        let mut roots: Vec<&Path> = Vec::new();
        for region in regions {
            while roots.pop_if(|root| !region.path.starts_with(root)).is_some() {}
            roots.extend((region.access == Access::Write).then_some(&*region.path));
            if !roots.is_empty() {
                view.insert(region.path.clone(), region.access == Access::Write);
            }
        }
        view
    };
    job.bind_mounts.iter().map(|mount| view(&mount.regions)).fold(
        view(&job.regions),
        |one, other| {
            let in_either = |path: &Path| could_write(&one, path) || could_write(&other, path);
            one.keys().chain(other.keys()).map(|path| (path.clone(), in_either(path))).collect()
        },
    )
}

#[cfg(test)]
mod tests {
    use super::Baseline;

    #[test]
    fn version_1_keeps_loading() {
        let fixture = include_str!("../../../tests/fixtures/run-v1.txt");
        let bytes = fixture.replace(['|', '\n'], "\0").into_bytes();
        let baseline = Baseline::decode(&bytes).unwrap();
        assert!(baseline.could_write("/w/.git/commondir".as_ref()));
        assert!(!baseline.could_write("/w/.git/hooks/pre-commit".as_ref()));
        assert_eq!(baseline.encode(), bytes);
        assert!((0..bytes.len() - 1).all(|end| Baseline::decode(&bytes[..end]).is_none()));
    }
}
