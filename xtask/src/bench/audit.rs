//! What `--audit` adds to a build.

use std::fs;

use anyhow::Result;

use super::{Bench, Target, interleaved_medians, time};

/// Small crates are the hard case: they make the most calls for their time.
const CRATES: usize = 6;

pub fn run(bench: &mut Bench) -> Result<()> {
    write_project(bench)?;
    let build = |flags: &str| {
        drop(fs::remove_dir_all(bench.workspace().join("target")));
        let mut command = bench.sandbox(&format!("{flags} -- cargo build --quiet --offline"));
        time(command.stderr(std::process::Stdio::null()))
    };
    let times = interleaved_medians(7, [&mut || build("--audit"), &mut || build("")])?;
    bench.ratio("cargo build with --audit against without", times, "ms", Target::at_most(1.5));
    Ok(())
}

/// A program and its libraries.
fn write_project(bench: &Bench) -> Result<()> {
    let write = |directory: &str, name: &str, source: (&str, &str), dependencies: &str| {
        let directory = bench.workspace().join(directory);
        fs::create_dir_all(directory.join("src"))?;
        let package = format!("[package]\nname = '{name}'\nedition = '2021'\n");
        fs::write(directory.join("Cargo.toml"), package + "[dependencies]\n" + dependencies)?;
        fs::write(directory.join("src").join(source.0), source.1)
    };
    let library = "pub fn words(text: &str) -> std::collections::BTreeSet<&str> {
        text.split(' ').collect()
    }";
    let (mut dependencies, mut calls) = (String::new(), String::new());
    for name in (0..CRATES).map(|number| format!("part{number}")) {
        write(&name, &name, ("lib.rs", library), "")?;
        dependencies += &format!("{name}.path = '{name}'\n");
        calls += &format!("println!(\"{{:?}}\", {name}::words(\"a b\"));\n");
    }
    Ok(write("", "program", ("main.rs", &format!("fn main() {{\n{calls}}}")), &dependencies)?)
}
