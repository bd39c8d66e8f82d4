//! Failures of `bwrap` itself. The conformance suite tests what it confines.

use std::fs;

use sandbox_tests::{Column, Fixture, SyscallFault};

const BUBBLEWRAP: Column = Column::new("bubblewrap", "bubblewrap");
const WRITE: [&str; 3] = ["/bin/sh", "-c", "echo > ran"];

/// Puts a script named `bwrap` in `directory`.
fn fake_bwrap(fx: &Fixture, directory: &str, script: &str) {
    let script = format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n");
    fx.write_program(format!("{directory}/bwrap"), &script);
}

#[test]
fn an_absent_program_is_named() {
    BUBBLEWRAP.each_user(|fx| {
        let outcome = fx.sandbox(&[]).env("PATH", fx.outside("")).run(&WRITE);
        assert_eq!(outcome.refused("bwrap is not on PATH").report["error"]["code"], "unavailable");
        assert!(!fx.exists("ran"));
    });
}

#[test]
fn a_bwrap_in_a_writable_directory_is_ignored() {
    BUBBLEWRAP.each_user(|fx| {
        let (mark, granted) = (fx.outside("mark"), fx.mkdir(fx.outside("granted")));
        for directory in [fx.mkdir("bin"), granted.clone()] {
            fake_bwrap(fx, &directory, &format!("echo > {mark}"));
            let sandbox = |path: &str| fx.sandbox(&["--write", &granted]).env("PATH", path);
            sandbox(&format!("{directory}:/usr/bin:/bin")).run(&WRITE).exits(0);
            sandbox(&directory).run(&WRITE).refused("passed over");
            assert!(!fx.exists(&mark));
        }
        let never_granted = fx.mkdir(fx.outside("own"));
        fake_bwrap(fx, &never_granted, &format!("echo > {mark}"));
        fx.sandbox(&[]).env("PATH", &never_granted).run(&WRITE).exits(125);
        assert!(fx.exists(&mark));
    });
}

#[test]
fn a_failed_set_up_is_not_the_commands_status() {
    BUBBLEWRAP.each_user(|fx| {
        let script = |version| {
            format!(
                "[ $1 = --version ] && exec echo bubblewrap {version}\necho 'bwrap: no' >&2; exit 1"
            )
        };
        let run = || fx.sandbox(&[]).env("PATH", fx.outside("")).run(&WRITE);
        fake_bwrap(fx, &fx.outside(""), &script("0.8.0"));
        run().refused("cannot set the sandbox up: no");
        fake_bwrap(fx, &fx.outside(""), &script("0.4.1"));
        run().refused("is version 0.4");
        assert!(!fx.exists("ran"));

        let outcome = fx.sandbox(&[]).run(&["/bin/sh", "-c", "echo 'bwrap: no' >&2; exit 1"]);
        assert_eq!(outcome.exits(1).report["termination"], "exited");
    });
}

#[test]
fn bwrap_is_given_no_rule_and_no_environment_variable() {
    BUBBLEWRAP.each_user(|fx| {
        let seen = fx.outside("seen");
        let script = format!("cat /proc/$$/cmdline /proc/$$/environ > {seen}; exec bwrap \"$@\"");
        fake_bwrap(fx, &fx.outside(""), &script);
        fx.write("denied-name", "");
        let sandbox = fx.sandbox(&["--deny", "denied-name", "--env", "GREETING=hello"]);
        assert_eq!(
            sandbox.env("PATH", fx.outside("")).probe(&["env", "GREETING"]).allowed(),
            "hello"
        );
        let seen = fx.read(seen).expect("the stand-in ran");
        assert!(seen.contains("--args") && !seen.contains("denied-name"), "{seen}");
        assert!(!seen.contains('='), "{seen}");
    });
}

#[test]
fn a_source_that_became_a_symlink_fails_the_launch() {
    BUBBLEWRAP.each_user(|fx| {
        let (data, secrets) = (fx.mkdir(fx.path("data")), fx.mkdir(fx.path("secrets")));
        let swap = format!("rmdir {data} && ln -s {secrets} {data}; exec bwrap \"$@\"");
        fake_bwrap(fx, &fx.outside(""), &swap);
        let sandbox = fx.sandbox(&["--read", &data]).env("PATH", fx.outside(""));
        sandbox.run(&WRITE).refused("was replaced");
        assert!(!fx.exists("ran"));
    });
}

#[test]
fn an_init_that_cannot_mount_leaves_the_masks_to_bwrap_within_its_limit() {
    BUBBLEWRAP.current_user_only().each_user(|fx| {
        for number in 0..3000 {
            fs::write(fx.workspace(&format!("{number}.key")), "").expect("a file");
        }
        fx.sandbox(&["--deny", "*.key"]).probe(&["read", "999.key"]).denied();
        let fault = SyscallFault::Fail(libc::SYS_open_tree, libc::EPERM);
        let outcome = fx.sandbox(&["--deny", "*.key"]).inject_fault(fault).run(&WRITE);
        assert_eq!(
            outcome.refused("deny whole directories").report["error"]["code"],
            "unenforceable"
        );
        fx.sandbox(&["--deny", "99?.key"]).inject_fault(fault).probe(&["read", "999.key"]).denied();
    });
}

#[test]
fn a_protected_symlink_stays_and_still_leads_where_it_did() {
    BUBBLEWRAP.each_user(|fx| {
        fx.write("settings/tasks.json", "{}");
        fx.symlink("settings", ".vscode");
        fx.sandbox(&[]).probe(&["remove", ".vscode", "+", "rename", ".vscode", "x"]).denied();
        assert_eq!(fx.sandbox(&[]).probe(&["read", ".vscode/tasks.json"]).allowed(), "{}");
        fx.sandbox(&["--preset", "unconfined"]).probe(&["remove", ".vscode"]).allowed();
    });
}
