//! Sessions: many commands in one sandbox. The conformance suite has what one command must not do.
//!
//! macOS has no fork server, so it ignores the tests that need one.

#![cfg(unix)]

mod allow;
mod commands;
mod files;
#[cfg(target_os = "linux")]
mod host_changes;
mod library;
mod lifetime;
mod limits;
mod no_fork_server;
mod shell;

use sandbox_tests::{Column, Fixture, each_confining};

const HAS_FORK_SERVER: bool = cfg!(target_os = "linux");
/// The bash of macOS is too old for a session.
const SHELLS: &[&str] =
    if cfg!(target_os = "macos") { &["sh", "zsh"] } else { &["bash", "sh", "zsh"] };

/// Runs `test` once for each backend, `host` included.
fn each_backend(mut test: impl FnMut(&Fixture)) {
    each_confining(&mut test);
    Column::HOST.current_user_only().each_user(test);
}

/// Returns a script that holds a `flock` on this file until it is killed, for at most three minutes.
fn hold_lock(fx: &Fixture, name: &str) -> String {
    fx.write(name, "");
    format!("{} lock {name} + sleep 180", fx.probe_path())
}
