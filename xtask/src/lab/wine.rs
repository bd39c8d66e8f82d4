//! `cargo xtask lab wine`: the Windows `host` backend under Wine. `wine.sh` links it and runs the checks.

use std::path::Path;

use anyhow::Result;

use super::debian::Debian;
use crate::shell::{self, command};

pub fn run(debian: &Debian, directory: &Path) -> Result<()> {
    let tools = debian.tools("wine", "wine64 wine gcc-mingw-w64-x86-64-win32")?;
    // The namespaces give Wine no network, show it its files in /usr, and end its server.
    let mut script = command("unshare --map-root-user --net --mount --pid --fork --kill-child");
    script.args(["--mount-proc", "bash", "xtask/src/lab/wine.sh"]);
    script.arg(tools.join("usr")).arg(directory.join("windows"));
    shell::use_toolchain(&mut script, "cross")?;
    shell::run(
        command("cargo fetch --quiet --locked --target x86_64-pc-windows-msvc").env_remove("CARGO"),
    )?;
    shell::run(&mut script)
}
