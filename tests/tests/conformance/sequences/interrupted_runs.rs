//! A run whose runner is stopped, killed or held to `ulimit -f` keeps its limits, and leaves nothing
//! that misleads its caller or breaks the next run.

use std::fs::File;

use sandbox_tests::eventually;
use sandbox_tests::with_sessions::each_column;

#[test]
fn a_timeout_binds_while_the_runner_is_stopped() {
    each_column(|fx| {
        let words = ["lock", "lock", "+", "write", "ready", "", "+", "sleep", "150"];
        let report = fx.outside("report.json");
        let sandbox = fx.subcommand("run", &["--timeout", "200ms"]).report(report.clone());
        let running = sandbox.with_probe(&words).start();
        // On a slow machine the time may be up before the command is ready.
        eventually("the command has started", || fx.exists("ready") || fx.exists(&report));
        running.signal(libc::SIGSTOP);
        if fx.exists("lock") {
            eventually("the command is gone", || !fx.is_locked("lock"));
        }
        running.signal(libc::SIGCONT);
        assert_eq!(running.wait().exits(124).report["termination"], "timed_out");
    });
}

#[test]
fn a_run_that_is_killed_in_its_set_up_leaves_no_older_report() {
    each_column(|fx| {
        let report = fx.write(fx.outside("report.json"), "{}");
        // The runner waits for a policy that never comes.
        let running = fx.subcommand("run", &["--report", &report, "--policy", &fifo(fx)]);
        let running = running.with_probe(&["write", "ran", ""]).start();
        let _policy = File::options().write(true).open(fx.outside("policy")).expect("the FIFO");
        running.signal(libc::SIGTERM);
        running.wait().exits(-libc::SIGTERM);
        assert!(!fx.exists(&report) && !fx.exists("ran"));
    });
}

fn fifo(fx: &sandbox_tests::Fixture) -> String {
    let path = fx.outside("policy");
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o600.into()).expect("a FIFO");
    fx.chown_to_user(path)
}

#[test]
fn a_limit_on_file_sizes_breaks_neither_the_run_nor_the_next() {
    each_column(|fx| {
        if fx.skips_in_pod("the caller's ulimit does not bind a pod") {
            return;
        }
        let limited = |blocks: &str, words: &[&str]| {
            let runner = fx.unconfined("sh").args([
                "-c",
                r#"ulimit -f "$0"; exec "$@""#,
                blocks,
                fx.runner_path(),
            ]);
            runner.args(&fx.flags).probe(words)
        };
        limited("0", &["echo", "ran"]).refused("ulimit -f");
        if fx.column.is_container() {
            // An engine can only start an init that is in a file.
            limited("1", &["echo", "ran"]).refused("ulimit -f");
        } else {
            // bwrap writes the filtered copies of this machine's settings, which may be larger.
            let is_refused = limited("1", &["echo"]).stderr.contains("bwrap must write a copy");
            let blocks = if is_refused { "256" } else { "1" };
            assert_eq!(limited(blocks, &["echo", "ran"]).allowed(), "ran");
            limited(blocks, &["fill", "large", "1"]).exits(128 + libc::SIGXFSZ);
        }
        assert_eq!(fx.sandbox(&[]).probe(&["echo", "ran"]).exits(0).stderr, "");
    });
}
