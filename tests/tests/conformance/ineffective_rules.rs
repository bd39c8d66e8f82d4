//! A rule that does not do what its author will have meant gets a line on stderr.

use sandbox_tests::each_user;

#[test]
fn a_deny_that_nearly_names_a_file_is_announced() {
    each_user(|fx| {
        for file in ["secrets/key", ".env", "api/server.pem", &fx.home("notes")] {
            fx.write(file, "text");
        }
        let stderr =
            |flags: &[&str]| fx.sandbox(flags).probe(&["echo", "ran"]).exits(0).stderr.clone();
        for slip in [
            "secrets ",
            " secrets",
            "secrets\r",
            "secrets /key",
            "secrets\\key",
            "secrets,.env",
            "secrets .env",
            "'secrets'",
            "/secrets",
            "Secrets",
            "SECRETS/Key",
            "Secrets/**",
            "$HOME/notes",
            "**/*.pem ",
            "**\\*.pem",
            "**/*.PEM",
            "API/*.pem",
            "**/*.pem,**/*.key",
            "**/*.{key, pem}",
            "{secrets, .env}",
            "{secrets,.env }",
        ] {
            assert!(stderr(&["--deny", slip]).contains("names nothing, but"), "{slip:?}");
        }
        let from_here = stderr(&["--workspace", "secrets", "--deny", "secrets/key"]);
        assert!(from_here.contains("names nothing, but"));
        assert!(stderr(&["--deny-write", "Secrets"]).contains("secrets exists"));
        for exact in
            ["secrets", "absent", "absent/key", "**/*.key", "**/*.{key,pem}", "no such file"]
        {
            assert_eq!(stderr(&["--deny", exact]), "", "{exact:?}");
        }
        assert_eq!(stderr(&["--deny", "Secrets", "--deny", "secrets"]), "");
        assert!(stderr(&["--deny", "secrets,.env", "--deny", ".env"]).contains("secrets exists"));
    });
}

#[test]
fn a_write_grant_of_an_absent_path_is_announced() {
    each_user(|fx| {
        let run = |path: &str| fx.sandbox(&["--write", path]).probe(&["echo", "ran"]);
        run(&fx.outside("absent")).exits(0).says("does not exist");
        run("absent").exits(0).says("does not exist");
        assert_eq!(run(&fx.outside("")).stderr, "");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_deny_of_the_kernels_files_holds_or_is_announced() {
    sandbox_tests::each_column(|fx| {
        for path in ["/sys/devices/system/cpu/online", "/proc/cpuinfo", "/proc/self/status"] {
            let outcome = fx.sandbox(&["--deny", path]).probe(&["read", path]);
            let is_announced = outcome.stderr.contains("has no effect");
            assert_eq!(outcome.answers()[0].is_ok(), is_announced, "{outcome:?}");
        }
    });
}
