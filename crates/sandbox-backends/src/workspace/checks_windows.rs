//! The checks after a run on Windows, where no backend protects git's files.

use std::time::Duration;

use super::{Finding, new_restricted_paths};
use crate::{Error, Exit, Job};

pub(crate) struct BeforeRun;

impl BeforeRun {
    pub fn note(_: &mut Job, _: impl Fn() -> Result<Job, Error>) -> Result<Self, Error> {
        Ok(Self)
    }

    pub fn check_after_run(self, job: &Job, _: &Exit, _: Duration) -> Vec<Finding> {
        let mut findings = Vec::new();
        new_restricted_paths::announce(job, &mut findings);
        findings
    }
}
