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
//! `cargo test --workspace` builds the runner. For one suite, build it first:
//!
//! ```text
//! cargo build -p sandbox-runner && cargo test -p sandbox-tests --test conformance
//! ```
//!
//! | variable | meaning |
//! | --- | --- |
//! | `SANDBOX_TEST_RUNNER` | The runner to test, in place of the one beside `sandbox-probe`. |
//! | `SANDBOX_TEST_COLUMNS` | Run only these of the [`COLUMNS`], by name, with commas between. |
//! | `SANDBOX_TEST_ONE_USER` | If set, root does not repeat each test as an ordinary user. |
//! | `SANDBOX_TEST_REQUIRE` | Backends and tools whose absence is a failure, not a skip; or `all`. |
//! | `DOCKER_HOST`, `CONTAINER_HOST` | The engines of the `docker` and `podman` columns. |
//! | `SANDBOX_TEST_ROOTLESS_PODMAN` | The address of a Podman service that [`User::Ordinary`] runs. |
//!
//! A prebuilt suite runs anywhere with `sandbox-probe` and `sandbox-runner` in its folder.

#![cfg(unix)]

mod binaries;
mod columns;
mod engines;
mod fixture;
mod invocation;
mod outcome;
mod running;
#[cfg(target_os = "linux")]
mod sabotage;
mod server;
mod skip;

pub use columns::{
    COLUMNS, Column, each_column, each_column_where, each_column_without_image, each_user,
};
pub use engines::Engine;
pub use fixture::{Fixture, User};
pub use invocation::Invocation;
pub use outcome::{Answer, Outcome};
pub use running::{DEADLINE, Running, eventually};
#[cfg(target_os = "linux")]
pub use sabotage::Sabotage;
pub use server::Server;
pub use skip::{skip, tool};
