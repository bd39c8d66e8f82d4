//! The `[changes]` table, its flags, and the operator's say in it.

use sandbox_tests::{each_user, sh};

use crate::{changes, is_stored, runner};

#[test]
fn what_cannot_work_is_refused_before_the_command_starts() {
    each_user(|fx| {
        let staged = fx.write(fx.outside("staged.toml"), "[changes]\nstage = \"s\"");
        for (flags, why) in [
            (&["--checkpoint", "--stage", "s"][..], "both a checkpoint and a stage"),
            (&["--checkpoint", "--policy", &staged], "both a checkpoint and a stage"),
            (&["--stage", "../up"], "is not a stage's name"),
            (&["--stage", ""], "is not a stage's name"),
            (&["--checkpoint", "--max-checkpoint-size", "lots"], "500M or 2G"),
            (&["--checkpoint", "--no-workspace"], "need a workspace"),
            (&["--stage", "s", "--preset", "scratch"], "need a workspace"),
            (&["--stage", "s", "--workspace", &fx.path("")], "XDG_STATE_HOME"),
        ] {
            sh(fx, flags, "echo ran").refused(why);
        }
        for words in ["diff", "undo", "diff --stage s", "stage apply s", "stage discard s"] {
            runner(fx, words).exits(125).says("has no");
        }
        fx.subcommand("check", &["--policy", &staged]).output().exits(0);
        assert_eq!(
            runner(fx, "stage list --json").exits(0).json()["stages"],
            serde_json::json!([])
        );
    });
}

#[test]
fn a_caller_cannot_get_round_the_operators_checkpoint_or_stage() {
    each_user(|fx| {
        let off =
            fx.write(fx.outside("off.toml"), "[changes]\ncheckpoint = false\nexclude = [\"a\"]");
        let under = |table: &str, flags: &[&str]| {
            let operator = fx.write(fx.outside("operator.toml"), format!("[changes]\n{table}"));
            fx.sandbox(flags).env("SANDBOX_POLICY", operator).run(&["sh", "-c", "echo 1 >> a"])
        };
        under("checkpoint = true", &["--policy", &off])
            .exits(0)
            .says("keeps changes.checkpoint at true");
        assert_eq!(changes(fx, &[]), ["added a"]);
        under("checkpoint = true", &["--preset", "scratch"]).exits(0);
        under("max_size = 1", &["--checkpoint", "--max-checkpoint-size", "1G"])
            .refused("at most 1B");

        assert_eq!(under("stage = \"s\"", &["--checkpoint"]).exits(0).report["stage"], "s");
        under("stage = \"s\"", &["--preset", "unconfined"]).exits(0);
        under("stage = \"s\"", &["--backend", "host", "--waive", "stage"])
            .refused("stage is missing");
        assert_eq!(fx.read("a").unwrap(), "1\n");
    });
}

#[test]
fn diff_and_undo_obey_what_the_operator_denies_now() {
    each_user(|fx| {
        ["hidden", "fixed", "open"].iter().for_each(|it| drop(fx.write(it, "0")));
        sh(fx, &["--checkpoint"], "echo 1 | tee hidden fixed open").exits(0);
        let operator = fx.write(
            fx.outside("operator.toml"),
            "[filesystem]\ndeny = [\"hidden\"]\ndeny_write = [\"fixed\"]",
        );
        let run = |words: &[&str]| fx.runner(words).env("SANDBOX_POLICY", &operator).output();
        let patch = run(&["diff"]).exits(0).stdout.clone();
        assert!(patch.contains("b/fixed") && !patch.contains("hidden"));
        run(&["undo"]).exits(0).says("left fixed alone");
        assert_eq!(["hidden", "fixed", "open"].map(|it| fx.read(it).unwrap()), ["1\n", "1\n", "0"]);
    });
}

#[test]
fn a_masked_dotenv_file_is_in_no_checkpoint_stage_or_diff() {
    crate::each_kind(|fx| {
        fx.write(".env", "hunter2");
        sh(fx, &["--preset", "agent", "--checkpoint"], "echo own > .env.test").exits(0);
        assert_eq!(sh(fx, &["--preset", "agent", "--stage", "s"], "cat .env").exits(0).stdout, "");
        fx.write("sub/.env", "hunter3");
        assert_eq!(changes(fx, &["--since", "1"]), ["added .env.test"]);
        runner(fx, "undo --to 1 --force").exits(0);
        assert!(fx.exists("sub/.env") && !fx.exists(".env.test") && !is_stored(fx, "hunter"));
    });
}

#[test]
fn a_dotenv_file_that_the_user_saves_later_is_neither_shown_nor_stored() {
    crate::each_kind(|fx| {
        sh(fx, &["--preset", "agent", "--stage", "s"], "echo own > .env").exits(0);
        sh(fx, &["--preset", "agent", "--checkpoint"], "echo own > .env.test").exits(0);
        fx.write(".env", "hunter2");
        assert!(!runner(fx, "diff --stage s").exits(0).stdout.contains("hunter"));
        runner(fx, "undo").exits(0);
        assert!(fx.exists(".env") && !fx.exists(".env.test") && !is_stored(fx, "hunter"));
    });
}
