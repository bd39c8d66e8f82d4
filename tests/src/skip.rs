//! Skips a test visibly, so that CI can fail on the skip.

use std::fmt::Display;
use std::io::Write;
use std::path::PathBuf;

use crate::User;

/// Reports that the test is skipped for lack of `name`, or fails if `SANDBOX_TEST_REQUIRE` lists
/// it.
#[track_caller]
pub fn skip(name: &str, why: impl Display) {
    let required = std::env::var("SANDBOX_TEST_REQUIRE").unwrap_or_default();
    let required = required.split(',').any(|it| it == name || it == "all");
    assert!(!required, "SANDBOX_TEST_REQUIRE asks for {name}, which is absent: {why}");
    let thread = std::thread::current();
    let line = format!("SKIPPED {} without {name}: {why}\n", thread.name().unwrap_or("a test"));
    // The test runner would capture the output of `eprintln!`.
    drop(std::io::stderr().write_all(line.as_bytes()));
}

/// A program's path, or `None` after a [`skip`].
#[track_caller]
pub fn tool(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file());
    if found.is_none() {
        skip(name, "it is not on PATH");
    }
    found
}

/// Whether root is running the tests. If not, this reports a [`skip`] for the reason `why`.
#[track_caller]
pub fn as_root(why: &str) -> bool {
    let is_root = User::Current.is_root();
    if !is_root {
        skip("root", why);
    }
    is_root
}

/// Whether the tests also run as [`User::Ordinary`]. If not, this reports a [`skip`].
#[track_caller]
pub fn with_second_user() -> bool {
    let has_two = User::all().count() > 1;
    if !has_two && as_root("only root can act as another user") {
        skip("second-user", "SANDBOX_TEST_ONE_USER is set");
    }
    has_two
}
