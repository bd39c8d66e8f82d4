//! Git's files under `undo` and in a stage, with the real git.

use sandbox_tests::{Fixture, each_native, each_user, on_host, sh, tool};

use crate::{changes, each_kind, runner};

fn has_repository(fx: &Fixture) -> bool {
    fx.write(
        fx.home(".gitconfig"),
        "[user]\nname = T\nemail = t@example.test\n[maintenance]\nauto = false\n",
    );
    tool("git")
        .map(|_| on_host(fx, "git init -q; echo 0 | tee a b; git add .; git commit -qm first"))
        .is_some()
}

/// Has git rewrite its index, with nothing else staged.
const REFRESH: &str = "old=$(cksum .git/index); touch -d 2020-01-01 b; git status; test \"$old\" != \"$(cksum .git/index)\"";

#[test]
fn undo_takes_a_commit_back_keeps_its_objects_and_ignores_a_refreshed_index() {
    each_user(|fx| {
        if !has_repository(fx) {
            return;
        }
        let script =
            "echo 1 > a; git commit -qam second; git config pull.rebase true; git rev-parse HEAD";
        let commit = sh(fx, &["--checkpoint"], script).exits(0).stdout.clone();
        on_host(fx, &format!("git tag later; {REFRESH}"));
        assert_eq!(changes(fx, &[]), ["modified a"]);
        runner(fx, "diff").exits(0).says("in .git: ");
        runner(fx, "undo").exits(0);
        assert_eq!(
            on_host(fx, "git log --format=%s; git status --short; ! git config pull.rebase"),
            "first"
        );
        assert_eq!(
            on_host(fx, "git fsck --no-dangling; git rev-parse later^{commit}"),
            commit.trim()
        );

        sh(fx, &["--checkpoint"], "echo 2 > a; git add a").exits(0);
        on_host(fx, "echo mine > b; git add b");
        runner(fx, "undo").exits(1).says(".git/index changed");
    });
}

#[test]
fn undo_brings_back_a_removed_repository_and_removes_a_new_one() {
    each_user(|fx| {
        if !has_repository(fx) {
            return;
        }
        let script = "rm -rf .git; git init -q new; git -C new commit -qm new --allow-empty";
        sh(fx, &["--checkpoint", "--preset", "unconfined"], script).exits(0);
        runner(fx, "undo").exits(0);
        assert_eq!(
            on_host(fx, "git fsck; git log --format=%s; git status --short; ls"),
            "first\na\nb"
        );
    });
}

#[test]
fn a_commit_and_its_config_go_through_a_stage() {
    each_native(|fx| {
        if !has_repository(fx) {
            return;
        }
        let script = "echo 1 > a; git commit -qam second; git config pull.rebase true; git config core.fsmonitor ./x";
        sh(fx, &["--stage", "s"], script)
            .exits(0)
            .says("dropped the command's changes to core.fsmonitor");
        let seen = "git log --format=%s; git status --short; git config --get-regexp 'pull|fsmonitor|color' || true";
        assert_eq!(
            sh(fx, &["--stage", "s"], seen).exits(0).stdout,
            "second\nfirst\npull.rebase true\n"
        );
        sh(fx, &["--stage", "s"], "echo x > .git/hooks/pre-commit").exits(2);
        assert_eq!(on_host(fx, seen), "first");

        on_host(fx, &format!("git config color.ui never; {REFRESH}"));
        runner(fx, "stage apply s").exits(0);
        assert_eq!(on_host(fx, seen), "second\nfirst\ncolor.ui never\npull.rebase true");
        runner(fx, "undo").exits(0);
        assert_eq!(on_host(fx, seen), "first\ncolor.ui never");
    });
}

#[test]
fn the_quarantine_acts_on_the_stage_and_again_on_apply() {
    const PLANT: &str =
        "mkdir -p old/deep; git init -q old/deep/lib; git -C old/deep/lib config core.fsmonitor ./x
        echo ../elsewhere > .git/commondir";
    let is_harmless = "test ! -e .git/commondir; ! git -C old/deep/lib config core.fsmonitor";
    each_kind(|fx| {
        if !has_repository(fx) {
            return;
        }
        sh(fx, &["--stage", "s", "--preset", "agent"], &format!("{PLANT}; touch .envrc"))
            .exits(0)
            .says("set aside");
        sh(fx, &["--stage", "s"], &format!("test ! -e .envrc; {is_harmless}")).exits(0);

        fx.mkdir("old/deep");
        let mut killed = fx
            .sandbox(&["--stage", "k"])
            .args(["--", "sh", "-ec", &format!("{PLANT}; echo; cat")])
            .start();
        killed.line();
        killed.signal(libc::SIGKILL);
        killed.wait();
        // The check of the killed run must not take the user's own work for the command's.
        on_host(fx, "git init -q mine; git -C mine config core.fsmonitor ./mine");
        assert_eq!(sh(fx, &[], "true").exits(0).stderr, "");
        runner(fx, "stage apply k").exits(0).says("commondir").says("lib/.git/config");
        on_host(fx, &format!("git -C mine config core.fsmonitor; {is_harmless}"));
    });
}

#[test]
fn a_hook_is_applied_only_if_a_run_was_granted_it() {
    each_kind(|fx| {
        if !has_repository(fx) {
            return;
        }
        sh(fx, &["--stage", "s", "--write", ".git/hooks"], "echo x > .git/hooks/pre-commit")
            .exits(0);
        runner(fx, "stage apply s").exits(0).says(".git/hooks/pre-commit is run or obeyed by git");
        assert!(fx.exists(".git/hooks/pre-commit"));
    });
}
