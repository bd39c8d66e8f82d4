//! What a backend is given, and hands back, when its command is a session's fork server.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use sandbox_policy::Access;

use crate::workspace::git_config::GitConfigs;
use crate::{Error, Job};

pub(crate) struct SessionLaunch {
    /// The fork server's end of its socket.
    pub socket: Arc<File>,
    /// The environment that the backend would have given a command.
    pub variables: Mutex<BTreeMap<OsString, OsString>>,
    pub followers: Mutex<Vec<Box<dyn Follower>>>,
}

/// A job that a session has resolved again, because the host has changed or the policy was widened.
pub(crate) struct Renewal<'a> {
    pub job: &'a Arc<Job>,
    pub git_configs: &'a Arc<GitConfigs>,
    /// The real paths that have just been granted. Without one, a follower lifts no restriction.
    pub granted: &'a [(PathBuf, Access)],
}

pub(crate) enum Followed {
    /// The sandbox now enforces the new job.
    Wholly,
    /// These files of git's stay writable, and must be checked instead.
    Except(Vec<PathBuf>),
    /// Only a new sandbox can show or protect this path as the job says.
    NeedsNewSandbox(PathBuf),
}

/// A part of a live sandbox that keeps up with its session.
pub(crate) trait Follower: Send + Sync {
    /// Brings this part in line with the new job. Fails if it cannot add what was granted.
    fn follow(&self, _renewal: &Renewal<'_>) -> Result<Followed, Error> {
        Ok(Followed::Wholly)
    }

    /// Reports the denials that are only counted, and not observed one by one.
    fn command_ended(&self) {}
}
