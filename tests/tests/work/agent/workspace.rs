//! Which directory is the workspace, and what is set aside in it.

use sandbox_tests::on_host;

use super::{agent, output, shell};
use crate::git::with_git;
use crate::with_tools;

const WHERE: &str = "echo $SANDBOX_WORKSPACE $PWD";

#[test]
fn the_workspace_is_the_top_of_the_repository() {
    with_git(|fx| {
        let (top, below) = (fx.workspace(""), fx.mkdir("apps/web"));
        let run =
            |script| shell(agent(fx, &[]).current_dir(&below), script).exits(0).stdout.clone();
        assert_eq!(run(WHERE), format!("{below} {below}\n"));
        on_host(fx, "git init -q; echo s3cret > .env");
        assert_eq!(run(WHERE), format!("{top} {below}\n"));
        assert_eq!(run("touch a ../../b; git add a ../../b; git commit -qm 1; cat ../../.env"), "");
        assert_eq!(on_host(fx, "git ls-files"), "apps/web/a\nb");
    });
}

#[test]
fn the_workspace_never_grows_to_the_home_or_to_what_a_command_chose() {
    with_git(|fx| {
        let workspace_at = |directory: &str| {
            let outcome = shell(agent(fx, &[]).current_dir(directory), "echo $SANDBOX_WORKSPACE");
            outcome.exits(0).stdout.trim_end().to_owned()
        };
        let notes = fx.mkdir(fx.home("notes"));
        on_host(fx, "git init -q ~");
        assert_eq!(workspace_at(&notes), notes);

        // Git itself would now take the outer repository.
        let inner = fx.mkdir("inner");
        on_host(fx, "git init -q; git init -q inner");
        shell(agent(fx, &[]).current_dir(&inner), "rm -r .git/HEAD .git/refs; mv .git gone");
        assert_eq!(workspace_at(&inner), inner);

        let project = fx.mkdir(fx.outside("all/project"));
        output(fx, &["--write", &fx.outside("all")], "mkdir ../outside/all/.git");
        assert_eq!(workspace_at(&project), project);
    });
}

#[test]
fn a_new_file_that_an_editor_or_a_shell_runs_is_set_aside() {
    with_tools(&[], |fx| {
        let create =
            "echo x > .envrc; mkdir .vscode; echo x > .vscode/tasks.json; echo x > .mcp.json";
        let outcome = shell(agent(fx, &[]), create);
        for name in [".envrc", ".vscode", ".mcp.json"] {
            outcome.exits(0).says(&format!("set aside as {name}.set-aside-"));
            assert!(!fx.exists(name));
        }
        assert_eq!(on_host(fx, "cat .envrc.set-aside-* .vscode.set-aside-*/tasks.json"), "x\nx");

        fx.sandbox(&[]).run(&["sh", "-ec", create]).exits(0).says(".envrc appeared");
        assert!(fx.exists(".envrc"));
    });
}

#[test]
fn a_tracked_name_that_is_set_aside_is_never_deleted_by_a_commit_in_silence() {
    with_git(|fx| {
        let branch = "git init -qb main; git commit -qm 1 --allow-empty; git switch -qc editor
            mkdir .vscode; touch .vscode/tasks.json; git add .; git commit -qm 2; git switch -q main";
        on_host(fx, branch);
        shell(agent(fx, &[]), "git switch -q editor").exits(0).says("but git tracks it");
        let commit = |script| shell(agent(fx, &[]), script);
        assert_eq!(commit("touch a; git add a; git commit -qm 3").exits(0).stderr, "");
        commit("git commit -qam 4").exits(0).says("has lost .vscode/tasks.json");

        on_host(fx, "git reset -q HEAD~; mv .vscode.set-aside-* .vscode; git switch -q main");
        let outcome = shell(agent(fx, &["--write", ".vscode"]), "git switch -q editor");
        assert_eq!(outcome.exits(0).stderr, "");
        assert!(fx.exists(".vscode/tasks.json"));
    });
}
