//! Which mount goes where, as a pure function of the job.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sandbox_policy::Access;

use crate::Job;
use crate::job::{Region, TEMPORARY_FOLDERS};
use crate::linux::init::Script;
use crate::linux::landlock::{self, Ruleset};

const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A path of the host's.
    Bind {
        source: PathBuf,
        writable: bool,
    },
    /// A device of the host's: it can be used, and its node cannot be changed.
    Device {
        source: PathBuf,
    },
    /// A writable folder that only this run sees.
    Private,
    /// A read-only folder that holds only the way to what is mounted beneath it.
    Empty,
    /// Something that cannot be opened.
    Mask,
    /// A read-only file with this text, in place of one of the host's.
    Text(String),
    Proc,
    /// A `devpts` of the sandbox's own.
    Terminals,
}

/// What is made in a folder of the sandbox's own, before anything is mounted on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Folder,
    File,
    Link(PathBuf),
}

#[derive(Clone, Debug)]
pub(crate) struct Mount {
    pub kind: Kind,
    pub is_dir: bool,
    /// For `Private` and `Empty`, by absolute path, parents first.
    pub entries: BTreeMap<PathBuf, Entry>,
    /// For a writable `Bind`: paths beneath it that must not be renamed or removed, and whether each
    /// is a folder. The kernel refuses both for a mount point, also where that mount is covered. So
    /// these are mounted on in a first copy of the bind, which a second then covers: renames across
    /// them keep working, as they would not across a visible mount.
    pub pins: BTreeMap<PathBuf, bool>,
}

/// Mounts by target, parents first. The first is `/`.
#[derive(Clone, Debug)]
pub(crate) struct MountTree {
    pub mounts: BTreeMap<PathBuf, Mount>,
}

impl MountTree {
    /// `terminal` is the host's path of the command's private terminal.
    pub fn plan(job: &Job, terminal: Option<&Path>) -> Self {
        let mut tree = Self { mounts: BTreeMap::new() };
        tree.put("/", Kind::Empty, true);
        for region in &job.regions {
            tree.put_region(region.path.clone(), region);
        }
        let links = tree.put_own_folders(job, terminal);
        for mount in &job.mounts {
            tree.mounts.retain(|target, _| !target.starts_with(&mount.target));
            for region in &mount.regions {
                tree.put_region(mount.target_of(&region.path), region);
            }
        }
        tree.open_masks_with_mounts_beneath();
        tree.drop_needless();
        tree.make_mount_points();
        for folder in [job.home.as_deref(), Some(job.cwd())].into_iter().flatten() {
            tree.make(folder, Entry::Folder);
        }
        for (path, target) in links.iter().chain(&job.links) {
            tree.make(path, Entry::Link(target.clone()));
        }
        for link in &job.guarded_links {
            let mounted = job.mounts.iter().filter(|mount| link.starts_with(&mount.source));
            for path in mounted.map(|mount| mount.target_of(link)).chain([link.clone()]) {
                if let Some((top, holder)) = tree.above_mut(&path) {
                    holder.pin(&path, false);
                    holder.pin_way(top, &path);
                }
            }
        }
        tree
    }

    /// What nearly every job's tree starts with, so that it can be built before the job is known.
    pub fn common() -> Self {
        let mut tree = Self { mounts: BTreeMap::new() };
        tree.put("/", Kind::Empty, true);
        tree.put("/proc", Kind::Proc, true);
        let links = tree.put_devices();
        TEMPORARY_FOLDERS.iter().for_each(|folder| tree.put(folder, Kind::Private, true));
        tree.make_mount_points();
        links.into_iter().for_each(|(path, target)| tree.make(&path, Entry::Link(target)));
        tree
    }

    /// Whether building `start` and then the rest gives this tree: all of `start` is in it, and
    /// none of the rest covers any of that.
    pub fn starts_with(&self, start: &Self) -> bool {
        start.mounts.iter().all(|(target, early)| {
            let folder = |tree: &Self| tree.above(target).map(|(folder, _)| folder);
            self.mounts.get(target).is_some_and(|mount| {
                mount.kind == early.kind
                    && folder(self) == folder(start)
                    && early.entries.iter().all(|(path, it)| mount.entries.get(path) == Some(it))
            })
        })
    }

    /// Shows `text` in place of the host's file at `path`, if the command would see that file.
    pub fn replace_file(&mut self, path: &Path, text: String) {
        let nearest = path.ancestors().find_map(|at| Some((at, &self.mounts.get(at)?.kind)));
        if matches!(nearest, Some((at, Kind::Bind { source, .. })) if source == at) {
            self.put(path, Kind::Text(text), false);
        }
    }

    /// Adds Landlock rules that allow what these mounts do, as a second layer.
    pub fn allow(&self, script: &mut Script, ruleset: &Ruleset) {
        let mut granted: Vec<(&Path, u64)> = Vec::new();
        for (target, mount) in &self.mounts {
            let rights = match mount.kind {
                Kind::Bind { writable: true, .. } | Kind::Private => landlock::WRITE,
                // An empty root holds only what is mounted in it, so its rule does for all that.
                Kind::Bind { .. } | Kind::Proc | Kind::Text(_) | Kind::Empty => landlock::READ,
                Kind::Device { .. } | Kind::Terminals => landlock::DEVICE | landlock::READ_DIR,
                Kind::Mask => continue,
            };
            granted.retain(|(above, _)| target.starts_with(above));
            if rights & !granted.iter().fold(0, |all, (_, rights)| all | rights) != 0 {
                ruleset.allow(script, target, mount.is_dir, rights);
                granted.push((target, rights));
            }
        }
    }

    fn put(&mut self, target: impl Into<PathBuf>, kind: Kind, is_dir: bool) {
        let mount = Mount { kind, is_dir, entries: BTreeMap::new(), pins: BTreeMap::new() };
        self.mounts.insert(target.into(), mount);
    }

    fn put_region(&mut self, target: PathBuf, region: &Region) {
        let source = region.path.clone();
        let kind = match region.access {
            Access::None => Kind::Mask,
            // The host's own would show its processes.
            _ if source.starts_with("/proc") => return,
            access => Kind::Bind { source, writable: access == Access::Write },
        };
        self.put(target, kind, region.is_dir);
    }

    /// Puts what does not come from the host, and gives the links that go with it.
    fn put_own_folders(&mut self, job: &Job, terminal: Option<&Path>) -> Vec<(PathBuf, PathBuf)> {
        let hidden = |path: &Path| job.access(path) == Access::None;
        self.put("/proc", Kind::Proc, true);
        let mut links = Vec::new();
        if hidden(Path::new("/dev")) {
            self.put("/dev", Kind::Empty, true);
            links = self.put_devices();
            if let Some(terminal) = terminal {
                // Where `ttyname` finds it.
                self.put("/dev/console", Kind::Device { source: terminal.into() }, false);
            }
        }
        for folder in TEMPORARY_FOLDERS.iter().map(Path::new) {
            if hidden(folder) && !job.links.iter().any(|(link, _)| link == folder) {
                self.put(folder, Kind::Private, true);
            }
        }
        if let Some(scratch) = job.scratch() {
            self.put(scratch, Kind::Private, true);
        }
        // Programs expect to look into the home, and a write that seemed to reach it would be lost.
        if let Some(home) = job.home.as_deref() {
            let in_private = self.above(home).is_some_and(|(_, it)| it.kind == Kind::Private);
            if self.mounts.get(home).map_or(in_private, |mount| mount.kind == Kind::Mask) {
                self.put(home, Kind::Empty, true);
            }
        }
        links
    }

    /// Gives the links that go with them.
    fn put_devices(&mut self) -> Vec<(PathBuf, PathBuf)> {
        self.put("/dev/pts", Kind::Terminals, true);
        for device in DEVICES {
            self.put(device, Kind::Device { source: device.into() }, false);
        }
        DEVICE_LINKS.map(|(path, target)| (path.into(), target.into())).into()
    }

    fn open_masks_with_mounts_beneath(&mut self) {
        let mut mounts = self.mounts.iter_mut().peekable();
        while let Some((target, mount)) = mounts.next() {
            if mount.kind == Kind::Mask && mounts.peek().is_some_and(|it| it.0.starts_with(target))
            {
                mount.kind = Kind::Empty;
            }
        }
    }

    /// An empty folder within an empty folder needs no mount.
    fn drop_needless(&mut self) {
        let needless = |(target, mount): &(&PathBuf, &Mount)| {
            matches!(mount.kind, Kind::Empty | Kind::Mask)
                && self.above(target).is_some_and(|(_, above)| above.kind == Kind::Empty)
        };
        let needless: BTreeSet<_> =
            self.mounts.iter().filter(needless).map(|it| it.0.clone()).collect();
        self.mounts.retain(|target, _| !needless.contains(target));
    }

    /// The mount that the folder holding `path` belongs to.
    pub fn above<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Mount)> {
        path.ancestors().skip(1).find_map(|folder| Some((folder, self.mounts.get(folder)?)))
    }

    fn above_mut<'a>(&mut self, path: &'a Path) -> Option<(&'a Path, &mut Mount)> {
        let (folder, _) = self.above(path)?;
        Some((folder, self.mounts.get_mut(folder)?))
    }

    /// In one pass, in which each mount is on a stack for as long as those beneath it follow.
    fn make_mount_points(&mut self) {
        let mut above: Vec<(&PathBuf, &mut Mount)> = Vec::new();
        for (target, mount) in &mut self.mounts {
            while above.pop_if(|(top, _)| !target.starts_with(top)).is_some() {}
            if let Some((top, holder)) = above.last_mut() {
                holder.make(top, target, if mount.is_dir { Entry::Folder } else { Entry::File });
                holder.pin_way(top, target);
            }
            above.push((target, mount));
        }
    }

    fn make(&mut self, path: &Path, entry: Entry) {
        if let Some((top, holder)) = self.above_mut(path) {
            holder.make(top, path, entry);
        }
    }
}

/// Each `top` is this mount's own target.
impl Mount {
    /// Makes `path` and the way to it, unless the host supplies that folder.
    fn make(&mut self, top: &Path, path: &Path, entry: Entry) {
        if matches!(self.kind, Kind::Empty | Kind::Private) {
            self.entries.entry(path.into()).or_insert(entry);
            for folder in between(top, path) {
                // The way to a folder that is known already is known too.
                if self.entries.insert(folder.into(), Entry::Folder) == Some(Entry::Folder) {
                    break;
                }
            }
        }
    }

    /// Renaming a folder would move what is mounted beneath it out from under its rule.
    fn pin_way(&mut self, top: &Path, path: &Path) {
        between(top, path).for_each(|folder| self.pin(folder, true));
    }

    fn pin(&mut self, path: &Path, is_dir: bool) {
        if matches!(self.kind, Kind::Bind { writable: true, .. }) {
            self.pins.insert(path.into(), is_dir);
        }
    }
}

/// The folders above `path` and beneath `top`, deepest first.
fn between<'a>(top: &'a Path, path: &'a Path) -> impl Iterator<Item = &'a Path> {
    path.ancestors().skip(1).take_while(move |folder| *folder != top)
}
