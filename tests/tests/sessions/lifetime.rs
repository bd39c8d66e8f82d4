//! How a named session starts and ends, and who can control it.

use sandbox_tests::{
    Fixture, Running, Session, each_confining, each_native, each_user, eventually,
};

use crate::{HAS_FORK_SERVER, each_backend, hold_lock};

fn sockets(fx: &Fixture) -> String {
    fx.home(".local/state/sandbox-runner/v1/sessions")
}

/// Starts a command that waits, beside a background process. Each holds the lock of its name.
fn occupy(fx: &Fixture, session: &Session<'_>) -> Running {
    if HAS_FORK_SERVER {
        session.sh(&format!("setsid {} &", hold_lock(fx, "background"))).exits(0);
    } else {
        session.detach(&hold_lock(fx, "background"));
    }
    let waiting = session
        .exec(&["--timeout", "3m"])
        .args(["--", "sh", "-c", &hold_lock(fx, "waiting")])
        .start();
    eventually("both run", || fx.is_locked("background") && fx.is_locked("waiting"));
    waiting
}

fn await_nothing_left(fx: &Fixture) {
    eventually("no process is left", || !fx.is_locked("background") && !fx.is_locked("waiting"));
    await_no_session(fx);
}

fn await_no_session(fx: &Fixture) {
    eventually("no session is left", || fx.sessions().is_empty());
    assert_eq!(std::fs::read_dir(sockets(fx)).expect("the directory").count(), 0);
}

#[test]
fn stop_leaves_nothing_and_tells_a_waiting_call() {
    each_backend(|fx| {
        let session = fx.session(&[]);
        let waiting = occupy(fx, &session);
        session.action("stop", &[]).output().exits(0);
        assert!(!fx.is_locked("background") && !fx.is_locked("waiting"));
        assert_eq!(
            waiting.wait().exits(125).says("has been stopped").report["error"]["code"],
            "session_ended"
        );
        await_nothing_left(fx);
        session.exec(&[]).run(&["true"]).refused("there is no session named");
    });
}

#[test]
fn a_session_dies_with_its_holder_and_frees_its_name() {
    each_backend(|fx| {
        for signal in [libc::SIGKILL, libc::SIGTERM] {
            let session = fx.session(&["--name", "same"]);
            let waiting = occupy(fx, &session);
            session.signal_holder(signal);
            assert_eq!(waiting.wait().exits(125).report["error"]["code"], "session_ended");
            await_nothing_left(fx);
        }
    });
}

#[test]
fn a_command_dies_with_its_caller_and_the_session_goes_on() {
    each_backend(|fx| {
        let session = fx.session(&[]);
        occupy(fx, &session).signal(libc::SIGKILL);
        eventually("the command is gone", || !fx.is_locked("waiting"));
        assert!(fx.is_locked("background"));
        session.probe(&["echo", "on"]).allowed();
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn a_command_that_kills_its_parent_ends_the_session_and_does_not_outlive_it() {
    each_confining(|fx| {
        let session = fx.session(&[]);
        let waiting = occupy(fx, &session);
        session.sh("kill -9 $PPID; sleep 180").exits(125).says("the session has ended");
        waiting.wait().exits(125).says("the session has ended");
        await_nothing_left(fx);
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn a_command_cannot_look_into_the_process_that_starts_the_others() {
    each_confining(|fx| {
        let session = fx.session(&[]);
        let read =
            |of: &str| session.sh(&format!("{} open-read /proc/{of}/environ", fx.probe_path()));
        read("$PPID").denied();
        read("self").allowed();
        assert_eq!(
            session.probe(&["descriptors"]).allowed(),
            fx.sandbox(&[]).probe(&["descriptors"]).allowed()
        );
    });
}

#[test]
fn no_confined_command_can_use_the_control_socket() {
    each_native(|fx| {
        let (session, secret) = (fx.session(&[]), fx.write(fx.outside("secret"), ""));
        let socket = format!("{}/{}", sockets(fx), session.name);
        fx.unconfined_probe(&["connect-unix", &socket]).allowed();
        fx.session(&["--write", &fx.path("")]).probe(&["connect-unix", &socket]).denied();
        fx.sandbox(&["--allow-socket", &socket])
            .probe(&["connect-unix", &socket])
            .refused("hidden by");

        // This preset hides nothing, so only the holder can refuse.
        let allow = [fx.runner_path(), "session", "allow", &session.name, "--read", &secret];
        assert_ne!(fx.sandbox(&["--preset", "unconfined"]).run(&allow).status, 0);
        session.probe(&["read", &secret]).denied();
        session.action("allow", &allow[4..]).output().exits(0);
    });
}

#[test]
fn an_idle_session_ends_but_not_while_a_command_runs() {
    each_user(|fx| {
        let session = fx.session(&["--idle-timeout", "2s"]);
        let id = session.detach("sleep 3; echo survived; sleep 180");
        eventually("it has outlasted the idle time", || {
            session.info()["age_ms"].as_u64() > Some(3500)
        });
        assert_eq!(session.action("logs", &[&id, "--follow"]).start().line(), "survived");
        session.action("kill", &[&id]).output().exits(0);
        await_no_session(fx);
    });
}

#[test]
fn a_bad_start_leaves_nothing() {
    each_user(|fx| {
        assert!(fx.sessions().is_empty());
        for name in ["", "../up", ".hidden", "a b", &"n".repeat(65)] {
            fx.start_session(&["--name", name]).output().refused("cannot name a session");
        }
        fx.start_session(&["--name", "a", "--workspace", "none"])
            .output()
            .refused("is not a directory");
        let session = fx.session(&["--name", "a"]);
        fx.start_session(&["--name", "a"]).output().refused("a session named a exists");
        assert_eq!(session.info()["workspace"], fx.workspace(""));
        assert_eq!(fx.sessions().len(), 1);
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "a socket is reached by its whole path")]
fn the_state_directorys_path_may_be_longer_than_a_sockets() {
    each_user(|fx| {
        let state = fx.mkdir(fx.path(&"long".repeat(40)));
        let run = |words: &[&str]| {
            fx.runner(&["session"]).args(words).env("XDG_STATE_HOME", &state).output()
        };
        run(&["start", "--name", "a", "--idle-timeout", "1m"]).exits(0);
        assert_eq!(run(&["exec", "a", "--", "echo", "ran"]).stdout, "ran\n");
        run(&["stop", "a"]).exits(0);
    });
}
