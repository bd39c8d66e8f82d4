//! `cargo xtask released [API...]`: checks that what worked with the last release still works.

mod c;
mod cli;
mod rust;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::files;
use crate::shell::{self, command};

/// The last release. When this changes, add that release's new flags to the tables in `cli.rs`.
const COMMIT: &str = "1222cd2bd07176098f0ab57f3d7c9d13c2ee230e";

/// Takes the directory that holds the release's source.
type Check = fn(&Path) -> Result<()>;

const CHECKS: &[(&str, Check)] = &[("cli", cli::check), ("c", c::check), ("rust", rust::check)];

pub fn run(names: &[String]) -> Result<()> {
    let (checks, source) = (shell::select(CHECKS, names)?, export_source()?);
    let mut failed = Vec::new();
    for (name, check) in checks {
        match check(&source) {
            Ok(()) => println!("{name}: ok"),
            Err(error) => {
                eprintln!("{name}: {error:#}");
                failed.push(name);
            }
        }
    }
    ensure!(failed.is_empty(), "these checks against the release failed: {}", failed.join(", "));
    Ok(())
}

fn export_source() -> Result<PathBuf> {
    let (source, archive) = (files::fresh("released")?, tempfile::NamedTempFile::new()?);
    shell::run(command("git archive --output").arg(archive.path()).arg(COMMIT))
        .context("cannot read the released commit; in a shallow clone, `git fetch --unshallow`")?;
    // Without --touch, cargo would take the files of a later release for unchanged.
    shell::run(command("tar --touch -xf").arg(archive.path()).current_dir(&source))?;
    Ok(source)
}
