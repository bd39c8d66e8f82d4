use sandbox_tests::{Outcome, each_user};

use crate::{each_backend, script};

/// A refusal is reported exactly when the report says that refusals were watched for.
#[track_caller]
fn check_denial(outcome: &Outcome, refused: bool) {
    let list = |key: &str| outcome.report[key].as_array().unwrap().iter();
    let watched = list("observed").any(|kind| kind == "pids");
    let by_rlimit = outcome.report["guarantee_notes"]["pids"].to_string().contains("RLIMIT_NPROC");
    assert_eq!(watched, !by_rlimit, "{outcome:?}");
    assert_eq!(list("denials").any(|it| it["kind"] == "pids"), watched && refused, "{outcome:?}");
}

#[test]
fn the_tree_gets_exactly_the_allowed_number_of_processes() {
    each_backend(|fx| {
        for (verb, wanted, got) in [("fork", "4", "4"), ("fork", "20", "4"), ("threads", "20", "4")]
        {
            let outcome = fx.sandbox(&["--pids", "5"]).probe(&[verb, wanted]);
            assert_eq!(outcome.allowed(), got, "{outcome:?}");
            check_denial(&outcome, wanted != got);
        }
    });
}

#[test]
fn a_limit_of_one_runs_the_command_and_orphans_count() {
    each_backend(|fx| {
        assert_eq!(fx.sandbox(&["--pids", "1"]).probe(&["fork", "3"]).allowed(), "0");
        let outcome = script(fx, &["--pids", "4"], "$0 daemon lock && exec $0 fork 9").output();
        assert_eq!(outcome.allowed(), "2");
    });
}

#[test]
fn a_process_that_has_ended_makes_room() {
    each_backend(|fx| {
        let rounds = ["fork", "2", "+", "fork", "2", "+", "fork", "2", "+", "fork", "2"];
        let outcome = fx.sandbox(&["--pids", "3"]).probe(&rounds);
        assert_eq!(outcome.answers(), vec![Ok("2".into()); 4]);
        check_denial(&outcome, false);
    });
}

#[test]
fn a_shells_pipelines_run_under_the_limit() {
    each_backend(|fx| {
        let text = "i=0; while [ $i -lt 60 ]; do true | true | true; i=$((i + 1)); done";
        assert_eq!(script(fx, &["--pids", "64"], text).output().exits(0).stderr, "");
    });
}

#[test]
fn each_run_has_its_own_count() {
    each_user(|fx| {
        let full = ["threads", "9", "+", "pause"];
        let mut first = fx.sandbox(&["--pids", "4"]).with_probe(&full).start();
        assert_eq!(first.line(), "ok 3");
        assert_eq!(fx.sandbox(&["--pids", "4"]).probe(&["fork", "9"]).allowed(), "3");
        first.wait().exits(0);
    });
}
