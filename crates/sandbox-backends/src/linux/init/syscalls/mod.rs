//! One typed method of [`Script`](super::Script) for each system call that a script makes.
//!
//! The untyped words of the wire format exist only inside `init`. Where a call takes two values of
//! one kind, one of them is wrapped, as in [`At`], so that swapping them does not compile.

mod files;
mod mounts;
mod process;
mod ptrace;
mod security;
mod sockets;

use std::path::Path;

pub(crate) use mounts::NewMount;
pub(crate) use process::StdStream;
pub(crate) use ptrace::AfterCall;
pub(crate) use security::PathBeneath;

use super::script::{Arg, Fd};
use super::wire;

/// Adds a call with these arguments, each of which converts to an [`Arg`].
macro_rules! call {
    ($script:expr, $name:ident $(, $arg:expr)* $(,)?) => {{
        let args = [$($crate::linux::init::script::Arg::from($arg)),*];
        $script.call(libc::$name, &args)
    }};
}

/// As `call!`, for a call that returns a file descriptor.
macro_rules! call_for_fd {
    ($script:expr, $name:ident $(, $arg:expr)* $(,)?) => {{
        let args = [$($crate::linux::init::script::Arg::from($arg)),*];
        Fd($script.call_for_result(libc::$name, &args))
    }};
}
use {call, call_for_fd};

/// A path, and the directory from which it is resolved if it is relative.
#[derive(Clone, Copy, Debug)]
pub(crate) struct At<'a> {
    pub directory: Fd,
    pub path: &'a Path,
}

impl<'a> At<'a> {
    pub fn new(directory: Fd, path: &'a (impl AsRef<Path> + ?Sized)) -> Self {
        Self { directory, path: path.as_ref() }
    }

    pub fn path(path: &'a (impl AsRef<Path> + ?Sized)) -> Self {
        Self::new(Fd::CWD, path)
    }

    /// Refers to the file of `fd` itself, for the calls that accept an empty path.
    pub fn itself(fd: Fd) -> Self {
        Self::new(fd, "")
    }
}

/// A process, thread or process group id, in the PID namespace of the process that runs the script.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pid(Arg);

impl Pid {
    pub const COMMAND: Self = Self(Arg::Slot(wire::SLOT_COMMAND));
    /// The command's process group, as the negative number that `kill` takes.
    pub const COMMAND_GROUP: Self = Self(Arg::Slot(wire::SLOT_GROUP));

    pub fn from_raw(id: i32) -> Self {
        Self(id.into())
    }
}
