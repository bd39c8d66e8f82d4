//! How a command ended.

use std::time::Duration;

/// How a command ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exit {
    /// Its exit code, if it exited.
    pub code: Option<i32>,
    /// The signal that ended it, if one did.
    pub signal: Option<i32>,
    /// The user and system CPU time of the process tree.
    pub cpu_time: Option<Duration>,
    /// Peak resident memory in bytes.
    pub peak_memory: Option<u64>,
    /// The time for which the process tree ran, if it was measured outside this process, which may
    /// have been stopped when the tree ended.
    pub(crate) wall_time: Option<Duration>,
    /// The most processes and threads that a sample found.
    pub(crate) peak_threads: u64,
}

impl From<std::process::ExitStatus> for Exit {
    fn from(status: std::process::ExitStatus) -> Self {
        #[cfg(unix)]
        let signal = std::os::unix::process::ExitStatusExt::signal(&status);
        #[cfg(not(unix))]
        let signal = None;
        Self { code: status.code(), signal, ..Self::default() }
    }
}
