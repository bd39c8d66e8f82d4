//! Turns the library's errors into the protocol's.

use std::fmt::Display;
use std::io;

use sandbox_kit::{ErrorKind as Kit, Report};
use sandbox_protocol::{Error, ErrorKind, documents};

pub fn invalid(message: impl Display) -> Error {
    Error::new(ErrorKind::InvalidArgument, message.to_string())
}

/// The error for a value that the protocol defines and this server does not handle.
pub fn unsupported(what: &str) -> Error {
    invalid(format!("this runner does not support that {what}; update it"))
}

/// The error for a job that got no thread, or has panicked.
pub fn abandoned() -> Error {
    let message = "the server could not carry this out; it may be unable to start more threads";
    Error::new(ErrorKind::Other, message)
}

pub fn of_kit(error: sandbox_kit::Error) -> Error {
    let kind = match error.kind() {
        Kit::InvalidArgument => ErrorKind::InvalidArgument,
        Kit::InvalidPolicy => ErrorKind::InvalidPolicy,
        Kit::Unavailable => ErrorKind::Unavailable,
        Kit::Unenforceable => ErrorKind::Unenforceable,
        Kit::Setup => ErrorKind::Setup,
        Kit::NotFound => ErrorKind::NotFound,
        Kit::NotExecutable => ErrorKind::NotExecutable,
        Kit::Cancelled => ErrorKind::Cancelled,
        Kit::SessionEnded => ErrorKind::SessionEnded,
        Kit::Conflict => ErrorKind::Conflict,
        Kit::Disconnected => ErrorKind::Disconnected,
        Kit::ImagePull => ErrorKind::ImagePull,
        Kit::Unschedulable => ErrorKind::Unschedulable,
        Kit::Forbidden => ErrorKind::Forbidden,
        Kit::Evicted => ErrorKind::Evicted,
        _ => ErrorKind::Other,
    };
    Error::new(kind, error.to_string())
}

pub fn not_started(error: sandbox_kit::Error) -> Error {
    of_kit(error.clone()).with_report(documents::Report::of(&Report::from(error)).ok())
}

/// The message is "cannot `action`: `error`", unless the error is the session's own.
pub fn of_io(action: impl Display, error: io::Error) -> Error {
    match error.downcast() {
        Ok(error) => of_kit(error),
        Err(error) => {
            let is_input =
                error.raw_os_error().is_none() && error.kind() == io::ErrorKind::InvalidInput;
            let kind = if is_input { ErrorKind::InvalidArgument } else { ErrorKind::Io };
            Error::new(kind, format!("cannot {action}: {error}")).with_errno(error.raw_os_error())
        }
    }
}

/// Refuses a write that does not follow the last, so that a lost message cannot leave a hole.
pub fn check_offset(offset: u64, written: u64) -> Result<(), Error> {
    let message = || format!("offset is {offset}, but {written} bytes have been written");
    if offset == written { Ok(()) } else { Err(invalid(message())) }
}
