//! A run starts while the host creates and removes the files that its rules match.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use sandbox_tests::{Fixture, each_column};

/// Keeps a few matching files, symlinks and directories in existence, each for a moment.
fn churn(fx: &Fixture, stop: &AtomicBool) {
    for number in (3..).take_while(|_| !stop.load(Relaxed)) {
        let path = |number: u32, name: &str| fx.workspace(&format!("churn/{number}{name}"));
        drop(fs::create_dir(path(number, "")));
        drop(fs::create_dir(path(number, "-directory.key")));
        drop(std::os::unix::fs::symlink("absent", path(number, "-symlink.key")));
        for name in [".key", ".lock", "/deep.key"] {
            drop(fs::write(path(number, name), "text"));
            drop(fs::remove_file(path(number - 3, name)));
        }
        drop(fs::remove_file(path(number - 3, "-symlink.key")));
        ["", "-directory.key"].iter().for_each(|name| drop(fs::remove_dir(path(number - 3, name))));
        std::thread::sleep(Duration::from_micros(500));
    }
}

#[test]
fn a_start_survives_matching_files_that_come_and_go() {
    each_column(|fx| {
        fx.write("churn/lasting.key", "secret");
        let runs = if matches!(fx.column.backend, "docker" | "podman") { 1 } else { 4 };
        let (stop, flags) =
            (AtomicBool::new(false), ["--deny", "**/*.key", "--deny-write", "**/*.lock"]);
        let outcomes = std::thread::scope(|scope| {
            scope.spawn(|| churn(fx, &stop));
            let run = |_| fx.sandbox(&flags).probe(&["read", "churn/lasting.key"]);
            let outcomes = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                (0..runs).map(run).collect::<Vec<_>>()
            }));
            stop.store(true, Relaxed);
            outcomes.unwrap()
        });
        for outcome in outcomes {
            outcome.denied();
        }
    });
}
