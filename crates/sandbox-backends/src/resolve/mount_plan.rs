//! The mount plan: which mount goes where. The init, bubblewrap and container engines each render it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use sandbox_policy::internal::SYSTEM_PATHS;
use sandbox_policy::{Access, printable};

use super::{Job, Region, TEMPORARY_DIRECTORIES, rebase};
use crate::model::RootFs;

/// The devices that every backend lets a command use.
pub(crate) const DEVICES: [&str; 6] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// The directories, besides the system's, that stay the image's even when `/` is granted.
const IMAGE_DIRECTORIES: [&str; 5] = ["/boot", "/dev", "/lost+found", "/run", "/var"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum MountKind {
    /// A path of the host's.
    Bind {
        source: PathBuf,
        writable: bool,
    },
    /// A device of the host's: it can be used, and its node cannot be changed.
    Device {
        source: PathBuf,
    },
    /// A writable directory that only this run sees.
    Private,
    /// A read-only directory that holds only the way to what is mounted beneath it.
    Empty,
    /// Something that cannot be opened.
    Mask,
    /// A read-only file with this text, in place of one of the host's.
    Text(String),
    Proc,
    /// A `devpts` of the sandbox's own.
    Devpts,
}

impl MountKind {
    /// Mounting this at `target`, as a step of `explain`.
    pub fn describe(&self, target: &Path) -> String {
        let shown = printable(target);
        match self {
            Self::Bind { source, writable } => {
                let how = if *writable { "writable" } else { "read-only" };
                let place = if source == target { String::new() } else { format!(" on {shown}") };
                format!("mount {} {how}{place}", printable(source))
            }
            Self::Device { .. } => format!("mount the device {shown}"),
            Self::Private | Self::Proc | Self::Devpts => format!("mount a private {shown}"),
            Self::Empty => format!("mount an empty {shown}"),
            Self::Mask => format!("mask {shown}"),
            Self::Text(_) => format!("mount a {shown} of the sandbox's own"),
        }
    }
}

/// What is made in a directory of the sandbox's own, before anything is mounted on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Directory,
    File,
    Symlink(PathBuf),
}

#[derive(Clone, Debug)]
pub(crate) struct Mount {
    pub kind: MountKind,
    pub is_dir: bool,
    /// For `Private` and `Empty`, by absolute path, parents first.
    pub entries: BTreeMap<PathBuf, Entry>,
    /// For a writable `Bind`: paths beneath it that must not be renamed or removed, and whether each
    /// is a directory. The kernel refuses both for a mount point, also where that mount is covered. So
    /// these are mounted on in a first copy of the bind, which a second then covers: renames across
    /// them keep working, as they would not across a visible mount.
    pub pins: BTreeMap<PathBuf, bool>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct MountPlan {
    /// By target, parents first. The first is `/`, unless a container image is the root.
    pub mounts: BTreeMap<PathBuf, Mount>,
}

impl MountPlan {
    pub(super) fn new(job: &Job) -> Self {
        let mut plan = Self::default();
        let links = if job.root_fs == RootFs::Image {
            plan.start_on_image(job);
            Vec::new()
        } else {
            plan.start_on_empty_root(job)
        };
        plan.put_private_directories(job);
        for mount in &job.bind_mounts {
            plan.mounts.retain(|target, _| !target.starts_with(&mount.target));
            for region in &mount.regions {
                plan.put_region(job, mount.target_of(&region.path), region);
            }
        }
        plan.open_masks_with_mounts_beneath();
        plan.drop_needless();
        if job.root_fs == RootFs::Image {
            plan.bind_symlinked_files(job);
        }
        plan.make_mount_points();
        for directory in [job.home.as_deref(), Some(job.cwd())].into_iter().flatten() {
            plan.make(directory, Entry::Directory);
        }
        for (path, target) in links.iter().chain(&job.symlinks) {
            plan.make(path, Entry::Symlink(target.clone()));
        }
        for link in &job.protected_symlinks {
            let mounted = job.bind_mounts.iter().filter(|mount| link.starts_with(&mount.source));
            for path in mounted.map(|mount| mount.target_of(link)).chain([link.clone()]) {
                if let Some((top, holder)) = plan.parent_mount_mut(&path) {
                    holder.pin(&path, false);
                    holder.pin_way(top, &path);
                }
            }
        }
        plan
    }

    /// What nearly every job's tree starts with, so that it can be built before the job is known.
    pub fn common() -> Self {
        let mut plan = Self::default();
        plan.put("/", MountKind::Empty, true);
        plan.put("/proc", MountKind::Proc, true);
        let links = plan.put_devices();
        TEMPORARY_DIRECTORIES
            .iter()
            .for_each(|directory| plan.put(directory, MountKind::Private, true));
        plan.make_mount_points();
        links.into_iter().for_each(|(path, target)| plan.make(&path, Entry::Symlink(target)));
        plan
    }

    /// Whether building `start` and then the rest gives this plan: all of `start` is in it, and
    /// none of the rest covers any of that.
    pub fn starts_with(&self, start: &Self) -> bool {
        start.mounts.iter().all(|(target, early)| {
            let directory = |plan: &Self| plan.parent_mount(target).map(|(directory, _)| directory);
            self.mounts.get(target).is_some_and(|mount| {
                mount.kind == early.kind
                    && directory(self) == directory(start)
                    && early.entries.iter().all(|(path, it)| mount.entries.get(path) == Some(it))
            })
        })
    }

    /// Shows `text` in place of the host's file at `path`, if the command would see that file.
    pub fn replace_file(&mut self, path: &Path, text: String) {
        let nearest = path.ancestors().find_map(|at| Some((at, &self.mounts.get(at)?.kind)));
        if matches!(nearest, Some((at, MountKind::Bind { source, .. })) if source == at) {
            self.put(path, MountKind::Text(text), false);
        }
    }

    /// Shows the command's PTY as `/dev/console`, where `ttyname` finds it, if `/dev` is the sandbox's.
    pub fn add_console(&mut self, pty: &Path) {
        let console = Path::new("/dev/console");
        let has_own_dev = self.mounts.values().any(|mount| mount.kind == MountKind::Devpts);
        if has_own_dev {
            self.put(console, MountKind::Device { source: pty.into() }, false);
            self.make(console, Entry::File);
        }
    }

    /// The host's path that lies under `path`, if the mount above it is a bind mount.
    pub fn covered_path(&self, path: &Path) -> Option<PathBuf> {
        let (top, Mount { kind: MountKind::Bind { source, .. }, .. }) = self.parent_mount(path)?
        else {
            return None;
        };
        Some(rebase(path, top, source))
    }

    /// Adds or replaces one mount. It makes no mount point, and pins nothing.
    pub fn put(&mut self, target: impl Into<PathBuf>, kind: MountKind, is_dir: bool) {
        let mount = Mount { kind, is_dir, entries: BTreeMap::new(), pins: BTreeMap::new() };
        self.mounts.insert(target.into(), mount);
    }

    fn put_region(&mut self, job: &Job, target: PathBuf, region: &Region) {
        let source = region.path.clone();
        let kind = match region.access {
            Access::None => MountKind::Mask,
            // The host's `/proc` would show its processes. A container also has its own `/sys`.
            _ if source.starts_with("/proc") => return,
            _ if job.root_fs == RootFs::Image && source.starts_with("/sys") => return,
            access => MountKind::Bind { source, writable: access == Access::Write },
        };
        self.put(target, kind, region.is_dir);
    }

    /// Puts the regions, `/proc` and `/dev`, and returns the symlinks that belong in `/dev`.
    fn start_on_empty_root(&mut self, job: &Job) -> Vec<(PathBuf, PathBuf)> {
        self.put("/", MountKind::Empty, true);
        job.regions.iter().for_each(|region| self.put_region(job, region.path.clone(), region));
        self.put("/proc", MountKind::Proc, true);
        if job.access(Path::new("/dev")) != Access::None {
            return Vec::new();
        }
        self.put("/dev", MountKind::Empty, true);
        self.put_devices()
    }

    /// Puts the regions. The engine mounts `/proc` and `/dev`, and the root is the image's. So a
    /// grant of `/` stands for the workspace and the host's directories that are not the system's.
    fn start_on_image(&mut self, job: &Job) {
        for region in job.regions.iter().filter(|region| region.path.parent().is_some()) {
            self.put_region(job, region.path.clone(), region);
        }
        if job.access(Path::new("/")) == Access::None {
            return;
        }
        let entries = std::fs::read_dir("/").into_iter().flatten().flatten();
        let directories =
            entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path());
        let is_system = |path: &PathBuf| {
            SYSTEM_PATHS.iter().chain(&IMAGE_DIRECTORIES).any(|it| path == Path::new(it))
        };
        for path in directories.filter(|it| !is_system(it)).chain(job.workspace().map(Into::into)) {
            if path.parent().is_some() && !path.ancestors().any(|it| self.mounts.contains_key(it)) {
                let region = Region { access: job.access(&path), path: path.clone(), is_dir: true };
                self.put_region(job, path, &region);
            }
        }
    }

    /// No symlink can be made in an image, so a readable file, such as a dotfile, is bound in the
    /// place of a symlink that leads straight to it.
    fn bind_symlinked_files(&mut self, job: &Job) {
        for (path, target) in &job.symlinks {
            let mut files = job.regions.iter().filter(|it| !it.is_dir && it.access == Access::Read);
            if self.parent_mount(path).is_none()
                && let Some(file) = files.find(|file| leads_to(path, target, &file.path))
            {
                self.put_region(job, path.clone(), file);
            }
        }
    }

    fn put_private_directories(&mut self, job: &Job) {
        for directory in job.private_directories() {
            self.put(directory, MountKind::Private, true);
        }
        if let Some(scratch) = &job.scratch {
            self.put(scratch, MountKind::Private, true);
        }
        // Programs expect to look into the home, and a write that seemed to reach it would be lost.
        if let Some(home) = job.home.as_deref() {
            let in_private =
                self.parent_mount(home).is_some_and(|(_, it)| it.kind == MountKind::Private);
            if self.mounts.get(home).map_or(in_private, |mount| mount.kind == MountKind::Mask) {
                self.put(home, MountKind::Empty, true);
            }
        }
    }

    /// Gives the links that go with them.
    fn put_devices(&mut self) -> Vec<(PathBuf, PathBuf)> {
        self.put("/dev/pts", MountKind::Devpts, true);
        for device in DEVICES {
            self.put(device, MountKind::Device { source: device.into() }, false);
        }
        DEVICE_LINKS.map(|(path, target)| (path.into(), target.into())).into()
    }

    fn open_masks_with_mounts_beneath(&mut self) {
        let mut mounts = self.mounts.iter_mut().peekable();
        while let Some((target, mount)) = mounts.next() {
            if mount.kind == MountKind::Mask
                && mounts.peek().is_some_and(|it| it.0.starts_with(target))
            {
                mount.kind = MountKind::Empty;
            }
        }
    }

    /// Within an empty directory or an image there is nothing of the host's to hide.
    fn drop_needless(&mut self) {
        let needless = |(target, mount): &(&PathBuf, &Mount)| {
            matches!(mount.kind, MountKind::Empty | MountKind::Mask)
                && target.parent().is_some()
                && self.parent_mount(target).is_none_or(|(_, above)| above.kind == MountKind::Empty)
        };
        let needless: BTreeSet<_> =
            self.mounts.iter().filter(needless).map(|it| it.0.clone()).collect();
        self.mounts.retain(|target, _| !needless.contains(target));
    }

    /// The mount that the directory holding `path` belongs to.
    pub fn parent_mount<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Mount)> {
        path.ancestors()
            .skip(1)
            .find_map(|directory| Some((directory, self.mounts.get(directory)?)))
    }

    fn parent_mount_mut<'a>(&mut self, path: &'a Path) -> Option<(&'a Path, &mut Mount)> {
        let (directory, _) = self.parent_mount(path)?;
        Some((directory, self.mounts.get_mut(directory)?))
    }

    /// In one pass, in which each mount is on a stack for as long as those beneath it follow.
    fn make_mount_points(&mut self) {
        let mut above: Vec<(&PathBuf, &mut Mount)> = Vec::new();
        for (target, mount) in &mut self.mounts {
            while above.pop_if(|(top, _)| !target.starts_with(top)).is_some() {}
            if let Some((top, holder)) = above.last_mut() {
                holder.make(top, target, if mount.is_dir { Entry::Directory } else { Entry::File });
                holder.pin_way(top, target);
            }
            above.push((target, mount));
        }
    }

    fn make(&mut self, path: &Path, entry: Entry) {
        if let Some((top, holder)) = self.parent_mount_mut(path) {
            holder.make(top, path, entry);
        }
    }
}

impl Job {
    /// The host's temporary directories that the command has its own of.
    pub(crate) fn private_directories(&self) -> impl Iterator<Item = &'static Path> {
        let is_private = |directory: &&Path| match self.root_fs {
            _ if self.access(directory) != Access::None => false,
            // The engine makes `/dev/shm` itself.
            RootFs::Image => !directory.starts_with("/dev"),
            _ => !self.symlinks.iter().any(|(link, _)| link == directory),
        };
        TEMPORARY_DIRECTORIES.iter().map(Path::new).filter(is_private)
    }
}

/// Each `top` is this mount's own target.
impl Mount {
    /// Makes `path` and the way to it, unless the host supplies that directory.
    fn make(&mut self, top: &Path, path: &Path, entry: Entry) {
        if matches!(self.kind, MountKind::Empty | MountKind::Private) {
            self.entries.entry(path.into()).or_insert(entry);
            for directory in between(top, path) {
                // The way to a directory that is known already is known too.
                if self.entries.insert(directory.into(), Entry::Directory) == Some(Entry::Directory)
                {
                    break;
                }
            }
        }
    }

    /// Renaming a directory would move what is mounted beneath it out from under its rule.
    fn pin_way(&mut self, top: &Path, path: &Path) {
        between(top, path).for_each(|directory| self.pin(directory, true));
    }

    fn pin(&mut self, path: &Path, is_dir: bool) {
        if matches!(self.kind, MountKind::Bind { writable: true, .. }) {
            self.pins.insert(path.into(), is_dir);
        }
    }
}

/// The directories above `path` and beneath `top`, deepest first.
fn between<'a>(top: &'a Path, path: &'a Path) -> impl Iterator<Item = &'a Path> {
    path.ancestors().skip(1).take_while(move |directory| *directory != top)
}

/// Whether the symlink at `path`, which holds `target`, names `file` in one step.
fn leads_to(path: &Path, target: &Path, file: &Path) -> bool {
    let mut place = path.parent().unwrap_or(path).to_owned();
    for component in target.components() {
        match component {
            Component::ParentDir => drop(place.pop()),
            component => place.push(component),
        }
    }
    place == file
}
