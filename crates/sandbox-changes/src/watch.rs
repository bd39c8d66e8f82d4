//! Learns from inotify which paths have changed, so that a checkpoint need not look at the others.
//!
//! Each file has a watch of its own. Its directory's watch would miss a write through a hard link that
//! a command makes elsewhere and removes again.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use sandbox_fs::Dir;

use crate::content::Id;
use crate::node::beneath;
use crate::parallel::lock;

/// The filesystems that only this kernel changes: ext4, XFS, Btrfs, F2FS, overlayfs, tmpfs and ZFS.
const LOCAL: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x794c_7630, 0x0102_1994, 0x2fc1_2fc1];

/// A busy process adds events as fast as they are read.
const MAX_EVENTS: usize = 1 << 17;

/// The paths that may have changed. All that is beneath such a path may have changed too.
#[derive(Default)]
pub(crate) struct Dirty(BTreeMap<PathBuf, ()>);

impl Dirty {
    pub(crate) fn contains(&self, path: &Path) -> bool {
        self.0.contains_key(path)
    }

    /// Returns whether `path`, or something beneath it, is dirty.
    pub(crate) fn has_any_in(&self, path: &Path) -> bool {
        self.contains(path) || beneath(&self.0, path).next().is_some()
    }
}

pub(crate) struct Watcher {
    inotify: OwnedFd,
    /// The watches count against a limit that the user's editor shares, so half of that is left.
    max_watches: usize,
    state: Mutex<State>,
    /// The snapshot since which every change has caused an event.
    pub since: Option<Id>,
}

#[derive(Default)]
struct State {
    /// The names of each watched inode. A stale name only costs an `lstat`.
    paths: HashMap<i32, Vec<PathBuf>>,
    /// What cannot be watched, since it cannot be read.
    unwatched: Dirty,
    has_failed: bool,
}

impl Watcher {
    pub(crate) fn new() -> Option<Self> {
        let limit = Dir::open_trusted("/proc/sys/fs/inotify").ok()?.read("max_user_watches", 64);
        Some(Self {
            max_watches: str::from_utf8(&limit.ok()?).ok()?.trim().parse::<usize>().ok()? / 2,
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?,
            state: Mutex::default(),
            since: None,
        })
    }

    /// Returns whether some change would not cause an event.
    pub(crate) fn has_failed(&self) -> bool {
        lock(&self.state).has_failed
    }

    pub(crate) fn add_directory(&self, directory: &Dir, path: &Path) {
        if !rustix::fs::fstatfs(directory).is_ok_and(|it| LOCAL.contains(&(it.f_type as u32))) {
            lock(&self.state).has_failed = true;
        }
        let entries = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
        self.add(directory, ".".as_ref(), path, entries);
    }

    pub(crate) fn add_file(&self, parent: &Dir, path: &Path) {
        self.add(parent, path.file_name().unwrap_or_default(), path, WatchFlags::empty());
    }

    fn add(&self, directory: &Dir, name: &OsStr, path: &Path, more: WatchFlags) {
        if self.has_failed() {
            return;
        }
        // A write through a shared mapping shows only when the file is closed.
        let writes = WatchFlags::ATTRIB | WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        let flags = writes | more | WatchFlags::DONT_FOLLOW | WatchFlags::MASK_ADD;
        let by_handle = PathBuf::from(format!("/proc/self/fd/{}", directory.as_fd().as_raw_fd()));
        let added = inotify::add_watch(&self.inotify, by_handle.join(name), flags);
        let state = &mut *lock(&self.state);
        match added {
            Ok(watch) => {
                let paths = state.paths.entry(watch).or_default();
                if !paths.iter().any(|it| it.as_os_str() == path.as_os_str()) {
                    paths.push(path.into());
                }
                state.has_failed |= paths.len() > 1000 || state.paths.len() > self.max_watches;
            }
            Err(Errno::ACCESS | Errno::NOENT) => drop(state.unwatched.0.insert(path.into(), ())),
            Err(_) => state.has_failed = true,
        }
    }

    /// Returns what has changed since the last call, or `None` if events were lost.
    pub(crate) fn take_dirty(&mut self) -> Option<Dirty> {
        let (state, mut buffer) = (&mut *lock(&self.state), [MaybeUninit::uninit(); 8192]);
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut dirty = Some(std::mem::take(&mut state.unwatched));
        for _ in 0..MAX_EVENTS {
            let event = match events.next() {
                Ok(event) => event,
                Err(error) => return dirty.filter(|_| error == Errno::AGAIN),
            };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                dirty = None;
            }
            let name = event.file_name().map(|it| OsStr::from_bytes(it.to_bytes()));
            for path in state.paths.get(&event.wd()).into_iter().flatten() {
                let path = name.map_or_else(|| path.clone(), |name| path.join(name));
                dirty.iter_mut().for_each(|dirty| dirty.0.extend([(path.clone(), ())]));
            }
            if event.events().contains(ReadFlags::IGNORED) {
                state.paths.remove(&event.wd());
            }
        }
        None
    }
}
