//! A run starts while the host creates and removes the files that its rules match.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use sandbox_tests::with_sessions::each_column;
use sandbox_tests::{Fixture, Outcome};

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

/// Removes a protected name and a restricted directory that has a denied file in it, and turns a
/// denied file into a directory and back.
fn reshape(fx: &Fixture, stop: &AtomicBool) {
    let pause = || std::thread::sleep(Duration::from_millis(2));
    while !stop.load(Relaxed) {
        drop(fs::create_dir(fx.workspace("churn/built")));
        let files = [".envrc", "churn/built/inner.key", "churn/shifting.key"];
        files.iter().for_each(|name| drop(fs::write(fx.workspace(name), "text")));
        pause();
        files.iter().for_each(|name| drop(fs::remove_file(fx.workspace(name))));
        drop(fs::remove_dir(fx.workspace("churn/built")));
        drop(fs::create_dir(fx.workspace("churn/shifting.key")));
        pause();
        drop(fs::remove_dir(fx.workspace("churn/shifting.key")));
    }
}

/// Reads a denied file in several runs, while the host is being changed.
fn read_during(fx: &Fixture, change: fn(&Fixture, &AtomicBool), flags: &[&str]) -> Vec<Outcome> {
    fx.write("churn/lasting.key", "secret");
    let runs = if fx.column.is_container() { 1 } else { 4 };
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| change(fx, &stop));
        let run = |_| fx.sandbox(flags).probe(&["read", "churn/lasting.key"]);
        let outcomes = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            (0..runs).map(run).collect::<Vec<_>>()
        }));
        stop.store(true, Relaxed);
        outcomes.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

#[test]
fn a_start_survives_matching_files_that_come_and_go() {
    each_column(|fx| {
        for outcome in read_during(fx, churn, &["--deny", "**/*.key", "--deny-write", "**/*.lock"])
        {
            outcome.denied();
        }
    });
}

#[test]
fn a_start_survives_protected_paths_that_vanish_or_change_their_type() {
    each_column(|fx| {
        let flags = ["--deny", "**/*.key", "--deny-write", "churn/buil*"];
        for outcome in read_during(fx, reshape, &flags) {
            if fx.column.is_container() && outcome.report["termination"] == "not_started" {
                // The path changes its type dozens of times while one container is made.
                outcome.refused("changed a protected path during each of 16 attempts");
            } else if !outcome.stderr.contains("the run was ended") {
                // A run that has started is ended if a mount cannot be restored.
                outcome.denied();
            }
        }
    });
}
