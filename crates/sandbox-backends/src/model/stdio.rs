//! Where a command's standard streams lead.

use std::fmt;
use std::fs::File;
use std::sync::Arc;

/// Where one of a command's standard streams leads.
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
    /// The same stream as this process has.
    pub fn inherit() -> Self {
        Self(Stream::Inherit)
    }

    /// Nothing to read; what is written is dropped.
    pub fn null() -> Self {
        Self(Stream::Null)
    }

    /// A pipe whose other end the [`Child`](crate::Child) holds.
    pub fn piped() -> Self {
        Self(Stream::Piped)
    }

    /// For output: collected into the [`Output`](crate::Output). Under a cap its head and its tail are kept.
    pub fn capture() -> Self {
        Self(Stream::Capture)
    }

    /// For input: these bytes and then its end, fed as the command reads them.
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
