//! What a session says of itself.

use std::collections::BTreeMap;
use std::time::Instant;

use sandbox_policy::printable;
use serde::{Deserialize, Serialize};

use super::grant::Allowed;
use crate::Job;

/// A description of a live session. Its text is escaped for a terminal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct SessionInfo {
    /// Its name, if it has one.
    pub name: Option<String>,
    /// The id of the process that holds it.
    pub pid: u32,
    /// The backend that confines it.
    pub backend: String,
    /// Its workspace, if it has one.
    pub workspace: Option<String>,
    /// The time since it started.
    pub age_ms: u64,
    /// What has been allowed since then, each as a flag such as `--publish 8080`.
    pub allowed: Vec<String>,
    /// The source of each of its secrets, by name: `env:NAME` or `file:PATH`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, String>,
    /// The commands that still have a process.
    pub commands: Vec<CommandInfo>,
}

impl SessionInfo {
    /// Describes a session that this process holds, and that began with the job `first`.
    pub(super) fn new(
        first: &Job,
        backend: &str,
        started: Instant,
        allowed: &Allowed,
        commands: Vec<CommandInfo>,
    ) -> Self {
        let secrets = first.policy().secrets().iter();
        Self {
            name: None,
            pid: std::process::id(),
            backend: backend.into(),
            workspace: first.workspace().map(printable),
            age_ms: started.elapsed().as_millis() as u64,
            allowed: allowed.flags(),
            secrets: secrets
                .map(|it| (it.name().into(), printable(it.source().to_string())))
                .collect(),
            commands,
        }
    }
}

/// A command of a session that still has a process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CommandInfo {
    /// Its id.
    pub id: u64,
    /// Its program, without the arguments, which may be secret.
    pub program: String,
    /// Whether the program has ended, and only what it left in the background lives.
    pub has_ended: bool,
}
