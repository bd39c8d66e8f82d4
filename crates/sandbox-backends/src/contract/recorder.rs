//! The trait through which a backend tells `learn` which paths and hosts a command uses.

use std::net::IpAddr;
use std::path::Path;

use sandbox_policy::Host;
use sandbox_policy::learn::Usage;

use crate::Job;
use crate::resolve::ResolvedPath;

pub(crate) trait Recorder: Send + Sync {
    /// Returns the job as it would be in an ordinary, confined run.
    fn confined_job(&self) -> &Job;

    /// Records a successful access to a path, if the confined job would have denied it.
    fn record_path(&self, path: &ResolvedPath, usage: Usage);

    /// Records a connection, with the address that its host resolved to.
    fn record_host(&self, host: &Host, port: u16, address: Option<IpAddr>);

    /// Whether the confined job would hide this symlink.
    fn hides_symlink(&self, symlink: &Path) -> bool;
}
