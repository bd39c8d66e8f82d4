//! Keeps copies of other machines' workspaces in the state directory, where no other sandbox sees them.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use sandbox_changes::internal::{self, Sink};
use sandbox_fs::Dir;
use sandbox_policy::internal::deny_rules;
use sandbox_policy::{PathRule, Places, printable};

use super::to_error;
use crate::Error;
use crate::resolve::pool::is_in_pool;
use crate::resolve::stamp::now;
use crate::resolve::state::{self, MIRRORS, VERSION, digest};
use crate::sys::file_size_limit::FileSizeGuard;
use crate::workspace::Inventory;
use crate::workspace::state::create_private;

/// A copy that was not used for this many seconds is removed when another is made.
const ABANDONED_AFTER: i64 = 7 * 24 * 3600;
/// A pod's disk is small, so a pool's pod keeps only this many copies that are not in use.
const MOST_IDLE_IN_POOL: usize = 8;

/// What `serve` keeps for a client on another machine.
#[derive(Debug)]
pub struct Mirror(internal::Mirror);

#[allow(missing_docs, clippy::missing_errors_doc, reason = "docs/protocol.md describes these")]
impl Mirror {
    /// Runs of one workspace that go on side by side each get a copy of their own.
    pub fn open(key: &str, name: &OsStr) -> Result<Self, Error> {
        let nowhere =
            || Error::policy("there is no place for a copy of the workspace; set XDG_STATE_HOME");
        let path = state::place_for_this_process().ok_or_else(nowhere)?.join(VERSION).join(MIRRORS);
        let failed = |cause| Error::setup(format!("keep a copy in {}", printable(&path)), cause);
        let all = create_private(&path).map_err(failed)?;
        let is_usable =
            Path::new(name).file_name() == Some(name) && !name.as_encoded_bytes().starts_with(b".");
        let name = if is_usable { name } else { "workspace".as_ref() };
        let key = digest(&[key.as_bytes(), name.as_encoded_bytes()].join(&0));
        for number in 0_u32.. {
            let slot = format!("{}-{number}", &key[..12]);
            if number == 0 && all.child(&slot).is_err() {
                remove_abandoned(&all);
            }
            let directory = all.create_dirs(slot, 0o700).map_err(failed)?;
            if let Some(mirror) = internal::Mirror::open(directory, name).map_err(to_error)? {
                return Ok(Self(mirror));
            }
        }
        Err(nowhere())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn list(&mut self, sink: &mut Sink<'_>) -> Result<(), Error> {
        self.0.list(sink).map_err(to_error)
    }

    pub fn receive(&mut self, batch: &[u8]) -> Result<(), Error> {
        let _guard = FileSizeGuard::hold();
        self.0.receive(batch).map_err(to_error)
    }

    pub fn send_changes(
        &mut self,
        exclude: &[PathBuf],
        is_retry: bool,
        sink: &mut Sink<'_>,
    ) -> Result<(), Error> {
        let top = self.path().to_owned();
        let places = Places::new(&top);
        let rules: Vec<_> = exclude.iter().flat_map(|it| deny_rules(&places, it)).collect();
        let covers = |rule: &PathRule, path: &Path| {
            let path = top.join(path);
            path.strip_prefix(&rule.path)
                .is_ok_and(|rest| rule.glob.as_ref().is_none_or(|it| it.covers(rest)))
        };
        self.0
            .send_changes(&|path| rules.iter().any(|it| covers(it, path)), is_retry, sink)
            .map_err(to_error)
    }
}

fn remove_abandoned(all: &Dir) {
    let with_age = |(name, _): (OsString, _)| {
        let slot = all.child(&name).ok()?;
        Some((now().0 - internal::Mirror::last_used(&slot)?, name, slot))
    };
    let mut slots: Vec<_> = all.entries().into_iter().flatten().filter_map(with_age).collect();
    slots.sort_by_key(|(age, ..)| *age);
    let most_kept = if is_in_pool() { MOST_IDLE_IN_POOL } else { usize::MAX };
    let idle = slots.iter().filter_map(|it| Some((it, it.2.try_lock().ok()??)));
    for (newer, ((age, name, slot), _lock)) in idle.enumerate() {
        if *age > ABANDONED_AFTER || newer >= most_kept {
            // The copy's private home and caches go with it.
            for (copy, _) in slot.entries().unwrap_or_default() {
                drop(Inventory::clean(Some(&slot.path().join(copy))));
            }
            drop(all.remove_tree(name));
        }
    }
}
