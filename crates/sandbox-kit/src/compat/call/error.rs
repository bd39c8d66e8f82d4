//! Why a call gave no answer.

use std::fmt;

use sandbox_policy::printable;

use crate::{Error, Report, Termination};

/// `EX_DATAERR` of `sysexits.h`.
const EX_DATAERR: i32 = 65;
/// A message ends with this much of stderr, where a traceback has its cause.
const SHOWN_CHARACTERS: usize = 2000;

/// Why a call gave no answer. For a [`sensitive`](crate::Command::sensitive) command, the fields
/// that would hold its output are empty.
#[derive(Debug)]
#[non_exhaustive]
pub enum CallError {
    /// The input cannot be written as JSON.
    #[non_exhaustive]
    Input {
        /// The serializer's words.
        cause: String,
    },
    /// The module did not start.
    NotStarted(Error),
    /// It ran past its time limit.
    #[non_exhaustive]
    TimedOut {
        /// What happened.
        report: Box<Report>,
    },
    /// It wrote more than its cap.
    #[non_exhaustive]
    OutputLimit {
        /// What happened.
        report: Box<Report>,
    },
    /// It ended in any other way than with status 0.
    #[non_exhaustive]
    Failed {
        /// What happened, with its exit code.
        report: Box<Report>,
        /// What it wrote to standard error.
        stderr: String,
    },
    /// Its output is not one JSON value.
    #[non_exhaustive]
    NotJson {
        /// The first 200 characters.
        start: String,
    },
    /// Its output is JSON of another type than the caller asked for.
    #[non_exhaustive]
    WrongType {
        /// The parser's words.
        cause: String,
    },
    /// The sandbox was switched off, and the caller's function failed.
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

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Input { cause } => write!(f, "the input cannot be written as JSON: {cause}"),
            Self::NotStarted(error) => error.fmt(f),
            Self::TimedOut { .. } => f.write_str("the module timed out"),
            Self::OutputLimit { .. } => f.write_str("the module wrote more than its output cap"),
            Self::Failed { report, stderr } => {
                match report.termination {
                    Termination::OutOfMemory => f.write_str("the module ran out of memory"),
                    Termination::NetworkDenied => f.write_str("the module was denied a host"),
                    Termination::Cancelled => f.write_str("the call was cancelled"),
                    _ => write!(f, "the module failed with status {}", report.exit_status()),
                }?;
                let stderr = stderr.trim();
                let tail = stderr.char_indices().nth_back(SHOWN_CHARACTERS).map_or(0, |it| it.0);
                stderr[tail..].lines().try_for_each(|line| write!(f, "\n  {}", printable(line)))
            }
            Self::NotJson { start } => {
                write!(f, "the module's output is not JSON: \"{}\"", printable(start))
            }
            Self::WrongType { cause } => {
                write!(f, "the module's answer is of another type: {}", printable(cause))
            }
            Self::Direct(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for CallError {}

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        Self::NotStarted(error)
    }
}
