//! CI's checks of the source. None runs the product.

use std::path::Path;

use anyhow::{Context, Result};

use crate::shell::{self, command, line};
use crate::{files, workspace};

pub fn format() -> Result<()> {
    line("cargo fmt --all --check")?;
    line("cargo fmt --check --manifest-path tests/fuzz/Cargo.toml")?;
    line("cargo fmt --check --manifest-path tests/clients/wm/Cargo.toml")?;
    line("rustfmt --check --edition 2024 crates/sandbox-backends/init/main.rs")
}

pub fn fuzz_targets() -> Result<()> {
    let mut clippy = command("cargo clippy --manifest-path tests/fuzz/Cargo.toml --target-dir");
    // Nothing is linked, so libFuzzer need not be compiled.
    clippy.arg(shell::target_dir()).env("CUSTOM_LIBFUZZER_PATH", "unused/libfuzzer.a");
    shell::run(clippy.args(["--", "-D", "warnings"]))
}

/// Checks the shell scripts that are built into the product, and those of CI and the lab.
pub fn shellcheck() -> Result<()> {
    let mut shellcheck = command(
        "shellcheck .ci/adapters .ci/macos .ci/podman .ci/run xtask/src/released/rustdoc-json \
         tests/tests/work/git_tripwire.sh",
    );
    for directory in ["crates/sandbox-backends/src", "crates/sandbox-env/src", "xtask/src"] {
        let scripts = files::beneath(directory)?.into_iter();
        let scripts =
            scripts.filter(|it| it.extension().is_some_and(|it| it == "sh" || it == "bash"));
        shellcheck.args(scripts.map(|it| Path::new(directory).join(it)));
    }
    shell::run(&mut shellcheck)
}

/// Lints for macOS and Windows with the toolchain that `.ci/run` installs. Nothing is linked or
/// run.
pub fn other_platforms() -> Result<()> {
    let ring = workspace::packages("--all-features")?.into_iter().find(|it| it.name() == "ring");
    let ring = ring.context("ring is no longer a dependency")?;
    // The macOS workflow builds the suites, so they are linted too.
    for (target, what) in [
        ("aarch64-apple-darwin", "--exclude xtask --all-targets"),
        ("x86_64-pc-windows-msvc", "--exclude xtask --exclude sandbox-tests"),
    ] {
        let mut clippy =
            command(&format!("cargo clippy --workspace --all-features --target {target} {what}"));
        // This stands in for ring's build script, which needs a C compiler for the target.
        let script = format!("target.{target}.{}.rustc-link-lib=[]", ring.text("links"));
        clippy.args(["--config", &script]);
        clippy.arg("--target-dir").arg(shell::target_dir().join("cross"));
        shell::use_toolchain(&mut clippy, "cross")?;
        shell::run(clippy.args(["--", "-D", "warnings"]))?;
    }
    Ok(())
}

pub fn shipped_scripts() -> Result<()> {
    line("shellcheck xtask/packaging/postinst xtask/packaging/prerm")?;
    line("shellcheck crates/sandbox-runner/examples/tour.sh")?;
    let python = "crates/sandbox-ffi/examples/threads.py xtask/packaging/prebuilt-cargo";
    line(&format!("ruff check --no-cache --extend-select ANN {python} tests/tests"))?;
    line(&format!("ruff format --no-cache --check {python}"))?;
    line(&format!("mypy --strict --cache-dir=target/mypy {python}"))
}

pub fn doc() -> Result<()> {
    let mut doc = command("cargo doc --workspace --all-features --no-deps");
    shell::run(doc.env("RUSTDOCFLAGS", "-D warnings"))
}

/// Each published crate with no feature, and with each of its features by itself. A feature that its
/// source never tests only turns on a dependency's, which is checked there.
pub fn each_feature_alone() -> Result<()> {
    for package in workspace::published()? {
        let name = package.name();
        let directory = package.directory().join("src");
        let sources =
            files::beneath(&directory)?.into_iter().map(|it| files::read(directory.join(it)));
        let source = sources.collect::<Result<String>>()?;
        let tested =
            package.features().filter(|it| source.contains(&format!("feature = \"{it}\"")));
        for feature in [""].into_iter().chain(tested) {
            println!("{name} [{feature}]");
            let check = "cargo check --quiet --no-default-features";
            line(&format!("{check} --package {name} --features={feature}"))?;
        }
    }
    Ok(())
}
