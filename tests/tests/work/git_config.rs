//! Git changes its config inside, and only what is harmless reaches the host.

use std::os::unix::fs::MetadataExt;

use sandbox_tests::{Fixture, Outcome, Running, on_host, sh};

use crate::git::with_git;
use crate::inside;

fn in_repository(mut test: impl FnMut(&Fixture)) {
    with_git(|fx| {
        on_host(fx, "git init -qb main; git commit -qm 0 --allow-empty");
        test(fx);
    });
}

/// Runs `before`, and then waits for a line of input before it runs `after`.
fn paused(fx: &Fixture, before: &str, after: &str) -> Running {
    let script = format!("{before}; echo ready; read line; {after}");
    let mut running = fx.sandbox(&[]).args(["--", "sh", "-ec", &script]).start();
    assert_eq!(running.line(), "ready");
    running
}

fn resume(mut running: Running) -> Outcome {
    running.send("\n");
    running.wait()
}

#[test]
fn daily_commands_do_their_whole_job_in_silence() {
    in_repository(|fx| {
        let origin = fx.outside("origin.git");
        on_host(
            fx,
            &format!("git branch topic; git clone -q --bare . {origin}; git branch -qD topic"),
        );
        on_host(
            fx,
            &format!("git remote add origin {origin}; git fetch -q; echo '# mine' >> .git/config"),
        );
        let script = "git switch -q topic; git switch -qc new main; git push -qu origin new
            git branch -m new newer; git remote add fork https://example.test/f.git
            git config pull.rebase true; git sparse-checkout set docs
            git config pull.rebase";
        let outcome = sh(fx, &["--write", &origin], script);
        assert_eq!((&*outcome.exits(0).stdout, &*outcome.stderr), ("true\n", ""));
        let upstreams = "git rev-parse --abbrev-ref topic@{u} newer@{u}; git remote";
        assert_eq!(on_host(fx, upstreams), "origin/topic\norigin/new\nfork\norigin");

        // `config.worktree` now exists, and is protected too.
        let script = "git sparse-checkout disable; git config --worktree core.fsmonitor x";
        sh(fx, &[], script).exits(0).says("core.fsmonitor").says("--write .git/config.worktree");
        assert_eq!(
            on_host(fx, "git config core.sparseCheckout; ! git config core.fsmonitor"),
            "false"
        );
        assert!(fx.read(".git/config").unwrap().contains("# mine\n"));
    });
}

#[test]
fn harmful_keys_hold_inside_and_are_dropped_with_one_line() {
    in_repository(|fx| {
        let (granted, clean) = (fx.mkdir(fx.outside("granted")), fx.outside("clean"));
        inside(fx, &["--write", &granted], "true");
        let script = format!(
            "git config core.fsmonitor x; git config user.name Inside; git config core.fsmonitor
            git remote add here ./a; git remote add earlier {granted}/a; git remote add clean {clean}
            git config branch.main.remote a; printf '[alias]\\nx = !x\\n' >> .git/config"
        );
        let outcome = sh(fx, &[], &script);
        let dropped = "alias.x, branch.main.remote, core.fsmonitor, remote.earlier.fetch, \
                       remote.earlier.url, remote.here.fetch, remote.here.url in";
        outcome.exits(0).says(dropped).says("--write .git/config");
        assert_eq!((&*outcome.stdout, outcome.stderr.lines().count()), ("x\n", 1));
        assert_eq!(
            on_host(fx, "git remote; git config user.name; ! git config alias.x"),
            "clean\nInside"
        );

        let before = fx.read(".git/config");
        sh(fx, &[], "git config user.name Other; echo [ >> .git/config").says("bad config line");
        assert_eq!(fx.read(".git/config"), before);
    });
}

#[test]
fn explicit_rules_mean_what_they_say() {
    in_repository(|fx| {
        let before = fx.read(".git/config");
        assert_ne!(sh(fx, &["--deny-write", ".git/config"], "git config user.name a").status, 0);
        assert_eq!(fx.read(".git/config"), before);
        assert_eq!(sh(fx, &["--write", ".git/config"], "git config alias.x y").exits(0).stderr, "");
        assert_eq!(on_host(fx, "git config alias.x"), "y");
    });
}

#[test]
fn without_a_private_directory_the_file_is_read_only_and_the_flag_is_named() {
    in_repository(|fx| {
        let before = fx.read(".git/config");
        let flags = ["--read", "/tmp", "--read", "/var/tmp", "--read", "/dev/shm"];
        assert_ne!(sh(fx, &flags, "git config user.name a").says("--write .git/config").status, 0);
        assert_eq!(fx.read(".git/config"), before);
    });
}

#[test]
fn the_hosts_changes_and_another_runs_survive() {
    in_repository(|fx| {
        // The loop waits for the mount that the host's git detaches.
        let again = "until git config merge.ff >/dev/null; do :; done; git config pull.ff only";
        let first = paused(fx, "git config user.name First; git config merge.ff only", again);
        let inode = || std::fs::metadata(fx.workspace(".git/config")).unwrap().ino();
        let before = inode();
        inside(fx, &[], "git config user.email second@example.test");
        assert_eq!(inode(), before, "a rename would detach the first run's mount");
        on_host(fx, "git config user.name Host; git config diff.renames true");
        resume(first).exits(0).says("user.name in").says("changed outside too");
        let all = "for key in user.name user.email merge.ff pull.ff diff.renames; do git config $key; done";
        assert_eq!(on_host(fx, all), "Host\nsecond@example.test\nonly\nonly\ntrue");
    });
}

#[test]
fn a_submodules_config_is_merged_too() {
    in_repository(|fx| {
        let library = fx.mkdir(fx.outside("library"));
        on_host(fx, &format!("cd {library}; git init -q; git commit -qm 0 --allow-empty"));
        on_host(fx, &format!("git submodule -q add {library} lib; git commit -qm lib"));
        on_host(fx, "git config --remove-section submodule.lib");
        let script = "git submodule -q update --init; cd lib
            git config user.name Inside; git config core.fsmonitor x";
        sh(fx, &["--read", &library], script).exits(0).says("--write .git/modules/lib/config");
        let check = "git config submodule.lib.url; cd lib; git config user.name; ! git config core.fsmonitor";
        assert_eq!(on_host(fx, check), format!("{library}\nInside"));
    });
}

#[test]
fn a_removed_remote_and_a_new_push_destination_are_announced() {
    in_repository(|fx| {
        on_host(
            fx,
            "git remote add origin https://example.test/a; git remote add old example.test:b",
        );
        let script =
            "git remote remove old; git remote set-url --push origin https://example.test/c";
        let outcome = sh(fx, &[], script);
        outcome.says("remote old was removed").says("origin now goes to https://example.test/c");
        assert_eq!(
            on_host(fx, "git remote get-url --push $(git remote)"),
            "https://example.test/c"
        );
    });
}

#[test]
fn a_copy_of_the_git_directory_keeps_its_config() {
    in_repository(|fx| {
        fx.mkdir("a/b");
        inside(fx, &[], "git config user.name Inside; cp -a .git a/b/backup");
        assert!(!std::path::Path::new(&fx.workspace("a/b/backup/config")).is_symlink());
        assert_eq!(on_host(fx, "git config -f a/b/backup/config core.bare"), "false");
    });
}

#[test]
fn a_change_in_a_copy_of_the_repository_stays_out_of_the_original() {
    in_repository(|fx| {
        for copy in ["/tmp/copy", "copy"] {
            // File times tell which repository git used, and the kernel keeps them by the tick.
            inside(
                fx,
                &[],
                &format!(
                    "cp -a .git {copy}; sleep 0.02; git --git-dir {copy} config user.name Copy"
                ),
            );
            assert_eq!(on_host(fx, "git config user.name"), "Tester");
        }
        assert_eq!(on_host(fx, "git config -f copy/config user.name"), "Copy");
        inside(fx, &[], "cp -a .git backup; git config user.name Original");
        assert_eq!(
            on_host(fx, "git config user.name; ! git config -f backup/config user.name"),
            "Original"
        );
    });
}

#[test]
fn the_audit_reports_no_denial_for_the_copy() {
    in_repository(|fx| {
        let outcome = sh(fx, &["--audit"], "git config user.name Inside");
        assert!(!outcome.exits(0).stderr.contains(".git/config"), "{outcome:?}");
    });
}

#[test]
fn initialising_again_changes_nothing() {
    in_repository(|fx| {
        let before = fx.read(".git/config");
        inside(fx, &[], "git init -q");
        assert_eq!(fx.read(".git/config"), before);
    });
}

#[test]
fn git_reads_its_config_in_a_sandbox_within_a_sandbox() {
    in_repository(|fx| {
        if fx.column.backend != "landlock" {
            on_host(fx, "git config user.name Host");
            let script = format!("{} -- git config user.name", fx.runner_path());
            assert_eq!(inside(fx, &["--read", fx.runner_path()], &script), "Host");
        }
    });
}

#[test]
fn the_merge_waits_for_gits_lock_and_says_if_it_is_stale() {
    let lock = ".git/config.lock";
    sandbox_tests::each_user(|fx| {
        fx.write(".git/HEAD", "ref: refs/heads/main\n");
        fx.write(".git/config", "");
        fx.write(lock, "");
        let append = ["append", ".git/config", "[user]\n\tname = Inside\n"];
        fx.sandbox(&[]).probe(&append).says("config.lock exists");
        assert_eq!((fx.read(".git/config").unwrap(), fx.exists(lock)), (String::new(), true));
        std::fs::remove_file(fx.workspace(lock)).unwrap();
        fx.sandbox(&[]).probe(&append).allowed();
        assert_eq!((fx.read(".git/config").unwrap(), fx.exists(lock)), (append[2].into(), false));
    });
}
