//! Makes the command's calls on files, as far as Landlock cannot judge them.
//!
//! Every change to a directory is made here, one at a time. So nothing in the sandbox can move a name
//! between the moment that it is judged and the moment that it is used.

mod attributes;
mod calls;
mod entries;
mod fast_path;
mod lookups;
mod open;
mod ptys;
mod reissue;
mod resolve;

use std::cell::{Cell, OnceCell};
use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{Mode, chmod, fstat};
use rustix::io::Errno;

use super::Outcome;
use super::access_tree::AccessTree;
use super::dispatcher::Waiters;
use super::process_tree::ProcessTree;
use crate::Job;
use crate::linux::init::Init;
use crate::linux::seccomp::{Call, Reply};
use crate::sys::proc_status::{Status, path_to};
use calls::Request;
pub(super) use calls::watch;
pub(super) use resolve::{Entry, Found};

pub(super) struct Files {
    access_tree: Arc<AccessTree>,
    tree: ProcessTree,
    init: Arc<Init>,
    /// Files of the host's, each with the text that the command reads in its place.
    replaced: Vec<(PathBuf, String)>,
    ptys: ptys::Ptys,
    waiters: Waiters,
    own_umask: OnceCell<u32>,
    /// Whether a relative path may start in a temporary directory, where names lead two ways.
    entered_temporary: Cell<bool>,
    /// Paths that the kernel can open, and that the command cannot make lead elsewhere.
    plain_paths: HashSet<OsString>,
}

impl Files {
    pub fn new(
        job: &Job,
        access_tree: Arc<AccessTree>,
        tree: ProcessTree,
        init: Arc<Init>,
        replaced: Vec<(PathBuf, String)>,
    ) -> Self {
        let (ptys, waiters, own_umask, plain_paths) = Default::default();
        let entered_temporary = Cell::new(access_tree.moved(job.cwd()).is_some());
        Self {
            access_tree,
            tree,
            init,
            replaced,
            ptys,
            waiters,
            own_umask,
            entered_temporary,
            plain_paths,
        }
    }

    pub fn handle(&mut self, call: &Call) -> Option<Outcome> {
        Some(match calls::decode(call)? {
            request if self.is_plain(call, request) => Ok(Reply::Continue),
            Request::Open { directory, address, flags, mode } => {
                self.open(call, directory, address, flags, mode)
            }
            Request::Make(named, made) => self.make(call, named, made),
            Request::Remove(named, flags) => self.remove(call, named, flags),
            Request::Rename(from, to, flags) => self.rename(call, from, to, flags),
            Request::Link(from, to) => self.link(call, from, to),
            Request::Change(named, change) => self.change(call, named, change),
            Request::Look(named, look) => self.look(call, named, look),
        })
    }

    /// The mode that the calling thread's umask leaves of `mode`.
    pub fn masked(call: &Call, mode: u32) -> Result<Mode, Errno> {
        Ok(Mode::from_raw_mode(mode & 0o7777 & !Status::of(call.thread)?.umask()?))
    }

    /// Whether this process's umask would take from `mode`. A thread cannot have one of its own
    /// where `unshare` is forbidden.
    fn would_mask(&self, mode: Mode) -> bool {
        let read = || Status::read("/proc/thread-self/status").and_then(|it| it.umask());
        mode.as_raw_mode() & self.own_umask.get_or_init(|| read().unwrap_or(0o777)) != 0
    }

    /// Gives something new exactly the permissions of `mode`.
    pub fn set_permissions(made: impl AsFd, mode: Mode) -> Result<(), Errno> {
        let inherited = fstat(&made)?.st_mode & 0o7000;
        chmod(path_to(made.as_fd()), Mode::from_raw_mode(inherited | mode.as_raw_mode() & 0o777))
    }
}
