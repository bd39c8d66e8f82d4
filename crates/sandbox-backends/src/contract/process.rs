//! A running command, as a backend hands it over.

use std::io;
use std::time::Duration;

use crate::{Exit, Signal};

/// Most commands have ended by now, so work that can wait is put off until then.
pub(crate) const SHORT_RUN: Duration = Duration::from_millis(10);

/// A running command and all that it started. Dropping it ends them and frees what they held.
pub trait Process: Send + Sync {
    /// Waits until the command has ended and its whole tree is gone, or gives `None` at `timeout`
    /// or earlier. One thread calls this, while others may call the rest.
    ///
    /// # Errors
    /// The command was lost sight of. The process is then dropped.
    fn wait(&self, timeout: Option<Duration>) -> io::Result<Option<Exit>>;

    /// Sends a signal to the command.
    ///
    /// # Errors
    /// The backend cannot send that one. A command that has ended is no error.
    fn signal(&self, signal: Signal) -> io::Result<()>;

    /// Asks the whole tree to end.
    fn terminate(&self) {
        if self.signal(Signal::Terminate).is_err() {
            self.kill();
        }
    }

    /// Kills the whole tree, without waiting.
    fn kill(&self);
}
