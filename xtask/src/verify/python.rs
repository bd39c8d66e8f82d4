//! Installing the Python package with pip, from the wheel and from a git URL.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use super::{Profile, User, packages, source};
use crate::shell::{self, command};
use crate::{dev_build, dist, python};

/// Each runs the command in `sys.argv[2:]`, which may read `sys.argv[1]`.
const PROGRAMS: [&str; 2] = [
    "done = sandbox_runner.run(sys.argv[2:], read=sys.argv[1], check=True)",
    "with sandbox_runner.Session(read=sys.argv[1]) as box: done = box.run(sys.argv[2:], check=True)",
];

pub fn wheel(user: &User, _: Profile) -> Result<()> {
    let wheel = packages::download(&dist::wheel_name()?)?;
    let listed = shell::output(command("python3 -m zipfile --list").arg(&wheel))?;
    let stray = listed.lines().find(|it| it.contains("__pycache__") || it.contains("/sboms/"));
    ensure!(stray.is_none(), "the wheel has a file that depends on the builder: {stray:?}");
    shell::run(pip_install(user)?.arg("--no-index").arg(wheel))?;
    check(user)
}

pub fn git(user: &User, profile: Profile) -> Result<()> {
    let mut pip = from_git(user)?;
    pip.envs((profile == Profile::Dev).then_some(("MATURIN_PEP517_ARGS", "--profile dev")));
    shell::run(&mut pip)?;
    check(user)
}

/// The same, with the dev build's binary in place of compiling.
pub fn git_prebuilt(user: &User, _: Profile) -> Result<()> {
    let binary = user.path(dist::NAME);
    shell::run(command("strip -o").arg(&binary).arg(dev_build::directory()?.join(dist::NAME)))?;
    shell::run(python::use_prebuilt(&mut from_git(user)?, &binary))?;
    check(user)
}

fn from_git(user: &User) -> Result<Command> {
    let mut pip = pip_install(user)?;
    pip.arg(format!("git+{}#subdirectory={}", source::repository()?, python::PACKAGE));
    pip.arg("--no-cache-dir").env("CARGO_TARGET_DIR", shell::target_dir().join("pip"));
    Ok(pip)
}

fn environment(user: &User) -> PathBuf {
    user.path("prefix")
}

/// pip keeps the builder's variables, by which it finds its index and cargo.
fn pip_install(user: &User) -> Result<Command> {
    shell::run(command("python3 -m venv").arg(environment(user)))?;
    let mut pip = python::pip_install(&environment(user));
    pip.current_dir(user.path("project")).env_remove("PYTHONPATH");
    Ok(pip)
}

fn check(user: &User) -> Result<()> {
    let scripts = environment(user).join("bin");
    user.check_runner(&scripts.join(dist::NAME))?;
    let python = |program: &str| {
        let mut python = user.command(scripts.join("python"));
        python.arg("-c").arg(format!("import sys, sandbox_runner\n{program}"));
        python
    };
    for program in PROGRAMS {
        user.check_confines(|granted| {
            let mut python = python(&format!("{program}\nsys.stdout.buffer.write(done.stdout)"));
            python.arg(granted);
            python
        })?;
    }
    let list = "import importlib.metadata as it; print(*it.files('sandbox-runner'), sep='\\n')";
    let installed = shell::output(&mut python(list))?;
    for name in ["/py.typed\n", "/aio.py\n", "/LICENSE-MIT\n"] {
        ensure!(installed.contains(name), "the package lacks {name}");
    }
    let output = user.command(scripts.join("sandbox-runner-mcp")).output()?;
    let is_explained = output.stderr.starts_with(b"sandbox-runner-mcp: ");
    ensure!(is_explained, "without its extra, sandbox-runner-mcp gives {output:?}");
    Ok(())
}
