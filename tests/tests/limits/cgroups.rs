use std::fs;
use std::path::{Path, PathBuf};

use sandbox_tests::{Fixture, Running, User, each_user, eventually, skip};

use crate::each_backend;

const LIMITS: &[&str] = &["--memory", "64M", "--pids", "32", "--cpus", "1"];
const NAMES: [&str; 3] = ["memory", "pids", "cpus"];

#[test]
fn the_report_says_how_each_limit_is_enforced() {
    each_backend(|fx| {
        let outcome = fx.sandbox(LIMITS).probe(&["echo", "ran"]);
        for name in NAMES {
            let required = || fx.sandbox(LIMITS).args(["--require", name]).probe(&["echo", "ran"]);
            let note = outcome.exits(0).report["guarantee_notes"][name].as_str();
            match (outcome.report["guarantees"][name].as_str(), note) {
                (Some("enforced"), None) => {}
                (Some("approximate"), Some(note)) if note.contains("no cgroup") => {
                    required().refused(&format!("{name} is approximate"));
                    if fx.user == User::Current {
                        skip("cgroups", note);
                    }
                }
                (Some("approximate"), Some(note)) if fx.column.backend == "host" => {
                    assert!(note.contains("can leave its cgroup"), "{note}");
                    required().refused(&format!("{name} is approximate"));
                }
                _ => panic!("{name}: {outcome:?}"),
            }
        }
    });
}

/// Runs `test` for each user who gets cgroups.
fn with_cgroups(test: impl Fn(&Fixture)) {
    each_user(|fx| {
        let required = NAMES.iter().flat_map(|name| ["--require", name]);
        let check = fx.subcommand("check", LIMITS).args(required).output();
        if check.status == 0 {
            test(fx);
        } else if fx.user == User::Current {
            skip("cgroups", &check.stderr);
        }
    });
}

fn only_child(pid: u32) -> u32 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let children: String =
        threads.flat_map(|it| fs::read_to_string(it.path().join("children"))).collect();
    // Under systemd the runner has a second child, which keeps the scope alive and has no children.
    let is_parent = |id: &&str| {
        fs::read(format!("/proc/{id}/task/{id}/children")).is_ok_and(|list| !list.is_empty())
    };
    children.split_whitespace().max_by_key(is_parent).unwrap().parse().unwrap()
}

/// The directories of this process's cgroups that were created for a run.
fn run_cgroups(pid: u32) -> Vec<PathBuf> {
    let lines = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let directory = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let name = path.rsplit('/').next()?;
        name.starts_with("sandbox-run-")
            .then(|| Path::new("/sys/fs/cgroup").join(controllers).join(path))
    };
    lines.lines().filter_map(directory).collect()
}

fn start(fx: &Fixture) -> (Running, Vec<PathBuf>) {
    let mut running = fx.sandbox(LIMITS).with_probe(&["echo", "", "+", "pause"]).start();
    running.line();
    let init = only_child(running.id());
    assert_eq!(run_cgroups(init), run_cgroups(std::process::id()), "the init has joined");
    let directories = run_cgroups(only_child(init));
    assert!(
        !directories.is_empty() && directories.iter().all(|directory| directory.is_dir()),
        "{directories:?}"
    );
    (running, directories)
}

#[test]
fn cgroups_are_removed_when_the_run_ends() {
    with_cgroups(|fx| {
        let (running, directories) = start(fx);
        fx.sandbox(LIMITS).probe(&["echo", ""]).allowed();
        assert!(directories.iter().all(|directory| directory.exists()));
        running.wait().exits(0);
        assert!(!directories.iter().any(|directory| directory.exists()), "{directories:?}");
    });
}

#[test]
fn a_killed_runners_cgroups_are_removed_by_a_later_run() {
    with_cgroups(|fx| {
        let (running, directories) = start(fx);
        running.signal(libc::SIGKILL);
        running.wait();
        eventually("they are swept", || {
            fx.sandbox(&[]).run(&["sleep", "0.05"]).exits(0);
            !directories.iter().any(|directory| directory.exists())
        });
    });
}

#[test]
fn the_command_cannot_raise_its_limits_or_leave() {
    with_cgroups(|fx| {
        let (mut running, directories) = {
            let text = "echo; while read -r file; do $0 open-write $file; done";
            let mut running = crate::script(fx, LIMITS, text).start();
            running.line();
            let directories = run_cgroups(only_child(only_child(running.id())));
            (running, directories)
        };
        assert!(!directories.is_empty());
        for directory in
            directories.iter().flat_map(|directory| [directory, directory.parent().unwrap()])
        {
            let file = directory.join("cgroup.procs").display().to_string();
            fx.unconfined_probe(&["open-write", &file]).allowed();
            running.send(format!("{file}\n"));
            assert!(running.line().starts_with("error"), "{file}");
        }
        running.wait();
    });
}

#[test]
fn the_command_stays_under_its_callers_limits() {
    with_cgroups(|fx| {
        // The caller is a runner inside a run of its own, whose limit is the tighter one.
        let outer = ["run", "--backend", "host", "--memory", "1G", "--pids", "12", "--"];
        let inner = [fx.runner_path(), "run", "--pids", "100", "--require", "pids"];
        let got = fx.runner(&outer).args(inner).probe(&["threads", "40"]).allowed();
        assert!((1..12).contains(&got.parse::<u32>().unwrap()), "{got}");
    });
}
