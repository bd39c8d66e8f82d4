//! Ties one process tree to the checkpoint before it and the checks after it.

use std::sync::Arc;
use std::time::Instant;

use super::Local;
use super::checked_sandbox::CheckedSandbox;
use super::sandbox::{EndReason, Sandbox};
use crate::linux::init::StartError;
use crate::resolve::Program;
use crate::run::session::shell::Variables;
use crate::workspace::tracking::Recording;
use crate::workspace::{Finished, RunTime};
use crate::{Error, ErrorKind, Job, Observer, Report};

/// Counts one process tree as live in a sandbox. Dropping it says that the tree is gone.
pub(super) struct TreeGuard {
    pub session: Arc<Local>,
    pub sandbox: Arc<Sandbox>,
    pub job: Arc<Job>,
    pub variables: Arc<Variables>,
    pub warnings: Arc<[String]>,
    pub allowed: Vec<String>,
    pub time: RunTime,
    pub recording: Option<Recording>,
    pub is_released: bool,
}

impl TreeGuard {
    pub fn new(session: Arc<Local>, checked: &CheckedSandbox, allowed: Vec<String>) -> Self {
        Self {
            session,
            sandbox: checked.sandbox.clone(),
            job: checked.job.clone(),
            variables: checked.variables.clone(),
            warnings: checked.warnings.clone(),
            allowed,
            time: RunTime::starting_now(),
            recording: None,
            is_released: false,
        }
    }

    pub fn explain(&self, error: StartError, program: Option<Program<'_>>) -> Error {
        match (error, program) {
            (StartError::Step(error), _) => error,
            (StartError::Exec(cause), Some(program)) => {
                let mut error = self.job.exec_error_of(program, &cause);
                error.backend = Some(self.sandbox.backend.clone());
                error
            }
            _ => match self.sandbox.end(None) {
                EndReason::Final(error) => error.clone(),
                EndReason::Replaced(_, why) => Error::new(
                    ErrorKind::Cancelled,
                    format!(
                        "the session's sandbox ended while the command started, because {why}; try again"
                    ),
                ),
            },
        }
    }

    /// Takes the checkpoint before a command, if the policy asks for one.
    pub fn begin_recording(
        &mut self,
        label: impl FnOnce() -> String,
        observer: &Observer,
    ) -> Result<(), Error> {
        if self.job.policy().checkpoint() || self.job.policy().stage().is_some() {
            self.recording = self.session.with_state(Some(observer), |state, findings| {
                state.tracker.before_command(&self.job, label, findings)
            })?;
        }
        Ok(())
    }

    pub fn finish_recording(&mut self, report: &mut Report, observer: &Observer) {
        if let recording @ Some(_) = self.recording.take() {
            drop(self.session.with_state(Some(observer), |state, findings| {
                state.tracker.after_command(recording, report, findings);
                Ok(())
            }));
        }
    }

    /// Has the workspace checked, and tells `observer` what is found.
    pub fn check(
        &mut self,
        command: Option<&Finished<'_>>,
        is_tree_gone: bool,
        observer: Option<&Observer>,
    ) {
        self.is_released = is_tree_gone;
        drop(self.session.with_state(observer, |state, findings| {
            state.last_used = Instant::now();
            // A sandbox that has ended has had its last check.
            let checked =
                state.checked.as_mut().filter(|it| Arc::ptr_eq(&it.sandbox, &self.sandbox));
            checked.into_iter().for_each(|it| it.after(command, is_tree_gone, findings));
            Ok(())
        }));
    }
}

impl Drop for TreeGuard {
    fn drop(&mut self) {
        if !self.is_released {
            self.check(None, true, None);
        }
    }
}
