//! The header of the C ABI, and its tests in C, C++ and Python.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::dev_build;
use crate::shell::{self, command};

pub const HEADER: &str = "crates/sandbox-ffi/include/sandbox_ffi.h";
const CRATE: &str = "crates/sandbox-ffi";
const STRICT: &str = "-Wall -Wextra -Wpedantic -Werror -Icrates/sandbox-ffi/include";

const BACKENDS: &[&str] = &["namespaces", "landlock", "bubblewrap", "host"];
/// The ways in which a C program may be set up; see `tests/main.c`.
const HOSTS: &[&str] = &[
    "plain",
    "ignores-sigchld",
    "reaps-children",
    "blocks-signals",
    "closed-stdin",
    "closed-streams",
];

/// `cargo xtask header`.
pub fn write_header(args: &[String]) -> Result<()> {
    ensure!(args.is_empty(), "`header` takes no arguments");
    Ok(fs::write(HEADER, generated_header()?)?)
}

pub fn check_header() -> Result<()> {
    let fresh = fs::read_to_string(HEADER)? == generated_header()?;
    ensure!(fresh, "{HEADER} is out of date: run `cargo xtask header`");
    Ok(())
}

fn generated_header() -> Result<String> {
    shell::output(&mut command("cargo run --quiet -p xtask --features cbindgen --bin c-header"))
}

/// `cargo xtask c-api [DIR]`, for the libraries in that directory or else the dev profile's.
pub fn test(args: &[String]) -> Result<()> {
    let libraries = match args.first() {
        Some(directory) => std::path::absolute(directory)?,
        None => dev_build::directory()?,
    };
    let scratch = tempfile::tempdir()?;
    check_exports(&libraries)?;

    let program = scratch.path().join("cpp");
    compile("c++ -std=c++11", &["tests/header.cpp"], &libraries, &program)?;
    shell::run(&mut Command::new(program))?;

    test_in_c(&libraries, &scratch.path().join("suite"))?;

    let mut python = command("python3");
    python.arg(shell::root().join(CRATE).join("examples/threads.py"));
    let printed = shell::output(python.arg(shared(&libraries)).current_dir(&scratch))?;
    let expected: String = (0..32).map(|job| format!("JOB {job} exited 0\n")).collect();
    ensure!(printed == expected, "the Python example printed:\n{printed}");
    Ok(())
}

/// Builds `program` from files of the crate, against the shared library.
pub fn compile(compiler: &str, sources: &[&str], libraries: &Path, program: &Path) -> Result<()> {
    let mut compile = command(&format!("{compiler} {STRICT}"));
    compile.args(sources.iter().map(|source| Path::new(CRATE).join(source)));
    compile.arg(shared(libraries)).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(libraries);
    shell::run(compile.arg("-o").arg(program))
}

fn shared(libraries: &Path) -> PathBuf {
    libraries.join(format!("libsandbox_ffi{}", std::env::consts::DLL_SUFFIX))
}

/// The library exports what the header declares, and nothing else.
fn check_exports(libraries: &Path) -> Result<()> {
    let symbols = shell::output(command("nm -D --defined-only -j").arg(shared(libraries)))?;
    let header = fs::read_to_string(HEADER)?;
    let called =
        header.lines().filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next());
    let declared: BTreeSet<_> = called.filter(|name| name.starts_with("sandbox_")).collect();
    let exported: BTreeSet<_> = symbols.lines().collect();
    let odd: Vec<_> = exported.symmetric_difference(&declared).collect();
    ensure!(odd.is_empty(), "only one of the header and the library has {odd:?}");
    Ok(())
}

/// AddressSanitizer is the leak checker, since valgrind lacks pidfd and Landlock calls.
fn test_in_c(libraries: &Path, program: &Path) -> Result<()> {
    let compiler = "cc -std=gnu11 -g -pthread -fsanitize=address,undefined -fno-sanitize-recover";
    let sources = [
        "tests/main.c",
        "tests/values.c",
        "tests/running.c",
        "tests/sessions.c",
        "tests/changes.c",
        "tests/secrets.c",
    ];
    compile(compiler, &sources, libraries, program)?;
    let run = |words: &[&str]| -> Result<_> {
        let (workspace, home) = (tempfile::tempdir()?, tempfile::tempdir()?);
        let mut suite = Command::new(program);
        suite.args(words).env_clear().env("PATH", "/usr/bin:/bin").env("HOME", home.path());
        let output = suite.current_dir(&workspace).output().context("cannot start the C tests")?;
        Ok((output.status, String::from_utf8_lossy(&output.stderr).into_owned()))
    };
    let (status, errors) = run(&["leak"])?;
    ensure!(!status.success() && errors.contains("LeakSanitizer"), "a leak went unnoticed");

    let pairs = BACKENDS.iter().flat_map(|it| HOSTS.iter().map(move |host| vec![*host, *it]));
    let mut failures = 0;
    for words in [vec!["values"]].into_iter().chain(pairs) {
        let (status, errors) = run(&words)?;
        println!("{}: {status}", words.join(" on "));
        eprint!("{errors}");
        failures += usize::from(!status.success());
    }
    ensure!(failures == 0, "{failures} of the C tests failed");
    Ok(())
}
