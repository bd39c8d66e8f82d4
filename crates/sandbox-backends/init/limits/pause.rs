//! Stops processes with `SIGSTOP`, and later continues exactly those.

use super::descendants::{Descendants, Member};
use crate::list::List;
use crate::sys;

/// The processes that this has stopped, with parents before their children.
pub struct Pause(List<u32>);

impl Pause {
    pub const fn new() -> Self {
        Self(List::new())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether the process is now stopped. Stop parents first, so that a shell neither sees
    /// its jobs stop nor reaps them and frees their ids.
    pub fn stop(&mut self, member: &Member) -> bool {
        // A process that the user has stopped is skipped, so that it is not resumed later.
        member.state == b'T'
            || self.0.push(member.pid).is_some() && sys::kill(member.pid as isize, sys::SIGSTOP)
    }

    /// If a process was killed in the meantime, an unrelated process may have reused its id. So
    /// only those that `descendants` has just found are resumed.
    pub fn resume(&mut self, descendants: &Descendants) {
        for pid in self.0.iter().rev().filter(|pid| descendants.contains(**pid)) {
            sys::kill(*pid as isize, sys::SIGCONT);
        }
        self.0.clear();
    }
}
