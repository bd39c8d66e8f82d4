#![no_main]

#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-backends/src/workspace/cargo_lock.rs"]
mod cargo_lock;

use cargo_lock::{Package, index_file, packages};

fn is_name(text: &str) -> bool {
    !["", ".", ".."].contains(&text) && !text.contains(['/', '\0'])
}

libfuzzer_sys::fuzz_target!(|lock: &str| {
    for package in packages(lock) {
        match package {
            // These become paths in the host's `CARGO_HOME`, and must not lead out of it.
            Package::Registry { name, version } => {
                assert!(is_name(name) && is_name(version));
                assert!(index_file(name).is_none_or(|it| it.split('/').all(is_name)));
                let written = format!(
                    "[[package]]\nname = {name:?}\nversion = {version:?}\nsource = \"registry+a\"\n"
                );
                assert!(written.parse::<toml::Table>().is_ok() && packages(&written).eq([package]));
            }
            Package::Git { repository } => assert!(!repository.contains(['/', '?', '#'])),
        }
    }
});
