//! The trait through which a backend's running command is controlled.

use std::io;
use std::time::Duration;

use crate::{Exit, Signal};

/// Most commands end within this time, so work that is not urgent is deferred until it has passed.
pub(crate) const SHORT_RUN: Duration = Duration::from_millis(10);

/// A running command and its whole process tree. Dropping it kills them and frees their resources.
pub trait Process: Send + Sync {
    /// Waits until the command has ended and its whole process tree is gone. Returns `None` at
    /// `timeout`, or earlier. One thread calls this, while others may call the other methods.
    ///
    /// # Errors
    /// Fails if the backend can no longer track the command. The `Process` is then dropped.
    fn wait(&self, timeout: Option<Duration>) -> io::Result<Option<Exit>>;

    /// Sends a signal to the command.
    ///
    /// # Errors
    /// Fails if the backend cannot send this signal. It is not an error if the command has ended.
    fn signal(&self, signal: Signal) -> io::Result<()>;

    /// Asks the whole process tree to exit.
    fn terminate(&self) {
        if self.signal(Signal::Terminate).is_err() {
            self.kill();
        }
    }

    /// Kills the whole process tree, without waiting.
    fn kill(&self);
}
