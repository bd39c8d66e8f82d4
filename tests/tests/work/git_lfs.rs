//! Git LFS works inside, and a push that would upload no large file is announced.

use sandbox_tests::{Fixture, on_host, sh};

use crate::git::with_git;
use crate::with_tools;

const COMMIT: &str =
    "git lfs track '*.bin'; seq 1000 > a.bin; git add .; git commit -qm 1; git lfs fsck";

/// The workspace is a repository whose `origin` is the bare one that the test gets.
fn with_lfs(mut test: impl FnMut(&Fixture, &str)) {
    let mut is_installed = false;
    with_tools(&["git-lfs"], |_| is_installed = true);
    with_git(|fx| {
        if is_installed {
            let origin = fx.outside("origin.git");
            on_host(fx, &format!("git init -qb main; git init -qb main --bare {origin}"));
            on_host(fx, &format!("git remote add origin {origin}; git commit -qm 0 --allow-empty"));
            test(fx, &origin);
        }
    });
}

#[track_caller]
fn quietly(fx: &Fixture, flags: &[&str], script: &str) -> String {
    let outcome = sh(fx, flags, script);
    assert!(!outcome.exits(0).stderr.contains("sandbox-runner:"), "{outcome:?}");
    outcome.stdout
}

#[test]
fn large_files_are_committed_pushed_and_cloned() {
    with_lfs(|fx, origin| {
        let install = "git lfs install --local";
        sh(fx, &[], install).exits(2).says("`--write .git/hooks`");
        quietly(fx, &["--write", ".git/hooks"], install);
        assert_eq!(on_host(fx, "git config --local filter.lfs.process"), "git-lfs filter-process");
        quietly(fx, &[], &format!("{install}; {COMMIT}"));
        quietly(fx, &["--write", origin], "git push -q origin main");
        on_host(fx, &format!("seq 1000 | cmp - {origin}/lfs/objects/*/*/*"));

        // The hooks and the filter of a new clone are standard.
        quietly(fx, &[], &format!("git clone -q . c; cd c; {install}; git lfs pull"));
        assert!(fx.exists("c/.git/hooks/pre-push"));
        quietly(fx, &[], "cd c; rm a.bin; git checkout -q a.bin; seq 1000 | cmp - a.bin");

        sh(fx, &[], "echo true >> c/.git/hooks/pre-push").exits(0).says("set aside");
        assert!(!fx.exists("c/.git/hooks/pre-push"));
        for key in ["filter.lfs.clean ./x", "filter.other.clean 'git-lfs clean -- %f'"] {
            sh(fx, &[], &format!("git config {key}")).exits(0).says("dropped");
        }
    });
}

#[test]
fn a_missing_hook_is_announced() {
    with_lfs(|fx, origin| {
        on_host(fx, "git lfs install --skip-repo");
        let line = "a push uploads no large file";
        sh(fx, &[], COMMIT).exits(0).says(line);
        sh(fx, &["--write", origin], "git push -q origin main").exits(0).says(line);
        on_host(fx, "git lfs install --local");
        quietly(
            fx,
            &["--write", origin],
            "seq 9 > a.bin; git commit -qam 2; git push -q origin main",
        );
    });
}
