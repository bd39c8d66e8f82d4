//! What the users of other sandboxes rely on: envelopes, calls, results, snapshots and imports.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

mod call;
mod client;
mod codex;
mod envelope;
mod executor;
mod imports;
mod real_clients;
mod recipes;
mod snapshot;
mod snapshot_library;

use sandbox_tests::Fixture;

/// A library command with the fixture's environment variables and workspace.
fn library(fx: &Fixture, program: &str) -> sandbox_kit::Command {
    let mut command = sandbox_kit::Command::new(program);
    command.parent_env(fx.env.clone()).workspace(fx.workspace(""));
    command
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}
