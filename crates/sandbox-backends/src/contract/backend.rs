//! What a mechanism of confinement has to provide.

use crate::{Error, Guarantees, Job, Launch, Process};

/// A way of confining a command. Timeouts, output caps, terminals and reports come on top of it.
pub trait Backend: Send + Sync {
    /// Its name in reports and in `SANDBOX_BACKEND`.
    fn name(&self) -> &str;

    /// What it would enforce of this job on this host. It runs before every launch, so keep it cheap.
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable) where it is plain that it cannot work here.
    fn guarantees(&self, job: &Job) -> Result<Guarantees, Error>;

    /// The steps that a launch would take, in words, for `explain`.
    ///
    /// # Errors
    /// What a launch would fail with while it makes its plan.
    fn steps(&self, _job: &Job) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    /// Does the real set-up and runs nothing, to learn whether a launch would get that far.
    ///
    /// # Errors
    /// What a launch would fail with.
    fn probe(&self, _job: &Job) -> Result<(), Error> {
        Ok(())
    }

    /// Starts the command, and returns once it is running.
    ///
    /// # Errors
    /// The command must not have run. After [`Unavailable`](crate::ErrorKind::Unavailable), `auto`
    /// tries the next backend.
    fn launch(&self, launch: &Launch<'_>) -> Result<Box<dyn Process>, Error>;
}
