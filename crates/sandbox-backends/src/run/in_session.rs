//! What sets a run apart when it is a command of a session that has no fork server.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use crate::contract::Terminal;
use crate::{Job, Observer};

pub(crate) struct InSession {
    /// The job that the session began with, whose directories the run keeps.
    pub first: Arc<Job>,
    pub cwd: PathBuf,
    /// The environment variables of `first`, as the session has changed them for this command.
    pub variables: BTreeMap<OsString, OsString>,
    pub terminal: Option<Terminal>,
    /// The caller's observer, which is told when the command stops.
    pub observer: Observer,
}
