//! The subcommands that only describe a run leave nothing on the host.

use sandbox_tests::{Fixture, each_column_without_image};

fn entries(path: String) -> usize {
    std::fs::read_dir(path).expect("a directory").count()
}

fn has_cache(fx: &Fixture) -> bool {
    fx.exists(fx.home(".cache/sandbox-runner"))
}

#[test]
fn only_a_run_makes_the_cache() {
    each_column_without_image(|fx| {
        fx.write("go.mod", "module example\n");
        fx.subcommand("check", &["--net"]).output().exits(0);
        let explained = fx.subcommand("explain", &["--net", "--steps"]).output();
        assert!(explained.exits(0).stdout.contains("the workspace's own cache"), "{explained:?}");
        assert_eq!(entries(fx.home("")), 0);

        fx.sandbox(&["--net"]).run(&["sh", "-c", r#"mkdir "$GOMODCACHE""#]).exits(0);
        assert!(has_cache(fx));
        fx.subcommand("check", &["--net"]).output().exits(0);
    });
}

#[test]
fn a_run_goes_on_without_a_cache_that_cannot_be_made() {
    each_column_without_image(|fx| {
        fx.write("go.mod", "module example\n");
        fx.write(fx.home(".cache"), "a file in the place of the directory");
        fx.sandbox(&[]).run(&["sh", "-c", r#"test -z "$GOMODCACHE""#]).exits(0);
        assert!(!has_cache(fx));
    });
}

#[test]
fn describing_a_scratch_run_leaves_no_directory() {
    each_column_without_image(|fx| {
        let temporary = fx.mkdir(fx.outside("tmp"));
        let flags = ["--preset", "scratch"];
        for name in ["check", "explain"] {
            fx.subcommand(name, &flags).env("TMPDIR", &temporary).output().exits(0);
        }
        assert_eq!(entries(temporary), 0);
    });
}
