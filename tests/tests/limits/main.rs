//! Limits and lifetime, on every backend that has an init. Each load is bounded, so that it is
//! harmless if its limit fails.
//!
//! Root gets cgroups and an ordinary user the fallbacks, so a run as root covers both. With
//! `cgroups` in `SANDBOX_TEST_REQUIRE`, the current user must get cgroups.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "the helpers of a test may panic as the test does")]

mod bad_input;
mod cgroups;
mod cpu;
mod endings;
mod lifetime;
mod memory;
mod output;
mod pids;
mod stopped_runner;
mod time;

use sandbox_tests::{Column, Fixture, Invocation, Outcome, each_column_where};

const MIB: u64 = 1 << 20;

/// Runs `test` once for each backend and user.
fn each_backend(mut test: impl FnMut(&Fixture)) {
    let plain = |column: &Column| {
        column.name == column.backend
            && ["namespaces", "bubblewrap", "landlock"].contains(&column.backend)
    };
    each_column_where(plain, &mut test);
    // `host` is not a column, so it is left out when columns are selected.
    if sandbox_tests::named_columns().is_none() {
        Column::HOST.each_user(test);
    }
}

/// A shell script in the sandbox, in which `$0` is the probe.
fn script(fx: &Fixture, flags: &[&str], text: &str) -> Invocation {
    fx.sandbox(flags).args([
        "--read",
        fx.probe_path(),
        "--",
        "/bin/sh",
        "-c",
        text,
        fx.probe_path(),
    ])
}

/// Asserts why the run ended, and that one line says so and names the flag.
#[track_caller]
fn ended_by(outcome: &Outcome, termination: &str, status: i32, flag: &str) {
    assert_eq!(outcome.exits(status).report["termination"], termination, "{outcome:?}");
    let lines: Vec<_> = outcome.stderr.lines().filter(|it| it.contains("sandbox-runner")).collect();
    assert!(matches!(lines[..], [line] if line.contains(flag)), "{outcome:?}");
}

#[track_caller]
fn figure(outcome: &Outcome, key: &str) -> f64 {
    outcome.report[key].as_f64().unwrap_or_else(|| panic!("no {key}: {outcome:?}"))
}
