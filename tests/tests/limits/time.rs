use std::process::Stdio;

use sandbox_tests::{Fixture, Outcome, each_user, eventually};

use crate::{each_backend, ended_by, figure, script};

/// Times a script out once it has printed `ready`. On a slow machine that takes a longer limit.
fn time_out(fx: &Fixture, text: &str) -> Outcome {
    let limits = ["300ms", "2s", "10s", "60s"].into_iter();
    let mut runs = limits.map(|limit| script(fx, &["--timeout", limit], text).output());
    let outcome = runs.find(|it| it.stdout.contains("ready")).expect("the script got ready");
    ended_by(&outcome, "timed_out", 124, "--timeout");
    outcome
}

#[test]
fn a_command_within_its_time_is_left_alone() {
    each_user(|fx| {
        let outcome = fx.sandbox(&["--timeout", "1h"]).probe(&["exit", "124"]);
        assert_eq!(outcome.exits(124).report["termination"], "exited");
        assert_eq!(outcome.stderr, "");
    });
}

#[test]
fn sigterm_comes_first_and_output_is_kept() {
    each_backend(|fx| {
        let outcome = time_out(fx, "exec $0 await-signal 15");
        assert_eq!(outcome.stdout, "ready\nok 15\n");
        assert_eq!(outcome.report["exit_code"], 0);
    });
}

#[test]
fn a_child_gets_the_grace_period_even_if_its_shell_exits_at_once() {
    each_backend(|fx| {
        let outcome = time_out(fx, "$0 await-signal 15 + sleep 0.05 + echo tidied; echo survived");
        assert!(outcome.stdout.ends_with("ok tidied\n"), "{outcome:?}");
        assert_eq!(outcome.report["signal"], libc::SIGTERM);
    });
}

#[test]
fn a_process_that_ignores_sigterm_is_killed_after_the_grace_period() {
    each_backend(|fx| {
        let outcome =
            time_out(fx, "trap '' TERM; $0 daemon lock && exec $0 echo ready + sleep 100");
        assert_eq!(outcome.report["signal"], libc::SIGKILL);
        assert!(figure(&outcome, "wall_ms") >= 1300.0 && !fx.is_locked("lock"), "{outcome:?}");
    });
}

#[test]
fn a_stopped_command_times_out() {
    each_user(|fx| {
        assert_eq!(time_out(fx, "echo ready; kill -STOP $$").report["signal"], libc::SIGTERM);
    });
}

#[test]
fn a_blocked_reader_does_not_delay_the_timeout() {
    each_user(|fx| {
        let flags = ["--timeout", "500ms", "--max-output", "1G"];
        let mut command = fx.sandbox(&flags).with_probe(&["flood", "50000000"]).into_command();
        let mut runner = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        eventually("the runner exits", || runner.try_wait().unwrap().is_some());
        assert_eq!(runner.wait().unwrap().code(), Some(124));
    });
}
