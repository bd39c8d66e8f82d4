//! What a backend is given to start one command.

use std::fs::File;
use std::sync::Arc;

use crate::{Job, Observer};

/// All that a backend is given to start one command.
pub struct Launch<'a> {
    pub(crate) job: &'a Arc<Job>,
    pub(crate) streams: &'a [File; 3],
    pub(crate) terminal: Option<&'a Terminal>,
    pub(crate) observer: &'a Observer,
    /// Whether the command is this process's foreground job.
    pub(crate) foreground: bool,
    #[cfg(feature = "egress")]
    pub(crate) proxy_options: super::egress::ProxyOptions<'a>,
    #[cfg(feature = "learn")]
    pub(crate) recorder: Option<&'a Arc<dyn super::Recorder>>,
}

impl std::fmt::Debug for Launch<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Launch").field("job", self.job).finish_non_exhaustive()
    }
}

/// The command's end of its private terminal. Those of its streams that are terminals are this one.
#[derive(Debug)]
pub(crate) struct Terminal {
    pub device: File,
    pub path: std::path::PathBuf,
    /// The command starts as a background job there, and is stopped when it first wants the keys.
    pub on_demand: bool,
}

impl Launch<'_> {
    /// The command and its policy.
    pub fn job(&self) -> &Job {
        self.job
    }

    /// The command's standard input, output and error. Keep no copy beyond the command's own.
    pub fn streams(&self) -> &[File; 3] {
        self.streams
    }

    /// Where to say what happens during the run.
    pub fn observer(&self) -> &Observer {
        self.observer
    }
}
