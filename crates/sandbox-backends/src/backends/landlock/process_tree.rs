//! Queries `/proc` about the sandbox's process tree.

use rustix::io::Errno;

use crate::sys::proc_status::Status;

/// No real tree is deeper. The bound is needed because PID reuse during a walk can cause a loop.
const MAX_DEPTH: usize = 32_768;

/// The descendants of the init. The init is a subreaper, so no process can leave the tree.
#[derive(Clone, Copy, Debug)]
pub(super) struct ProcessTree {
    pub init: i32,
}

impl ProcessTree {
    /// Returns whether a process or thread is in the sandbox. The init itself does not count.
    pub fn contains(self, id: i32) -> bool {
        let (mut current, mut at_start) = (id, true);
        for _ in 0..MAX_DEPTH {
            match Status::of(current).and_then(|status| status.number("PPid:")) {
                Ok(parent) if parent == self.init => return true,
                Ok(0) => return false,
                Ok(parent) => (current, at_start) = (parent, false),
                Err(_) if at_start => return false,
                // An ancestor has just ended, and its children have a new parent.
                Err(Errno::NOENT | Errno::SRCH) if !self.is_ancestor(current, id) => {
                    (current, at_start) = (id, true);
                }
                Err(_) => return false,
            }
        }
        false
    }

    /// Returns the PIDs in the tree, parents first.
    pub fn members(self) -> Vec<i32> {
        crate::sys::process_tree::members(self.init)
    }

    /// Returns whether `ancestor`, whose status cannot be read, is still an ancestor of `id`.
    fn is_ancestor(self, ancestor: i32, id: i32) -> bool {
        let parent = |id: &i32| Status::of(*id).and_then(|status| status.number("PPid:")).ok();
        std::iter::successors(Some(id), parent).take(MAX_DEPTH).any(|it| it == ancestor)
    }
}
