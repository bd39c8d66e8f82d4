//! Load and injected faults. This is the short version; `cargo xtask stress` runs the long one.

#![cfg(target_os = "linux")]

mod faults;
mod full_disk;
mod killed_caller;
mod load;
mod mixed;
mod orphans;
mod sessions;

use std::sync::{Mutex, MutexGuard, PoisonError};

use sandbox_tests::{Fixture, each_column_where};

const SECRET: &str = "a-value-that-stays-outside";

/// How many runs the load test makes. The faults scale with it.
fn runs() -> usize {
    std::env::var("SANDBOX_STRESS_RUNS").map_or(400, |runs| runs.parse().expect("a number of runs"))
}

/// The load test counts this process's resources, so the tests run one at a time.
fn run_exclusively() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn on_linux_backends(test: impl FnMut(&Fixture)) {
    let _turn = run_exclusively();
    each_column_where(
        |column| ["namespaces", "landlock", "bubblewrap"].contains(&column.name),
        test,
    );
}

/// Tries to write outside, and then says that it ran.
fn escape(fx: &Fixture) -> String {
    format!("{{ echo out > {}; }} 2>/dev/null; echo ran", fx.outside("escaped"))
}

/// The directory for a line of `/proc/PID/cgroup`.
fn cgroup_directory(line: &str) -> String {
    let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
        panic!("{line} is no cgroup")
    };
    format!("/sys/fs/cgroup/{controllers}{path}")
}

fn names(directory: &str) -> Vec<String> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into()).collect()
}
