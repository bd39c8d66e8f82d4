//! The mount plan, which says what is mounted where. The init, bubblewrap and the container
//! backends each render it.

#[cfg(target_os = "linux")]
pub(crate) mod live;
#[cfg(target_os = "linux")]
pub(crate) mod retry;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use sandbox_policy::internal::SYSTEM_PATHS;
use sandbox_policy::{Access, printable};

use super::{Job, Region, Substitute, TEMPORARY_DIRECTORIES, rebase};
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

/// The directories, besides the system paths, that come from the image even when `/` is granted.
const IMAGE_DIRECTORIES: [&str; 5] = ["/boot", "/dev", "/lost+found", "/run", "/var"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum MountKind {
    /// A bind mount of a host path.
    Bind {
        source: PathBuf,
        writable: bool,
    },
    /// A bind mount of a host device. The device can be used, but its node cannot be changed.
    Device {
        source: PathBuf,
    },
    /// A writable directory that only this run sees.
    Private,
    /// A read-only directory that contains only the paths to the mounts beneath it.
    Empty,
    /// A mount that hides a path and cannot be opened.
    Cover,
    /// A read-only file with this content, which replaces a host file.
    Text(Vec<u8>),
    Proc,
    /// A private `devpts` instance.
    Devpts,
}

impl MountKind {
    /// Describes mounting this at `target`, as a step of `explain`.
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
            Self::Cover => format!("cover {shown}"),
            Self::Text(_) => format!("mount a generated {shown}"),
        }
    }
}

/// A directory entry that is created in one of the sandbox's own directories, before anything is
/// mounted on it.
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
    /// Whether it is a substitute, which hides the host's file as a cover does.
    pub is_substitute: bool,
    /// The entries to create in a `Private` or `Empty` mount, by absolute path, parents first.
    pub entries: BTreeMap<PathBuf, Entry>,
    /// The paths beneath a writable `Bind` that must not be renamed or removed, and whether each is
    /// a directory. The kernel refuses both operations on a mount point, even if another mount
    /// covers it. So these paths become mount points in a first copy of the bind mount, and a
    /// second copy covers the first. Renames across them keep working, which they would not across
    /// a visible mount.
    pub pins: BTreeMap<PathBuf, bool>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct MountPlan {
    /// The mounts by target, parents first. The first is `/`, unless a container image is the root.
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
        plan.add_copies(job);
        plan.add_private_directories(job);
        for mount in &job.bind_mounts {
            plan.mounts.retain(|target, _| !target.starts_with(&mount.target));
            for region in &mount.regions {
                plan.add_region(job, mount.target_of(&region.path), region);
            }
        }
        job.stage.workspace().into_iter().for_each(|it| plan.separate(it));
        plan.open_covers_with_mounts_beneath();
        plan.remove_redundant_covers();
        if job.root_fs == RootFs::Image {
            plan.bind_symlinked_files(job);
        }
        plan.add_mount_points();
        for directory in [job.home.as_deref(), Some(job.cwd())].into_iter().flatten() {
            plan.add_entry(directory, Entry::Directory);
        }
        for (path, target) in links.iter().chain(&job.symlinks) {
            plan.add_entry(path, Entry::Symlink(target.clone()));
        }
        for link in &job.protected_symlinks {
            let mounted = job.bind_mounts.iter().filter(|mount| link.starts_with(&mount.source));
            for path in mounted.map(|mount| mount.target_of(link)).chain([link.clone()]) {
                if let Some((top, parent)) = plan.parent_mount_mut(&path) {
                    parent.pin(&path, false);
                    parent.pin_ancestors(top, &path);
                }
            }
        }
        for mount in plan.mounts.values_mut().filter(|_| job.stage.is_copy()) {
            if let MountKind::Bind { source, .. } = &mut mount.kind {
                *source = job.stage.in_copy(source).into();
            }
        }
        plan
    }

    /// Returns the host's path of each protected symlink that a command could replace if it were not
    /// pinned.
    pub fn pinned_symlinks(&self) -> impl Iterator<Item = PathBuf> {
        let pins = self.mounts.values().flat_map(|mount| &mount.pins);
        pins.filter(|(_, is_dir)| !**is_dir).filter_map(|(path, _)| self.covered_path(path))
    }

    /// Gives `directory` a mount of its own wherever it shows through the mount of an ancestor.
    fn separate(&mut self, directory: &Path) {
        let shown = self.mounts.iter().filter_map(|(top, mount)| {
            let MountKind::Bind { source, writable } = &mount.kind else { return None };
            let target = directory.starts_with(source).then(|| rebase(directory, source, top))?;
            let is_direct = self.parent_mount(&target).is_some_and(|(parent, _)| parent == top);
            (is_direct && !self.mounts.contains_key(&target)).then_some((target, *writable))
        });
        for (target, writable) in shown.collect::<Vec<_>>() {
            self.put(target, MountKind::Bind { source: directory.into(), writable }, true);
        }
    }

    /// Returns the mounts that nearly every job starts with. They can be set up before the job is
    /// known.
    pub fn common() -> Self {
        let mut plan = Self::default();
        plan.put("/", MountKind::Empty, true);
        plan.put("/proc", MountKind::Proc, true);
        let links = plan.add_devices();
        TEMPORARY_DIRECTORIES
            .iter()
            .for_each(|directory| plan.put(directory, MountKind::Private, true));
        plan.add_mount_points();
        links.into_iter().for_each(|(path, target)| plan.add_entry(&path, Entry::Symlink(target)));
        plan
    }

    /// Returns whether this plan can be built on top of `start`: it contains all of `start`, and
    /// none of its other mounts covers a mount of `start`.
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

    /// Replaces the host's file at `path` with one that contains `text`, if the command would see
    /// that file.
    pub fn replace_file(&mut self, path: &Path, text: String) {
        let nearest = path.ancestors().find_map(|at| Some((at, &self.mounts.get(at)?.kind)));
        if matches!(nearest, Some((at, MountKind::Bind { source, .. })) if source == at) {
            self.put(path, MountKind::Text(text.into()), false);
        }
    }

    /// Mounts the command's PTY on `/dev/console`, where `ttyname` finds it, if the sandbox has its
    /// own `/dev`.
    pub fn add_console(&mut self, pty: &Path) {
        let console = Path::new("/dev/console");
        let has_own_dev = self.mounts.values().any(|mount| mount.kind == MountKind::Devpts);
        if has_own_dev {
            self.put(console, MountKind::Device { source: pty.into() }, false);
            self.add_entry(console, Entry::File);
        }
    }

    /// Returns the host path that a mount on `path` would cover, if its parent mount is a bind
    /// mount.
    pub fn covered_path(&self, path: &Path) -> Option<PathBuf> {
        let (top, Mount { kind: MountKind::Bind { source, .. }, .. }) = self.parent_mount(path)?
        else {
            return None;
        };
        Some(rebase(path, top, source))
    }

    /// Returns the targets of the mounts that hide a host path or make it read-only for a rule that a
    /// policy's author wrote, and that have no mount beneath them.
    #[cfg(all(target_os = "linux", feature = "bubblewrap"))]
    pub fn restricted_by_policy<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = &'a Path> {
        let written =
            job.rules.rules().iter().filter(|it| it.written().is_some() && !it.kind.is_grant());
        let written: BTreeSet<_> = written.map(|rule| &*rule.path).collect();
        let next = self.mounts.keys().skip(1).map(Some).chain([None]);
        self.mounts.iter().zip(next).filter_map(move |((target, mount), next)| {
            written.first()?;
            let covered = self
                .covered_path(target)
                .filter(|it| written.contains(&*job.stage.out_of_copy(it)))?;
            let restricts = match &mount.kind {
                MountKind::Bind { source, writable } => !writable && *source == covered,
                kind => *kind == MountKind::Cover,
            };
            let is_leaf = next.is_none_or(|next| !next.starts_with(target));
            (restricts && is_leaf && !covered.starts_with("/dev")).then_some(&**target)
        })
    }

    /// Adds or replaces one mount. This creates no mount point and pins nothing.
    pub fn put(&mut self, target: impl Into<PathBuf>, kind: MountKind, is_dir: bool) {
        let mount = Mount {
            kind,
            is_dir,
            is_substitute: false,
            entries: BTreeMap::new(),
            pins: BTreeMap::new(),
        };
        self.mounts.insert(target.into(), mount);
    }

    fn add_region(&mut self, job: &Job, target: PathBuf, region: &Region) {
        if let Some(substitute) =
            job.substitutes.get(&region.path).filter(|_| region.access == Access::None)
        {
            return self.put_substitute(target, substitute);
        }
        let source = region.path.clone();
        let kind = match region.access {
            Access::Write if job.is_granted_device(&source) => MountKind::Device { source },
            Access::None => MountKind::Cover,
            // The host's `/proc` would expose host processes. A container also has its own `/sys`.
            _ if source.starts_with("/proc") => return,
            _ if job.root_fs == RootFs::Image && source.starts_with("/sys") => return,
            access => MountKind::Bind { source, writable: access == Access::Write },
        };
        self.put(target, kind, region.is_dir);
    }

    fn put_substitute(&mut self, target: PathBuf, substitute: &Substitute) {
        let contents = substitute.contents();
        let kind = contents.map_or(MountKind::Empty, |it| MountKind::Text(it.into()));
        self.put(&target, kind, contents.is_none());
        self.mounts.entry(target).and_modify(|mount| mount.is_substitute = true);
    }

    /// Adds the filtered copies. One in a hidden directory is no region of its own.
    fn add_copies(&mut self, job: &Job) {
        for (path, copy) in
            job.substitutes.iter().filter(|(_, it)| matches!(it, Substitute::Copy(_)))
        {
            self.put_substitute(path.clone(), copy);
        }
    }

    /// Adds the regions, `/proc` and `/dev`, and returns the symlinks that belong in `/dev`.
    fn start_on_empty_root(&mut self, job: &Job) -> Vec<(PathBuf, PathBuf)> {
        self.put("/", MountKind::Empty, true);
        job.regions.iter().for_each(|region| self.add_region(job, region.path.clone(), region));
        self.put("/proc", MountKind::Proc, true);
        if job.access(Path::new("/dev")) != Access::None {
            return Vec::new();
        }
        self.put("/dev", MountKind::Empty, true);
        self.add_devices()
    }

    /// Adds the regions. The engine mounts `/proc` and `/dev`, and the image is the root. So a
    /// grant of `/` means the workspace and the host's top-level directories that are not system
    /// directories.
    fn start_on_image(&mut self, job: &Job) {
        for region in job.regions.iter().filter(|region| region.path.parent().is_some()) {
            self.add_region(job, region.path.clone(), region);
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
                self.add_region(job, path, &region);
            }
        }
    }

    /// A symlink cannot be created in an image. So if one points directly at a readable file, such
    /// as a dotfile, that file is bind-mounted at the symlink's path.
    fn bind_symlinked_files(&mut self, job: &Job) {
        for (path, target) in &job.symlinks {
            let mut files = job.regions.iter().filter(|it| !it.is_dir && it.access == Access::Read);
            let mut copies =
                job.substitutes.iter().filter(|(_, it)| matches!(it, Substitute::Copy(_)));
            if self.parent_mount(path).is_some() {
            } else if let Some(file) = files.find(|file| points_at(path, target, &file.path)) {
                self.add_region(job, path.clone(), file);
            } else if let Some((_, copy)) = copies.find(|(file, _)| points_at(path, target, file)) {
                self.put_substitute(path.clone(), copy);
            }
        }
    }

    fn add_private_directories(&mut self, job: &Job) {
        for directory in job.private_directories() {
            self.put(directory, MountKind::Private, true);
        }
        if let Some(scratch) = &job.scratch {
            self.put(scratch, MountKind::Private, true);
        }
        // Programs expect to be able to list the home directory. It is read-only, because a write
        // there would seem to succeed and then be lost.
        if let Some(home) = job.home.as_deref() {
            let in_private =
                self.parent_mount(home).is_some_and(|(_, it)| it.kind == MountKind::Private);
            if self.mounts.get(home).map_or(in_private, |mount| mount.kind == MountKind::Cover) {
                self.put(home, MountKind::Empty, true);
            }
        }
    }

    /// Adds the device mounts, and returns the symlinks that belong in `/dev`.
    fn add_devices(&mut self) -> Vec<(PathBuf, PathBuf)> {
        self.put("/dev/pts", MountKind::Devpts, true);
        for device in DEVICES {
            self.put(device, MountKind::Device { source: device.into() }, false);
        }
        DEVICE_LINKS.map(|(path, target)| (path.into(), target.into())).into()
    }

    fn open_covers_with_mounts_beneath(&mut self) {
        let mut mounts = self.mounts.iter_mut().peekable();
        while let Some((target, mount)) = mounts.next() {
            if mount.kind == MountKind::Cover
                && mounts.peek().is_some_and(|it| it.0.starts_with(target))
            {
                mount.kind = MountKind::Empty;
            }
        }
    }

    /// Removes covers and empty mounts inside an empty directory or an image, where there is no host
    /// file to hide.
    fn remove_redundant_covers(&mut self) {
        let redundant = |(target, mount): &(&PathBuf, &Mount)| {
            matches!(mount.kind, MountKind::Empty | MountKind::Cover)
                && target.parent().is_some()
                && self.parent_mount(target).is_none_or(|(_, above)| above.kind == MountKind::Empty)
        };
        let redundant: BTreeSet<_> =
            self.mounts.iter().filter(redundant).map(|it| it.0.clone()).collect();
        self.mounts.retain(|target, _| !redundant.contains(target));
    }

    /// Returns the mount that contains the parent directory of `path`, with that mount's target.
    pub fn parent_mount<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Mount)> {
        path.ancestors()
            .skip(1)
            .find_map(|directory| Some((directory, self.mounts.get(directory)?)))
    }

    fn parent_mount_mut<'a>(&mut self, path: &'a Path) -> Option<(&'a Path, &mut Mount)> {
        let (directory, _) = self.parent_mount(path)?;
        Some((directory, self.mounts.get_mut(directory)?))
    }

    /// Adds a mount point for each mount, in one pass. A mount stays on the stack while the mounts
    /// beneath it are visited.
    fn add_mount_points(&mut self) {
        let mut above: Vec<(&PathBuf, &mut Mount)> = Vec::new();
        for (target, mount) in &mut self.mounts {
            while above.pop_if(|(top, _)| !target.starts_with(top)).is_some() {}
            if let Some((top, parent)) = above.last_mut() {
                parent.add_entry(
                    top,
                    target,
                    if mount.is_dir { Entry::Directory } else { Entry::File },
                );
                parent.pin_ancestors(top, target);
            }
            above.push((target, mount));
        }
    }

    fn add_entry(&mut self, path: &Path, entry: Entry) {
        if let Some((top, parent)) = self.parent_mount_mut(path) {
            parent.add_entry(top, path, entry);
        }
    }
}

impl Job {
    /// Returns the temporary directories of which the command gets a private instance.
    pub(crate) fn private_directories(&self) -> impl Iterator<Item = &'static Path> {
        let is_private = |directory: &&Path| match self.root_fs {
            _ if self.access(directory) != Access::None => false,
            // The container engine creates `/dev/shm` itself.
            RootFs::Image => !directory.starts_with("/dev"),
            _ => !self.symlinks.iter().any(|(link, _)| link == directory),
        };
        TEMPORARY_DIRECTORIES.iter().map(Path::new).filter(is_private)
    }
}

/// In these methods, `top` is this mount's own target.
impl Mount {
    /// Returns whether it keeps the command from reading the host's file that it covers.
    pub fn hides(&self) -> bool {
        self.is_substitute || matches!(self.kind, MountKind::Cover | MountKind::Empty)
    }

    /// Adds `path` and its ancestors as entries, unless this mount's contents come from the host.
    fn add_entry(&mut self, top: &Path, path: &Path, entry: Entry) {
        if matches!(self.kind, MountKind::Empty | MountKind::Private) {
            self.entries.entry(path.into()).or_insert(entry);
            for directory in directories_between(top, path) {
                // If a directory is already an entry, so are its ancestors.
                if self.entries.insert(directory.into(), Entry::Directory) == Some(Entry::Directory)
                {
                    break;
                }
            }
        }
    }

    /// Pins the ancestors of `path`. Renaming one would move the mount beneath it away from the
    /// path that its rule names.
    fn pin_ancestors(&mut self, top: &Path, path: &Path) {
        directories_between(top, path).for_each(|directory| self.pin(directory, true));
    }

    fn pin(&mut self, path: &Path, is_dir: bool) {
        if matches!(self.kind, MountKind::Bind { writable: true, .. }) {
            self.pins.insert(path.into(), is_dir);
        }
    }
}

/// Returns the ancestors of `path` that are beneath `top`, deepest first.
fn directories_between<'a>(top: &'a Path, path: &'a Path) -> impl Iterator<Item = &'a Path> {
    path.ancestors().skip(1).take_while(move |directory| *directory != top)
}

/// Returns whether the symlink at `path`, whose content is `target`, points directly at `file`.
fn points_at(path: &Path, target: &Path, file: &Path) -> bool {
    let mut place = path.parent().unwrap_or(path).to_owned();
    for component in target.components() {
        match component {
            Component::ParentDir => drop(place.pop()),
            component => place.push(component),
        }
    }
    place == file
}
