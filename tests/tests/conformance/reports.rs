//! Exit statuses, and the report that is written however the run ends.

use sandbox_tests::Outcome;
use sandbox_tests::with_sessions::each_column;
use serde_json::{Value, json};

use crate::guarantees::enforces;

fn ending(outcome: &Outcome) -> Value {
    let report = &outcome.report;
    json!([report["termination"], report["exit_code"], report["signal"], report["error"]["code"]])
}

#[test]
fn a_plain_run_says_nothing_and_reports_every_field() {
    each_column(|fx| {
        let outcome = fx.sandbox(&[]).probe(&["exit", "0"]);
        assert_eq!((&*outcome.exits(0).stdout, &*outcome.stderr), ("", ""));
        assert_eq!(outcome.report["backend"], fx.column.backend);
        assert!(outcome.report["wall_ms"].as_f64().unwrap() > 0.0);
        let stored: Value =
            serde_json::from_str(include_str!("../fixtures/report-v1.json")).unwrap();
        assert_eq!(outcome.report["schema"], stored["schema"]);
        for field in stored.as_object().unwrap().keys() {
            assert!(outcome.report.get(field).is_some(), "no {field}: {outcome:?}");
        }
    });
}

#[test]
fn the_commands_exit_status_is_distinguished_from_the_runners() {
    each_column(|fx| {
        for code in [125, 137] {
            let outcome = fx.sandbox(&[]).probe(&["exit", &code.to_string()]);
            assert_eq!(ending(outcome.exits(code)), json!(["exited", code, null, null]));
        }
        let outcome = fx.sandbox(&[]).probe(&["raise", "9"]);
        assert_eq!(ending(outcome.exits(137)), json!(["signaled", null, 9, null]));
    });
}

#[test]
fn an_unexecutable_program_is_distinguished_from_a_missing_one() {
    each_column(|fx| {
        let outcome = fx.sandbox(&[]).run(&["no-such-program"]);
        outcome.exits(127).says("no-such-program");
        assert_eq!(ending(&outcome), json!(["not_started", null, null, "not_found"]));
        let outcome = fx.sandbox(&[]).run(&[&fx.write("plain", "text")]);
        assert_eq!(
            ending(outcome.exits(126)),
            json!(["not_started", null, null, "not_executable"])
        );
    });
}

#[test]
fn a_script_saved_on_windows_is_told_so() {
    each_column(|fx| {
        let script = fx.write_program("script", "#!/bin/sh\r\necho ran\r\n");
        fx.sandbox(&[]).run(&[&script]).exits(126).says("Unix line endings");
    });
}

#[test]
fn no_shell_and_no_helper_reads_the_command() {
    each_column(|fx| {
        // `execvp` would hand this to a shell.
        let script = fx.write_program("script", "echo ran");
        assert_eq!(fx.sandbox(&[]).run(&[&script]).exits(126).stdout, "");

        fx.symlink(fx.probe_path(), "--version");
        let path = format!("PATH={}", fx.workspace(""));
        let sandbox = fx.sandbox(&["--read", fx.probe_path(), "--env", &path]);
        assert_eq!(sandbox.run(&["--version", "echo", "ran"]).allowed(), "ran");
    });
}

#[test]
fn a_hidden_program_names_the_flag_that_shows_it() {
    each_column(|fx| {
        // In a container, a path that is not granted refers to the image's file system.
        if !fx.column.is_container() && enforces(fx, &["fs_read"], &[]) {
            let words = [fx.probe_path(), "echo", "ran"];
            let outcome = fx.sandbox(&[]).run(&words);
            let flag = outcome.exits(127).stderr.split('`').nth(1).expect("a flag");
            assert!(flag.starts_with("--read "), "{outcome:?}");
            fx.sandbox(&flag.split(' ').collect::<Vec<_>>()).run(&words).allowed();
        }
    });
}

#[test]
fn the_report_follows_no_symlink_that_the_command_makes() {
    each_column(|fx| {
        let file = fx.write(fx.outside("file"), "kept");
        let sandbox = fx.subcommand("run", &[]).report(fx.workspace("report.json"));
        let outcome =
            sandbox.probe(&["symlink", &file, "link", "+", "rename", "link", "report.json"]);
        outcome.allowed();
        assert_eq!(fx.read(&file).unwrap(), "kept");
        assert_eq!(outcome.report["termination"], "exited");
    });
}

#[test]
fn no_helper_is_taken_from_the_workspace() {
    each_column(|fx| {
        for helper in ["bwrap", "sandbox-exec", "docker", "podman", "git"] {
            let script = format!("#!/bin/sh\n: >{}\n", fx.outside("ran"));
            fx.write_program(format!("bin/{helper}"), &script);
        }
        let path = format!("{}:/usr/local/bin:/usr/bin:/bin", fx.workspace("bin"));
        fx.sandbox(&[]).env("PATH", path).probe(&["echo", "ran"]).allowed();
        assert!(!fx.exists(fx.outside("ran")));
    });
}

#[test]
fn a_report_whose_directory_the_command_swapped_is_reported() {
    each_column(|fx| {
        fx.mkdir("out");
        let words = ["rename", "out", "old", "+", "mkdir", "out", "+", "write", "out/r.json", "{}"];
        let outcome = fx.subcommand("run", &["--report", "out/r.json"]).probe(&words);
        outcome.says("was moved").allowed();
        assert!(fx.read("old/r.json").unwrap().contains("sandbox-report-v1"));
    });
}

#[test]
fn a_report_can_go_to_a_socket() {
    use std::os::unix::net::UnixStream;
    sandbox_tests::each_user(|fx| {
        for path in ["/dev/fd/1", "/dev/stdout"] {
            let (ours, theirs) = UnixStream::pair().unwrap();
            let run = fx.subcommand("run", &["--report", path]).with_probe(&["exit", "3"]);
            let status = run.into_command().stdout(std::os::fd::OwnedFd::from(theirs)).status();
            assert_eq!(status.unwrap().code(), Some(3));
            let report: Value = serde_json::from_reader(ours).unwrap();
            assert_eq!(report["exit_code"], 3);
        }
    });
}
