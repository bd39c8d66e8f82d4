//! The error of a module call.

use sandbox_policy::printable;

use crate::{Error, Report, Termination};

/// `EX_DATAERR` of `sysexits.h`.
const EX_DATAERR: i32 = 65;
/// A message includes this many characters from the end of stderr, where a traceback states its
/// cause.
const SHOWN_CHARACTERS: usize = 2000;

/// Why a call gave no answer. For a [`sensitive`](crate::Command::sensitive) command, the fields
/// that would hold its output are empty.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CallError {
    /// The input cannot be written as JSON.
    #[non_exhaustive]
    #[error("the input cannot be written as JSON: {cause}")]
    Input {
        /// The serializer's error message.
        cause: String,
    },
    /// The module did not start.
    #[error("{0}")]
    NotStarted(Error),
    /// The module exceeded its time limit.
    #[non_exhaustive]
    #[error("the module timed out")]
    TimedOut {
        /// The report of the run.
        report: Box<Report>,
    },
    /// The module exceeded its output limit.
    #[non_exhaustive]
    #[error("the module wrote more than its output cap")]
    OutputLimit {
        /// The report of the run.
        report: Box<Report>,
    },
    /// The module failed in any other way, or exited with a status other than 0.
    #[non_exhaustive]
    #[error("{}{}", failure(.report), stderr_tail(.stderr))]
    Failed {
        /// The report of the run, which has the exit code.
        report: Box<Report>,
        /// What the module wrote to standard error.
        stderr: String,
    },
    /// The module's output is not one JSON value.
    #[non_exhaustive]
    #[error("the module's output is not JSON: \"{}\"", printable(.start))]
    NotJson {
        /// The first 200 characters.
        start: String,
    },
    /// The module's output is JSON, but not of the type that the caller asked for.
    #[non_exhaustive]
    #[error("the module's answer is of another type: {}", printable(.cause))]
    WrongType {
        /// The parser's error message.
        cause: String,
    },
    /// The sandbox was switched off, and the caller's function failed.
    #[error("{0}")]
    Direct(Box<dyn std::error::Error + Send + Sync>),
}

impl CallError {
    /// The status that `sandbox-runner call` exits with: that of the run, or 65 for a bad answer.
    pub fn exit_status(&self) -> i32 {
        match self {
            Self::Input { .. } => 125,
            Self::NotStarted(error) => error.exit_status(),
            Self::TimedOut { report } | Self::Failed { report, .. } => report.exit_status(),
            Self::OutputLimit { .. } => 137,
            Self::NotJson { .. } | Self::WrongType { .. } => EX_DATAERR,
            Self::Direct(_) => 1,
        }
    }
}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        Self::NotStarted(error)
    }
}

fn failure(report: &Report) -> String {
    match report.termination {
        Termination::OutOfMemory => "the module ran out of memory".into(),
        Termination::NetworkDenied => "the module was denied a host".into(),
        Termination::Cancelled => "the call was cancelled".into(),
        _ => format!("the module failed with status {}", report.exit_status()),
    }
}

/// The end of `stderr`, with each line indented on a line of its own.
fn stderr_tail(stderr: &str) -> String {
    let stderr = stderr.trim();
    let start = stderr.char_indices().nth_back(SHOWN_CHARACTERS).map_or(0, |it| it.0);
    stderr[start..].lines().map(|line| format!("\n  {}", printable(line))).collect()
}
