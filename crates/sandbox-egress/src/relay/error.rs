//! The error of a copy between two sockets.

use std::io;

/// The side on which a copy failed.
pub(crate) enum CopyError {
    /// The source failed, or what it sent was refused.
    Source(io::Error),
    Sink(io::Error),
}

impl From<CopyError> for io::Error {
    fn from(error: CopyError) -> Self {
        let (CopyError::Source(error) | CopyError::Sink(error)) = error;
        error
    }
}
