//! Limits that bind one command, and those that bind the session.

use sandbox_tests::{each_confining, each_native, eventually};

use crate::{each_backend, hold_lock};

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn a_timeout_ends_its_own_commands_tree_and_no_other() {
    each_backend(|fx| {
        let session = fx.session(&["--timeout", "0.5s"]);
        session
            .action("exec", &["--detach", "--timeout", "none"])
            .run(&["sh", "-c", &hold_lock(fx, "other")])
            .exits(0);
        // It leaves its process group, and stops the process that keeps its time.
        let script = format!(
            "(setsid {} &); trap '' TERM; while :; do kill -STOP $PPID; sleep 0.2; done",
            hold_lock(fx, "own")
        );
        let outcome = session.sh(&script);
        assert_eq!(outcome.exits(124).says("timed out after").report["termination"], "timed_out");
        assert!(outcome.stdout.starts_with("ok") && !fx.is_locked("own"), "{outcome:?}");
        assert!(fx.is_locked("other"));
        session.exec(&["--timeout", "1m"]).run(&["sleep", "0.6"]).exits(0);
    });
}

#[test]
fn an_output_cap_counts_each_command_by_itself() {
    each_backend(|fx| {
        let session = fx.session(&["--max-output", "1K"]);
        for _ in 0..2 {
            assert_eq!(
                session.probe(&["flood", "1000"]).exits(0).report["output_truncated"],
                false
            );
        }
        assert_eq!(session.probe(&["flood", "5000"]).says("was dropped").stdout.len(), 1024);
        let killed = session.exec(&["--max-output", "2K", "--on-max-output", "kill"]).run(&["yes"]);
        assert_eq!(
            (killed.exits(137).stdout.len(), &killed.report["termination"]),
            (2048, &"output_limit".into())
        );
        session.probe(&["echo", "on"]).allowed();
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn memory_binds_all_commands_together_and_the_session_goes_on() {
    each_confining(|fx| {
        let session = fx.session(&["--memory", "100M"]);
        session.shell("A=kept").exits(0);
        let mut first = session.with_probe(&[], &["allocate", "60", "+", "sleep", "180"]).start();
        assert!(first.line().starts_with("ok"));
        let second = session.probe(&["allocate", "60", "+", "sleep", "180"]);
        for outcome in [second, first.wait()] {
            assert_eq!(outcome.exits(137).report["termination"], "out_of_memory", "{outcome:?}");
        }
        assert_eq!(session.shell("echo $A").stdout, "kept\n");
        session.probe(&["allocate", "60"]).allowed();
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn the_process_limit_binds_all_commands_together() {
    each_native(|fx| {
        let session = fx.session(&["--pids", "30"]);
        let threads = || session.probe(&["threads", "15"]);
        assert_eq!(threads().allowed(), "15");
        let id = session.detach("for i in $(seq 15); do sleep 180 & done; echo started; wait");
        session.action("logs", &[&id, "--follow"]).start().line();
        assert_ne!(threads().allowed(), "15");
        session.action("kill", &[&id]).output().exits(0);
        eventually("its processes are given back", || threads().allowed() == "15");
    });
}
