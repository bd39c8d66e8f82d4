//! The crate's error.

use std::path::{Path, PathBuf};

use crate::{HostError, printable};

/// Why a policy, or one value of it, was refused. The message is safe to print on a terminal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{message}", location(.file.as_deref(), *.line))]
pub struct Error {
    file: Option<PathBuf>,
    line: Option<usize>,
    message: String,
}

impl Error {
    pub(crate) fn new(message: impl AsRef<str>) -> Self {
        Self { file: None, line: None, message: printable(message.as_ref()) }
    }

    pub(crate) fn in_file(self, file: &Path) -> Self {
        Self { file: Some(file.to_owned()), ..self }
    }

    pub(crate) fn at_line(self, line: Option<usize>) -> Self {
        Self { line, ..self }
    }

    /// Prefixes the message with the key or layer that caused the error.
    pub(crate) fn about(self, subject: &str) -> Self {
        Self { message: format!("{}: {}", printable(subject), self.message), ..self }
    }

    /// The file that contains the error, if the policy came from one.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// The line that contains the error, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// The cause and how to fix it, without the file and line.
    pub fn message(&self) -> &str {
        &self.message
    }
}

/// The file and the line, as a prefix for the message.
fn location(file: Option<&Path>, line: Option<usize>) -> String {
    match (file, line) {
        (Some(file), Some(line)) => format!("{}, line {line}: ", printable(file)),
        (Some(file), None) => format!("{}: ", printable(file)),
        (None, Some(line)) => format!("line {line}: "),
        (None, None) => String::new(),
    }
}

impl From<HostError> for Error {
    fn from(error: HostError) -> Self {
        Self::new(error.to_string())
    }
}
