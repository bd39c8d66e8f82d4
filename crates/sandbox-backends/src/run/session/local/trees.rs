//! The process trees of a session's commands, and the logs of those that nobody is attached to.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::contract::Origin;
use crate::linux::init::Reaper;
use crate::run::session::CommandInfo;
use crate::run::session::detached::{Logs, check_id};
use crate::run::session::log::LogBuffer;
use crate::sys::proc_net;
use crate::sys::process_tree::{self, Member};
use crate::sys::thread::lock;
use crate::{Error, Observer};

/// The live trees, and the observer that keeps events for the next command while every live one is
/// detached or in the background.
pub(super) struct Trees(Mutex<Table>, Observer);

#[derive(Default)]
struct Table {
    last_id: u64,
    last_ended: Option<Instant>,
    live: BTreeMap<u64, Arc<Tree>>,
    logs: Logs,
}

/// A command and all that it has started.
pub(super) struct Tree {
    pub id: u64,
    program: String,
    root: i32,
    observer: Mutex<Observer>,
    /// This is `None` once the tree is gone, since the reaper may then run another command.
    reaper: Mutex<Option<Arc<Reaper>>>,
    gone: Condvar,
    was_signalled: AtomicBool,
    has_ended: AtomicBool,
}

impl Trees {
    pub fn new(unattended: Observer) -> Self {
        Self(Mutex::default(), unattended)
    }

    pub fn add(&self, program: String, reaper: &Arc<Reaper>, observer: &Observer) -> Arc<Tree> {
        let table = &mut *lock(&self.0);
        table.last_id += 1;
        let tree = Arc::new(Tree {
            id: table.last_id,
            program,
            root: reaper.pid(),
            observer: Mutex::new(observer.clone()),
            reaper: Mutex::new(Some(reaper.clone())),
            gone: Condvar::new(),
            was_signalled: false.into(),
            has_ended: false.into(),
        });
        table.live.insert(tree.id, tree.clone());
        tree
    }

    /// Returns the tree's reaper, unless that may still act on a request to signal the tree.
    pub fn remove(&self, tree: &Tree) -> Option<Arc<Reaper>> {
        lock(&self.0).live.remove(&tree.id);
        let reaper = lock(&tree.reaper).take();
        tree.gone.notify_all();
        reaper.filter(|_| !tree.was_signalled.load(Ordering::Relaxed))
    }

    /// Returns `None` for a command whose tree is gone.
    pub fn find(&self, id: u64) -> Result<Option<Arc<Tree>>, Error> {
        let table = lock(&self.0);
        check_id(id, table.last_id).map(|()| table.live.get(&id).cloned())
    }

    pub fn log(&self, id: u64) -> Result<Arc<LogBuffer>, Error> {
        let table = lock(&self.0);
        check_id(id, table.last_id)?;
        table.logs.get(id)
    }

    pub fn add_log(&self, id: u64, new: &Arc<LogBuffer>) {
        lock(&self.0).logs.add(id, new);
    }

    pub fn note_end_of_command(&self) {
        lock(&self.0).last_ended = Some(Instant::now());
    }

    pub fn last_ended(&self) -> Option<Instant> {
        lock(&self.0).last_ended
    }

    pub fn describe(&self) -> Vec<CommandInfo> {
        let describe = |tree: &Arc<Tree>| CommandInfo {
            id: tree.id,
            program: tree.program.clone(),
            has_ended: tree.has_ended(),
        };
        lock(&self.0).live.values().map(describe).collect()
    }

    /// Returns the observer of the command that has caused the event which this thread reports. If that
    /// is not known, the event concerns every command that is running.
    pub fn concerned(&self) -> Vec<Observer> {
        let table = lock(&self.0);
        let mut trees: Vec<_> = table.live.values().cloned().collect();
        let is_unattended =
            !trees.is_empty() && table.live.keys().all(|id| table.logs.get(*id).is_ok());
        drop(table);
        let origin = Origin::current().filter(|_| trees.len() > 1);
        if let Some(tree) = origin.and_then(|origin| tree_of(origin, &trees)) {
            trees = vec![tree.clone()];
        } else if !trees.iter().all(|tree| tree.has_ended()) {
            trees.retain(|tree| !tree.has_ended());
        }
        trees
            .iter()
            .map(|tree| tree.observer())
            .chain(is_unattended.then(|| self.1.clone()))
            .collect()
    }
}

impl Tree {
    /// Has `send` make a request of the reaper, unless the tree is gone.
    pub fn with_reaper(&self, send: impl FnOnce(&Reaper)) {
        if let Some(reaper) = &*lock(&self.reaper) {
            self.was_signalled.store(true, Ordering::Relaxed);
            send(reaper);
        }
    }

    /// Returns whether the tree is gone by then.
    pub fn wait(&self, timeout: Duration) -> bool {
        let waited = self.gone.wait_timeout_while(lock(&self.reaper), timeout, |it| it.is_some());
        waited.unwrap_or_else(PoisonError::into_inner).0.is_none()
    }

    pub fn observer(&self) -> Observer {
        lock(&self.observer).clone()
    }

    /// Records that only the command's background processes live, whose events go to `observer`.
    pub fn outlive_command(&self, observer: Observer) {
        *lock(&self.observer) = observer;
        self.has_ended.store(true, Ordering::Relaxed);
    }

    fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }
}

fn tree_of(origin: Origin, trees: &[Arc<Tree>]) -> Option<&Arc<Tree>> {
    match origin {
        Origin::Thread(thread) => {
            let parent = |pid: &i32| Member::of(*pid).map(|it| it.parent).filter(|it| *it > 1);
            let mut ancestors = std::iter::successors(Some(thread), parent).take(1024);
            ancestors.find_map(|pid| trees.iter().find(|tree| tree.root == pid))
        }
        Origin::Port(port) => {
            let rows = proc_net::tables(trees.first()?.root, "tcp").ok()?.flatten().flatten();
            let links: Vec<_> = rows
                .filter(|row| row.local_port == port)
                .map(|row| format!("socket:[{}]", row.inode))
                .collect();
            let holds_socket = |pid: i32| {
                let fds =
                    std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
                fds.filter_map(|fd| fd.path().read_link().ok())
                    .any(|it| links.iter().any(|link| it.as_os_str() == &**link))
            };
            // A server that has lived for hours is less likely than the newest command.
            trees
                .iter()
                .rev()
                .find(|tree| process_tree::members(tree.root).into_iter().any(holds_socket))
        }
    }
}
