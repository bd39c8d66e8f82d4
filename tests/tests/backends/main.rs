//! What is particular to one backend, the choice among them, and `doctor`.

#![cfg(unix)]

#[cfg(target_os = "linux")]
mod bubblewrap;
mod custom;
mod doctor;
mod host;
#[cfg(target_os = "linux")]
mod namespaces;
mod selection;

/// The runner, run with these arguments inside a sandbox, where namespaces are forbidden and the
/// host's sockets are out of reach.
#[cfg(target_os = "linux")]
fn nested(fx: &sandbox_tests::Fixture, flags: &[&str], args: &[&str]) -> sandbox_tests::Outcome {
    let outer = fx.sandbox(&["--read", fx.runner_path()]).args(flags);
    outer.args(["--", fx.runner_path()]).args(args).output()
}

#[cfg(target_os = "linux")]
const NAMESPACES: sandbox_tests::Column = sandbox_tests::Column::new("namespaces", "namespaces");
