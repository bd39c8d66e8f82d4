//! `--stage`, and the `stage` commands.

use sandbox_tests::{
    Column, Fixture, User, each_confining, each_native, each_user, on_host, sh, tool,
    with_second_user,
};

use crate::{assert_tree, changes, each_kind, is_stored, runner, tree};

fn stage_directory(fx: &Fixture) -> String {
    runner(fx, "state --json").json()["workspaces"][0]["stages"][0]["path"].as_str().unwrap().into()
}

#[test]
fn a_stage_takes_the_writes_and_lasts_over_runs() {
    each_confining(|fx| {
        ["a", "dir/b", "gone"].iter().for_each(|it| drop(fx.write(it, "0\n")));
        fx.symlink(&fx.workspace("a"), "absolute");
        let before = tree(fx);
        let script = r#"echo 1 > "$SANDBOX_WORKSPACE/a"; rm gone; mkdir new; cd new; echo 1 > ../../workspace/dir/b; pwd -P"#;
        let run = sh(fx, &["--stage", "s"], script);
        assert_eq!(run.exits(0).stdout.trim(), fx.workspace("new"));
        assert_eq!(
            (&run.report["stage"], &run.report["guarantees"]["stage"]),
            (&"s".into(), &"enforced".into())
        );
        let script = "printf '#!/bin/sh\\ncat ../absolute ../dir/b' > tool; chmod +x tool; test ! -e ../gone; ./tool";
        assert_eq!(sh(fx, &["--stage", "s", "--cwd", "new"], script).exits(0).stdout, "1\n1\n");
        assert_tree(fx, &before, "staged runs");

        let is_copy = !["namespaces", "bubblewrap"].contains(&fx.column.backend);
        assert_eq!(runner(fx, "stage list --json").json()["stages"][0]["is_copy"], is_copy);
        assert_eq!(
            changes(fx, &["--stage", "s"]),
            ["modified a", "modified dir/b", "deleted gone", "added new/tool"]
        );
        runner(fx, "stage apply s").exits(0).says("new/tool is newly executable");
        assert_eq!((fx.read("a").unwrap(), fx.exists("gone")), ("1\n".into(), false));
        runner(fx, "stage apply s").exits(125).says("no stage \"s\"");
    });
}

#[test]
fn the_policy_holds_in_a_stage_also_for_what_only_the_stage_has() {
    each_confining(|fx| {
        [("secret", "hunter2"), ("masked", "hunter3"), ("fixed/a", "0")]
            .iter()
            .for_each(|(path, text)| drop(fx.write(path, text)));
        let with = |more: &[&str]| fx.sandbox(&[&["--stage", "s"], more].concat());
        let strict = || with(&["--deny", "secret", "--mask", "masked", "--deny-write", "fixed/a"]);
        strict()
            .probe(&[
                "read", "secret", "+", "write", "fixed/a", "1", "+", "rename", "fixed", "moved",
            ])
            .denied();
        assert_eq!(
            strict().run(&["sh", "-ec", "cat masked; printf made > own.key"]).exits(0).stdout,
            ""
        );
        assert!(!is_stored(fx, "hunter"));
        assert_eq!(changes(fx, &["--stage", "s"]), ["added own.key"]);

        for rule in ["own.key", "**/*.key"] {
            with(&["--deny", rule]).probe(&["read", "own.key"]).denied();
        }
        assert_eq!(with(&[]).probe(&["read", "own.key"]).allowed(), "made");
        assert_eq!(with(&[]).probe(&["read", "secret"]).allowed(), "hunter2");
        with(&[]).probe(&["rename", "fixed", "moved"]).allowed();
    });
}

#[test]
fn a_wider_grant_or_a_mount_does_not_lead_past_the_stage() {
    each_native(|fx| {
        fx.write("sub/a", "0");
        let (before, file) = (tree(fx), fx.workspace("sub/a"));
        for grant in [&fx.path(""), "/"] {
            let outside = fx.outside("written");
            fx.sandbox(&["--stage", "s", "--write", grant])
                .probe(&["write", &file, grant, "+", "write", &outside, "1"])
                .allowed();
            assert_eq!(fx.sandbox(&["--stage", "s"]).probe(&["read", &file]).allowed(), grant);
        }
        if fx.column.backend != "landlock" {
            sh(fx, &["--stage", "s", "--mount", "sub:/data:rw"], "echo 1 > /data/b").exits(0);
            assert_eq!(changes(fx, &["--stage", "s"]), ["modified sub/a", "added sub/b"]);
        }
        assert_tree(fx, &before, "staged runs");
    });
}

#[test]
fn a_change_on_the_host_since_the_stage_was_made_conflicts() {
    each_kind(|fx| {
        ["edited", "removed", "touched", "early", "dir/a", "other"]
            .iter()
            .for_each(|it| drop(fx.write(it, "0")));
        sh(
            fx,
            &["--stage", "s"],
            "echo 1 | tee edited removed touched both; rm -r dir; sleep 0.02",
        )
        .exits(0);
        on_host(fx, "echo 2 | tee edited early both dir/new other; rm removed; touch touched");
        sh(fx, &["--stage", "s"], "echo 1 > early").exits(0);
        let before = tree(fx);
        runner(fx, "stage apply s")
            .exits(1)
            .says("both, dir/new, early, edited, removed changed outside");
        runner(fx, "diff --stage s").exits(0).says("conflict: edited");
        assert_tree(fx, &before, "a refused apply");
        runner(fx, "stage apply s touched").exits(0);
        runner(fx, "stage apply s --force").exits(0);
        assert_eq!(
            ["edited", "removed", "other"].map(|it| fx.read(it).unwrap()),
            ["1\n", "1\n", "2\n"]
        );
        (0..2).for_each(|_| _ = runner(fx, "undo").exits(0));
        assert_tree(fx, &before, "undo");
    });
}

#[test]
fn a_second_run_on_a_stage_is_refused_and_one_on_its_fork_is_not() {
    each_kind(|fx| {
        let mut first =
            fx.sandbox(&["--stage", "s"]).args(["--", "sh", "-c", "echo 1 > a; echo; cat"]).start();
        first.line();
        sh(fx, &["--stage", "s"], "true").refused("a run is using the stage");
        ["stage apply s", "stage discard s"]
            .iter()
            .for_each(|it| _ = runner(fx, it).exits(125).says("is using"));
        runner(fx, "stage fork s t").exits(0);
        runner(fx, "stage fork s t").exits(125).says("already");
        assert_eq!(sh(fx, &["--stage", "t"], "cat a; echo 2 > a").exits(0).stdout, "1\n");
        first.signal(libc::SIGKILL);
        first.wait();
        assert_eq!(sh(fx, &["--stage", "s"], "cat a").exits(0).stdout, "1\n");
    });
}

#[test]
fn an_overlay_becomes_a_copy_for_a_backend_without_mounts_and_stays_one() {
    Column::new("namespaces", "namespaces").each_user(|fx| {
        ["a", "gone", "dir/old", "kept/a"].iter().for_each(|it| drop(fx.write(it, "0")));
        sh(fx, &["--stage", "s"], "echo 1 > a; rm -r gone dir; mkdir dir; touch dir/new kept/b")
            .exits(0);
        let staged = changes(fx, &["--stage", "s"]);
        for backend in ["landlock", "namespaces", "bubblewrap"] {
            let listed =
                sh(fx, &["--stage", "s", "--backend", backend], "cat a; find . -type f | sort");
            assert_eq!(listed.exits(0).stdout, "1\n./a\n./dir/new\n./kept/a\n./kept/b\n");
            assert_eq!(changes(fx, &["--stage", "s"]), staged);
        }
    });
}

#[test]
fn auto_makes_a_copy_where_only_landlock_can_keep_the_policy() {
    each_user(|fx| {
        // No mount can protect a path that does not exist.
        let operator =
            fx.write(fx.outside("operator.toml"), "[filesystem]\ndeny_write = [\"absent\"]");
        let run =
            fx.sandbox(&["--stage", "s"]).env("SANDBOX_POLICY", operator).run(&["touch", "a"]);
        assert_eq!((&run.exits(0).report["backend"], fx.exists("a")), (&"landlock".into(), false));
    });
}

#[test]
fn a_backend_without_stages_refuses_with_the_cure() {
    Column::HOST.each_user(|fx| {
        sh(fx, &["--stage", "s", "--waive", "stage"], "touch a").refused("use --checkpoint");
        assert!(!fx.exists("a"));
    });
    each_user(|fx| {
        fx.sandbox(&["--stage", "s"]).run(&["no-such-program"]).exits(127);
        assert_eq!(runner(fx, "stage list").exits(0).stdout, "");
    });
}

#[test]
fn apply_writes_only_what_the_runs_could_have_and_the_operator_allows() {
    each_kind(|fx| {
        ["fixed", "later", "open"].iter().for_each(|it| drop(fx.write(it, "0")));
        sh(
            fx,
            &["--stage", "s", "--deny-write", "fixed"],
            "echo 1 | tee later open tool; chmod 6755 tool",
        )
        .exits(0);
        let files = format!(
            "{}/{}",
            stage_directory(fx),
            if fx.column.backend == "landlock" { "copy" } else { "upper" }
        );
        fx.write(format!("{files}/fixed"), "planted");
        let operator =
            fx.write(fx.outside("operator.toml"), "[filesystem]\ndeny_write = [\"later\"]");
        let applied = fx.runner(&["stage", "apply", "s"]).env("SANDBOX_POLICY", operator).output();
        applied.exits(0).says("left fixed, later alone");
        assert_eq!(["fixed", "later", "open"].map(|it| fx.read(it).unwrap()), ["0", "0", "1\n"]);
        assert_eq!(on_host(fx, "stat -c %a tool"), "755");
    });
}

#[test]
fn root_stages_in_another_users_workspace_as_that_user() {
    if !with_second_user() {
        return;
    }
    Column::new("namespaces", "namespaces").current_user_only().each_user(|fx| {
        let owner = format!("{0}:{0}", User::Ordinary.uid());
        on_host(fx, &format!("mkdir dir; touch dir/a; chown -R {owner} .; chmod 755 .."));
        sh(fx, &["--stage", "t", "--backend", "landlock"], "true").refused("run as that user");
        sh(fx, &["--stage", "s"], "mv dir moved; ln -s a moved/b; mkdir new").exits(0);
        runner(fx, "stage apply s").exits(0);
        assert_eq!(on_host(fx, "stat -c %u:%g . new moved moved/* | uniq"), owner);
    });
}

#[test]
fn directories_are_renamed_and_npm_installs() {
    const RENAME: &str = "import os; os.rename('package', 'own'); os.rename('own/lib', 'lib'); os.rename('lib', 'own/lib')";
    if ["python3", "npm"].iter().any(|it| tool(it).is_none()) {
        return;
    }
    each_kind(|fx| {
        fx.write("package.json", "{}");
        fx.write("node_modules/stale/index.js", "");
        fx.write(
            "package/package.json",
            r#"{"name": "own", "version": "1.0.0", "main": "lib/a.js"}"#,
        );
        fx.write("package/lib/a.js", "module.exports = 'installed';");
        let script = format!(
            "python3 -c \"{RENAME}\"; tar czf own.tgz own; npm install --silent --offline --no-audit ./own.tgz"
        );
        sh(fx, &["--stage", "s"], &script).exits(0);
        assert!(!fx.exists("node_modules/own"));
        runner(fx, "stage apply s").exits(0);
        assert_eq!(on_host(fx, "node -p \"require('own')\""), "installed");
        assert!(!fx.exists("package") && !fx.exists("node_modules/stale"));
    });
}

#[test]
fn the_audit_names_the_workspaces_paths() {
    each_kind(|fx| {
        fx.write("secret", "");
        let run = sh(
            fx,
            &["--stage", "s", "--audit", "--deny", "secret"],
            "echo 1 > new; cat new; ! cat secret",
        );
        let denials = run.exits(0).report["denials"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["routine"] != true);
        assert_eq!(
            denials.map(|it| &it["target"]).collect::<Vec<_>>(),
            [&fx.workspace("secret")],
            "{run:?}"
        );
    });
}
