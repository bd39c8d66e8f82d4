//! Tells a session whether anything that its job was resolved from has changed, with one system call.
//!
//! It only saves work. Where inotify would miss a change, or has no room, a session goes without it,
//! and resolves its job again for each command.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::git_quarantine::is_local_filesystem;
use crate::Job;
use crate::resolve::dotenv::search::is_dotenv;
use crate::resolve::is_kernel_directory;

/// Watches count against a limit that the user's editor shares.
const MAX_WATCHES: usize = 20_000;

/// The entries of a directory that matter.
#[derive(Default)]
struct Interest {
    all: bool,
    /// Its subdirectories and its `.env` files.
    dotenv: bool,
    names: HashSet<OsString>,
}

pub(crate) struct InputWatch {
    inotify: OwnedFd,
    watches: HashMap<PathBuf, i32>,
    interests: HashMap<i32, Interest>,
    has_changed: bool,
}

impl InputWatch {
    pub fn new() -> Option<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        Some(Self {
            inotify,
            watches: HashMap::new(),
            interests: HashMap::new(),
            has_changed: true,
        })
    }

    /// Watches all that `job` was resolved from. Returns `None` if that cannot be done.
    pub fn watch(mut self, job: &Job) -> Option<Self> {
        // The paths below are the workspace's, and not a stage's.
        job.stage.workspace().is_none().then_some(())?;
        let wanted = interests(job).filter(|it| it.len() <= MAX_WATCHES)?;
        let (old, old_interests) =
            (std::mem::take(&mut self.watches), std::mem::take(&mut self.interests));
        let flags = WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::ATTRIB
            | WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::MOVE_SELF
            | WatchFlags::ONLYDIR
            | WatchFlags::DONT_FOLLOW;
        for (path, interest) in wanted {
            let watch = match old
                .get(path)
                .map_or_else(|| inotify::add_watch(&self.inotify, path, flags), |it| Ok(*it))
            {
                Ok(watch) => watch,
                // The parent's watch tells when it appears or is unlocked.
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => continue,
                Err(_) => return None,
            };
            let before = old_interests.get(&watch);
            if before.is_none() && (interest.all || interest.dotenv) && !is_local_filesystem(path) {
                return None;
            }
            // What changed between the resolution and now was missed.
            self.has_changed |= before.is_none_or(|before| !before.includes(&interest));
            self.watches.insert(path.into(), watch);
            self.interests.entry(watch).or_default().add(interest);
        }
        for gone in old_interests.keys().filter(|it| !self.interests.contains_key(it)) {
            let _ = inotify::remove_watch(&self.inotify, *gone);
        }
        Some(self)
    }

    /// Returns whether something has changed since the last call.
    pub fn take(&mut self) -> bool {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        // A busy process adds events as fast as they are read.
        for _ in 0..1 << 16 {
            let event = match events.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) => return std::mem::take(&mut self.has_changed),
                Err(_) => break,
            };
            let (flags, name) = (event.events(), event.file_name());
            let interest = self.interests.get(&event.wd());
            let is_lost = flags.intersects(ReadFlags::MOVE_SELF | ReadFlags::IGNORED);
            if is_lost && interest.is_some() || flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                // Any path may now name another directory.
                self.watches.clear();
                self.has_changed = true;
            }
            self.has_changed |= interest.is_some_and(|it| {
                let Some(name) = name.map(|it| OsStr::from_bytes(it.to_bytes())) else {
                    return true;
                };
                it.all
                    || it.names.contains(name)
                    || it.dotenv && (flags.contains(ReadFlags::ISDIR) || is_dotenv(name))
            });
            // A removed directory sends `IGNORED` only once no process uses it.
            if flags.contains(ReadFlags::ISDIR)
                && flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_TO)
            {
                self.watches.clear();
            }
        }
        true
    }
}

impl Interest {
    fn includes(&self, other: &Self) -> bool {
        self.all
            || !other.all && self.dotenv >= other.dotenv && self.names.is_superset(&other.names)
    }

    fn add(&mut self, other: Self) {
        (self.all, self.dotenv) = (self.all | other.all, self.dotenv | other.dotenv);
        self.names.extend(other.names);
    }
}

/// Returns `None` if the job's survey of git read too much to note.
fn interests(job: &Job) -> Option<BTreeMap<&Path, Interest>> {
    let mut all = BTreeMap::<&Path, Interest>::new();
    let surveyed = match &job.git.read {
        None if !job.git.scope.roots.is_empty() => return None,
        read => read.iter().flatten(),
    };
    let listed = surveyed.map(|it| &**it).chain(job.glob_listings.directories());
    let configs = job.user_config.files.iter().flat_map(|it| [&*it.path, &*it.real]);
    let links = job.symlinks.iter().map(|it| &it.0).chain(&job.protected_symlinks);
    let ruled = job.rules().rules().iter().map(|it| &it.path).chain(links).map(|it| &**it);
    for path in ruled.chain(configs).chain(listed.clone()) {
        for (entry, directory) in path.ancestors().zip(path.ancestors().skip(1)) {
            let name = entry.file_name().unwrap_or_default();
            if !all.entry(directory).or_default().names.insert(name.into()) {
                break;
            }
        }
    }
    listed.for_each(|path| all.entry(path).or_default().all = true);
    for path in job.dotenv.search.listings.directories() {
        all.entry(path).or_default().dotenv = true;
    }
    all.retain(|path, _| !is_kernel_directory(path));
    Some(all)
}
