//! `cargo xtask ci [STEP...]`: what `.ci/run` checks once its tools are installed.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::{Instant, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, command, line};
use crate::{c_api, dev_build, dist, files, lints, release, verify};

type Step = fn() -> Result<()>;

const SKIPPED: &str = "SKIPPED for lack of time; name the step to run it";

/// The steps that run the product, after a few quick checks.
#[rustfmt::skip]
const STEPS: &[(&str, Step)] = &[
    ("format", lints::format),
    ("layers", || crate::layers::run(&[])),
    ("bindings", crate::bindings::check),
    ("shellcheck", lints::shellcheck),
    ("scripts", lints::shipped_scripts),
    ("deny", || line("cargo deny --locked check licenses bans sources")),
    ("test", || line("cargo test --workspace --locked --no-fail-fast")),
    ("node", crate::node::check),
    ("python", crate::python::check),
    ("adapters", test_adapters),
    ("backends", crate::backends::check),
    ("c-api", || c_api::test(&[])),
    ("link-order", || crate::link_order::run(&[])),
    ("released", || crate::released::run(&arguments("cli c"))),
    ("kubernetes", || lab("kubernetes short")),
    ("aarch64", || lab("aarch64 short")),
    // `delegated` is left out: it takes longest, and `leaf` also runs as a user with cgroups.
    ("lab", || lab("brief_root brief_landlock brief_bubblewrap leaf container systemd")),
    ("install", install_dev_build),
];

/// The steps that only compile. A whole run does them beside the others, at the lowest priority, so
/// that they use the time that tests spend waiting.
#[rustfmt::skip]
const LINTS: &[(&str, Step)] = &[
    // The init is linted too, by the build script of sandbox-backends.
    ("clippy", || line("cargo clippy --workspace --all-targets --all-features -- -D warnings")),
    ("fuzz", lints::fuzz_targets),
    ("cross", lints::other_platforms),
    ("header", c_api::check_header),
    ("doc", lints::doc),
    // This follows `doc`, whose compiled dependencies it uses.
    ("semver", || crate::released::run(&["rust".into()])),
    ("features", lints::each_feature_alone),
    ("package", || release::run(&["--dry-run".into()])),
];

/// The steps that are skipped when time is short, each with about how many seconds it takes.
const SKIPPABLE: &[(&str, u64)] = &[
    ("kubernetes", 110),
    ("aarch64", 120),
    ("lab", 110),
    ("install", 110),
    ("header", 40),
    ("doc", 60),
    ("semver", 150),
    ("features", 30),
    ("package", 60),
];

pub fn run(names: &[String]) -> Result<()> {
    if !names.is_empty() {
        return run_steps(shell::select(&[STEPS, LINTS].concat(), names)?);
    }
    // Cargo locks a target directory while it builds, so the lints have their own.
    let directory = shell::target_dir().join("lints");
    std::fs::create_dir_all(&directory)?;
    let log = File::create(directory.join("log"))?;
    // If a download fails here, the step that needs it tries again, and says why.
    std::thread::spawn(|| lab("fetch 6.1 aarch64"));
    let (verdict, lints) = std::thread::scope(|scope| {
        let lint = |it: &(&str, Step)| lint_in_background(it.0, &directory, &log);
        let lints = scope.spawn(move || LINTS.iter().map(lint).collect::<Vec<_>>());
        (shell::select(STEPS, &[]).and_then(run_steps), lints.join())
    });
    print!("\n{}", files::read(directory.join("log"))?);
    verdict?;
    lints.ok().context("the lints' thread has panicked")?.into_iter().collect()
}

/// A lint that gets little of the CPUs can take any time, so one that may be skipped is stopped at the
/// deadline.
fn lint_in_background(name: &str, target: &Path, mut log: &File) -> Result<()> {
    const TIMED_OUT: i32 = 124;
    // The scheduler shares the CPUs among sessions first, so `nice` alone would leave a lint as much as
    // each sandbox of a test gets.
    let mut lint = command("setsid setpriv --pdeathsig TERM nice -n 19 sh -c");
    lint.args([r#"echo 19 2>/dev/null >/proc/self/autogroup; exec timeout "$@""#, "sh"]);
    // For `timeout`, 0 means no limit.
    let limit = seconds_left().filter(|_| SKIPPABLE.iter().any(|it| it.0 == name));
    lint.arg(limit.map_or(0, |it| it.max(1)).to_string());
    // A step's build may have replaced this program's file by now.
    lint.arg(format!("/proc/{}/exe", std::process::id()));
    lint.args(["ci", name]).env("CARGO_TARGET_DIR", target);
    let status = lint.stdout(log.try_clone()?).stderr(log.try_clone()?).status()?;
    if status.code() == Some(TIMED_OUT) {
        return Ok(writeln!(log, "=== {name}: {SKIPPED}")?);
    }
    ensure!(status.success(), "the lint {name} has failed");
    Ok(())
}

/// Continues after a step fails, so that one run shows every failure.
fn run_steps(steps: Vec<(&str, &Step)>) -> Result<()> {
    let (mut summary, mut failed) = (String::new(), Vec::new());
    for (name, step) in steps {
        println!("=== {name}");
        let (start, cpu_before) = (Instant::now(), cpu_seconds());
        let is_skipped = SKIPPABLE
            .iter()
            .any(|it| it.0 == name && seconds_left().is_some_and(|left| left < it.1));
        let verdict = match (!is_skipped).then(step) {
            None => SKIPPED.into(),
            Some(Ok(())) => "ok".into(),
            Some(Err(error)) => {
                failed.push(name);
                format!("FAILED: {error:#}")
            }
        };
        let (elapsed, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds() - cpu_before);
        let line = format!("{name:12}{elapsed:5.0} s {cpu:5} s of CPU  {verdict}\n");
        print!("=== {line}");
        summary += &line;
    }
    print!("\n{summary}");
    ensure!(failed.is_empty(), "these steps failed: {}", failed.join(", "));
    Ok(())
}

/// The time that waited-for children have used. A lint that ends during a step is counted for it too.
fn cpu_seconds() -> u64 {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let cutime_and_cstime = stat.split(' ').skip(15).take(2);
    cutime_and_cstime.filter_map(|ticks| ticks.parse::<u64>().ok()).sum::<u64>() / 100
}

/// Returns the time until `SANDBOX_CI_DEADLINE`. `.ci/run` sets that, so that a slow machine still gives
/// its verdict within CI's limit.
fn seconds_left() -> Option<u64> {
    let deadline: u64 = std::env::var("SANDBOX_CI_DEADLINE").ok()?.parse().ok()?;
    Some(deadline.saturating_sub(UNIX_EPOCH.elapsed().ok()?.as_secs()))
}

fn arguments(words: &str) -> Vec<String> {
    words.split(' ').map(String::from).collect()
}

fn lab(words: &str) -> Result<()> {
    crate::lab::run(&arguments(words))
}

fn test_adapters() -> Result<()> {
    shell::run(command(".ci/adapters").env("SANDBOX_RUNNER_BINARY", dev_build::runner()?))
}

/// The release workflow does this with the release profile, and tries `cargo install` too.
fn install_dev_build() -> Result<()> {
    dist::pack(&dev_build::directory()?, None, dist::Effort::Quickest)?;
    let ways = "--dev archive deb wheel pip-git-prebuilt npm npm-checkout downstream";
    verify::run(&arguments(ways))
}
