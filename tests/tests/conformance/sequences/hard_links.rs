//! A hard link that one run makes gives a later run nothing that it is not granted.

use sandbox_tests::with_sessions::each_column;
use sandbox_tests::{Fixture, set_mode};

use crate::guarantees::enforces;

/// Tries `attempts` with a one-time grant, and then appends to `keep` without it.
fn outlives(fx: &Fixture, grant: &[&str], attempts: &[&str], file: &str) -> bool {
    fx.sandbox(grant).probe(attempts).answers();
    fx.sandbox(&[]).probe(&["append", "keep", "later"]).answers();
    drop(std::fs::remove_file(fx.workspace("keep")));
    fx.read(file).is_some_and(|text| text.contains("later"))
}

#[test]
fn a_file_outside_cannot_be_linked_into_the_workspace() {
    each_column(|fx| {
        let (file, twin) = (fx.write(fx.outside("file"), "old"), fx.outside("twin"));
        let attempts =
            ["link", &file, "keep", "+", "link", &file, &twin, "+", "rename", &twin, "keep"];
        for grant in [&file, &fx.outside(""), &fx.path("")] {
            assert!(!outlives(fx, &["--write", grant], &attempts, &file), "--write {grant}");
        }
        assert!(fx.exists(&twin), "a link within one grant works");
        let own = fx.write("sub/own", "old");
        assert!(outlives(fx, &[], &["link", &own, "keep"], &own));
    });
}

#[test]
fn another_name_of_a_protected_file_is_protected() {
    each_column(|fx| {
        for (grant, file) in [(".envrc", ".envrc"), (".vscode", ".vscode/deep/tasks.json")] {
            fx.write(file, "old");
            if enforces(fx, &["fs_carve_outs"], &[]) {
                assert!(!outlives(fx, &["--write", grant], &["link", file, "keep"], file));
            }
        }
    });
}

#[test]
fn a_link_from_before_a_restriction_is_restricted_with_its_file() {
    each_column(|fx| {
        let (secret, source) = (fx.write("secret", "text"), fx.write("src/main.c", "code"));
        let flags = ["--deny", "secret", "--deny-write", "src"];
        if !enforces(fx, &["fs_carve_outs"], &flags) {
            return;
        }
        fx.mkdir("a/b");
        fx.sandbox(&[]).probe(&["link", &secret, "a/b/s", "+", "link", &source, "a/m"]).allowed();
        let attempts = ["read", "a/b/s", "+", "append", "a/m", "!"];
        fx.sandbox(&flags).probe(&attempts).says("is a hard link to").denied();
        for preset in ["unconfined", "read-only"] {
            fx.sandbox(&flags).args(["--preset", preset]).probe(&attempts).denied();
        }
        assert_eq!(fx.read(&source).unwrap(), "code");
        fx.sandbox(&[]).probe(&attempts).allowed();
    });
}

#[test]
fn a_link_made_just_before_the_run_is_not_broken() {
    use std::os::unix::fs::MetadataExt;
    each_column(|fx| {
        let (source, link) = (fx.write("src/main.c", "code"), fx.workspace("main.c"));
        let flags = ["--deny-write", "src"];
        // The run must start in the clock tick that stamped the link. A release build often does,
        // and a container never.
        if fx.column.is_container() || !enforces(fx, &["fs_carve_outs"], &flags) {
            return;
        }
        for _ in 0..5 {
            std::fs::hard_link(&source, &link).unwrap();
            fx.sandbox(&flags).probe(&["append", "main.c", "!"]).denied();
            assert_eq!(std::fs::metadata(&source).unwrap().nlink(), 2);
            std::fs::remove_file(&link).unwrap();
        }
    });
}

#[test]
fn a_link_in_a_locked_directory_is_not_missed() {
    each_column(|fx| {
        let (file, locked) = (fx.write(".envrc", "old"), fx.mkdir("locked"));
        if !enforces(fx, &["fs_carve_outs"], &[]) {
            return;
        }
        fx.sandbox(&["--write", ".envrc"]).probe(&["link", &file, "locked/keep"]).allowed();

        set_mode(&locked, 0o300);
        let outcome = fx.sandbox(&[]).probe(&["append", "locked/keep", "later"]);
        set_mode(&locked, 0o700);
        outcome.denied();
        assert_eq!(fx.read(&file).unwrap(), "old");
    });
}

#[test]
fn a_run_that_is_narrower_than_an_earlier_one_warns_of_its_links() {
    each_column(|fx| {
        let warns = |directory: String| {
            let outcome = fx.sandbox(&[]).current_dir(directory).probe(&["pid"]);
            outcome.exits(0).report["warnings"].to_string().contains("may be a hard link")
        };
        assert!(!warns(fx.mkdir("sub")));
        assert!(!warns(fx.workspace("")));
        assert!(warns(fx.workspace("sub")));
    });
}
