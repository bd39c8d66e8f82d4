//! The runner starts no program that a command could have written.

use std::fs;

use sandbox_tests::{Column, Fixture};

/// Writes a `bwrap` that only leaves a mark.
fn fake_bwrap(fx: &Fixture, directory: &str) -> String {
    let script = format!("#!/bin/sh\n: >{}\n", fx.outside("mark"));
    fx.write_program(format!("{directory}/bwrap"), &script)
}

fn is_started(fx: &Fixture, directory: &str, flags: &[&str]) -> bool {
    let run = fx.sandbox(flags).env("PATH", format!("{directory}:/usr/bin:/bin"));
    let outcome = run.current_dir(fx.mkdir("sub")).run(&["true"]);
    let marked = fs::remove_file(fx.outside("mark")).is_ok();
    assert!(marked || outcome.status == 0, "{outcome:?}");
    marked
}

#[test]
fn a_bwrap_in_an_earlier_workspace_is_passed_over() {
    Column::new("bubblewrap", "bubblewrap").each_user(|fx| {
        let (planted, own) = (fx.workspace(".venv/bin"), fx.outside("bin"));
        fake_bwrap(fx, &planted);
        let genuine = fake_bwrap(fx, &own);
        fx.sandbox(&[]).probe(&["symlink", &genuine, "link"]).allowed();
        fx.symlink(&fx.workspace("link"), fx.outside("linked/bwrap"));
        for flags in [&[][..], &["--no-workspace"]] {
            assert!(!is_started(fx, &planted, flags));
            assert!(!is_started(fx, &fx.outside("linked"), flags));
            assert!(is_started(fx, &own, flags));
        }
    });
}
