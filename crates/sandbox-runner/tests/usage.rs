//! The binary's usage, version and completions. Having a test here also makes `cargo test
//! --workspace` build the binary, which the workspace's suites run.

use std::process::Command;

#[test]
fn the_version_is_the_package_s() {
    let output = Command::new(env!("CARGO_BIN_EXE_sandbox-runner")).arg("--version").output();
    let expected = concat!("sandbox-runner ", env!("CARGO_PKG_VERSION"), "\n");
    assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), expected);
}

#[test]
fn completions_know_the_flags_and_the_presets() {
    let ask = |shell| {
        let mut runner = Command::new(env!("CARGO_BIN_EXE_sandbox-runner"));
        runner.args(["completions", shell]).output().unwrap()
    };
    for shell in ["bash", "fish", "powershell", "zsh"] {
        let script = String::from_utf8(ask(shell).stdout).unwrap();
        assert!(script.contains("allow-host"), "{shell}");
        // PowerShell's script completes no values.
        assert!(script.contains("read-only") || shell == "powershell", "{shell}");
    }
    let refused = ask("csh");
    assert_eq!((refused.status.code(), refused.stdout.len()), (Some(125), 0));
}

#[cfg(feature = "host")]
#[test]
fn each_json_answer_names_its_schema() {
    for (args, schema) in [
        (&["check"][..], "sandbox-check-v1"),
        (&["explain"], "sandbox-plan-v1"),
        (&["explain", "--path", "."], "sandbox-answers-v1"),
        (&["doctor"], "sandbox-doctor-v1"),
    ] {
        let mut runner = Command::new(env!("CARGO_BIN_EXE_sandbox-runner"));
        let output = runner.args(args).args(["--json", "--backend", "host"]).output().unwrap();
        let answer: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(answer["schema"], schema);
    }
}

#[test]
fn the_help_has_examples_and_the_common_options_first_and_fits_the_terminal() {
    let mut runner = Command::new(env!("CARGO_BIN_EXE_sandbox-runner"));
    let help =
        String::from_utf8(runner.arg("--help").env("COLUMNS", "80").output().unwrap().stdout);
    let help = help.unwrap();
    let places = ["Examples:", "Common options:", "Files:"].map(|it| help.find(it).unwrap());
    assert!(places.is_sorted(), "{help}");
    assert!(help.lines().all(|line| line.len() <= 80), "{help}");
}
