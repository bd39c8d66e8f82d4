//! The trait that every backend implements.

use crate::{Error, Guarantees, Job, Launch, Process};

/// A mechanism that confines a command. This crate adds timeouts, output caps, PTYs and reports on
/// top of it.
pub trait Backend: Send + Sync {
    /// Returns the backend's name, as it appears in reports and in `SANDBOX_BACKEND`.
    fn name(&self) -> &str;

    /// Returns what the backend would enforce for this job on this host. It is called before every
    /// launch, so keep it cheap.
    ///
    /// # Errors
    /// Returns [`Unavailable`](crate::ErrorKind::Unavailable) if the backend clearly cannot work on
    /// this host.
    fn guarantees(&self, job: &Job) -> Result<Guarantees, Error>;

    /// Describes the steps that a launch would take, for `explain`.
    ///
    /// # Errors
    /// Returns the error that a launch would fail with while it plans those steps.
    fn steps(&self, _job: &Job) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    /// Sets up a real sandbox without running the command, to find out whether set-up would
    /// succeed.
    ///
    /// # Errors
    /// Returns the error that a launch would fail with.
    fn probe(&self, _job: &Job) -> Result<(), Error> {
        Ok(())
    }

    /// Starts the command, and returns once it is running.
    ///
    /// # Errors
    /// Return an error only if the command has not run. After
    /// [`Unavailable`](crate::ErrorKind::Unavailable), `auto` tries the next backend.
    fn launch(&self, launch: &Launch<'_>) -> Result<Box<dyn Process>, Error>;
}
