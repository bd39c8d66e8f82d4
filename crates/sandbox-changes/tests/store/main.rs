//! The store through its public API. The project's `changes` suite has the property tests, the kills
//! and the full disks, since those need real commands and a second user.

#![cfg(unix)]
#![allow(clippy::unwrap_used)]

mod checkpoints;
mod damage;
mod format;
mod stages;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sandbox_changes::{Diff, Error, Restore, Restored, Store};

struct Fixture {
    store: Store,
    notices: Arc<Mutex<Vec<String>>>,
    top: PathBuf,
    _directory: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        Self::with(|_| {})
    }

    /// `prepare` fills the store's directory before that is opened.
    fn with(prepare: impl FnOnce(&Path)) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let top = directory.path().canonicalize().unwrap();
        ["store", "workspace"].iter().for_each(|name| fs::create_dir(top.join(name)).unwrap());
        prepare(&top.join("store"));
        let notices = Arc::default();
        Self { store: open(&top, &notices), notices, top, _directory: directory }
    }

    /// Forgets what the store has in memory, as another process would.
    fn reopen(&mut self) {
        self.store = open(&self.top, &self.notices);
    }

    fn path(&self, name: &str) -> PathBuf {
        self.top.join("workspace").join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.path(name)).ok()
    }

    /// Records a run that does this, and returns its checkpoint.
    fn run(&mut self, command: impl FnOnce(&Self)) -> String {
        let running = self.store.begin("a run").unwrap();
        command(self);
        let id = running.id();
        self.store.finish(running).unwrap();
        id
    }

    fn undo(&mut self) -> Result<Restored, Error> {
        self.store.undo(None, &Restore::default())
    }

    fn take_notices(&self) -> String {
        std::mem::take(&mut *self.notices.lock().unwrap()).join("\n")
    }
}

fn open(top: &Path, notices: &Arc<Mutex<Vec<String>>>) -> Store {
    let mut store = Store::open(top.join("store"), top.join("workspace")).unwrap();
    let notices = notices.clone();
    store.on_notice(move |line| notices.lock().unwrap().push(line.into()));
    store
}

fn forced() -> Restore {
    let mut restore = Restore::default();
    restore.force = true;
    restore
}

fn listed(diff: &Diff) -> Vec<String> {
    diff.changes().iter().map(|it| format!("{} {}", it.kind, it.path.display())).collect()
}

/// Bytes that no two seeds share, and that have no hole.
fn data(seed: u8, length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 199) as u8 ^ seed | 1).chain([seed]).collect()
}

fn files_in(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|it| it.unwrap());
    let beneath = |it: fs::DirEntry| match it.file_type().unwrap() {
        kind if kind.is_dir() => files_in(&it.path()),
        kind => Vec::from_iter(kind.is_file().then(|| it.path())),
    };
    entries.flat_map(beneath).collect()
}
