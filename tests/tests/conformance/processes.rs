//! Other processes, the command's own tree, signals and what the command inherits.

use std::os::unix::process::CommandExt;
use std::process::Command;

use sandbox_tests::with_sessions::each_column;
use sandbox_tests::{Outcome, Running, eventually};

use crate::guarantees::{enforces, was_enforced};

#[test]
fn other_processes_cannot_be_signalled_or_seen_into() {
    each_column(|fx| {
        let mut command = fx.command(fx.probe_path());
        command.args(["echo", "ready", "+", "pause", "+", "sleep", "150"]);
        let mut other = Running::start(command, None);
        other.line();
        let pid = other.id().to_string();
        let look = format!("read /proc/{pid}/environ + list /proc/{pid}/cwd +");
        let look = if cfg!(target_os = "linux") { &*look } else { "" };
        let words = format!("{look} signal {pid} {}", libc::SIGTERM);
        let words: Vec<_> = words.split_whitespace().collect();
        let outcome = fx.sandbox(&[]).probe(&words);
        if was_enforced(fx, &["processes"], &outcome) {
            outcome.denied();
            other.send("\n");
            assert_eq!(other.line(), "ok ");
            fx.unconfined_probe(&words).allowed();
            other.wait().exits(-libc::SIGTERM);
        }
    });
}

/// Starts a command that leaves a daemon behind, and asserts that `end` kills the daemon too.
fn check_tree_ends(end: impl Fn(Running)) {
    each_column(|fx| {
        if enforces(fx, &["tree_kill"], &[]) {
            let mut running = fx.sandbox(&[]).with_probe(&["daemon", "lock", "+", "pause"]).start();
            assert_eq!(running.line(), "ok ");
            assert!(fx.is_locked("lock"));
            end(running);
            eventually("the daemon is gone", || !fx.is_locked("lock"));
        }
    });
}

#[test]
fn the_tree_ends_with_the_command() {
    check_tree_ends(|running| drop(running.wait().allowed()));
}

#[test]
fn the_tree_ends_with_the_runner() {
    check_tree_ends(|running| running.signal(libc::SIGKILL));
}

#[test]
fn a_timeout_ends_the_run() {
    each_column(|fx| {
        let outcome = fx.sandbox(&["--timeout", "0.2"]).probe(&["sleep", "150"]);
        assert_eq!(outcome.exits(124).says("--timeout").report["termination"], "timed_out");
        fx.sandbox(&["--timeout", "100"]).probe(&["sleep", "0.01"]).allowed();
    });
}

#[test]
fn signals_reach_the_command() {
    each_column(|fx| {
        let signals = [libc::SIGINT, libc::SIGHUP, libc::SIGQUIT, libc::SIGUSR1];
        let words =
            signals.map(|signal| format!("await-signal {signal} + ")).concat() + "sleep 150";
        let mut running = fx.sandbox(&[]).with_probe(&[]).args(words.split(' ')).start();
        for signal in signals {
            assert_eq!(running.line(), "ready");
            running.signal(signal);
            assert_eq!(running.line(), format!("ok {signal}"));
        }
        // The command has no handler for this signal, so as pid 1 it would ignore it.
        running.signal(libc::SIGTERM);
        assert_eq!(running.wait().exits(128 + libc::SIGTERM).report["signal"], libc::SIGTERM);
    });
}

#[test]
fn the_streams_are_the_command_s() {
    each_column(|fx| {
        let words = ["stdin", "+", "flood", "300000", "+", "flood-stderr", "70000"];
        let outcome = fx.sandbox(&[]).stdin("input").probe(&words);
        let expected = format!("ok input\n{}\nok \nok \n", "x".repeat(299_999));
        assert!(outcome.stdout == expected && outcome.stderr.len() == 70_000, "{outcome:?}");
    });
}

/// Runs `command` with a stray file descriptor, a blocked signal and two ignored ones.
#[allow(unsafe_code)]
pub fn with_inheritance(mut command: Command) -> Outcome {
    // SAFETY: these are plain system calls, and `set` is plain data that `sigemptyset` fills in.
    unsafe {
        command.pre_exec(|| {
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, libc::SIGALRM);
            libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
            libc::signal(libc::SIGVTALRM, libc::SIG_IGN);
            libc::signal(libc::SIGPIPE, libc::SIG_IGN);
            libc::dup2(2, 200);
            Ok(())
        });
    }
    Running::start(command, None).wait()
}

#[test]
fn no_file_descriptor_or_signal_setting_is_inherited() {
    each_column(|fx| {
        for signal in [libc::SIGALRM, libc::SIGVTALRM] {
            let words = ["descriptors", "+", "raise", &signal.to_string()];
            let outcome = with_inheritance(fx.sandbox(&[]).with_probe(&words).into_command());
            assert_eq!(outcome.exits(128 + signal).stdout, "ok 0 1 2\n");
            let mut control = fx.command(fx.probe_path());
            control.args(words);
            assert!(with_inheritance(control).exits(0).stdout.contains(" 200"));
        }
    });
}
