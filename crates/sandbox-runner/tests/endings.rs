//! The messages that the runner prints when a run fails or reaches a limit. They do not depend on
//! the backend.

#![cfg(all(unix, feature = "host"))]
#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

use std::io::Write;
use std::process::{Command, Output};

use serde_json::Value;

fn run(args: &[&str], input: &str) -> Output {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(input.as_bytes()).unwrap();
    drop(writer);
    let mut runner = Command::new(env!("CARGO_BIN_EXE_sandbox-runner"));
    runner.args(["--backend", "host"]).args(args).stdin(reader).output().unwrap()
}

#[test]
fn a_failed_exec_names_its_backend_and_a_refusal_none() {
    for (args, status, backend) in [
        (&["--", "no-such-program"][..], 127, Some("host")),
        (&["--", concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")], 126, Some("host")),
        (&["--require", "fs_read", "--", "true"], 125, None),
    ] {
        let output = run(&[&["--report", "/dev/stdout"], args].concat(), "");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((output.status.code(), report["backend"].as_str()), (Some(status), backend));
    }
}

#[test]
fn a_limit_is_named_when_the_policy_came_through_a_pipe() {
    let output = run(&["--policy", "/dev/stdin", "--", "sleep", "60"], "limits.timeout = '50ms'");
    assert_eq!(output.status.code(), Some(124));
    assert!(String::from_utf8_lossy(&output.stderr).contains("timed out after 50ms"), "{output:?}");
}
