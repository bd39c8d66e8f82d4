//! The machine's only file system: the suites, and a few of the host's programs with their
//! libraries.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::kernel::Kernel;
use crate::shell::{self, command};

const SUITES: [&str; 2] = ["conformance", "limits"];
const BINARIES: [&str; 2] = ["sandbox-runner", "sandbox-probe"];
const HOST_PROGRAMS: [&str; 8] = [
    "/bin/busybox",
    "/usr/bin/bwrap",
    "/usr/bin/flock",
    "/usr/bin/busctl",
    "/usr/bin/dbus-daemon",
    "/bin/systemctl",
    "/usr/bin/systemd-run",
    "/lib/systemd/systemd",
];

pub fn build(directory: &Path, kernel: &Kernel) -> Result<PathBuf> {
    let root = tempfile::tempdir_in(directory)?;
    let put = |from: &Path, to: &Path| -> Result<()> {
        let to = root.path().join(to.strip_prefix("/")?);
        fs::create_dir_all(to.parent().context("no directory")?)?;
        fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
        Ok(())
    };
    let host = HOST_PROGRAMS.iter().map(|path| (PathBuf::from(path), PathBuf::from(path)));
    for (from, to) in host.chain(built()?) {
        put(&from, &to)?;
        // `ldd` fails for a static program, which needs no libraries.
        let libraries = String::from_utf8(command("ldd").arg(&from).output()?.stdout)?;
        for library in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
            put(library.as_ref(), library.as_ref())?;
        }
    }
    for module in &kernel.modules {
        put(module, &Path::new("/lab").join(module.file_name().context("no file name")?))?;
    }
    let init = root.path().join("init");
    fs::write(&init, super::GUEST)?;
    fs::set_permissions(init, Permissions::from_mode(0o755))?;

    let (image, mut pack) = (directory.join("initramfs.cpio"), command("sh -c"));
    pack.arg("find . -mindepth 1 | cpio --create --format=newc --owner=0:0 --quiet");
    shell::run(pack.current_dir(&root).stdout(File::create(&image)?))?;
    Ok(image)
}

/// Builds the suites and binaries with the features that `cargo test --workspace` uses. Returns the
/// path of each on the host and in the guest.
fn built() -> Result<Vec<(PathBuf, PathBuf)>> {
    let mut build = command("cargo build --workspace --message-format json-render-diagnostics");
    build.args(SUITES.map(|name| format!("--test={name}")));
    build.args(BINARIES.map(|name| format!("--bin={name}")));
    let messages = shell::output(&mut build)?;
    let executable = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        let name = message["target"]["name"].as_str()?;
        Some((message["executable"].as_str()?.into(), Path::new("/lab").join(name)))
    };
    Ok(messages.lines().filter_map(executable).collect())
}
