//! What `/proc` says of the sandbox's processes.

use rustix::io::Errno;

use crate::sys::proc_status::Status;

/// No real tree is deeper. Ids that are reused during a walk could make it go round.
const MAX_DEPTH: usize = 32_768;

/// The processes beneath the init. It is a subreaper, so none can leave.
#[derive(Clone, Copy, Debug)]
pub(super) struct ProcessTree {
    pub init: i32,
}

impl ProcessTree {
    /// Whether a process or thread is the sandbox's. The init is not.
    pub fn holds(self, id: i32) -> bool {
        let (mut current, mut at_start) = (id, true);
        for _ in 0..MAX_DEPTH {
            match Status::of(current).and_then(|status| status.number("PPid:")) {
                Ok(parent) if parent == self.init => return true,
                Ok(0) => return false,
                Ok(parent) => (current, at_start) = (parent, false),
                Err(_) if at_start => return false,
                // An ancestor has just ended, and its children have a new parent.
                Err(Errno::NOENT | Errno::SRCH) if !self.is_parent(current, id) => {
                    (current, at_start) = (id, true);
                }
                Err(_) => return false,
            }
        }
        false
    }

    /// Its processes, parents first.
    pub fn members(self) -> Vec<i32> {
        crate::sys::process_tree::members(self.init)
    }

    /// Whether `ancestor` is still named on the way up from `id`, though it cannot be read.
    fn is_parent(self, ancestor: i32, id: i32) -> bool {
        let parent = |id: &i32| Status::of(*id).and_then(|status| status.number("PPid:")).ok();
        std::iter::successors(Some(id), parent).take(MAX_DEPTH).any(|it| it == ancestor)
    }
}
