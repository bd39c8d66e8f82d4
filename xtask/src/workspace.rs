//! What cargo knows about the packages.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::shell::{self, command};

/// The workspace's one version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// An entry of `cargo metadata`.
pub struct Package(pub Value);

impl Package {
    /// A field's text; empty if it is not set.
    pub fn text(&self, field: &str) -> &str {
        self.0[field].as_str().unwrap_or_default()
    }

    pub fn list(&self, field: &str) -> &[Value] {
        self.0[field].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn name(&self) -> &str {
        self.text("name")
    }

    pub fn directory(&self) -> PathBuf {
        Path::new(self.text("manifest_path")).with_file_name("")
    }

    /// The package's features, except `default`.
    pub fn features(&self) -> impl Iterator<Item = &str> {
        let names = self.0["features"].as_object().into_iter().flat_map(|it| it.keys());
        names.map(String::as_str).filter(|name| *name != "default")
    }

    pub fn default_features(&self) -> impl Iterator<Item = &str> {
        self.0["features"]["default"].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    pub fn is_library(&self) -> bool {
        let mut kinds = self.list("targets").iter().filter_map(|target| target["kind"][0].as_str());
        kinds.any(|kind| kind.ends_with("lib"))
    }
}

/// The packages that `cargo metadata` lists with these flags.
pub fn packages(flags: &str) -> Result<Vec<Package>> {
    packages_in(shell::root(), flags)
}

fn packages_in(root: &Path, flags: &str) -> Result<Vec<Package>> {
    let mut cargo = command(&format!("cargo metadata --format-version 1 {flags}"));
    let text = shell::output(cargo.current_dir(root))?;
    let metadata: Value = serde_json::from_str(&text)?;
    let packages = metadata["packages"].as_array().context("cargo names no packages")?;
    Ok(packages.iter().cloned().map(Package).collect())
}

pub fn published() -> Result<Vec<Package>> {
    published_in(shell::root())
}

/// The published packages of the workspace at `root`.
pub fn published_in(root: &Path) -> Result<Vec<Package>> {
    Ok(packages_in(root, "--no-deps")?.into_iter().filter(|it| it.0["publish"].is_null()).collect())
}

/// The target that this machine builds for.
pub fn host() -> Result<String> {
    Ok(shell::output(&mut command("rustc --print host-tuple"))?.trim().into())
}
