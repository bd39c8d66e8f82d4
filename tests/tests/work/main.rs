//! Work that must run under the default preset, with the real tools.

#![cfg(unix)]

#[cfg(target_os = "linux")]
mod agent;
mod cargo;
#[cfg(target_os = "linux")]
mod devices;
mod git;
#[cfg(target_os = "linux")]
mod git_config;
#[cfg(target_os = "linux")]
mod git_daily;
#[cfg(target_os = "linux")]
mod git_lfs;
#[cfg(target_os = "linux")]
mod git_mutations;
#[cfg(target_os = "linux")]
mod git_routes;
#[cfg(target_os = "linux")]
mod git_tripwire;
#[cfg(target_os = "linux")]
mod hints;
#[cfg(target_os = "linux")]
mod layouts;
#[cfg(target_os = "linux")]
mod linux_hosts;
#[cfg(target_os = "linux")]
mod machine;
mod system_services;
mod toolchains;
#[cfg(target_os = "linux")]
mod user_config;

use sandbox_tests::{Fixture, each_column_where, sh, skip, try_on_host};

/// Runs `test` on each backend that confines the host's own tools, if every user has these.
fn with_tools(tools: &[&str], mut test: impl FnMut(&Fixture)) {
    let wanted = ["namespaces", "landlock", "bubblewrap", "seatbelt"];
    each_column_where(
        |column| wanted.contains(&column.name),
        |fx| match tools.iter().find(|it| try_on_host(fx, &format!("command -v {it}")).status != 0)
        {
            Some(absent) => skip(absent, "it is not in a system directory"),
            None => test(fx),
        },
    );
}

/// Runs a script that must succeed, in a sandbox with these flags.
#[track_caller]
fn inside(fx: &Fixture, flags: &[&str], script: &str) -> String {
    sh(fx, flags, script).exits(0).stdout.trim_end().to_owned()
}
