//! Promises that must hold over a sequence of runs. One run plants something, and the next starts
//! with other flags, from another directory, or beside it.

mod git_repositories;

#[cfg(target_os = "linux")]
mod interrupted_runs;

#[cfg(target_os = "linux")]
mod planted_programs;

mod planted_symlinks;

mod replaced_files;

mod state_directory;

mod hard_links;
mod renamed_sockets;
mod temporary_directories;

use sandbox_tests::{Fixture, Running};

/// Lines of git's config with a key that runs a program.
const MONITOR: &str = "[core]\n\tfsmonitor = false\n";

/// Starts a run that makes the attempts `before`, waits for a line, and makes the attempts `after`.
fn paused(fx: &Fixture, flags: &[&str], before: &[&str], after: &[&str]) -> Running {
    let words = [before, &["+", "echo", "ready", "+", "pause", "+"], after].concat();
    let mut running = fx.sandbox(flags).with_probe(&words).start();
    while running.line() != "ok ready" {}
    running
}
