//! The build that the checks run.

use std::path::PathBuf;

use anyhow::Result;

use crate::shell::{self, command};

/// Builds the dev profile's binary and libraries, and returns their directory. Selecting what `cargo test
/// --workspace` does gives every dependency the same features, so nothing that it built is built again.
pub fn directory() -> Result<PathBuf> {
    shell::run(&mut command("cargo build --quiet --workspace --lib --bins --examples"))?;
    Ok(shell::target_dir().join("debug"))
}

/// Returns the runner to test: the one that `SANDBOX_TEST_RUNNER` names, or else the dev build's.
pub fn runner() -> Result<PathBuf> {
    match std::env::var_os("SANDBOX_TEST_RUNNER") {
        Some(path) => Ok(std::path::absolute(path)?),
        None => Ok(directory()?.join("sandbox-runner")),
    }
}
