//! Learning a policy from a run.

use sandbox_backends::Learnt;
use sandbox_policy::NetworkMode;

use super::start::inherited_stdio;
use crate::{Command, Error};

impl Command {
    /// Runs a command that you trust **with access to all your files and the network**, and returns
    /// the policy that it needs on top of this one. What a layer denies by name stays denied, and
    /// the environment and the limits are as in any run. Streams that were not set are inherited.
    ///
    /// ```no_run
    /// let learnt = sandbox_kit::Command::new("make").learn_unconfined()?;
    /// std::fs::write("make.toml", learnt.draft.to_string())?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// The command did not start, or could not be observed.
    pub fn learn_unconfined(&self) -> Result<Learnt, Error> {
        let mut open = self.clone();
        let confined = open.read_files_once().effective_policy()?;
        open.network(NetworkMode::Open).audit(true);
        open.request(inherited_stdio())?.learn_unconfined(confined.hosts())
    }
}
