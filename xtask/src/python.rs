//! The Python package's checks, and the tools from PyPI that build it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::dev_build;
use crate::shell::{self, command};

pub const PACKAGE: &str = "crates/sandbox-runner/python";

pub const MATURIN: &str = "maturin==1.17.3";
pub const ZIG: &str = "cargo-zigbuild==0.24.1 ziglang==0.17.1";

/// The adapters need their frameworks, and have a step of their own.
pub fn check() -> Result<()> {
    let in_package = |line: &str| {
        let mut tool = command(line);
        tool.current_dir(PACKAGE).env("MYPY_CACHE_DIR", shell::target_dir().join("mypy"));
        tool
    };
    for line in [
        "ruff check --no-cache . data/scripts/sandbox-runner-mcp",
        "ruff format --no-cache --check",
        "mypy --exclude adapters src tests/typed_usage.py",
    ] {
        shell::run(&mut in_package(line))?;
    }
    let mut pytest = in_package("pytest --quiet -p no:cacheprovider --ignore tests/adapters");
    shell::run(pytest.env("SANDBOX_RUNNER_BINARY", dev_build::runner()?))
}

/// A command for a tool from PyPI. Unless it is on `PATH`, `requirements` are installed first, in
/// the target directory.
pub fn tool(line: &str, requirements: &str) -> Result<Command> {
    let name = line.split(' ').next().unwrap_or_default();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut directories: Vec<PathBuf> = std::env::split_paths(&path).collect();
    if !directories.iter().any(|it| it.join(name).is_file()) {
        let tools = shell::target_dir().join("python-tools");
        if !tools.join("bin").join(name).is_file() {
            shell::run(command("python3 -m venv").arg(&tools))?;
            shell::run(pip_install(&tools).args(requirements.split(' ')))?;
        }
        directories.insert(0, tools.join("bin"));
    }
    let mut tool = command(line);
    tool.env("PATH", std::env::join_paths(directories)?);
    Ok(tool)
}

pub fn pip_install(environment: &Path) -> Command {
    let mut pip = command("env");
    pip.arg(environment.join("bin/pip"));
    pip.args(["install", "--quiet", "--disable-pip-version-check"]);
    pip
}

/// Has the maturin that `command` runs pack this binary, in place of compiling one.
pub fn use_prebuilt<'a>(command: &'a mut Command, binary: &Path) -> &'a mut Command {
    command.env("CARGO", shell::root().join("xtask/packaging/prebuilt-cargo"));
    command.env("SANDBOX_PREBUILT", binary)
}
