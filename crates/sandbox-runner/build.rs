//! Link settings that shorten each start on Linux. Each is used only if a trial link succeeds.

use std::env::{var, var_os};
use std::path::Path;
use std::process::{Command, Stdio};

fn main() {
    println!("cargo::rerun-if-changed=rare.ld");
    if !var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu"))
        || var("PROFILE").is_ok_and(|profile| profile == "debug")
    {
        return;
    }
    // With the unwinder linked in, `libgcc_s` need not be loaded.
    let unwinder = "static:+whole-archive,-bundle=gcc_eh";
    if links_with(&format!("-l{unwinder}")) == Some(true) {
        println!("cargo::rustc-link-lib={unwinder}");
    }
    let script = format!("-T{}/rare.ld", var("CARGO_MANIFEST_DIR").unwrap_or_default());
    if links_with(&format!("-Clink-arg={script}")) == Some(true) {
        println!("cargo::rustc-link-arg-bins={script}");
    }
}

fn links_with(flag: &str) -> Option<bool> {
    let directory = var_os("OUT_DIR")?;
    let source = Path::new(&directory).join("trial.rs");
    std::fs::write(&source, "fn main() {}").ok()?;
    let mut rustc = Command::new(var_os("RUSTC")?);
    rustc.arg(source).arg("--out-dir").arg(directory).args([
        "--target",
        &var("TARGET").ok()?,
        flag,
    ]);
    rustc.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(var("CARGO_ENCODED_RUSTFLAGS").ok()?.split('\x1f').filter(|it| !it.is_empty()));
    Some(rustc.stderr(Stdio::null()).status().ok()?.success())
}
