use std::io::{BufRead, BufReader, Write};

use sandbox_kit::{Child, Command, Stdio, Termination};
use sandbox_tests::{Fixture, User, each_user, eventually};

use crate::{each_backend, script};

#[test]
fn a_daemon_ends_with_the_command_and_does_not_delay_the_runner() {
    each_backend(|fx| {
        let mut running = fx.sandbox(&[]).with_probe(&["daemon", "lock", "+", "pause"]).start();
        assert_eq!(running.line(), "ok ");
        assert!(fx.is_locked("lock"));
        running.wait().exits(0);
        assert!(!fx.is_locked("lock"));
    });
}

#[test]
fn a_tree_that_is_still_forking_is_ended() {
    each_backend(|fx| {
        // Each process starts the next in a new session and exits. All hold the lock that they
        // inherit.
        fx.write("hop", "[ $1 -gt 0 ] || exec sleep 100\n: > hop$1\nsetsid sh hop $(($1 - 1)) &\n");
        let text = "exec 9> lock; flock 9; sh hop 300; until [ -e hop295 ]; do sleep 0.01; done";
        if sandbox_tests::tool("flock").is_some() {
            script(fx, &[], text).output().exits(0);
            assert!(!fx.is_locked("lock"));
        }
    });
}

#[test]
fn nothing_outlives_a_killed_runner() {
    each_backend(|fx| {
        let words = ["daemon", "lock", "+", "lock", "own", "+", "sleep", "150"];
        let mut running = fx.sandbox(&[]).with_probe(&words).start();
        assert_eq!([running.line(), running.line()], ["ok ", "ok "]);
        running.signal(libc::SIGKILL);
        eventually("the tree is gone", || !fx.is_locked("lock") && !fx.is_locked("own"));
    });
}

#[test]
fn a_killed_runners_directory_is_cleaned_up_by_a_later_run() {
    each_user(|fx| {
        let temporary = fx.mkdir(fx.outside("tmp"));
        let scratch = || fx.sandbox(&["--preset", "scratch"]).env("TMPDIR", &temporary);
        let mut running = scratch().with_probe(&["cwd", "+", "pause"]).start();
        let directory = running.line().replacen("ok ", "", 1);
        scratch().probe(&["cwd"]).allowed();
        assert!(fx.exists(&directory), "the directory of a live run was swept");
        running.signal(libc::SIGKILL);
        running.wait();
        fx.sandbox(&[]).env("TMPDIR", &temporary).run(&["sleep", "0.05"]).exits(0);
        assert_eq!(std::fs::read_dir(&temporary).unwrap().count(), 0);
    });
}

/// Uses the library to start a command that leaves a daemon and then waits for a line.
fn spawn(fx: &Fixture) -> Child {
    let mut command = Command::new(fx.probe_path());
    command.args(["daemon", "lock", "+", "pause"]).backend(fx.column.backend).memory(1 << 28);
    command.workspace(fx.workspace("")).current_dir(fx.workspace("")).read(fx.probe_path());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    assert!(fx.is_locked("lock"));
    child
}

#[test]
fn dropping_or_killing_leaves_no_process_and_no_zombie() {
    each_backend(|fx| {
        if fx.user != User::Current {
            return;
        }
        drop(spawn(fx));
        assert!(!fx.is_locked("lock"));
        let mut child = spawn(fx);
        child.kill();
        assert_eq!(child.wait().termination, Termination::Cancelled);
        assert!(!fx.is_locked("lock"));
        assert_eq!(std::fs::read_to_string("/proc/thread-self/children").unwrap(), "");
    });
}

#[test]
fn a_run_survives_the_thread_that_started_it() {
    each_backend(|fx| {
        if fx.user != User::Current {
            return;
        }
        let start = || (spawn(fx), rustix::thread::gettid());
        let (mut child, thread) = std::thread::scope(|scope| scope.spawn(start).join().unwrap());
        eventually("the thread is gone", || !fx.exists(format!("/proc/self/task/{thread}")));
        child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        assert!(child.wait().success());
    });
}
