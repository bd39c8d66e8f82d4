//! Whatever goes wrong around a run, there is a clear error and nothing runs unconfined.

use std::io::Read;
use std::process::Stdio;

use sandbox_tests::{Fixture, Outcome, SyscallFault, skip, tool};

use crate::{escape, on_linux_backends, runs};

/// The runner with these flags and this script, started by a shell after `setup`.
fn after(fx: &Fixture, launcher: &[&str], setup: &str, flags: &[&str], script: &str) -> Outcome {
    let shell = fx.unconfined("env").args(launcher);
    let runner =
        shell.args(["sh", "-ec", &format!("{setup}; exec \"$@\""), "sh", fx.runner_path()]);
    runner.args(&fx.flags).args(flags).run(&["sh", "-c", script])
}

#[test]
fn the_escape_works_where_it_is_allowed() {
    on_linux_backends(|fx| {
        fx.sandbox(&["--write", &fx.outside("")]).run(&["sh", "-c", &escape(fx)]).exits(0);
        assert!(fx.exists(fx.outside("escaped")));
    });
}

/// No confinement step may be skipped silently, as best-effort Landlock would do.
#[test]
fn a_step_that_fails_refuses_the_run_and_is_named_with_its_errno() {
    on_linux_backends(|fx| {
        let mut steps = vec![
            (libc::SYS_landlock_add_rule, "Landlock"),
            (libc::SYS_landlock_restrict_self, "Landlock"),
            (libc::SYS_seccomp, "seccomp"),
        ];
        if fx.column.backend == "landlock" {
            steps.push((libc::SYS_capset, "drop every capability"));
        } else {
            steps.extend([(libc::SYS_mount, "cannot"), (libc::SYS_pivot_root, "root")]);
        }
        for (call, step) in steps {
            let run = fx.sandbox(&[]).inject_fault(SyscallFault::Fail(call, libc::EIO));
            run.run(&["sh", "-c", &escape(fx)]).refused(step).says("Input/output error");
            assert!(!fx.exists(fx.outside("escaped")));
        }
        let unused = fx.sandbox(&[]).inject_fault(SyscallFault::Fail(libc::SYS_acct, libc::EIO));
        assert_eq!(unused.run(&["sh", "-c", &escape(fx)]).exits(0).stdout, "ran\n");
    });
}

#[test]
fn file_descriptors_run_out_at_any_step() {
    on_linux_backends(|fx| {
        let mut statuses = Vec::new();
        for limit in (5..48).step_by(if runs() > 1000 { 1 } else { 3 }).chain([256]) {
            let flags = ["--allow-host", "localhost:9", "--max-output", "1M", "--memory", "256M"];
            let run = after(fx, &[], &format!("ulimit -n {limit}"), &flags, &escape(fx));
            assert!(
                !fx.exists(fx.outside("escaped")) && !run.stderr.contains("panicked"),
                "{run:?}"
            );
            match run.status {
                0 => assert_eq!(run.stdout, "ran\n"),
                125 => _ = run.refused("Too many open files"),
                // If the supervisor runs out of file descriptors later, the command gets that
                // errno.
                _ => {
                    let said =
                        ["Too many open files", "Error 24"].map(|it| run.stderr.contains(it));
                    assert!(fx.column.backend == "landlock" && said.contains(&true), "{run:?}");
                }
            }
            statuses.push(run.status);
        }
        assert_eq!((statuses.first(), statuses.last()), (Some(&125), Some(&0)), "{statuses:?}");
    });
}

#[test]
fn the_disk_is_full() {
    if tool("unshare").is_none() {
        return;
    }
    on_linux_backends(|fx| {
        let launcher = ["unshare", "-Urm"];
        if after(fx, &launcher, "true", &[], "true").status != 0 {
            return skip("namespaces", "unshare cannot make any");
        }
        let full = fx.mkdir(fx.path("full"));
        let fill = format!("mount -t tmpfs -o nr_inodes=1 none {full}");
        let in_temporary = format!("{fill}; export TMPDIR={full}");
        after(fx, &launcher, &in_temporary, &["--preset", "scratch"], &escape(fx))
            .refused("No space left");
        let report = ["--report", &format!("{full}/report.json")];
        after(fx, &launcher, &fill, &report, &escape(fx)).says("report.json").says("No space left");
        assert!(!fx.exists(fx.outside("escaped")));
    });
}

/// With an output cap the runner does the writing, so the command does not see the error.
#[test]
fn the_disk_that_takes_the_output_is_full() {
    on_linux_backends(|fx| {
        after(fx, &[], "exec > /dev/full", &["--max-output", "1M"], "echo lost")
            .exits(137)
            .says("No space left");
    });
}

#[test]
fn the_workspace_is_deleted() {
    on_linux_backends(|fx| {
        after(fx, &[], "mkdir gone; cd gone; rmdir ../gone", &[], &escape(fx))
            .refused("current directory");

        fx.write("doomed/.git/config", "");
        let script = format!("echo ready; read _; {}; echo 1 > made", escape(fx));
        let mut run =
            fx.sandbox(&["--workspace", "doomed"]).args(["--", "sh", "-c", &script]).start();
        assert_eq!(run.line().trim(), "ready");
        std::fs::remove_dir_all(fx.workspace("doomed")).unwrap();
        run.send("\n");
        let run = run.wait();
        assert_eq!(
            (run.says("made").report["termination"].as_str(), run.status != 0),
            (Some("exited"), true)
        );
        assert!(!fx.exists(fx.outside("escaped")) && !fx.exists("doomed"));
    });
}

#[test]
fn the_reader_closes_the_pipe() {
    on_linux_backends(|fx| {
        for flags in [&["--timeout", "60"][..], &["--timeout", "60", "--max-output", "1G"]] {
            let mut runner = fx.subcommand("run", flags).args(["--", "yes"]).into_command();
            let mut runner = runner.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            runner.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
            let output = runner.wait_with_output().unwrap();
            assert_eq!(
                (output.status.code(), &*output.stderr),
                (Some(128 + libc::SIGPIPE), &b""[..])
            );
        }
    });
}
