//! The limits bind while the runner is stopped. The conformance suite has the timeout's case.

use sandbox_tests::{Fixture, Outcome, Running, eventually};

use crate::{each_backend, ended_by, figure, script};

/// Starts the probe, and lets it go on to `words` once the runner is stopped.
fn start_and_stop(fx: &Fixture, flags: &[&str], words: &str) -> Running {
    // The shell holds no lock, and would go on if only the probe were killed.
    let text = format!("$0 daemon lock; $0 echo ready + pause + {words} + sleep 150; sleep 150");
    let mut running = script(fx, flags, &text).start();
    while running.line() != "ok ready" {}
    running.signal(libc::SIGSTOP);
    running.send("\n");
    running
}

fn continue_once_the_tree_is_gone(fx: &Fixture, running: Running) -> Outcome {
    eventually("the process tree is gone", || !fx.is_locked("lock"));
    running.signal(libc::SIGCONT);
    running.wait()
}

#[test]
fn the_memory_limit_binds() {
    each_backend(|fx| {
        let running = start_and_stop(fx, &["--memory", "32M"], "allocate 64");
        ended_by(&continue_once_the_tree_is_gone(fx, running), "out_of_memory", 137, "--memory");
    });
}

#[test]
fn the_output_cap_binds() {
    each_backend(|fx| {
        let flags = ["--max-output", "1000", "--on-max-output", "kill"];
        let outcome = continue_once_the_tree_is_gone(fx, start_and_stop(fx, &flags, "flood 2000"));
        ended_by(&outcome, "output_limit", 137, "--max-output");
        assert_eq!(outcome.stdout.len(), 1000);
    });
}

/// A loaded machine only makes the run longer, so this cannot fail by chance.
#[test]
fn the_cpu_limit_binds() {
    each_backend(|fx| {
        let words = ["lock", "lock", "+", "write", "ready", "", "+", "pause", "+", "work", "0.4"];
        let mut running = fx.sandbox(&["--cpus", "0.4"]).with_probe(&words).start();
        // Once it has made the second file, no supervisor holds the first open.
        running.line();
        running.line();
        running.signal(libc::SIGSTOP);
        running.send("\n");
        let outcome = continue_once_the_tree_is_gone(fx, running);
        assert!(figure(outcome.exits(0), "wall_ms") > 550.0, "{outcome:?}");
    });
}

/// The init reports each stop of the command on a socket that a stopped runner does not read.
#[test]
fn a_flood_of_events_does_not_hold_up_the_init() {
    each_backend(|fx| {
        // Before Landlock ABI 6, a signal waits for the stopped runner.
        if fx.column.backend == "landlock" {
            return;
        }
        let text = "$0 daemon lock; echo ready; read _
            (for _ in $(seq 600); do kill -STOP $$; sleep 0; kill -CONT $$; done; $0 allocate 64 + sleep 150)
            sleep 150";
        let mut running = script(fx, &["--memory", "32M"], text).start();
        while running.line() != "ready" {}
        running.signal(libc::SIGSTOP);
        running.send("\n");
        ended_by(&continue_once_the_tree_is_gone(fx, running), "out_of_memory", 137, "--memory");
    });
}
