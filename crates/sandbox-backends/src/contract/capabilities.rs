//! What the layers above need to know about a backend, so that none of them tests its name.

use sandbox_policy::Guarantee;

use crate::model::RootFs;

/// What is true of a backend on every host and for every job.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capabilities {
    pub root_fs: RootFs,
    /// Whether it can observe file denials, for `--audit` and `learn`.
    pub audit: bool,
    /// Whether the thread that waits for the command can forward signals too. For that the launch
    /// must wait for no other program, and the wait must poll the observer's wake-up pipe.
    pub inline_signals: bool,
    /// The change to the host that would let it enforce a guarantee in full, for `doctor`.
    pub remedy: fn(Guarantee) -> Option<&'static str>,
}

impl Capabilities {
    /// What is assumed of a caller's own backend.
    pub const DEFAULT: Self =
        Self { root_fs: RootFs::Filtered, audit: false, inline_signals: false, remedy: |_| None };
}
