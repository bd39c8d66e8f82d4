//! Why a call failed.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use crate::text::shown;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. The message names the object, the cause and the way out, and has no control
/// character from a path.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    conflicts: Vec<PathBuf>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Later changes would be overwritten, so nothing was done.
    Conflict,
    /// There is no such checkpoint, stage or changed path.
    NotFound,
    /// A name or a path is not valid, or is taken.
    InvalidInput,
    /// A run is using the stage.
    InUse,
    /// The directory holds more than a checkpoint may.
    TooLarge,
    /// The store does not hold what was written to it.
    Damaged,
    /// A system call failed.
    Io,
}

impl Error {
    /// The error's class.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The paths that conflict.
    pub fn conflicts(&self) -> &[PathBuf] {
        &self.conflicts
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), conflicts: Vec::new() }
    }

    pub(crate) fn conflict(message: String, conflicts: Vec<PathBuf>) -> Self {
        Self { kind: ErrorKind::Conflict, message, conflicts }
    }

    /// `what` is in `directory`, whose removal is the way out.
    pub(crate) fn damaged(what: impl Display, directory: &Path) -> Self {
        let directory = shown(directory);
        let message = format!("the store is damaged: {what}; remove {directory} to start afresh");
        Self::new(ErrorKind::Damaged, message)
    }

    pub(crate) fn followed_by(self, more: impl Display) -> Self {
        Self { message: format!("{}; {more}", self.message), ..self }
    }
}

pub(crate) trait Context<T> {
    /// Makes the error "cannot `verb` `path`: cause".
    fn context(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn context(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| {
            let cause = cause.into();
            let remedy = match cause.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "; free some space",
                io::ErrorKind::FileTooLarge => "; raise `ulimit -f`",
                _ => "",
            };
            Error::new(ErrorKind::Io, format!("cannot {verb} {}: {cause}{remedy}", shown(path)))
        })
    }
}
