//! Git's daily commands, each in a run of its own, leave what they leave with no sandbox.

use sandbox_tests::{Fixture, on_host, try_on_host};

use crate::git::with_git;

/// Makes the workspace a clone of `origin.git`, which has two branches, beside a repository `lib`.
const SET_UP: &str = "export GIT_AUTHOR_DATE=2020-01-01T00:00Z GIT_COMMITTER_DATE=2020-01-01T00:00Z
    find . ../outside -mindepth 1 -delete; cd ../outside; git init -qb main lib; cd lib
    mkdir docs src; echo 1 | tee f docs/a src/b; git add .; git commit -qm 1; git branch topic
    git clone -q --bare . ../origin.git; cd ../../workspace; git clone -q ../outside/origin.git .";

/// The host's view, without commit ids. A submodule works the same without `core.worktree`.
const STATE: &str = "git config --local -l | sort; git status --porcelain -b
    git for-each-ref --format='%(refname) %(subject) %(upstream)'; git log --format=%s
    git worktree list --porcelain | grep -v ^HEAD; git submodule -q foreach 'pwd; git status -s'
    find . -name .git -prune -print -o -print | sort; find . -name '*set-aside*'";

fn same_as_outside(steps: &[&str]) {
    with_git(|fx| {
        let (origin, lib) = (fx.outside("origin.git"), fx.outside("lib"));
        let states = |run: &dyn Fn(&Fixture, &str) -> sandbox_tests::Outcome| {
            on_host(fx, SET_UP);
            let step = |step: &&str| {
                let outcome = run(fx, &step.replace("$LIB", &lib));
                assert!(!outcome.exits(0).stderr.contains("dropped"), "{outcome:?}");
                on_host(fx, STATE)
            };
            steps.iter().map(step).collect::<Vec<_>>()
        };
        let flags = ["--write", &origin, "--read", &lib];
        let inside = states(&|fx, step| fx.sandbox(&flags).run(&["sh", "-ec", step]));
        for ((step, inside), outside) in steps.iter().zip(inside).zip(states(&try_on_host)) {
            assert_eq!(inside, outside, "after {step}");
        }
    });
}

#[test]
fn branches_and_remotes() {
    same_as_outside(&[
        "git switch topic; git switch -c new; git push -u origin new",
        "git branch -m newer; git branch -c copy; git branch -u origin/main copy",
        "git remote add fork https://a.test/f; git remote set-url --push fork git@a.test:f",
        "git remote rename origin upstream",
        "git branch -D copy; git remote remove fork; git fetch --prune upstream",
    ]);
}

#[test]
fn submodules() {
    same_as_outside(&[
        "git switch -c with; git submodule add $LIB lib; git commit -m lib",
        "git switch --recurse-submodules main",
        "git switch --recurse-submodules with",
        "git submodule sync; git submodule update --remote; git reset --hard --recurse-submodules",
        "git submodule deinit lib",
        "git submodule update --init",
        "git rm lib; git commit -m removed; git submodule add $LIB two; git commit -m two",
        "mkdir third; git mv two third/two; git commit -m moved",
    ]);
}

#[test]
fn sparse_checkouts_and_worktrees() {
    same_as_outside(&[
        "git sparse-checkout set docs",
        "git sparse-checkout add src; git sparse-checkout set --sparse-index src",
        "git sparse-checkout disable; git worktree add a; git worktree add b topic",
        "cd a; git sparse-checkout set docs; git push -u origin a",
        "git worktree move a c; rm -r b; git worktree prune",
        "git worktree remove c",
    ]);
}

#[test]
fn rebases_and_maintenance() {
    same_as_outside(&[
        "git switch -c work; for n in 2 3 4; do echo $n > f; git commit -am $n; done
        git switch main; echo other > f; git commit -am other; git switch work",
        "git rebase main || git ls-files -u | grep f",
        "echo 2 > f; git add f; GIT_EDITOR=true git rebase --continue",
        "GIT_SEQUENCE_EDITOR='sed -i -e 1s/pick/edit/ -e 3s/pick/fixup/' git rebase -i main",
        "git commit --amend -m amended; git rebase --continue",
        "git gc --prune=now; git repack -adb; git multi-pack-index write; git fsck
        git maintenance run --task=prefetch --task=commit-graph --task=incremental-repack",
    ]);
}
