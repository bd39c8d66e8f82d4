//! `--audit`, the summary of denials, `explain --path` and `--host`, and `learn`.

#![cfg(target_os = "linux")]

mod audit;
mod explain;
mod learn;
mod library;
mod summary;

use sandbox_tests::{Fixture, Outcome, each_column_where};
use serde_json::Value;

/// Runs `test` on each column whose backend supports `--audit`.
fn each_auditing_backend(test: impl FnMut(&Fixture)) {
    each_column_where(|it| matches!(it.backend, "namespaces" | "bubblewrap" | "landlock"), test);
}

fn has_mounts(fx: &Fixture) -> bool {
    fx.column.backend != "landlock"
}

/// The denials that are not routine.
fn denials(outcome: &Outcome) -> Vec<&Value> {
    let all = outcome.report["denials"].as_array().unwrap_or_else(|| panic!("{outcome:?}"));
    all.iter().filter(|it| it["routine"] != true).collect()
}

#[track_caller]
fn denial<'a>(outcome: &'a Outcome, kind: &str, target: &str) -> &'a Value {
    let found =
        denials(outcome).into_iter().find(|it| it["kind"] == kind && it["target"] == target);
    found.unwrap_or_else(|| panic!("no {kind} denial of {target}: {outcome:?}"))
}

#[track_caller]
fn assert_none_denied(outcome: &Outcome) {
    assert!(denials(outcome).is_empty(), "{outcome:?}");
    assert!(!outcome.stderr.contains("the audit missed"), "{outcome:?}");
    let observed = outcome.report["observed"].as_array().expect("a list");
    assert!(["read", "write", "unix_socket"].iter().all(|it| observed.contains(&(*it).into())));
}
