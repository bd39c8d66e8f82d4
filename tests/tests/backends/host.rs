//! The `host` backend: no confinement, but the environment, the time and the clean-up.

use sandbox_tests::Column;

#[test]
fn it_confines_nothing_and_says_so() {
    Column::HOST.each_user(|fx| {
        let outside = fx.write(fx.outside("file"), "text");
        let outcome = fx.sandbox(&[]).probe(&["read", &outside]);
        assert_eq!(outcome.allowed(), "text");
        assert_eq!(outcome.report["backend"], "host");
        assert_eq!(outcome.report["guarantees"]["fs_read"], "missing");
        fx.sandbox(&["--require", "fs_read"]).probe(&["read", &outside]).refused("fs_read");
    });
}

#[test]
fn the_operator_is_not_overruled_by_naming_it() {
    Column::HOST.each_user(|fx| {
        let secret = fx.write("secret", "text");
        let operator = fx.write(fx.outside("operator.toml"), "filesystem.deny = ['secret']");
        let sandbox = fx.sandbox(&[]).env("SANDBOX_POLICY", operator);
        sandbox.probe(&["read", &secret]).refused("operator");
    });
}

#[test]
fn the_environment_is_filtered() {
    Column::HOST.each_user(|fx| {
        let sandbox = || {
            let sandbox = fx.sandbox(&["--inherit-env", "all"]);
            sandbox.env("MY_API_KEY", "secret").env("EDITOR", "ed")
        };
        sandbox().probe(&["env", "MY_API_KEY"]).denied();
        assert_eq!(sandbox().probe(&["env", "EDITOR"]).allowed(), "ed");
        assert_eq!(sandbox().probe(&["env", "SANDBOX_WORKSPACE"]).allowed(), fx.workspace(""));
    });
}

#[test]
fn statuses_are_those_of_every_backend() {
    Column::HOST.each_user(|fx| {
        fx.write("text", "");
        fx.sandbox(&[]).probe(&["exit", "7"]).exits(7);
        fx.sandbox(&[]).probe(&["raise", "15"]).exits(143);
        fx.sandbox(&["--timeout", "0.1"]).run(&["sleep", "100"]).exits(124);
        fx.sandbox(&[]).run(&["./text"]).exits(126);
        fx.sandbox(&[]).run(&["no-such-program"]).exits(127);
        fx.runner(&["--backend", "native", "--", "true"]).output().exits(0);
    });
}

#[test]
fn it_keeps_a_memory_limit_and_promises_no_more_than_that() {
    Column::HOST.each_user(|fx| {
        let hold = |limit, pause| {
            let grow = "s=x; i=0; while [ $i -lt 25 ]; do s=$s$s; i=$((i+1)); done; sleep $0";
            fx.sandbox(&["--memory", limit]).run(&["/bin/sh", "-c", grow, pause])
        };
        assert_eq!(hold("16M", "30").exits(137).report["termination"], "out_of_memory");
        assert_eq!(hold("1G", "0").exits(0).report["guarantees"]["memory"], "approximate");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_daemon_ends_with_the_run_and_with_the_runner() {
    Column::HOST.each_user(|fx| {
        for kill_runner in [false, true] {
            let mut running = fx.sandbox(&[]).with_probe(&["daemon", "lock", "+", "pause"]).start();
            assert_eq!(running.line(), "ok ");
            assert!(fx.is_locked("lock"));
            if kill_runner {
                running.signal(libc::SIGKILL);
            }
            running.wait();
            sandbox_tests::eventually("the daemon is gone", || !fx.is_locked("lock"));
        }
    });
}

#[test]
fn an_alias_behaves_as_the_name_does() {
    Column::HOST.each_user(|fx| {
        let outside = fx.outside("");
        for name in ["host", "native", "NATIVE"] {
            let outcome = fx.runner(&["--backend", name, "--cwd", &outside, "--", "pwd"]).output();
            assert_eq!(outcome.exits(0).stdout.trim(), outside, "{name}");
        }
        // A backend that confines hides that directory.
        fx.runner(&["--cwd", &outside, "--", "pwd"]).output().refused("hidden");
    });
}
