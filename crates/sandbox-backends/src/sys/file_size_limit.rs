//! `RLIMIT_FSIZE`, which `ulimit -f` sets. It also applies to memfds.

use nix::sys::signal::{SigSet, Signal, raise};
use rustix::process::{Resource, getrlimit};

use super::signals::Blocked;

/// Returns whether this process may write a file of this size.
pub(crate) fn allows(bytes: usize) -> bool {
    getrlimit(Resource::Fsize).current.is_none_or(|limit| bytes as u64 <= limit)
}

/// While this lives, a write past the limit on this thread fails with `EFBIG`. Otherwise `SIGXFSZ`
/// would kill the process and leave its files half written.
pub struct FileSizeGuard(Option<Blocked>);

impl FileSizeGuard {
    /// Does nothing if there is no limit.
    pub fn hold() -> Self {
        Self((!allows(usize::MAX)).then(|| Blocked::these(Signal::SIGXFSZ.into())))
    }
}

impl Drop for FileSizeGuard {
    fn drop(&mut self) {
        // A pending signal would be delivered when it is unblocked. Raising it first keeps the wait
        // from blocking, and merges with the one that a write raised.
        if self.0.is_some() && raise(Signal::SIGXFSZ).is_ok() {
            let _ = SigSet::from(Signal::SIGXFSZ).wait();
        }
    }
}

impl std::fmt::Debug for FileSizeGuard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FileSizeGuard").finish_non_exhaustive()
    }
}
