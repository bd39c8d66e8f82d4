//! Where the sandbox is the cause of a failure, one line says so.

use sandbox_tests::{Fixture, Invocation, Outcome, User};

use crate::{on_host, with_tools};

const REPOSITORY: &str =
    "git config --global user.name A; git config --global user.email a@example.test
    git init -q -b main";

fn run(fx: &Fixture, flags: &[&str], script: &str) -> Outcome {
    fx.sandbox(flags).run(&["sh", "-c", script])
}

#[track_caller]
fn has_no_hint(outcome: &Outcome) {
    assert!(!outcome.stderr.contains("sandbox-runner:"), "{outcome:?}");
}

#[test]
fn a_protected_file_that_a_checkout_leaves_behind_is_named() {
    with_tools(&["git"], |fx| {
        let branches = "mkdir .vscode; echo 1 | tee .vscode/a.json app; git add .; git commit -qm 1
            branch() { git switch -qc $1 main; eval \"$2\"; git add .; git commit -qm $1; }
            branch changes 'echo 2 > .vscode/a.json'; branch adds 'echo 2 > .vscode/b.json'
            branch removes 'rm .vscode/a.json'; branch other 'echo 2 > app'; git switch -q main";
        on_host(fx, &format!("{REPOSITORY}; {branches}"));
        let flag = format!("--write {}", fx.workspace(".vscode"));
        for (branch, file) in [("changes", "a"), ("adds", "b"), ("removes", "a")] {
            let outcome = run(fx, &[], &format!("git switch {branch}; true"));
            outcome.says(&format!("the protected .vscode/{file}.json;")).says(&flag);
            on_host(fx, "git switch -qf main");
        }
        has_no_hint(run(fx, &[], "git switch other").exits(0));
        has_no_hint(run(fx, &["--write", ".vscode"], "git switch changes").exits(0));
        // Staging and unstaging the user's own edit leave nothing undone.
        fx.write(".vscode/a.json", "3");
        on_host(fx, "touch -d 2001-01-01 .vscode/a.json");
        has_no_hint(run(fx, &[], "git add .").exits(0));
    });
}

#[test]
fn a_repository_above_the_workspace_is_named() {
    with_tools(&["git"], |fx| {
        let below = fx.mkdir("apps/web");
        let status = |flags| fx.sandbox(flags).current_dir(&below).run(&["git", "status"]);
        has_no_hint(status(&[]).exits(128));
        on_host(fx, REPOSITORY);
        let top = fx.workspace("");
        status(&[]).exits(128).says(&format!("--workspace {top} would include it"));
        has_no_hint(fx.sandbox(&[]).current_dir(&below).run(&["false"]).exits(1));
        let flags = ["--workspace", &top];
        has_no_hint(status(&flags).exits(0));
    });
}

#[test]
fn what_the_system_call_filter_ends_is_explained() {
    with_tools(&["unshare"], |fx| {
        run(fx, &[], "ulimit -c 0; kill -s SYS $$").exits(159).says("32-bit");
        run(fx, &[], "ulimit -c 0; sh -c 'kill -s SYS $$'; exit $?").exits(159).says("32-bit");
        run(fx, &[], "unshare -U true").exits(1).says("cannot create user namespaces");
        has_no_hint(run(fx, &[], "unshare true").exits(0));
    });
}

#[test]
fn signing_works_with_the_flags_that_its_hint_names() {
    with_tools(&["git", "ssh-agent"], |fx| {
        // ssh's tools need an account, which the ordinary user lacks.
        if fx.user == User::Ordinary {
            return;
        }
        let socket = fx.outside("agent");
        let agent = Invocation::new(fx.command("ssh-agent"), fx.probe_path());
        let _agent = agent.args(["-D", "-a", &socket]).start();
        sandbox_tests::eventually("the agent listens", || fx.exists(&socket));
        let key = format!(
            "mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id; SSH_AUTH_SOCK={socket} ssh-add ~/.ssh/id
            git config gpg.format ssh; git config commit.gpgsign true
            git config user.signingkey \"key::$(cat ~/.ssh/id.pub)\""
        );
        on_host(fx, &format!("{REPOSITORY}; {key}"));
        let commit = |flags: &[&str]| {
            let sandbox = fx.sandbox(flags).env("SSH_AUTH_SOCK", &socket);
            sandbox.run(&["git", "commit", "--allow-empty", "-m", "1"])
        };
        commit(&[]).exits(128).says(r#"--allow-socket "$SSH_AUTH_SOCK" --env SSH_AUTH_SOCK"#);
        has_no_hint(commit(&["--allow-socket", &socket, "--env", "SSH_AUTH_SOCK"]).exits(0));
        assert!(on_host(fx, "git cat-file -p HEAD").contains("SSH SIGNATURE"));
    });
}
