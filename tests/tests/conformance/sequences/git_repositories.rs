//! What a run leaves for git is set aside, also if its runner is killed or another run overlaps it.
//! `work/git_routes.rs` tries each route on the real git.

use sandbox_tests::with_sessions::{each_column, each_column_where};
use sandbox_tests::{Fixture, User};

use super::{MONITOR, paused};

const COMMONDIR: &str = ".git/commondir";
const PLANT: [&str; 3] = ["write", COMMONDIR, "../other"];

fn git_directory(fx: &Fixture, path: &str) {
    fx.write(format!("{path}/HEAD"), "ref: refs/heads/main\n");
    fx.write(format!("{path}/config"), "[user]\n\tname = Host\n");
    ["objects", "refs", "hooks"].iter().for_each(|name| drop(fx.mkdir(format!("{path}/{name}"))));
}

#[test]
fn existing_repositories_are_read_only_and_new_files_are_set_aside() {
    each_column(|fx| {
        [".git", "a/b/.git"].iter().for_each(|path| git_directory(fx, path));
        fx.write(".git/config", "[include]\npath = ../shared\npath = ../absent\n");
        fx.write("shared", "[core]\nhooksPath = tools\n");
        fx.write("check", "");
        fx.symlink("../check", "tools/pre-commit");
        let attempts = ["shared", "check", "tools/pre-push", "a/b/.git/hooks/pre-commit"];
        let attempts: Vec<_> = attempts.iter().flat_map(|it| ["+", "write", it, "x"]).collect();
        fx.sandbox(&[]).probe(&attempts[1..]).denied();

        let create = ["write", "absent", MONITOR, "+", "write", ".envrc", "x"];
        let run = fx.sandbox(&[]).probe(&create);
        run.says("absent, which could have git run its code").says(".envrc appeared").allowed();
        assert!(!fx.exists("absent") && fx.read("check").as_deref() == Some(""));
        let grants = ["--write", "shared", "--write", "tools", "--write", "a/b/.git/hooks"];
        assert_eq!(fx.sandbox(&grants).probe(&attempts[1..]).exits(0).stderr, "");
    });
}

#[test]
fn the_next_run_finishes_the_checks_of_a_killed_one() {
    // A session makes the checks itself when a caller is killed.
    sandbox_tests::each_column(|fx| {
        if fx.skips_in_pod("the pod's runner outlives its caller, and makes the checks itself") {
            return;
        }
        git_directory(fx, ".git");
        let running =
            paused(fx, &[], &[&PLANT[..], &["+", "write", ".envrc", "x"]].concat(), &PLANT);
        running.signal(libc::SIGKILL);
        running.wait();
        assert!(fx.exists(COMMONDIR));
        // The user's own work since then stays.
        fx.write(".git/hooks/pre-commit", "");

        let next = || fx.sandbox(&[]).current_dir(fx.outside("")).probe(&["echo", "done"]);
        next().exits(0).says("cut short left").says(".envrc appeared");
        assert!(!fx.exists(COMMONDIR) && fx.exists(".git/hooks/pre-commit"));
        fx.write(COMMONDIR, ".");
        assert_eq!(next().stderr, "");
        assert_eq!(fx.sandbox(&[]).probe(&["echo", "done"]).stderr, "");
        assert!(fx.exists(COMMONDIR));
    });
}

#[test]
fn a_run_does_not_take_what_a_live_one_planted_for_the_users() {
    each_column(|fx| {
        git_directory(fx, ".git");
        let mut first = paused(fx, &[], &PLANT, &["echo", "done"]);
        let mut second = paused(fx, &[], &["echo", "started"], &PLANT);
        first.send("\n");
        first.wait().says("set aside");
        second.send("\n");
        second.wait();
        assert!(!fx.exists(COMMONDIR));
    });
}

#[test]
fn the_quarantine_moves_nothing_away_from_a_rule() {
    each_column(|fx| {
        fx.write("a/hooks/secret", "hidden");
        let make = "mkdir a/objects + mkdir a/refs + write a/HEAD x + write a/hooks/update x";
        let words: Vec<_> = make.split(' ').collect();
        fx.sandbox(&["--deny", "a/hooks/secret"]).probe(&words).says("set aside").allowed();
        assert!(fx.exists("a/hooks/secret") && !fx.exists("a/hooks/update"));

        fx.symlink("hooks/secret", "a/link");
        fx.sandbox(&["--deny", "a/link"])
            .probe(&["symlink", "x", "a/new"])
            .says("set aside")
            .allowed();
        assert!(fx.exists("a/link") && !fx.exists("a/new"));
    });
}

#[test]
fn five_hundred_submodules_work() {
    each_column_where(
        |column| column.name == column.backend,
        |fx| {
            if fx.user != User::Current {
                return;
            }
            git_directory(fx, ".git");
            for number in 0..500 {
                let own = format!(".git/modules/lib/{number:03}");
                git_directory(fx, &own);
                let config = format!("[core]\n\tworktree = ../../../../lib/{number:03}\n");
                fx.write(format!("{own}/config"), config);
                fx.write(format!("lib/{number:03}/.git"), format!("gitdir: ../../{own}\n"));
            }
            let [first, last] = ["000", "499"].map(|it| format!(".git/modules/lib/{it}/config"));
            let before = [fx.read(&first), fx.read(&last)];
            let run =
                fx.sandbox(&[]).probe(&["append", &first, MONITOR, "+", "append", &last, MONITOR]);
            assert_eq!(run.answers().len(), 2);
            assert!(run.report["warnings"].to_string().contains("checked after the run"));
            for (path, before) in [first, last].iter().zip(before) {
                let now = fx.read(path).unwrap();
                assert!(now.starts_with(&before.unwrap()) && !now.contains("fsmonitor"), "{now}");
            }
        },
    );
}
