use sandbox_tests::{Column, Outcome, each_column_where, each_user, tool};

use crate::{MIB, each_backend, ended_by, figure, script};

const LIMIT: &[&str] = &["--memory", "32M"];

#[track_caller]
fn ran_out(outcome: &Outcome) {
    ended_by(outcome, "out_of_memory", 137, "--memory");
}

#[test]
fn passing_the_limit_ends_the_run() {
    each_backend(|fx| {
        let within = fx.sandbox(LIMIT).probe(&["allocate", "8"]);
        assert!(figure(within.exits(0), "peak_memory_bytes") >= (8 * MIB) as f64, "{within:?}");
        let over = fx.sandbox(LIMIT).probe(&["allocate", "64", "+", "sleep", "100"]);
        ran_out(&over);
        assert!(figure(&over, "peak_memory_bytes") >= (24 * MIB) as f64, "{over:?}");
    });
}

#[test]
fn the_limit_is_on_the_sum_and_ends_the_whole_tree() {
    each_backend(|fx| {
        // Whichever one the kernel kills, the shell would go on.
        let text = "$0 daemon lock; for _ in 1 2 3 4; do $0 allocate 12 + sleep 100 & done; wait";
        ran_out(&script(fx, LIMIT, text).output());
        assert!(!fx.is_locked("lock"));
    });
}

#[test]
fn shared_memory_counts() {
    each_user(|fx| {
        ran_out(&fx.sandbox(LIMIT).probe(&["allocate-shared", "64", "+", "sleep", "100"]))
    });
}

#[test]
fn pages_that_processes_share_count_once() {
    each_user(|fx| {
        let outcome = fx.sandbox(LIMIT).probe(&["allocate", "16", "+", "copies", "6", "0.5"]);
        assert!(figure(outcome.exits(0), "peak_memory_bytes") < (32 * MIB) as f64, "{outcome:?}");
    });
}

#[test]
fn private_directories_count() {
    // Only these backends keep them in memory.
    let has_tmpfs = |column: &Column| ["namespaces", "bubblewrap"].contains(&column.name);
    each_column_where(has_tmpfs, |fx| {
        fx.sandbox(LIMIT).probe(&["fill", "/tmp/small", "8"]).allowed();
        ran_out(&fx.sandbox(LIMIT).probe(&["fill", "/tmp/large", "64"]));
        let mixed = ["fill", "/dev/shm/a", "20", "+", "allocate", "20", "+", "sleep", "100"];
        ran_out(&fx.sandbox(LIMIT).probe(&mixed));
    });
}

#[test]
fn files_that_nothing_maps_count() {
    each_backend(|fx| {
        let ends = |words: &[&str]| fx.sandbox(&["--memory", "8M"]).probe(words);
        ends(&["fill-memfd", "2", "+", "sleep", "0.05"]).allowed();
        ran_out(&ends(&["fill-memfd", "32", "+", "sleep", "100"]));
        if ["namespaces", "bubblewrap"].contains(&fx.column.backend) {
            ends(&["empty-files", "/tmp", "1000"]).allowed();
            let outcome = ends(&["empty-files", "/tmp", "40000"]);
            // Under a cgroup, the cap on the number of inodes may come first.
            if !outcome.stdout.contains("No space left") {
                ran_out(&outcome);
            }
        }
    });
}

#[test]
fn a_private_directory_in_the_hosts_tmpfs_counts() {
    each_backend(|fx| {
        let Some(shm) =
            tempfile::tempdir_in("/dev/shm").ok().filter(|_| fx.column.backend == "landlock")
        else {
            return;
        };
        std::os::unix::fs::chown(&shm, Some(fx.user.uid()), None).unwrap();
        let run = |words: &[&str]| fx.sandbox(LIMIT).env("TMPDIR", shm.path()).probe(words);
        run(&["fill", "/tmp/small", "8", "+", "sleep", "0.05"]).allowed();
        ran_out(&run(&["fill", "/tmp/large", "64", "+", "sleep", "100"]));
    });
}

#[test]
fn an_external_sigkill_is_not_reported_as_out_of_memory() {
    each_user(|fx| {
        let outcome = fx.sandbox(LIMIT).probe(&["raise", "9"]);
        assert_eq!(outcome.exits(137).report["termination"], "signaled");
    });
}

#[test]
fn the_peak_is_the_trees_even_without_a_limit() {
    each_user(|fx| {
        // Memory use is sampled, so on a slow machine the peak has to last longer.
        let seen = ["0.5", "4", "30"].into_iter().any(|seconds| {
            let text = format!("for _ in 1 2 3; do $0 allocate 16 + sleep {seconds} & done; wait");
            figure(script(fx, &[], &text).output().exits(0), "peak_memory_bytes")
                >= (40 * MIB) as f64
        });
        assert!(seen);
    });
}

#[test]
fn runtimes_that_reserve_address_space_start() {
    let wasm = "new WebAssembly.Memory({initial: 1}); require('child_process').execSync('true')";
    for (name, args) in [("node", &["-e", wasm][..]), ("java", &["-version"])] {
        let Some(path) = tool(name).map(|path| path.canonicalize().unwrap()) else { continue };
        let path = path.to_str().unwrap();
        each_user(|fx| {
            let flags = ["--memory", "512M", "--pids", "256", "--cpus", "1", "--read", path];
            fx.sandbox(&flags).run(&[&[path], args].concat()).exits(0);
        });
    }
}
