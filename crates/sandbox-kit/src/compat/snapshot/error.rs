//! The error of taking a snapshot.

use std::fmt;

use crate::{Error, ErrorKind, Report, Termination};

/// The reason why no snapshot was taken. Neither its message nor its `Debug` output contains any
/// text that the shell controls.
#[derive(Clone, thiserror::Error)]
#[error("{message}")]
pub struct SnapshotError {
    kind: SnapshotErrorKind,
    message: String,
    report: Box<Report>,
}

/// The kind of a [`SnapshotError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SnapshotErrorKind {
    /// The shell did not start, or the file cannot be written.
    Refused,
    /// The start-up files took too long.
    TimedOut,
    /// The start-up files were denied a host under `on_denial = "kill"`.
    Denied,
    /// The caller ended the run.
    Cancelled,
    /// The shell ended for another reason before its state was captured, or that state cannot be
    /// sourced.
    Failed,
}

impl SnapshotError {
    pub(super) fn of_run(what: &str, report: Report) -> Self {
        use SnapshotErrorKind::{Cancelled, Denied, Failed, TimedOut};
        let (kind, end) = match report.termination {
            Termination::TimedOut => (TimedOut, "timed out".into()),
            Termination::NetworkDenied => (Denied, "was denied a host".into()),
            Termination::Cancelled => (Cancelled, "was cancelled".into()),
            Termination::OutputLimit => (Failed, "passed the output limit".into()),
            Termination::OutOfMemory => (Failed, "ran out of memory".into()),
            _ if report.success() => (Failed, "exited with status 0 in its start-up files".into()),
            _ => (Failed, format!("exited with status {}", report.exit_status())),
        };
        Self {
            kind,
            message: format!("no snapshot was taken: {what} {end}"),
            report: report.into(),
        }
    }

    pub(super) fn of_check(report: Report) -> Self {
        /// The exit status of a replay that cannot source the whole file.
        const NOT_SOURCED: i32 = 125;
        let may_be_unreadable = report.exit_code == Some(NOT_SOURCED);
        let mut error = Self::of_run("sourcing it as a check", report);
        if may_be_unreadable {
            error.message += "; only the caller can read it, so if that is root in another user's \
                              checkout, run as that user";
        }
        error
    }

    /// The kind of the error.
    pub fn kind(&self) -> SnapshotErrorKind {
        self.kind
    }

    /// The report of the run that failed. Its denials name what the shell tried to reach.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The status that `sandbox-runner snapshot` exits with: that of the run, or 1 in place of 0.
    pub fn exit_status(&self) -> i32 {
        self.report.exit_status().max(1)
    }
}

impl From<Error> for SnapshotError {
    fn from(error: Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Cancelled => SnapshotErrorKind::Cancelled,
            _ => SnapshotErrorKind::Refused,
        };
        Self { kind, message: error.to_string(), report: Box::new(error.into()) }
    }
}

impl fmt::Debug for SnapshotError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("SnapshotError");
        fields.field("kind", &self.kind).field("message", &self.message).finish_non_exhaustive()
    }
}
