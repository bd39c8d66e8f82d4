//! Where the sandbox is the cause of a failure, one line says so.

use sandbox_tests::{Fixture, Outcome, User, on_host};

use crate::with_tools;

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
        let _agent = fx.unconfined("ssh-agent").args(["-D", "-a", &socket]).start();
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

        // Given the private key's path, ssh-keygen needs the public one beside it.
        on_host(
            fx,
            "git config --unset user.signingkey; git config --global user.signingkey ~/.ssh/id",
        );
        has_no_hint(commit(&["--allow-socket", &socket, "--env", "SSH_AUTH_SOCK"]).exits(0));
        run(fx, &[], "cat ~/.ssh/id").exits(1);
    });
}

#[test]
fn each_way_to_ask_for_a_signature_gets_the_hint() {
    with_tools(&["git"], |fx| {
        let commits = "git config gpg.program false
            for it in a b; do touch $it; git add .; git commit -qm $it; done";
        on_host(fx, &format!("{REPOSITORY}; {commits}"));
        run(fx, &[], "git tag -sm 1 v1").says("add `--no-sign`");
        has_no_hint(run(fx, &[], "git tag v1 absent").exits(128));
        fx.write(fx.home("signing"), "[commit]\ngpgSign = true\n");
        on_host(fx, "git config --global include.path signing");
        for script in ["git commit --allow-empty -m 1", "git rebase -f HEAD~"] {
            run(fx, &[], script).says("add `--no-gpg-sign`");
        }
    });
}

#[test]
fn hidden_known_hosts_are_named_when_ssh_fails() {
    with_tools(&[], |fx| {
        fx.write(fx.home(".ssh/known_hosts"), "");
        let fail = |flags: &[&str]| {
            let sandbox = fx.sandbox(&["--allow-host", "a.test:22"]).args(flags);
            sandbox.env("SSH_AUTH_SOCK", "absent").run(&["sh", "-c", "exit 255", "ssh"])
        };
        fail(&[]).says("--env SSH_AUTH_SOCK --read ~/.ssh/known_hosts`");
        fail(&["--read", "~/.ssh/known_hosts"]).says("--env SSH_AUTH_SOCK`");
    });
}

#[test]
fn a_manager_of_hooks_is_told_the_flag_that_lets_it_install_them() {
    with_tools(&["git"], |fx| {
        fx.write("pre-commit", "echo true > .git/hooks/pre-commit");
        on_host(fx, REPOSITORY);
        run(fx, &[], "sh pre-commit install").says("add `--write .git/hooks`");
        has_no_hint(run(fx, &[], "false install pre-commit").exits(1));
        run(fx, &["--write", ".git/hooks"], "sh pre-commit install").exits(0);
    });
}

#[test]
fn a_local_remote_that_is_not_granted_is_named() {
    with_tools(&["git"], |fx| {
        let remote = fx.outside("up.git");
        let add = format!("git init -q --bare {remote}; git remote add origin {remote}");
        on_host(fx, &format!("{REPOSITORY}; git commit -qm 1 --allow-empty; {add}"));
        run(fx, &[], "git fetch").says(&format!("--read {remote} would"));
        let push = "git push -q origin main";
        run(fx, &["--read", &remote], push).says(&format!("--write {remote} would"));
        has_no_hint(run(fx, &["--write", &remote], push).exits(0));
        has_no_hint(run(fx, &["--write", &remote], "git push origin absent").exits(1));
    });
}

#[test]
fn a_job_under_nohup_is_said_to_end_with_the_run() {
    with_tools(&["nohup"], |fx| {
        run(fx, &[], "nohup sleep 9 > log 2>&1 &").exits(0).says("ends with the run");
        has_no_hint(run(fx, &[], "nohup true > log 2>&1 && true").exits(0));
    });
}
