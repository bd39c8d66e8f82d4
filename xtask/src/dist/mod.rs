//! `cargo xtask dist [--dev | --from DIR]`: the archive, the `.deb`, the packages and their
//! checksums, in `target/dist`.
//!
//! It makes the release build or the dev build, or packs the binary and libraries that are in `DIR`.

mod deb;
mod notices;
mod npm;
mod portable;
mod prefix;
pub mod static_runner;
mod wheel;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};

use crate::shell::{self, command};
use crate::workspace::{self, VERSION};
use crate::{dev_build, files};
pub use deb::{file_name as deb_name, library_directory as deb_library_directory};
pub use notices::print as print_licences;
pub use npm::file_name as npm_name;
use static_runner::STATIC_NAME;

/// The name of the package, and of its binary.
pub const NAME: &str = "sandbox-runner";
pub const CHECKSUMS: &str = "SHA256SUMS";

pub fn run(args: &[String]) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "`dist` packs for Linux; elsewhere use `cargo install`");
    match args {
        [] => pack(&release_build()?, Some(&portable::build(true)?), Effort::Smallest),
        [flag] if flag == "--dev" => {
            static_runner::build(false, &shell::target_dir().join("debug").join(STATIC_NAME))?;
            pack(&dev_build::directory()?, Some(&portable::build(false)?), Effort::Quickest)
        }
        [flag, directory] if flag == "--from" => {
            pack(&std::path::absolute(directory)?, None, Effort::Quickest)
        }
        _ => bail!("usage: cargo xtask dist [--dev | --from DIR]"),
    }
}

/// The directory of the release profile's binary and libraries.
pub fn release_build() -> Result<PathBuf> {
    let built = shell::target_dir().join("release");
    static_runner::build(true, &built.join(STATIC_NAME))?;
    shell::run(&mut command("cargo build --release --locked -p sandbox-runner -p sandbox-ffi"))?;
    Ok(built)
}

pub fn directory() -> PathBuf {
    shell::target_dir().join("dist")
}

pub fn archive_name() -> Result<String> {
    Ok(format!("{NAME}-{VERSION}-{}.tar.gz", workspace::host()?))
}

pub fn wheel_name() -> Result<String> {
    wheel::file_name(&directory())
}

/// The value is gzip's compression level.
#[derive(Clone, Copy)]
pub enum Effort {
    Quickest = 1,
    Smallest = 9,
}

/// The packages carry `portable`, or else the binary in `built`.
pub fn pack(built: &Path, portable: Option<&Path>, effort: Effort) -> Result<()> {
    let (out, stage) = (files::fresh("dist")?, tempfile::tempdir()?);
    let (archive, deb) = (archive_name()?, deb_name()?);
    let top = archive.trim_end_matches(".tar.gz");
    let prefix = stage.path().join(top);
    let time = source_time()?;
    prefix::fill(&prefix, built, &time)?;
    let binary = stage.path().join(NAME);
    let unstripped = portable.map_or_else(|| built.join(NAME), Into::into);
    shell::run(command("strip --strip-all -o").arg(&binary).arg(unstripped))?;
    let static_runner = Some(prefix.join("bin").join(STATIC_NAME)).filter(|it| it.exists());
    let wheel = wheel::pack(&binary, static_runner.as_deref(), &out, &time)?;

    tar(&prefix, &out.join(&archive), &time, effort)?;
    npm::build(&binary, static_runner.as_deref(), &prefix, &out, &time, effort)?;
    // This is last, since it takes the files out of the prefix.
    deb::build(&prefix, &stage.path().join("deb"), &out.join(&deb), &time, effort)?;

    let names = [archive, deb, wheel, npm_name()];
    let sums = shell::output(Command::new("sha256sum").args(&names).current_dir(&out))?;
    files::write(out.join(CHECKSUMS), sums)?;
    for name in names.iter().map(String::as_str).chain([CHECKSUMS]) {
        println!("{}", out.join(name).display());
    }
    Ok(())
}

/// Writes a gzipped archive that holds `directory` under its own name.
fn tar(directory: &Path, archive: &Path, time: &str, effort: Effort) -> Result<()> {
    let mut tar = command("tar --create --sort=name --owner=0 --group=0 --numeric-owner");
    tar.arg(format!("--mtime=@{time}")).arg(format!("-Igzip -n{}", effort as u8));
    tar.arg("--file").arg(archive).args(directory.file_name());
    shell::run(tar.current_dir(directory.with_file_name("")))
}

/// The mtime of every packed file, so that the same build packs to the same bytes.
fn source_time() -> Result<String> {
    let committed = || shell::output(&mut command("git log -1 --format=%ct"));
    Ok(std::env::var("SOURCE_DATE_EPOCH").or_else(|_| committed())?.trim().into())
}

/// Sets file modes that do not depend on the builder's umask.
fn normalize_modes(directory: &Path) -> Result<()> {
    shell::run(command("chmod -R u=rwX,go=rX").arg(directory))
}
