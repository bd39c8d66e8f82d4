//! The store of one directory: its settings, its layout and its lock.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sandbox_fs::{Dir, Permissions};

use crate::error::{Context, Error, ErrorKind, Result};
use crate::lock::Lock;
use crate::log::Log;
use crate::objects::Objects;
use crate::text::shown;
use crate::tree::{Tree, optional};
use crate::watch::Watcher;
use crate::{journal, prune};

const FORMAT_FILE: &str = "format";
const FORMAT: &[u8] = b"sandbox-changes-store-v1\n";
/// A symlink that says whose store it is.
const WORKSPACE: &str = "workspace";
pub(crate) const CHECKPOINTS: &str = "checkpoints";
pub(crate) const STAGES: &str = "stages";

pub(crate) const DEFAULT_MAX_SIZE: u64 = 2 << 30;

pub(crate) type Filter<'a> = dyn Fn(&Path) -> Access + Send + Sync + 'a;
pub(crate) type Listener = Box<dyn Fn(&str) + Send + Sync>;

/// What may be done with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// It is neither read, shown nor changed. The same must be said of all that is beneath it.
    Hidden,
    /// Checkpoints leave it out. In all else it is as `Write`.
    Excluded,
    /// It is recorded and shown, but `undo` and `apply` do not change it.
    Read,
    /// Anything.
    Write,
}

pub(crate) struct Settings {
    pub filter: Box<Filter<'static>>,
    pub note: Vec<u8>,
    pub max_size: Option<u64>,
    pub max_age: Duration,
    pub on_progress: Option<Listener>,
    on_notice: Option<Listener>,
}

impl Settings {
    pub(crate) fn notice(&self, line: &str) {
        self.on_notice.iter().for_each(|listener| listener(line));
    }
}

/// The checkpoints and stages of one directory, its *workspace*.
///
/// Several processes may have the same store open. Each call holds its lock, and first rolls back an
/// `undo` or an `apply` that was cut short. Paths are relative to the workspace.
pub struct Store {
    pub(crate) directory: Dir,
    pub(crate) workspace: PathBuf,
    pub(crate) settings: Settings,
    /// What the last call read of the objects' index.
    objects: Option<Objects>,
    watcher: Option<Watcher>,
}

/// The checkpoints, while the store is locked.
pub(crate) struct History<'a> {
    pub store: &'a Dir,
    pub directory: Dir,
    pub tree: Tree,
    pub objects: Objects,
    pub log: Log,
    pub settings: &'a Settings,
    pub watcher: &'a mut Option<Watcher>,
}

impl Store {
    /// Opens the store in `directory`, which must exist and be out of every command's reach. Neither
    /// path may contain a symlink.
    ///
    /// # Errors
    /// The directory cannot be written, or holds another version of the format.
    pub fn open(directory: impl AsRef<Path>, workspace: impl Into<PathBuf>) -> Result<Self> {
        let (path, workspace) = (directory.as_ref(), workspace.into());
        let directory = Dir::open(path).context("open", path)?;
        match optional(directory.read(FORMAT_FILE, 4096)).context("read", path)? {
            Some(format) if format == FORMAT => {}
            Some(_) => {
                let message = format!(
                    "{} is of a format that this release does not know; upgrade, or remove it",
                    shown(path)
                );
                return Err(Error::new(ErrorKind::Damaged, message));
            }
            None => {
                drop(directory.symlink(&workspace, WORKSPACE));
                let mode = Permissions::Exact(0o600);
                directory.replace(FORMAT_FILE, FORMAT, mode).context("write in", path)?;
            }
        }
        let settings = Settings {
            filter: Box::new(|_| Access::Write),
            note: Vec::new(),
            max_size: Some(DEFAULT_MAX_SIZE),
            max_age: Duration::from_secs(30 * 24 * 3600),
            on_progress: None,
            on_notice: None,
        };
        Ok(Self { directory, workspace, settings, objects: None, watcher: None })
    }

    /// Says what may be done with each path. By default, anything.
    pub fn filter(
        &mut self,
        filter: impl Fn(&Path) -> Access + Send + Sync + 'static,
    ) -> &mut Self {
        self.settings.filter = Box::new(filter);
        self.watcher.iter_mut().for_each(|watcher| watcher.since = None);
        self
    }

    /// Sets how many bytes of data a checkpoint may hold; 2 GiB by default. Old checkpoints are
    /// removed when they take that much beyond the latest.
    pub fn max_size(&mut self, bytes: Option<u64>) -> &mut Self {
        self.settings.max_size = bytes;
        self
    }

    /// Sets how long a checkpoint is kept; 30 days by default.
    pub fn max_age(&mut self, age: Duration) -> &mut Self {
        self.settings.max_age = age;
        self
    }

    /// Is given a line every two seconds during work that takes long. Any thread may call it.
    pub fn on_progress(&mut self, listener: impl Fn(&str) + Send + Sync + 'static) -> &mut Self {
        self.settings.on_progress = Some(Box::new(listener));
        self
    }

    /// Is given each line that the user must see, such as one about a path that is newly left out.
    pub fn on_notice(&mut self, listener: impl Fn(&str) + Send + Sync + 'static) -> &mut Self {
        self.settings.on_notice = Some(Box::new(listener));
        self
    }

    /// Has later checkpoints look only at the paths that inotify reports. Where it cannot report every
    /// change, they go on looking at all.
    pub fn watch(&mut self) -> &mut Self {
        self.watcher = self.watcher.take().or_else(Watcher::new);
        self
    }

    /// Takes the store's lock, and finishes what a killed process left.
    pub(crate) fn lock(&mut self) -> Result<Lock> {
        let on_wait = self.settings.on_progress.as_ref().map(|listener| {
            || listener("waiting for another process that is working on this workspace's changes")
        });
        let lock = Lock::take_directory(&self.directory, on_wait);
        let lock = lock.context("lock", self.directory.path())?;
        if journal::exists(&self.directory) {
            self.with_history(&lock, journal::recover)?;
        }
        Ok(lock)
    }

    pub(crate) fn workspace_tree(&self, _: &Lock) -> Result<Tree> {
        let root = Dir::open(&self.workspace).context("open", &self.workspace)?;
        Tree::open(root, &self.directory, WORKSPACE)
    }

    pub(crate) fn history<T>(
        &mut self,
        work: impl FnOnce(&mut History<'_>) -> Result<T>,
    ) -> Result<T> {
        let lock = self.lock()?;
        self.with_history(&lock, work)
    }

    pub(crate) fn with_history<T>(
        &mut self,
        lock: &Lock,
        work: impl FnOnce(&mut History<'_>) -> Result<T>,
    ) -> Result<T> {
        let store = &self.directory;
        let directory = store.create_dirs(CHECKPOINTS, 0o700).context("write in", store.path())?;
        let mut history = History {
            tree: self.workspace_tree(lock)?,
            objects: Objects::open(&directory, self.objects.take())?,
            log: Log::open(&directory)?,
            settings: &self.settings,
            watcher: &mut self.watcher,
            directory,
            store,
        };
        let count = history.log.records.len();
        let result = work(&mut history).and_then(|done| history.objects.flush().map(|()| done));
        if result.is_err() {
            history.objects.abandon();
        } else if history.log.records.len() > count && prune::is_due(&history) {
            // A store that cannot be pruned is still whole.
            prune::prune(history).unwrap_or_else(|error| {
                self.settings.notice(&format!("old checkpoints were not removed: {error}"));
            });
        } else {
            self.objects = Some(history.objects);
        }
        result
    }
}

/// Returns the workspace with which the store in `directory` was made, if there is one.
pub fn workspace_of(directory: &Path) -> Option<PathBuf> {
    Dir::open(directory).ok()?.read_link(WORKSPACE).ok()
}

/// Sets the *note*: bytes that are kept with each later checkpoint, and from which the caller can make
/// the filter that it had then.
pub fn set_note(store: &mut Store, note: Vec<u8>) {
    store.settings.note = note;
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").field("workspace", &self.workspace).finish_non_exhaustive()
    }
}
