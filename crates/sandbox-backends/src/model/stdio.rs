//! What a command's standard streams are connected to.

use std::fmt;
use std::fs::File;
use std::sync::Arc;

/// What one of a command's standard streams is connected to.
#[derive(Clone)]
pub struct Stdio(pub(crate) Stream);

#[derive(Clone)]
pub(crate) enum Stream {
    Inherit,
    Null,
    Piped,
    Capture,
    Bytes(Arc<[u8]>),
    File(Arc<File>),
}

impl Stdio {
    /// The command inherits this process's stream.
    pub fn inherit() -> Self {
        Self(Stream::Inherit)
    }

    /// The null device: input is empty, and output is discarded.
    pub fn null() -> Self {
        Self(Stream::Null)
    }

    /// A pipe whose other end the [`Child`](crate::Child) holds.
    pub fn piped() -> Self {
        Self(Stream::Piped)
    }

    /// Collects an output stream into the [`Output`](crate::Output). Under an output cap, its head
    /// and its tail are kept.
    pub fn capture() -> Self {
        Self(Stream::Capture)
    }

    /// Feeds these bytes to standard input as the command reads them, followed by end of file.
    pub fn bytes(bytes: impl Into<Vec<u8>>) -> Self {
        Self(Stream::Bytes(bytes.into().into()))
    }
}

impl From<File> for Stdio {
    fn from(file: File) -> Self {
        Self(Stream::File(Arc::new(file)))
    }
}

#[cfg(unix)]
impl From<std::os::fd::OwnedFd> for Stdio {
    fn from(fd: std::os::fd::OwnedFd) -> Self {
        File::from(fd).into()
    }
}

impl fmt::Debug for Stdio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Stream::Inherit => "inherit",
            Stream::Null => "null",
            Stream::Piped => "piped",
            Stream::Capture => "capture",
            Stream::Bytes(_) => "bytes",
            Stream::File(_) => "file",
        })
    }
}
