//! The runner's side of the `wm-sandbox-exec-v1` protocol.

use sandbox_policy::Envelope;

use crate::{Command, Error};

impl Command {
    /// Creates the command that an envelope describes, under the policy that it asks for. This
    /// reads `WM_SANDBOX_WORKSPACE` and `WM_SANDBOX_ENV` from this process's environment. Further
    /// layers go on top.
    ///
    /// # Errors
    /// `WM_SANDBOX_ENV` holds something other than names.
    pub fn from_envelope(envelope: &Envelope) -> Result<Self, Error> {
        let mut command = Self::new(&envelope.program);
        let policy = envelope.policy(|name| std::env::var_os(name))?;
        command.args(&envelope.args).named_policy("the envelope", policy);
        Ok(command)
    }
}
