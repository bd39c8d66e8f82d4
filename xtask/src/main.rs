//! `cargo xtask TASK [ARG...]`: development, CI and release tasks.

mod backends;
mod bench;
mod bindings;
mod c_api;
mod ci;
mod dev_build;
mod dist;
mod files;
mod lab;
mod layers;
mod link_order;
mod lints;
mod node;
mod python;
mod release;
mod released;
mod shell;
mod stress;
mod verify;
mod workspace;

use anyhow::{Result, bail};

/// A task takes the arguments that follow its name.
type Task = fn(&[String]) -> Result<()>;

#[rustfmt::skip]
const TASKS: &[(&str, Task, &str)] = &[
    ("backends", backends::write, " write the tables of docs/backends.md"),
    ("bench", bench::run, "[NAME...]  measure against peers, and compare with the targets"),
    ("bindings", bindings::run, "[--check]  write the packages' types from the protocol's schema"),
    ("c-api", c_api::test, "[DIR]  test the C ABI from C, C++ and Python"),
    ("ci", ci::run, "[STEP...]  check all that must pass"),
    ("dist", dist::run, "[--dev|--from DIR]  make the archive, the .deb, the packages and checksums"),
    ("header", c_api::write_header, " write the C header"),
    ("lab", lab::run, "[6.1|6.12|aarch64|wine|kubernetes] [PASS...]  run the suites under QEMU or Wine, or on a cluster"),
    ("layers", layers::run, " check which modules use which"),
    ("licences", dist::print_licences, "TARGET  print the licences of the crates linked in for it"),
    ("link-order", link_order::run, " check that no pattern in rare.ld is stale"),
    ("release", release::run, "--dry-run|--publish [--tag TAG]  check and package every crate"),
    ("released", released::run, "[cli|c|rust]  check that nothing in the last release is broken"),
    ("verify-install", verify::run, "[--dev] [METHOD...]  install as a new user would"),
    ("stress", stress::run, "[RUNS]  10,000 runs in one process, and injected faults"),
];

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let Some((_, task, _)) = TASKS.iter().find(|task| words.first().is_some_and(|it| it == task.0))
    else {
        let usage = TASKS.iter().map(|(name, _, help)| format!("\n  cargo xtask {name} {help}"));
        bail!("name a task:{}", usage.collect::<String>());
    };
    std::env::set_current_dir(shell::root())?;
    task(&words[1..])
}
