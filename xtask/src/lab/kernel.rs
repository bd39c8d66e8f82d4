//! Debian's kernel package, unpacked and never installed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, command};

const PACKAGE: &str = "linux-image-cloud-amd64";

pub struct Kernel {
    pub image: PathBuf,
    /// The RAM disk driver, which provides a swap device, and the module that tells a Unix socket's
    /// address.
    pub modules: [PathBuf; 2],
}

pub fn fetch(directory: &Path) -> Result<Kernel> {
    if let Some(given) = std::env::var_os("SANDBOX_LAB_KERNEL") {
        return find(given.as_ref());
    }
    let unpacked = directory.join("kernel");
    if !unpacked.exists() {
        let download = tempfile::tempdir_in(directory)?;
        shell::run(command("apt-get download").arg(package_name()?).current_dir(&download))?;
        let package = fs::read_dir(&download)?.next().context("apt-get fetched nothing")??;
        let contents = download.path().join("contents");
        shell::run(command("dpkg-deb --extract").arg(package.path()).arg(&contents))?;
        fs::rename(contents, &unpacked)?;
    }
    find(&unpacked)
}

fn package_name() -> Result<String> {
    let depends = shell::output(command("apt-cache depends").arg(PACKAGE));
    let depends = depends.context("apt knows no kernel; run `apt-get update`")?;
    let name = depends.split_whitespace().find(|word| word.starts_with("linux-image-6.1."));
    let way_out = "set SANDBOX_LAB_KERNEL to a directory with Debian 12's package unpacked in it";
    name.map(Into::into).with_context(|| format!("{PACKAGE} is not Linux 6.1 here; {way_out}"))
}

fn find(unpacked: &Path) -> Result<Kernel> {
    let modules = fs::read_dir(unpacked.join("lib/modules")).ok().and_then(|mut it| it.next());
    let modules = modules.with_context(|| format!("{} holds no kernel", unpacked.display()))??;
    let image = unpacked.join(format!("boot/vmlinuz-{}", modules.file_name().display()));
    ensure!(image.exists(), "{} is missing", image.display());
    let wanted = ["kernel/drivers/block/brd.ko", "kernel/net/unix/unix_diag.ko"];
    Ok(Kernel { image, modules: wanted.map(|module| modules.path().join(module)) })
}
