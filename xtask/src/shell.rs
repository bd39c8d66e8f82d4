//! Running other programs. Every task starts in the workspace's root.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

pub fn target_dir() -> PathBuf {
    root().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// A command from words with spaces between them. Add paths with `arg`.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    // `cargo run` sets these for xtask, and a build script that watches one would run again.
    for (name, _) in std::env::vars_os() {
        let prefixes = ["CARGO_PKG_", "CARGO_MANIFEST_"];
        if prefixes.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes())) {
            command.env_remove(name);
        }
    }
    command
}

/// Puts a Rust toolchain that `.ci/run` installs, `cross` or `aarch64`, first on the command's `PATH`.
/// `SANDBOX_CROSS_TOOLS` or `SANDBOX_AARCH64_TOOLS` names another directory for it.
pub fn use_toolchain(command: &mut Command, name: &str) -> Result<()> {
    let directory = std::env::var(format!("SANDBOX_{}_TOOLS", name.to_uppercase()));
    let directory = directory.unwrap_or(format!("/opt/sandbox-ci/{name}/bin"));
    command.env("PATH", format!("{directory}:{}", std::env::var("PATH")?)).env_remove("CARGO");
    Ok(())
}

/// Fails unless the command succeeds.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {}", shown(command)))?;
    ensure!(status.success(), "{} ended with {status}", shown(command));
    Ok(())
}

/// Runs a command from words with spaces between them.
pub fn line(words: &str) -> Result<()> {
    run(&mut command(words))
}

/// The standard output of a command that must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {}", shown(command)))?;
    ensure!(output.status.success(), "{} ended with {}", shown(command), output.status);
    Ok(String::from_utf8(output.stdout)?)
}

/// The entries of `table` that `names` asks for, or all of them if it is empty.
pub fn select<'a, T>(table: &'a [(&str, T)], names: &[String]) -> Result<Vec<(&'a str, &'a T)>> {
    let known: Vec<_> = table.iter().map(|entry| entry.0).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(&name.as_str())) {
        bail!("`{name}` is none of {}", known.join(", "));
    }
    let wanted = |name: &str| names.is_empty() || names.iter().any(|it| it == name);
    Ok(table.iter().filter(|entry| wanted(entry.0)).map(|(name, it)| (*name, it)).collect())
}

fn shown(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    format!("`{}`", words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" "))
}
