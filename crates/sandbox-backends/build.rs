//! Compiles `init/`, the static program that sets up and supervises a Linux sandbox.
//!
//! It has no dependencies and no C library, so one `rustc` call builds it for any target, even from
//! a published package.

use std::env;
use std::ffi::OsString;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed=init");
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    if variable("CARGO_CFG_TARGET_OS") != "linux" {
        return ExitCode::SUCCESS;
    }
    let mut errors = Vec::new();
    for linker in [c_linker(), bundled_linker()] {
        match rustc().args(linker).output() {
            Ok(output) if output.status.success() => return ExitCode::SUCCESS,
            Ok(output) => errors.push(String::from_utf8_lossy(&output.stderr).into_owned()),
            Err(error) => errors.push(error.to_string()),
        }
    }
    eprintln!("cannot build the sandbox's init:\n{}", errors.join("\n"));
    ExitCode::FAILURE
}

fn variable(name: &str) -> OsString {
    env::var_os(name).unwrap_or_default()
}

fn rustc() -> Command {
    // Under `cargo clippy` the wrapper is clippy's driver, which then lints the init too.
    let wrapper = variable("RUSTC_WORKSPACE_WRAPPER");
    let mut command = Command::new(if wrapper.is_empty() { variable("RUSTC") } else { wrapper });
    if command.get_program() != variable("RUSTC") {
        command.arg(variable("RUSTC"));
    }
    command.args(["init/main.rs", "--crate-name=init", "--edition=2024", "--target"]);
    command.arg(variable("TARGET")).arg("--out-dir").arg(variable("OUT_DIR"));
    command.args(["-Copt-level=s", "-Cpanic=abort", "-Clto", "-Cstrip=symbols"]);
    command.args(["-Crelocation-model=static", "-Ctarget-feature=+crt-static"]);
    if variable("CARGO_CFG_TARGET_ENV") == "musl" {
        command.arg("-Clink-self-contained=no");
    }
    command
}

fn c_linker() -> Vec<OsString> {
    let flags = ["-Clink-arg=-nostartfiles", "-Clink-arg=-nostdlib"];
    let mut flags: Vec<OsString> = flags.map(Into::into).into();
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        flags.push([OsString::from("-Clinker="), linker].into_iter().collect());
    }
    flags
}

/// Returns the flags for `rust-lld`, which can link for an architecture that has no C toolchain
/// installed.
fn bundled_linker() -> Vec<OsString> {
    ["-Clinker=rust-lld", "-Clinker-flavor=ld.lld"].map(Into::into).into()
}
