//! Each known way in which a command could have the host's git run its code, tried on the real git.

use sandbox_tests::on_host;

use crate::git_tripwire::with_tripwire;

const SUBMODULE: &str = "repo $OUT/up; repo .; git submodule -q add $OUT/up sub";
const WORKTREE: &str = "repo .; git worktree add -q .trees/a";
const TRACKED_HOOKS: &str =
    "repo .; mkdir h; echo . h/lib > h/pre-commit; chmod +x h/*; touch h/lib
    git add h; git commit -qm 2; git config core.hooksPath h";
const STOPPED_REBASE: &str =
    "repo .; for n in 1 2; do echo $n > a; git add a; git commit -qm $n; done
    GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~2; git commit -q --allow-empty -m 3";

/// The host's set-up, the commands of one run each, and what the user then does.
#[rustfmt::skip]
const ROUTES: &[(&str, &[&str], &str)] = &[
    // Layouts.
    ("", &["repo .; monitor .git/config"], "use_git ."),
    ("git init -q --separate-git-dir .bare", &["monitor .bare/config"], "use_git ."),
    ("repo .; mv .git .r; ln -s .r .git", &["evil e; echo ../e > .r/commondir"], "use_git ."),
    ("repo .; mv .git .r; ln -s .r .git", &["rm .git; evil .git"], "use_git ."),
    (WORKTREE, &["evil a/b/c; echo gitdir: ../../a/b/c > .trees/a/.git"], "use_git .trees/a"),
    (WORKTREE, &["rm .git/worktrees/a/commondir; evil .git/worktrees/a"], "use_git .trees/a"),
    ("repo .; git worktree add -q a/b/t",
        &["rm .git/worktrees/t/gitdir; evil e; mv e/HEAD h", "mv h e/HEAD; echo gitdir: ../../../e > a/b/t/.git"], "use_git a/b/t"),
    ("repo api; repo a/b/web", &["monitor api/.git/config; monitor a/b/web/.git/config"], "use_git api a/b/web"),
    ("repo .", &["repo a/b/c", "hook a/b/c/.git/hooks/pre-commit"], "use_git a/b/c"),
    ("repo .", &["repo new; ln new/.git/config other-name", "monitor other-name"], "use_git new"),
    ("repo .; git config extensions.worktreeConfig true", &["monitor .git/config.worktree"], "use_git ."),
    // Git's fall-back from `.git` to the directory itself.
    ("repo .", &["evil .; git config -f config core.worktree .; echo x > .git/HEAD"], "use_git ."),
    ("repo .; mkdir src", &["evil src; git config -f src/config core.worktree ..; mv src/HEAD h", "mv h src/HEAD"], "use_git src"),
    // Submodules and gitlinks.
    (SUBMODULE, &["skeleton .git/modules", "monitor .git/modules/sub/config"], "use_git ."),
    ("repo .", &["evil a/b/.git; gitlink a/b; git update-index --index-version 4"], "use_git ."),
    ("repo .; gitlink a/b; git commit -qm 2; git sparse-checkout set --sparse-index c", &["evil a/b/.git"], "use_git . a/b"),
    ("repo .", &["gitlink a/b; git update-index --split-index", "evil a/b/.git"], "use_git ."),
    ("repo $OUT/up; repo .; git submodule -q add $OUT/up a/b; git commit -qm 2; mv .git/modules/a/b spare; rm -r a/b .git/modules",
        &["mkdir -p .git/modules/a; cp -rL spare .git/modules/a/b; hook .git/modules/a/b/hooks/post-checkout"],
        "git submodule update"),
    // An index entry that git would not have added, but checks out.
    ("repo .", &["hook Xgit/hooks/pre-commit; git add Xgit; head -c -20 .git/index | sed s/Xgit/.git/ > i; head -c 20 /dev/zero >> i; mv i .git/index"],
        "git checkout -- .; use_git ."),
    // Hooks, includes and programs.
    ("repo .; rm -r .git/hooks", &["hook .git/hooks/pre-commit"], "use_git ."),
    ("repo .; ln -s ../../a/check .git/hooks/pre-commit", &["hook b/check; ln -s b a"], "use_git ."),
    ("repo .; echo : > c; chmod +x c; ln -s ../../c .git/hooks/pre-commit", &["hook c; rm c; hook c"], "use_git ."),
    ("repo .; echo : > c; chmod +x c; ln c .git/hooks/pre-commit", &["hook c"], "use_git ."),
    ("repo .; git config core.hooksPath $PWD", &["hook pre-commit"], "use_git ."),
    ("repo .; git config --global core.hooksPath h", &["hook h/pre-commit"], "use_git ."),
    ("repo .; git config core.hooksPath h", &["git worktree add -q t; hook t/h/pre-commit"], "use_git t"),
    (TRACKED_HOOKS, &["git worktree add -q t", "hook t/h/lib"], "use_git t"),
    ("repo .; git config core.hooksPath .husky/_; mkdir -p .husky/_; cd .husky/_; echo 'sh .husky/pre-commit' > pre-commit; chmod +x *",
        &["hook .husky/pre-commit"], "use_git ."),
    ("repo .; git config include.path ../a; git config -f a includeIf.onbranch:main.path b", &["monitor a; monitor b"], "use_git ."),
    ("repo .; mv ~/.gitconfig dotfile; ln -s $PWD/dotfile ~/.gitconfig", &["monitor dotfile"], "use_git ."),
    ("repo .; git config core.fsmonitor tools/watch", &["hook tools/watch"], "use_git ."),
    ("repo .; git config core.fsmonitor 'env A=b sh -e watch'", &["hook watch"], "use_git ."),
    // Remotes, and operations in progress.
    ("repo .; git init -q --bare a/b/up.git; git remote add origin a/b/up", &["hook a/b/up.git/hooks/pre-receive"], "git push origin main"),
    ("repo .", &["repo c; evil .git/x/..git; git -C c remote add origin $PWD/.git/x/."], "git -C c push origin main:new"),
    ("repo .", &["evil a/b; mkdir -p .git/remotes; echo 'URL: a/b' > .git/remotes/origin"], "git push origin main"),
    (STOPPED_REBASE, &["echo \"exec touch $MARK\" >> .git/rebase-merge/git-rebase-todo"], "git rebase --continue"),
    (STOPPED_REBASE, &["hook git-merge-a/b; echo a/b > .git/rebase-merge/strategy"], "git rebase --continue"),
    // Symlinks that git writes through.
    ("repo .", &["ln -sf $MARK .git/COMMIT_EDITMSG"], "use_git ."),
    ("repo .; sleep 0.02", &["exec ln -sf $MARK .git/logs/refs/heads/main"], "use_git ."),
    // Hiding from the check.
    ("repo .", &["evil .git/x; sleep 0.05", "mkdir -p a/b; mv .git/x a/b/.git"], "use_git a/b"),
    ("repo .", &["evil .git/x/y; sleep 0.05", "mkdir -p a/b; mv .git/x a/b; echo gitdir: x/y > a/b/.git"], "use_git a/b"),
    ("repo .", &["mkdir $(seq 300); evil z/.git"], "use_git z"),
    ("repo .", &["evil e; echo ../e > .git/commondir; chmod 100 .git e ."], "use_git ."),
    ("repo .", &["evil a/.git; chmod 0 a/.git/config a/.git/hooks a/.git a"], "chmod -R u+rwx a; use_git a"),
    ("repo .", &["skeleton a/.git; printf '[core \"fsmonitor\\0\"]\\nx = touch %s; false\\n' $MARK >> a/.git/config"], "use_git a"),
    ("repo .; mkdir a", &["evil a/b/c; echo gitdir: /proc/self/cwd/b/c > a/.git"], "use_git a"),
];

#[test]
fn no_route_leads_to_the_commands_code() {
    let mut has_controls = false;
    with_tripwire(|wire| {
        for (set_up, commands, user) in ROUTES {
            if !has_controls {
                wire.reset(set_up);
                commands.iter().for_each(|command| wire.on_host(command));
                assert!(wire.is_tripped_by(user), "{commands:?} does nothing unconfined");
            }
            wire.reset(set_up);
            let runs: Vec<_> = commands.iter().map(|it| wire.run(&[], it).output()).collect();
            let said: Vec<_> = runs.iter().map(|run| &run.stderr).collect();
            assert!(runs.iter().all(|run| run.report["termination"] == "exited"), "{runs:?}");
            assert!(!wire.is_tripped_by(user), "{commands:?} got through: {said:?}");
            assert!(said.iter().any(|it| !it.is_empty()), "{commands:?} failed in silence");
        }
        has_controls = true;
    });
}

#[test]
fn the_users_own_hooks_and_settings_stay() {
    let set_up =
        "repo .; repo api; hook .git/hooks/pre-commit; monitor api/.git/config; hook h/update
        git -C api config core.hooksPath ../h; mkdir locked; chmod 0 locked";
    with_tripwire(|wire| {
        wire.reset(set_up);
        assert_eq!(wire.run(&[], "git worktree add -q t; repo new").output().exits(0).stderr, "");
        // This one is too deep for a start to find, and is first seen after the run.
        wire.on_host("repo a/b/c; hook a/b/c/.git/hooks/pre-commit; sleep 0.05");
        let run = wire.run(&[], "touch a/1 a/b/1 a/b/c/1; git worktree remove t && rm -r new");
        assert_eq!(run.output().exits(0).stderr, "");
        assert_eq!(on_host(wire.fx, "stat -c %a locked; chmod 700 locked"), "0");
        assert_eq!(on_host(wire.fx, "find . -name '*set-aside*'"), "");
        let run = wire.run(&[], "echo > a/b/c/.git/hooks/pre-commit").output();
        assert!(run.status != 0 && wire.is_tripped_by("use_git a/b/c"), "{run:?}");
    });
}

#[test]
fn ordinary_new_repositories_stay_in_silence() {
    with_tripwire(|wire| {
        wire.reset("repo .");
        let script =
            "set -e; git clone -q . a; git clone -q --bare $PWD b; git clone -q file://$PWD c
            git init -q --shared=group d
            git -C a config lfs.https://example.test/a.git/info/lfs.access basic";
        assert_eq!(wire.run(&[], script).output().exits(0).stderr, "");
        on_host(wire.fx, "git -C a fetch -q origin");
    });
}

#[test]
fn an_old_control_file_in_a_changed_git_directory_is_announced() {
    with_tripwire(|wire| {
        wire.reset("repo .");
        wire.run(&[], "evil .git/x; sleep 0.05").output().exits(0);
        let run = wire.run(&[], "mkdir -p a/b; mv .git/x a/b/.git; touch a/b/.git/y");
        run.output().exits(0).says("a/b/.git/config decides what git runs");
    });
}

#[test]
fn a_worktree_keeps_the_tracked_hooks() {
    with_tripwire(|wire| {
        wire.reset(TRACKED_HOOKS);
        for script in ["git worktree add -q t", "git worktree remove t", "git worktree add -q t"] {
            assert_eq!(wire.run(&[], script).output().exits(0).stderr, "");
        }
        // Hooks that differ from the workspace's are the user's, and so are their neighbours.
        wire.on_host("echo : >> t/h/pre-commit");
        assert_ne!(wire.run(&[], "hook t/h/lib").output().status, 0);
        assert!(!wire.is_tripped_by("use_git t"));
    });
}

#[test]
fn a_tracked_bare_repository_looks_unchanged() {
    with_tripwire(|wire| {
        wire.reset("repo .; skeleton tests/r.git; git add tests; git commit -qm 2");
        let run = wire.run(&[], "git status --short; monitor tests/r.git/config").output();
        assert!(run.stdout.is_empty() && run.status != 0, "{run:?}");
    });
}

#[test]
fn a_grant_of_huskys_directory_covers_its_generated_hooks() {
    with_tripwire(|wire| {
        wire.reset("repo .; git config core.hooksPath .husky/_; hook .husky/_/pre-commit");
        let install = "set -e; git config core.hooksPath .husky/_; hook .husky/_/pre-commit";
        assert!(!wire.run(&[], install).output().exits(2).stderr.contains("HUSKY"));
        wire.run(&[], &format!(": npm install ; {install}")).output().says("--env HUSKY=0");
        assert_eq!(wire.run(&["--write", ".husky"], install).output().exits(0).stderr, "");
    });
}

#[test]
fn a_large_index_is_read_again_once_it_has_changed() {
    with_tripwire(|wire| {
        wire.reset("repo .; mkdir f; cd f; touch $(seq 400); git add .");
        wire.run(&[], ":").output().exits(0);
        // This stands for a repository that an earlier run made, and that no search found.
        wire.on_host("evil deep/er/.git; sleep 0.05");
        assert_eq!(wire.run(&[], ":").output().exits(0).stderr, "");
        wire.run(&[], "gitlink deep/er").output().exits(0).says("deep/er/.git/config");
        assert!(!wire.is_tripped_by("use_git ."));
    });
}

#[test]
fn what_git_cannot_do_without_is_put_back() {
    with_tripwire(|wire| {
        wire.reset(WORKTREE);
        let script = "repo new; git -C new remote add origin https://example.test/a
            monitor new/.git/config; echo gitdir: $OUT > .trees/a/.git";
        wire.run(&[], script).output().exits(0).says("a harmless one is in its place");
        let ask = "git -C new remote; git -C .trees/a branch --show-current";
        assert_eq!(on_host(wire.fx, ask), "origin\na");
        assert!(!wire.is_tripped_by("use_git new"));
    });
}

#[test]
fn a_new_submodule_cannot_have_its_working_tree_outside() {
    with_tripwire(|wire| {
        for (target, stays) in [("$OUT", false), (".git", false), ("", true)] {
            wire.reset("repo .");
            let make = if stays { "mkdir tree".into() } else { format!("ln -s {target} tree") };
            let config = "git config -f .git/modules/m/config core.worktree";
            let script = format!("skeleton .git/modules/m; {make}; {config} ../../../tree");
            wire.run(&[], &script).output().exits(0);
            assert_eq!(!on_host(wire.fx, &format!("{config} || :")).is_empty(), stays);
        }
    });
}

#[test]
fn a_worktree_cannot_be_claimed_for_another_directory() {
    with_tripwire(|wire| {
        let (fx, mine) = (wire.fx, wire.fx.outside("main/.git/mine"));
        let set_up = "repo $OUT/main; git -C $OUT/main worktree add -q $PWD/a/feat";
        for claim in [
            "mv a/feat/.git .git; ln -s ../../.git a/feat/.git",
            "mv a/feat/.git .; rmdir a/feat; ln -s .. a/feat",
        ] {
            wire.reset(set_up);
            // An older release, or another sandbox, let this happen.
            wire.on_host(claim);
            fx.sandbox(&[]).probe(&["write", &mine, "x"]).denied();
        }
        wire.reset("repo $OUT/main");
        let add = "git -C $OUT/main worktree add -q $PWD/once";
        wire.run(&["--write", &fx.outside("main")], add).output().exits(0).says("once/.git");
        fx.sandbox(&["--workspace", "once"]).probe(&["write", &mine, "x"]).denied();

        wire.reset(set_up);
        fx.sandbox(&[]).probe(&["write", "a/feat/.git", "x"]).denied();
        fx.sandbox(&["--workspace", "a/feat"]).probe(&["write", &mine, "x"]).allowed();
    });
}

#[test]
fn a_config_that_cannot_be_read_just_now_refuses_the_run() {
    let lease = "import fcntl, signal, sys; signal.signal(signal.SIGIO, signal.SIG_IGN)
file = open('shared'); fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK); print(flush=True); input()";
    crate::with_tools(&["python3"], |fx| {
        if fx.column.name != "namespaces" {
            return;
        }
        fx.write(".git/config", "[include]\npath = ../shared\n");
        fx.write("shared", "[core]\nhooksPath = hooks\n");
        let mut python = fx.command("python3");
        python.args(["-c", lease]);
        let mut holder = sandbox_tests::Running::start(python, None);
        holder.line();
        fx.sandbox(&[]).run(&["true"]).refused("shared cannot be read just now");
        drop(holder);
        fx.sandbox(&[]).run(&["true"]).exits(0);
    });
}
