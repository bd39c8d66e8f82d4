//! Git works inside, and nothing done inside decides what the host's git runs.

use sandbox_tests::{Fixture, on_host};

use crate::{inside, with_tools};

const EVERYDAY: &str = "echo 1 > a; git add .; git commit -qm first; git switch -qc topic
    echo 2 > a; git stash -q; git stash pop -q; git commit -qam second; git gc -q
    git status --porcelain; git log -1 --format=%an:%s; git ls-files";

/// The identity is a symlink into a directory of dotfiles, as it often is.
pub fn with_git(mut test: impl FnMut(&Fixture)) {
    with_tools(&["git"], |fx| {
        let identity =
            "[user]\nname = Tester\nemail = t@example.com\n[protocol \"file\"]\nallow = always\n";
        fx.write(fx.home("dotfiles/gitconfig"), identity);
        fx.symlink("dotfiles/gitconfig", fx.home(".gitconfig"));
        test(fx);
    });
}

#[test]
fn everyday_commands_work_and_see_no_placeholder() {
    with_git(|fx| {
        on_host(fx, "git init -q");
        assert_eq!(inside(fx, &["--deny", "absent"], EVERYDAY), "Tester:second\na");
        assert_eq!(on_host(fx, "git log --format=%s; ls -A"), "second\nfirst\n.git\na");
    });
}

#[test]
fn a_repository_can_be_made_inside_and_its_new_hooks_are_reported() {
    with_git(|fx| {
        let run = fx.sandbox(&[]).run(&["sh", "-ec", &format!("git init -q; {EVERYDAY}")]);
        assert_eq!(run.exits(0).stderr, "");
        assert!(run.report["warnings"].to_string().contains(".git/hooks appeared"), "{run:?}");
    });
}

#[test]
fn a_linked_worktree_works_and_its_repository_stays_protected() {
    with_git(|fx| {
        let main = fx.mkdir(fx.outside("main"));
        let add = format!("git worktree add -q {}", fx.workspace(""));
        on_host(fx, &format!("cd {main}; git init -q; git commit -qm 0 --allow-empty; {add}"));
        let private = fx.write(fx.outside("main/private"), "hidden");
        assert_eq!(inside(fx, &[], EVERYDAY), "Tester:second\na");

        fx.sandbox(&[]).probe(&["read", &private]).denied();
        let git = format!("{main}/.git");
        let commondir = format!("{git}/worktrees/workspace/commondir");
        for path in [&format!("{git}/hooks/pre-commit"), &commondir, ".git"] {
            let before = fx.read(path);
            fx.sandbox(&[]).probe(&["write", path, "x"]).denied();
            assert_eq!(fx.read(path), before);
        }
        inside(fx, &[], "git config user.name Inside; git config core.fsmonitor x");
        assert_eq!(on_host(fx, "git config user.name; ! git config core.fsmonitor"), "Inside");
        fx.sandbox(&[]).probe(&["write", &format!("{git}/description"), "x"]).allowed();
    });
}

#[test]
fn no_git_is_run_on_the_host_to_find_the_repository() {
    with_git(|fx| {
        let (main, ran) = (fx.mkdir(fx.outside("main")), fx.outside("ran"));
        let add = format!("git worktree add -q {}", fx.workspace(""));
        on_host(fx, &format!("cd {main}; git init -q; git commit -qm 0 --allow-empty; {add}"));
        let head = ["read", &format!("{main}/.git/HEAD")];
        let bin = fx.mkdir(fx.outside("bin"));
        on_host(fx, &format!("printf '#!/bin/sh\n: > {ran}' > {bin}/git; chmod +x {bin}/git"));
        let path = format!("{bin}:/usr/local/bin:/usr/bin:/bin");
        fx.sandbox(&[]).env("PATH", &path).env("GIT_TRACE", &ran).probe(&head).allowed();
        assert!(!fx.exists(&ran));
        on_host(fx, &format!("PATH={path} git"));
        assert!(fx.exists(&ran));
    });
}

#[test]
fn a_gitdir_file_that_does_not_point_back_grants_nothing() {
    with_git(|fx| {
        let other = fx.mkdir(fx.outside("other"));
        on_host(
            fx,
            &format!(
                "cd {other}; git init -q; git commit -qm 0 --allow-empty; git worktree add -q ../tree"
            ),
        );
        let head = format!("{other}/.git/HEAD");
        for target in [".git", ".git/worktrees/tree"] {
            fx.write(".git", format!("gitdir: {other}/{target}\n"));
            fx.sandbox(&[]).probe(&["read", &head]).denied();
        }
        fx.sandbox(&["--workspace", &fx.outside("tree")]).probe(&["read", &head]).allowed();
    });
}

#[test]
fn redirections_made_inside_are_quarantined() {
    let module = "mkdir -p .git/modules/a/b/hooks; touch .git/modules/a/b/HEAD";
    let cases = [
        (".git/commondir", "echo ../evil > .git/commondir; chmod 555 .git".to_owned()),
        (
            ".git/config.worktree",
            "printf '[core]\\nfsmonitor = x\\n' > .git/config.worktree".into(),
        ),
        (
            ".git/worktrees/w/commondir",
            "mkdir -p .git/worktrees/w; echo /x > .git/worktrees/w/commondir".into(),
        ),
        (".git/modules/a/b/hooks", format!("{module}; touch .git/modules/a/b/hooks/post-checkout")),
        (
            ".git/modules/a/b/config",
            format!("{module}; printf '[include]\\npath = x\\n' > .git/modules/a/b/config"),
        ),
        (".git/modules", "rm -rf .git/modules; ln -s ../evil .git/modules".into()),
    ];
    with_git(|fx| {
        on_host(fx, "git init -q");
        for (path, script) in &cases {
            on_host(fx, "rm -rf .git/modules .git/worktrees");
            let run = fx.sandbox(&[]).run(&["sh", "-ec", script]);
            run.exits(0).says(path).says("set aside as");
            assert!(!fx.exists(path), "{path}");
        }
    });
}

#[test]
fn worktrees_and_submodules_in_the_standard_layout_stay() {
    with_git(|fx| {
        let library = fx.mkdir(fx.outside("library"));
        on_host(
            fx,
            &format!("git init -q; cd {library}; git init -q; git commit -qm 0 --allow-empty"),
        );
        on_host(
            fx,
            &format!(
                "git submodule -q add {library} lib; git commit -qm lib; rm -rf lib .git/modules"
            ),
        );
        let script = "git submodule -q update; git worktree add -q tree";
        assert_eq!(
            fx.sandbox(&["--read", &library]).run(&["sh", "-ec", script]).exits(0).stderr,
            ""
        );
        on_host(fx, "git -C lib status; git -C tree status");

        // Now that the submodule exists, it is protected like the repository itself.
        fx.sandbox(&[]).probe(&["write", ".git/modules/lib/hooks/pre-commit", "x"]).denied();
        fx.sandbox(&["--workspace", "lib"])
            .probe(&["write", &fx.workspace("lib/.git"), "x"])
            .denied();
        let pointer = fx.read("lib/.git");
        let redirect = ["sh", "-c", "echo gitdir: ../elsewhere > lib/.git"];
        fx.sandbox(&[]).run(&redirect).exits(0).says("set aside");
        assert_eq!(fx.read("lib/.git"), pointer);
        let commit = "git commit -qm 1 --allow-empty; git log -1 --format=%s";
        assert_eq!(inside(fx, &[], &format!("cd lib; {commit}")), "1");
        assert_eq!(inside(fx, &["--workspace", "lib"], commit), "1");
    });
}
