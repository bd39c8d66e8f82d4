//! What is mounted where over the image.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sandbox_policy::internal::SYSTEM_PATHS;
use sandbox_policy::{Access, printable};

use crate::Job;
use crate::job::Region;

/// The engine makes `/dev/shm` itself.
const PRIVATE_FOLDERS: [&str; 2] = ["/tmp", "/var/tmp"];
/// What stays the container's own when all is granted, besides the system.
const IMAGE_FOLDERS: [&str; 5] = ["/boot", "/dev", "/lost+found", "/run", "/var"];
#[cfg(target_os = "linux")]
const PINS: &str = "/.sandbox/pins";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A path of the host's.
    Bind { source: PathBuf, writable: bool },
    /// A writable folder that only this run sees.
    Private,
    /// A read-only folder that holds only the way to what lies beneath it.
    Empty,
    /// Something that cannot be opened.
    Mask,
    /// A read-only file with this text.
    #[cfg(target_os = "linux")]
    Text(String),
}

#[derive(Clone, Debug)]
pub(super) struct Mount {
    pub kind: Kind,
    pub is_dir: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Layout {
    /// By target, parents first. What none covers is the image's.
    pub mounts: BTreeMap<PathBuf, Mount>,
    /// Links to make in `Private` and `Empty` folders, each with its text.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The host's links that lead to something guarded, and that the command could replace. An engine
    /// follows a link rather than mount on it.
    pub loose_links: Vec<PathBuf>,
    /// The folders that must yet be kept from being renamed, each after the writable bind that it is in.
    pins: BTreeSet<(PathBuf, PathBuf)>,
}

impl Layout {
    pub fn plan(job: &Job) -> Self {
        let mut layout = Self::default();
        for region in job.regions.iter().filter(|region| region.path.parent().is_some()) {
            layout.put_region(region.path.clone(), region);
        }
        if job.access(Path::new("/")) != Access::None {
            layout.put_all_but_the_system(job);
        }
        let hidden =
            PRIVATE_FOLDERS.iter().map(Path::new).filter(|it| job.access(it) == Access::None);
        for folder in hidden.chain(job.scratch()) {
            layout.put(folder, Kind::Private, true);
        }
        // A write that seemed to reach the home would be lost.
        if let Some(home) = job.home.as_deref()
            && !layout.mounts.contains_key(home)
            && layout.above(home).is_some_and(|(_, kind)| *kind == Kind::Private)
        {
            layout.put(home, Kind::Empty, true);
        }
        for mount in &job.mounts {
            layout.mounts.retain(|target, _| !target.starts_with(&mount.target));
            for region in &mount.regions {
                layout.put_region(mount.target_of(&region.path), region);
            }
        }
        layout.settle_masks();
        layout.place_links(job);
        layout.find_pins(job);
        layout
    }

    pub fn put(&mut self, target: impl Into<PathBuf>, kind: Kind, is_dir: bool) {
        self.mounts.insert(target.into(), Mount { kind, is_dir });
    }

    /// The mount that the folder holding `path` belongs to, unless that is the image.
    pub fn above<'a>(&self, path: &'a Path) -> Option<(&'a Path, &Kind)> {
        path.ancestors().skip(1).find_map(|folder| Some((folder, &self.mounts.get(folder)?.kind)))
    }

    /// The host's path that lies under `path`, if the mount above it is a bind.
    pub fn covered(&self, path: &Path) -> Option<PathBuf> {
        let (top, Kind::Bind { source, .. }) = self.above(path)? else { return None };
        Some(source.join(path.strip_prefix(top).ok()?))
    }

    pub fn steps(&self) -> impl Iterator<Item = String> {
        self.mounts.iter().map(|(target, mount)| {
            let shown = printable(target);
            match &mount.kind {
                Kind::Bind { source, writable } => {
                    let how = if *writable { "writable" } else { "read-only" };
                    let place =
                        if source == target { String::new() } else { format!(" on {shown}") };
                    format!("mount {} {how}{place}", printable(source))
                }
                Kind::Private => format!("mount a private {shown}"),
                Kind::Empty => format!("mount an empty {shown}"),
                Kind::Mask => format!("mask {shown}"),
                #[cfg(target_os = "linux")]
                Kind::Text(_) => format!("mount a {shown} of the sandbox's own"),
            }
        })
    }

    fn put_region(&mut self, target: PathBuf, region: &Region) {
        let source = region.path.clone();
        let kind = match region.access {
            // The container has its own.
            _ if source.starts_with("/proc") || source.starts_with("/sys") => return,
            Access::None => Kind::Mask,
            access => Kind::Bind { source, writable: access == Access::Write },
        };
        self.put(target, kind, region.is_dir);
    }

    /// The root is the image's, so a grant of `/` is for the host's other folders, and the workspace.
    fn put_all_but_the_system(&mut self, job: &Job) {
        let entries = std::fs::read_dir("/").into_iter().flatten().flatten();
        let folders =
            entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path());
        let is_system = |path: &PathBuf| {
            SYSTEM_PATHS.iter().chain(&IMAGE_FOLDERS).any(|it| path == Path::new(it))
        };
        for path in folders.filter(|it| !is_system(it)).chain(job.workspace().map(Into::into)) {
            if path.parent().is_some() && !path.ancestors().any(|it| self.mounts.contains_key(it)) {
                self.put_region(
                    path.clone(),
                    &Region { access: job.access(&path), path, is_dir: true },
                );
            }
        }
    }

    /// Only what a bind would show needs a mask, and one with mounts beneath it must be entered.
    fn settle_masks(&mut self) {
        let masks = self.mounts.iter().filter(|(_, mount)| mount.kind == Kind::Mask);
        for target in masks.map(|(target, _)| target.clone()).collect::<Vec<_>>() {
            let next = self.mounts.range(target.clone()..).nth(1);
            if self.covered(&target).is_none() {
                self.mounts.remove(&target);
            } else if next.is_some_and(|(beneath, _)| beneath.starts_with(&target)) {
                self.put(target, Kind::Empty, true);
            }
        }
    }

    fn place_links(&mut self, job: &Job) {
        for link @ (path, text) in &job.links {
            match self.above(path) {
                Some((_, Kind::Private | Kind::Empty)) if !self.links.contains(link) => {
                    self.links.push(link.clone())
                }
                // No link can be made in the image, but a dotfile can be shown in its place.
                None => {
                    let is_target = |region: &&Region| leads_to(path, text, &region.path);
                    let file =
                        job.regions.iter().filter(|it| !it.is_dir && it.access == Access::Read);
                    if let Some(file) = file.into_iter().find(is_target) {
                        self.put_region(path.clone(), file);
                    }
                }
                _ => {}
            }
        }
    }

    /// Renaming a folder would move what is mounted beneath it out from under its rule.
    fn find_pins(&mut self, job: &Job) {
        let mut held: Vec<_> = self.mounts.keys().cloned().collect();
        for link in &job.guarded_links {
            let mounted = job.mounts.iter().filter(|mount| link.starts_with(&mount.source));
            for path in mounted.map(|mount| mount.target_of(link)).chain([link.clone()]) {
                if matches!(self.above(&path), Some((_, Kind::Bind { writable: true, .. }))) {
                    self.loose_links.push(link.clone());
                    held.push(path);
                }
            }
        }
        for path in held {
            let Some((top, Kind::Bind { writable: true, .. })) = self.above(&path) else {
                continue;
            };
            let folders = path.ancestors().skip(1).take_while(|folder| *folder != top);
            self.pins.extend(folders.map(|folder| (top.to_owned(), folder.to_owned())));
        }
    }

    /// Mounts each pinned folder on itself. Nothing can then be renamed into it or out of it.
    pub fn pin_in_place(&mut self) {
        for (_, folder) in std::mem::take(&mut self.pins) {
            if let Some(source) = self.covered(&folder) {
                self.put(folder, Kind::Bind { source, writable: true }, true);
            }
        }
    }

    /// Does that in a second, read-only copy of the writable folder, with the same things hidden. The
    /// kernel refuses to rename a folder that is a mount point in any copy, and files move freely.
    #[cfg(target_os = "linux")]
    pub fn pin_aside(&mut self) {
        let mut by_top = BTreeMap::<_, Vec<_>>::new();
        for (top, folder) in std::mem::take(&mut self.pins) {
            by_top.entry(top).or_default().push(folder);
        }
        let mounts = self.mounts.clone();
        for (index, (top, folders)) in by_top.iter().enumerate() {
            let Kind::Bind { source, .. } = &mounts[top].kind else { continue };
            let copy = Path::new(PINS).join(index.to_string());
            let moved = |path: &Path, to: &Path| -> PathBuf {
                to.components().chain(path.components().skip(top.components().count())).collect()
            };
            for folder in [top].into_iter().chain(folders) {
                let kind = Kind::Bind { source: moved(folder, source), writable: false };
                self.put(moved(folder, &copy), kind, true);
            }
            for (target, mount) in mounts.iter().filter(|(target, _)| target.starts_with(top)) {
                let is_same = matches!(&mount.kind, Kind::Bind { source: shown, .. } if *shown == moved(target, source));
                if !is_same && self.covered(&moved(target, &copy)).is_some() {
                    self.put(moved(target, &copy), Kind::Mask, mount.is_dir);
                }
            }
        }
    }
}

/// Whether the link at `path` names `target` in one step.
fn leads_to(path: &Path, text: &Path, target: &Path) -> bool {
    let mut place = path.parent().unwrap_or(path).to_owned();
    for part in text.components() {
        match part {
            std::path::Component::ParentDir => drop(place.pop()),
            part => place.push(part),
        }
    }
    place == target
}
