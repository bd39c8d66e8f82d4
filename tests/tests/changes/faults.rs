//! `undo` and `apply` are killed at each step, and run out of space. The next call leaves the workspace as
//! it was before or as it should be after, and never in between.

use sandbox_tests::{Column, Fixture, Outcome, User, on_host, sh, tool};

use crate::{assert_tree, runner, tree};

const SET_UP: &str = "mkdir -p gone/deep locked; echo 0 | tee edited gone/deep/a locked/a swapped; chmod 0 locked/a locked";
const CHANGES: &str =
    "echo 1 > edited; rm -r gone swapped; mkdir swapped; ln -s ../edited swapped/link
    chmod 700 locked; echo 1 > locked/b; chmod 500 locked";

/// The calls that change a file, and those of them that a full disk fails.
const WRITING: &str = "pwrite64 write renameat,renameat2 mkdirat symlinkat";
const OTHERS: &str = "unlinkat fchmodat,chmod";

fn with_strace(test: impl Fn(&Fixture)) {
    if tool("strace").is_some() {
        Column::AUTO.each_user(|fx| {
            if fx.user == User::least_privileged() {
                test(fx);
            }
        });
    }
}

fn injected(fx: &Fixture, calls: &str, fault: &str, words: &str) -> Outcome {
    let calls = format!("?{}", calls.replace(',', ",?"));
    let strace = fx.unconfined("strace");
    let (trace, inject) = (format!("--trace={calls}"), format!("--inject={calls}:{fault}"));
    strace
        .args(["-qq", "-o", "/dev/null", &trace, &inject, fx.runner_path()])
        .args(words.split(' '))
        .output()
}

/// Runs `words` with a fault at each call in turn. `reset` returns to the state before, from that after.
fn at_each_step(fx: &Fixture, words: &str, reset: impl Fn(), is_full_disk: bool) {
    let before = tree(fx);
    runner(fx, words).exits(0);
    let (after, mut rolled_back) = (tree(fx), 0);
    for calls in WRITING.split(' ').chain(OTHERS.split(' ').filter(|_| !is_full_disk)) {
        reset();
        for step in 1.. {
            // Once a disk is full, the roll-back finds it full too.
            let fault = if is_full_disk {
                format!("error=ENOSPC:when={step}+")
            } else {
                format!("signal=KILL:when={step}")
            };
            if injected(fx, calls, &fault, words).status == 0 {
                assert_tree(fx, &after, &format!("{words} succeeded, with {fault} of {calls}"));
                break;
            }
            rolled_back +=
                usize::from(runner(fx, "undo --list").exits(0).stderr.contains("rolled back"));
            if tree(fx) == after {
                reset();
            }
            assert_tree(fx, &before, &format!("{words}, with {fault} of {calls}"));
        }
    }
    assert!(rolled_back > if is_full_disk { 0 } else { 15 }, "{rolled_back}");
    on_host(fx, "chmod -R u+rwx .");
}

fn undo(is_full_disk: bool) {
    with_strace(|fx| {
        on_host(fx, SET_UP);
        sh(fx, &["--checkpoint"], CHANGES).exits(0);
        let redo = || {
            let latest =
                runner(fx, "undo --list").exits(0).stdout.split(' ').next().unwrap().to_owned();
            runner(fx, &format!("undo --to {latest}")).exits(0);
        };
        at_each_step(fx, "undo", redo, is_full_disk);
    });
}

fn apply(is_full_disk: bool) {
    with_strace(|fx| {
        // Git's check comes first, and a kill would leave open what that had to unlock.
        on_host(fx, &format!("{SET_UP}; chmod 550 locked"));
        sh(fx, &["--stage", "kept"], CHANGES).exits(0);
        runner(fx, "stage fork kept s").exits(0);
        let reset = || {
            ["undo", "stage fork kept s"].iter().for_each(|words| _ = runner(fx, words).exits(0))
        };
        at_each_step(fx, "stage apply s", reset, is_full_disk);
    });
}

#[test]
fn undo_is_killed_at_each_step() {
    undo(false);
}

#[test]
fn undo_runs_out_of_space_at_each_step() {
    undo(true);
}

#[test]
fn apply_is_killed_at_each_step() {
    apply(false);
}

#[test]
fn apply_runs_out_of_space_at_each_step() {
    apply(true);
}

#[test]
fn a_real_disk_that_is_full_loses_nothing() {
    // The disks are in a mount namespace of the test's own.
    const SCRIPT: &str = r#"
        run() { "$0" --backend host --checkpoint -- sh -c "$1"; }
        mount -t tmpfs -o size=1m none "$PWD"; cd "$PWD"
        head -c 600k /dev/urandom > large; echo 0 > small; sum=$(cksum large)
        run 'rm large; echo 1 > small; echo 1 > new'
        head -c 600k /dev/zero > filler
        "$0" undo && exit 10
        test "$(cat small new; ls -A)" = "$(printf '1\n1\nfiller\nnew\nsmall')"
        rm filler; "$0" undo
        test "$(cksum large; cat small)" = "$(printf '%s\n0' "$sum")"

        mkdir ~/full; mount -t tmpfs -o size=256k,mode=700 none ~/full
        XDG_STATE_HOME=~/full run 'rm large' && exit 11
        test -e large; test "$(du -sk ~/full | cut -f1)" -lt 100"#;
    let Some(unshare) = tool("unshare") else { return };
    Column::new("namespaces", "namespaces").current_user_only().each_user(|fx| {
        let done =
            fx.unconfined(&unshare).args(["-Urm", "sh", "-ec", SCRIPT, fx.runner_path()]).output();
        done.exits(0).says("cannot write large: No space left").says("nothing was changed");
    });
}
