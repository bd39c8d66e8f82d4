//! Checkpoints and stages in a session that goes on.

use sandbox_kit::changes::Restore;
use sandbox_kit::{Changes, Command, ErrorKind, Session};
use sandbox_tests::{Column, each_confining, each_user};

use crate::{changes, runner};

#[test]
fn each_command_has_its_checkpoint_and_is_undone_without_a_restart() {
    each_confining(|fx| {
        fx.write("a", "0\n");
        let session = fx.session(&["--checkpoint"]);
        session.sh("echo kept > /tmp/note; echo 1 > a").exits(0);
        fx.write("mine", "");
        assert_eq!(session.sh("echo 2 > a; touch b").exits(0).report["checkpoint"], "2");
        session.action("read", &["a"]).output().exits(0);
        session.exec(&[]).run(&["no-such-program"]).exits(127);
        assert_eq!(changes(fx, &[]), ["modified a", "added b"]);
        session.action("write", &["a"]).stdin("3\n").output().exits(0);
        (0..2).for_each(|_| _ = runner(fx, "undo").exits(0));
        assert_eq!(session.sh("cat /tmp/note a; ls").exits(0).stdout, "kept\n1\na\nmine\n");
    });
}

#[test]
fn a_session_is_rolled_back_to_a_checkpoint_that_was_asked_for() {
    each_user(|fx| {
        let session = fx.session(&[]);
        session.shell("A=kept; echo 0 > a").exits(0);
        let id = session.action("checkpoint", &[]).output().exits(0).stdout.trim().to_owned();
        session.shell("echo 1 > a; mkdir b").exits(0);
        assert_eq!(changes(fx, &["--since", &id]), ["modified a", "added b"]);
        fx.runner(&["undo", "--to", &id]).output().exits(0);
        assert_eq!(session.shell("echo $A *; cat a").exits(0).stdout, "kept a\n0\n");
    });
}

#[test]
fn a_session_on_a_stage_is_forked_while_it_runs() {
    each_confining(|fx| {
        fx.write("dir/a", "0\n");
        let first = fx.session(&["--stage", "one", "--deny", "**/*.key"]);
        assert_eq!(
            first.sh("mv dir moved; echo 1 > moved/a").exits(0).report["changed"]["added"],
            1
        );
        first.action("checkpoint", &[]).output().exits(125).says("fork the stage");
        runner(fx, "stage fork one two").exits(0);
        let second = fx.session(&["--stage", "two"]);
        assert_eq!(second.sh("cat moved/a; echo 2 > moved/a").exits(0).stdout, "1\n");
        first.sh("touch own.key").exits(0);
        assert_eq!(first.sh("cat moved/a; ! cat own.key").exits(0).stdout, "1\n");

        runner(fx, "stage apply two").exits(125).says("is using");
        second.action("stop", &[]).output().exits(0);
        runner(fx, "stage apply two").exits(0);
        assert_eq!((fx.read("moved/a").unwrap(), fx.exists("dir")), ("2\n".into(), false));
    });
}

#[test]
fn the_library_checkpoints_stages_and_undoes() {
    Column::AUTO.current_user_only().each_user(|fx| {
        let configure =
            |it: &mut Command| _ = it.workspace(fx.workspace("")).parent_env(fx.env.clone());
        let session = Session::with(|it| {
            configure(it);
            it
        });
        let (session, all) = (session.unwrap(), Restore::default());
        let id = session.checkpoint().unwrap();
        session.write("a", "1").unwrap();
        let changes = session.changes().unwrap();
        assert_eq!(changes.diff(Some(&id)).unwrap().changed().added, 1);
        changes.undo(Some(&id), &all).unwrap();
        assert!(session.read("a").is_err());

        let mut command = Command::new("sh");
        configure(command.args(["-c", "echo 1 >> b"]).stage("s"));
        // The stage is free again as soon as a report is there.
        (0..20).for_each(|_| assert!(command.output().unwrap().report.success()));
        let changes = Changes::open(fx.workspace("")).unwrap();
        fx.write("b", "mine");
        assert_eq!(changes.apply("s", &all).unwrap_err().kind(), ErrorKind::Conflict);
        std::fs::remove_file(fx.workspace("b")).unwrap();
        changes.apply("s", &all).unwrap();
        assert_eq!(fx.read("b").unwrap().len(), 40);
    });
}

#[test]
fn a_session_with_no_fork_server_has_checkpoints_and_refuses_a_stage() {
    sandbox_tests::each_user(|fx| {
        let start = |flag| {
            let start = fx.runner(&["session", "start", "--name=box", "--idle-timeout=1m", flag]);
            start.env("SANDBOX_NO_FORK_SERVER", "1").output()
        };
        start("--stage=s").exits(125).says("cannot be on a stage");
        start("--checkpoint").exits(0);
        let ran = ["session checkpoint box", "session exec box -- touch a", "session stop box"]
            .map(|words| runner(fx, words));
        assert_eq!(ran.each_ref().map(|it| it.status), [0; 3], "{ran:?}");
        assert_eq!(crate::changes(fx, &[]), ["added a"]);
        runner(fx, &format!("undo --to {}", ran[0].stdout.trim())).exits(0);
        assert!(!fx.exists("a"));
    });
}
