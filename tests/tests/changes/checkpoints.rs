//! `--checkpoint` and `undo`.

use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, mkdirat, openat};
use sandbox_tests::{Column, Fixture, each_confining, each_user, on_host, sh};

use crate::{assert_tree, changes, is_stored, runner, tree};

#[test]
fn every_backend_records_a_run_and_hides_what_the_policy_denies() {
    let test = |fx: &Fixture| {
        let files = [
            ("a", "first"),
            ("key.pem", "hunter2"),
            ("data/raw/x", "bulk"),
            ("node_modules/x", "package"),
        ];
        files.iter().for_each(|(path, text)| drop(fx.write(path, text)));
        let flags = ["--checkpoint", "--deny", "**/*.pem", "--exclude", "data/raw"];
        let run = sh(
            fx,
            &flags,
            "rm a; echo new > b; printf hun%s ter3 > new.pem; echo more >> data/raw/x",
        );
        run.exits(0).says("checkpoints leave out node_modules (can be rebuilt)");
        assert_eq!(run.report["checkpoint"], "1");
        assert_eq!(
            run.report["changed"],
            serde_json::json!({"added": 1, "modified": 0, "deleted": 1, "git": 0})
        );
        let left_out = serde_json::json!([
            {"path": "data/raw", "reason": "excluded"}, {"path": "node_modules", "reason": "rebuildable"}]);
        assert_eq!(run.report["left_out"], left_out);
        fx.write("later.pem", "hunter4");
        assert_eq!(changes(fx, &[]), ["deleted a", "added b"]);
        assert_eq!(changes(fx, &["--since", "1"]), ["deleted a", "added b"]);

        let undone = runner(fx, "undo --to 1");
        assert!(
            undone.exits(0).stdout.contains("deleted  b\n")
                && undone.stdout.contains("undo --to 2")
        );
        assert_eq!(
            (fx.read("a").unwrap(), fx.exists("b"), fx.exists("later.pem")),
            ("first".into(), false, true)
        );
        assert!(
            is_stored(fx, "first")
                && !["hunter", "bulk", "package"].iter().any(|it| is_stored(fx, it))
        );
    };
    each_confining(test);
    Column::HOST.each_user(test);
}

#[test]
fn a_change_is_seen_although_its_size_and_times_are_restored() {
    each_user(|fx| {
        fx.write("a", "right");
        on_host(fx, "touch -d 2020-01-01 a; sleep 0.05");
        sh(fx, &["--checkpoint"], "true").exits(0);
        sh(
            fx,
            &["--checkpoint"],
            "printf wrong | dd of=a conv=notrunc status=none; touch -d 2020-01-01 a .",
        )
        .exits(0);
        assert_eq!(changes(fx, &[]), ["modified a"]);
        runner(fx, "undo").exits(0);
        assert_eq!(fx.read("a").unwrap(), "right");
        // A build tool must see that it has changed.
        on_host(fx, "touch -d 2021-01-01 ../outside/built; test a -nt ../outside/built");
    });
}

#[test]
fn a_run_whose_runner_was_killed_can_be_undone() {
    each_user(|fx| {
        fx.write("a", "first");
        let before = tree(fx);
        let mut run = fx
            .sandbox(&["--checkpoint"])
            .args(["--", "sh", "-c", "echo x > a; mkdir b; echo; exec cat"])
            .start();
        run.line();
        runner(fx, "undo").exits(1).says("has not ended");
        run.signal(libc::SIGKILL);
        run.wait();
        assert_eq!(changes(fx, &[]), ["modified a", "added b"]);
        runner(fx, "undo").exits(0);
        assert_tree(fx, &before, "undo");
    });
}

#[test]
fn a_conflict_is_named_and_changes_nothing_and_paths_narrow_an_undo() {
    each_user(|fx| {
        ["a", "dir/b", "dir/c"].iter().for_each(|it| drop(fx.write(it, "0")));
        sh(fx, &["--checkpoint"], "echo 1 | tee a dir/b dir/c").exits(0);
        // A run that is refused is nothing to undo.
        fx.sandbox(&["--checkpoint"]).run(&["no-such-program"]).exits(127);
        fx.write("a", "mine");
        let before = tree(fx);
        runner(fx, "undo").exits(1).says("a changed since the run ended").says("--force");
        runner(fx, "undo other").exits(125).says("other has no change");
        runner(fx, "undo ../outside").exits(125).says("not a path in the workspace");
        runner(fx, "undo --to 77").exits(125).says("no checkpoint \"77\"");
        assert_tree(fx, &before, "refusals");

        fx.runner(&["undo", "b"]).current_dir(fx.workspace("dir")).output().exits(0);
        assert_eq!(["a", "dir/b", "dir/c"].map(|it| fx.read(it).unwrap()), ["mine", "0", "1\n"]);
        runner(fx, "undo --force").exits(0);
        assert_eq!(["a", "dir/b", "dir/c"].map(|it| fx.read(it).unwrap()), ["0"; 3]);
        runner(fx, "undo").exits(125).says("has been undone");
    });
}

#[test]
fn a_workspace_over_the_limit_is_refused_with_its_largest_directories() {
    each_user(|fx| {
        fx.write("data/raw/large", vec![1; 300_000]);
        let flags = ["--checkpoint", "--max-checkpoint-size", "100K"];
        sh(fx, &flags, "touch ran").refused("data/raw (293K)").says("--exclude");
        assert!(!fx.exists("ran"));
        sh(fx, &[&flags[..], &["--exclude", "data"]].concat(), "truncate -s 1T sparse").exits(0);
        assert_eq!(changes(fx, &[]), ["added sparse"]);
    });
}

#[test]
fn a_tree_deeper_than_any_path_is_restored_with_few_file_descriptors() {
    fn descend(fx: &Fixture, depth: usize, creates: bool) -> OwnedFd {
        let open = |at: &OwnedFd| openat(at, "deep", OFlags::DIRECTORY, Mode::empty()).unwrap();
        (0..depth).fold(std::fs::File::open(fx.workspace("")).unwrap().into(), |at, _| {
            creates.then(|| mkdirat(&at, "deep", Mode::RWXU).unwrap());
            open(&at)
        })
    }
    Column::HOST.current_user_only().each_user(|fx| {
        openat(descend(fx, 1100, true), "bottom", OFlags::CREATE, Mode::RWXU).unwrap();
        let limited =
            |words: &str| on_host(fx, &format!("ulimit -n 64; {} {words}", fx.runner_path()));
        limited("--backend host --checkpoint -- rm -r deep");
        limited("undo");
        openat(descend(fx, 1100, false), "bottom", OFlags::RDONLY, Mode::empty()).unwrap();
        limited("undo --to 2");
        assert!(!fx.exists("deep"));
    });
}

#[test]
fn no_command_reaches_the_store_and_state_lists_it() {
    each_user(|fx| {
        fx.write("a", "first");
        sh(fx, &["--checkpoint"], "rm a").exits(0);
        sh(fx, &["--stage", "s"], "touch b").exits(0);
        let state = runner(fx, "state --json").json();
        let listed = &state["workspaces"][0];
        assert!(
            listed["checkpoints"]["bytes"].as_u64().unwrap() > 0
                && listed["stages"].as_array().unwrap().len() == 1
        );
        let file = format!("{}/../format", listed["checkpoints"]["path"].as_str().unwrap());
        fx.sandbox(&["--checkpoint", "--write", &fx.home("")]).probe(&["read", &file]).denied();
        fx.unconfined_probe(&["read", &file]).allowed();
        runner(fx, "state clean").exits(0);
        runner(fx, "undo --to 1").exits(0);
        assert_eq!(fx.read("a").unwrap(), "first");
    });
}

#[test]
fn an_excluded_directory_that_was_moved_is_not_deleted() {
    each_user(|fx| {
        fx.write("data/only", "copy");
        sh(fx, &["--checkpoint", "--exclude", "data"], "mv data moved").exits(0);
        runner(fx, "undo").exits(1).says("data was moved or removed").says("--force");
        assert_eq!(fx.read("moved/only").unwrap(), "copy");
        runner(fx, "undo --force").exits(0).says("cannot bring back data");
    });
}

#[test]
fn a_file_that_a_rebuildable_directory_replaced_comes_back() {
    each_user(|fx| {
        fx.write("node_modules", "notes");
        let script = "rm node_modules; mkdir node_modules; touch node_modules/a";
        sh(fx, &["--checkpoint"], script).exits(0);
        runner(fx, "undo").exits(0);
        assert_eq!(fx.read("node_modules").unwrap(), "notes");
    });
}
