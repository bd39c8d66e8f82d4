//! The harness of the suites in `tests/tests`, which drive the real `sandbox-runner`.
//!
//! ```text
//! each_column(|fx| {
//!     let secret = fx.write(fx.outside("secret"), "hidden");
//!     fx.sandbox(&[]).probe(&["read", &secret]).denied();
//!     assert_eq!(fx.sandbox(&["--read", &secret]).probe(&["read", &secret]).allowed(), "hidden");
//! });
//! ```
//!
//! `docs/testing.md` says how to run them, and lists the environment variables that they read.
//!
//! A prebuilt suite runs anywhere with `sandbox-probe` and `sandbox-runner` in its directory.

#![cfg(unix)]

mod binaries;
mod cluster;
mod columns;
mod engines;
mod fixture;
mod invocation;
mod outcome;
mod random;
mod running;
mod scripts;
mod server;
mod session;
mod skip;
#[cfg(target_os = "linux")]
mod syscall_fault;

pub use columns::{
    COLUMNS, Column, each_column, each_column_where, each_column_without_image, each_confining,
    each_native, each_user, named_columns, with_sessions,
};
pub use engines::Engine;
pub use fixture::{Fixture, User, set_mode};
pub use invocation::Invocation;
pub use outcome::{Answer, Outcome};
pub use random::{Random, seeds_or};
pub use running::{DEADLINE, Running, eventually};
pub use scripts::{make_wheel, on_host, sh, try_on_host};
pub use server::{Server, read_http_head};
pub use session::Session;
pub use skip::{as_root, skip, tool, with_second_user};
#[cfg(target_os = "linux")]
pub use syscall_fault::SyscallFault;
