//! Installing the Node package with npm, from its tarball and from a checkout.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::packages::download;
use super::{Profile, User};
use crate::shell::{self, command};
use crate::{dev_build, dist, files, node};

/// It takes a directory to grant and a command, and uses both `import` and `require`.
const PROGRAM: &str = r#"
import { createRequire } from "node:module";
import { run } from "sandbox-runner";
const { Session } = createRequire(import.meta.url)("sandbox-runner");
const [read, ...argv] = process.argv.slice(2);
const box = await Session.start({ read });
const results = [await run(argv, { read, check: true }), await box.run(argv, { check: true })];
if (!results[0].stdout.equals(results[1].stdout)) throw new Error("the session differs");
process.stdout.write(results[0].stdout);
"#;

pub fn tarball(user: &User, _: Profile) -> Result<()> {
    shell::run(install(user)?.arg(download(&dist::npm_name())?))?;
    let licences = user.path("prefix/node_modules/sandbox-runner/THIRD-PARTY-LICENSES");
    ensure!(files::read(licences)?.contains("serde"), "the linked crates' licences are missing");
    check(user)
}

/// npm builds in the directory that it is given, so that is a copy. The runner is built here, where
/// its dependencies are compiled already.
pub fn checkout(user: &User, profile: Profile) -> Result<()> {
    let copy = user.path("checkout");
    let tracked = shell::output(command("git ls-files").current_dir(node::DIRECTORY))?;
    for path in tracked.lines() {
        files::copy(Path::new(node::DIRECTORY).join(path), copy.join(path))?;
    }
    let runner = match profile {
        Profile::Dev => dev_build::runner()?,
        Profile::Release => dist::release_build()?.join(dist::NAME),
    };
    shell::run(install(user)?.arg(copy).env("SANDBOX_RUNNER_BINARY", runner))?;
    check(user)
}

/// Node may be anywhere on the builder's `PATH`.
fn install(user: &User) -> Result<Command> {
    let mut npm = user.command("npm");
    npm.args([
        "install",
        "--offline",
        "--no-audit",
        "--no-fund",
        "--no-update-notifier",
        "--prefix",
    ]);
    npm.arg(user.path("prefix")).env("PATH", node::path_with(&["tsc"])?);
    Ok(npm)
}

fn check(user: &User) -> Result<()> {
    let modules = user.path("prefix/node_modules");
    user.check_runner(&modules.join(".bin/sandbox-runner"))?;
    let declarations = files::read(modules.join("sandbox-runner/lib/session.d.ts"))?;
    ensure!(declarations.contains("class Session"), "the declarations are missing");

    let program = user.path("prefix/program.mjs");
    files::write(&program, PROGRAM)?;
    let node = shell::output(&mut command("node --print process.execPath"))?;
    user.check_confines(|granted| {
        let mut command = user.command(node.trim());
        command.arg(&program).arg(granted);
        command
    })
}
