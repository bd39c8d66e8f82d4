//! Performs the command's filesystem calls that Landlock cannot check.
//!
//! The supervisor makes every change to a directory. Its threads answer most calls side by side, but
//! a rename or a hard link waits for all of them. Nothing in the sandbox can therefore move a file
//! between its check and its use.

mod attributes;
mod calls;
mod entries;
mod exec;
mod fast_path;
mod git_config;
mod listings;
mod lookups;
mod modes;
mod open;
mod process_files;
mod program_copies;
mod ptys;
mod resolve;
mod restart;
mod substitutes;
mod tracers;

use std::collections::HashSet;
use std::ffi::OsString;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::Outcome;
use super::access_tree::AccessTree;
use super::dispatcher::BlockingCalls;
use super::process_tree::ProcessTree;
use crate::Job;
use crate::linux::init::Init;
use crate::linux::seccomp::{Call, Mailbox, Reply};
use crate::sys::thread::lock;
use calls::Request;
pub(super) use calls::add_filter_rules;
pub(super) use git_config::GitConfigCopies;
pub(super) use resolve::{Entry, Resolved};
pub(super) use substitutes::Substitutes;

/// All that the supervisor knows of a job's files.
pub(super) struct View {
    pub access_tree: Arc<AccessTree>,
    pub substitutes: Substitutes,
    pub git_config: Option<GitConfigCopies>,
}

pub(super) struct Files {
    /// A session's later job arrives here.
    pub new_view: Mailbox<View>,
    access_tree: Arc<AccessTree>,
    tree: ProcessTree,
    init: Arc<Init>,
    substitutes: Substitutes,
    git_config: Option<GitConfigCopies>,
    ptys: Mutex<ptys::Ptys>,
    program_copies: program_copies::ProgramCopies,
    tracee_edits: tracers::TraceeEdits,
    blocking_calls: BlockingCalls,
    own_umask: OnceLock<u32>,
    /// Whether a relative path may start in a temporary directory, where a name can refer to either
    /// the host's file or a private one.
    entered_temporary: AtomicBool,
    /// Whether the command has made a symlink into a temporary directory, which the kernel would
    /// follow into the host's. A stage may hold such symlinks into the workspace from the start.
    links_to_temporary: AtomicBool,
    /// Cached paths that the kernel can open, and that the command cannot redirect.
    cached_paths: Mutex<HashSet<OsString>>,
}

impl Files {
    pub fn new(job: &Job, view: View, tree: ProcessTree, init: Arc<Init>) -> Self {
        let View { access_tree, substitutes, git_config } = view;
        let (ptys, blocking_calls, own_umask, cached_paths) = Default::default();
        let entered_temporary = AtomicBool::new(access_tree.redirected_path(job.cwd()).is_some());
        Self {
            new_view: Mailbox::default(),
            access_tree,
            tree,
            init,
            substitutes,
            git_config,
            ptys,
            program_copies: Default::default(),
            tracee_edits: Default::default(),
            blocking_calls,
            own_umask,
            entered_temporary,
            links_to_temporary: AtomicBool::new(job.stage.is_copy()),
            cached_paths,
        }
    }

    pub fn share(self) -> SharedFiles {
        SharedFiles(Arc::new(RwLock::new(self)))
    }

    fn take_new_view(&mut self) {
        if let Some(view) = self.new_view.take() {
            View {
                access_tree: self.access_tree,
                substitutes: self.substitutes,
                git_config: self.git_config,
            } = view;
            lock(&self.cached_paths).clear();
        }
    }
}

/// The files, as each of the supervisor's threads holds them.
#[derive(Clone)]
pub(super) struct SharedFiles(Arc<RwLock<Files>>);

impl SharedFiles {
    /// Returns `None` unless the call is about files.
    pub fn answer(&self, call: &Call) -> Option<Outcome> {
        let request = calls::decode(call)?;
        let files = self.read();
        let exclusively = |files| {
            drop(files);
            self.write()
        };
        Some(match request {
            Request::Open { directory, address, flags, mode } => {
                files.open(call, directory, address, flags, mode)
            }
            Request::Create(argument, new_entry) => files.create(call, argument, new_entry),
            Request::Remove(argument, flags) => files.remove(call, argument, flags),
            Request::Change(argument, change) => files.change(call, argument, change),
            Request::CurrentDirectory(buffer) => files.current_directory(call, buffer),
            Request::Lookup(argument, lookup) if files.can_continue(call, argument, lookup) => {
                Ok(Reply::Continue)
            }
            Request::Lookup(argument, lookup) if !lookup.may_restart() => {
                files.lookup(call, argument, lookup)
            }
            Request::Lookup(argument, lookup) => {
                exclusively(files).redirect_call(call, argument, lookup)
            }
            Request::Rename(from, to, flags) => exclusively(files).rename(call, from, to, flags),
            Request::Link(from, to) => exclusively(files).link(call, from, to),
            Request::ResumeTracee => {
                Ok(exclusively(files).edit_tracee(call).unwrap_or(Reply::Continue))
            }
        })
    }

    /// Returns the files as the session's latest job has them.
    pub fn read(&self) -> RwLockReadGuard<'_, Files> {
        let read = || self.0.read().unwrap_or_else(PoisonError::into_inner);
        Some(read()).filter(|files| !files.new_view.is_full()).unwrap_or_else(|| {
            drop(self.write());
            read()
        })
    }

    fn write(&self) -> RwLockWriteGuard<'_, Files> {
        let mut files = self.0.write().unwrap_or_else(PoisonError::into_inner);
        files.take_new_view();
        files
    }
}
