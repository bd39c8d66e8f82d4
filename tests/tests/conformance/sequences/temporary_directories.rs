//! The per-run directories in `TMPDIR`, which a command may be granted.

use std::fs;

use sandbox_tests::with_sessions::{each_column, each_column_where};
use sandbox_tests::{Column, Fixture, each_user};

fn runs_directory(fx: &Fixture, parent: &str) -> String {
    format!("{parent}/sandbox-runner-{}", fx.user.uid())
}

#[test]
fn the_sweep_follows_no_symlink() {
    each_user(|fx| {
        let (temporary, precious) = (fx.mkdir("tmp"), fx.write(fx.outside("stale/file"), ""));
        let runs = runs_directory(fx, &temporary);
        let sweep = || fx.sandbox(&["--pids", "50"]).env("TMPDIR", &temporary).run(&["true"]);
        fx.symlink(&fx.outside(""), &runs);
        // A backend that needs a directory there refuses to start.
        let planted = sweep();
        if planted.status != 0 {
            planted.refused("remove it, or set TMPDIR");
        }
        fs::remove_file(&runs).unwrap();
        fx.symlink(&fx.outside("stale"), format!("{runs}/link"));
        fx.symlink(&fx.outside("stale"), format!("{runs}/stale/link"));
        sweep().exits(0);
        assert!(fx.exists(&precious));
        assert!(!fx.exists(format!("{runs}/stale")));
    });
}

#[test]
fn a_planted_symlink_does_not_redirect_tmpdir() {
    each_column(|fx| {
        if fx.skips_in_pod("a pod does not use the caller's TMPDIR") {
            return;
        }
        fx.sandbox(&[]).probe(&["symlink", &fx.outside(""), "tmp"]).allowed();
        let is_used = |temporary: &str| {
            let run = fx.sandbox(&["--preset", "scratch"]).env("TMPDIR", temporary);
            run.probe(&["env", "HOME"]).allowed().starts_with(&fx.outside(""))
        };
        assert!(!is_used(&fx.workspace("tmp")));
        assert!(is_used(&fx.symlink(&fx.outside(""), fx.path("own"))));
    });
}

#[test]
fn no_umask_breaks_a_run_or_the_next() {
    each_column(|fx| {
        let temporary = fx.mkdir(fx.outside("tmp"));
        fx.write("go.mod", "module example\n");
        let script = r#"umask $1 && shift && exec "$@""#;
        for umask in ["777", "177", "022"] {
            for flags in [&["--preset", "scratch"][..], &["--memory", "256M", "--deny", "go.mod"]] {
                let mut command = fx.command("/bin/sh");
                command.args(["-c", script, "sh", umask, fx.runner_path()]).args(&fx.flags);
                command.args(flags).args(["--read", fx.probe_path(), "--", fx.probe_path()]);
                let output =
                    command.args(["write", "/tmp/file", "text"]).env("TMPDIR", &temporary).output();
                let output = output.unwrap();
                assert!(output.status.success() && output.stderr.is_empty(), "{umask}: {output:?}");
            }
        }
        assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
    });
}

#[test]
fn a_containers_init_is_not_staged_where_the_command_can_write() {
    each_column_where(Column::is_container, |fx| {
        let list = |temporary: String, access| {
            let run = fx.sandbox(&[access, &temporary]).env("TMPDIR", &temporary);
            run.probe(&["list", &temporary]).allowed()
        };
        assert!(list(fx.mkdir(fx.outside("shown")), "--read").contains("sandbox-runner"));
        assert_eq!(list(fx.mkdir(fx.outside("granted")), "--write"), "");
    });
}
