//! Bad messages, and the ways in which a connection ends.

use sandbox_protocol::messages::{Ping, Sandbox, SessionDetach};
use sandbox_protocol::{ErrorKind, MAX_MESSAGE_BYTES};
use sandbox_tests::{Fixture, each_user, eventually};
use serde_json::json;

use crate::support::{Raw, Served, process, sh};

#[test]
fn a_bad_message_gets_an_error_and_harms_no_session() {
    each_user(|fx| {
        let mut raw = Raw::of(fx.runner(&["serve"]).into_command());
        let kind = |answer: serde_json::Value| answer["error"]["data"]["kind"].clone();
        assert_eq!(kind(raw.ask("ping", json!({}))), "invalid_request");
        assert_eq!(kind(raw.ask("initialize", json!({ "versions": [9] }))), "unsupported_version");
        let later = json!({ "versions": [1, 9], "later": true });
        assert_eq!(raw.ask("initialize", later)["result"]["version"], 1);
        raw.ask("session/start", json!({ "session": "box", "sandbox": {} }));

        let huge = format!(r#"{{"id":7,"x":"{}"}}"#, "x".repeat(MAX_MESSAGE_BYTES));
        for (line, id, expected) in [("{", json!(null), "parse"), (&huge, json!(7), "limit")] {
            raw.send(line);
            let answer = raw.receive();
            assert_eq!((answer["id"].clone(), kind(answer)), (id, json!(expected)));
        }
        for (method, params, words) in [
            ("later", json!({}), "no method later"),
            ("explain", json!({ "sandbox": { "deny": [] } }), "unknown field `deny`"),
            ("explain", json!({ "sandbox": { "flags": [1] } }), "sandbox.flags[0]"),
            ("fs/write", json!({ "session": "box", "path": "a", "data": "!" }), "data: not base64"),
            ("session/info", json!({ "session": "x".repeat(129) }), "128 bytes"),
            ("process/start", json!({ "process": "p", "command": {} }), "session or sandbox"),
        ] {
            let answer = raw.ask(method, params);
            assert!(answer["error"]["message"].as_str().unwrap().contains(words), "{answer}");
        }
        // This must not read the connection.
        raw.ask("explain", json!({ "sandbox": { "policy_files": ["/dev/stdin"] } }));
        let stat = raw.ask("fs/stat", json!({ "session": "box", "path": "." }));
        assert_eq!(stat["result"]["kind"], "directory");
    });
}

/// A script whose processes hold a lock on `name` for as long as one of them lives.
fn holder(name: &str) -> String {
    format!("exec 3> {name}; flock 3; touch {name}.held; sleep 100 & exec yes")
}

fn wait_until_held(fx: &Fixture, name: &str) {
    eventually("the lock is held", || fx.exists(format!("{name}.held")));
    assert!(fx.is_locked(name));
}

#[test]
fn the_end_of_the_input_ends_everything() {
    each_user(|fx| {
        let mut raw = Raw::of(fx.runner(&["serve"]).into_command());
        raw.ask("initialize", json!({ "versions": [1] }));
        raw.ask("session/start", json!({ "session": "box", "sandbox": {} }));
        for (name, key, value) in [("a", "session", json!("box")), ("b", "sandbox", json!({}))] {
            raw.ask(
                "process/start",
                json!({ "process": name, "command": sh(&holder(name)), key: value }),
            );
            wait_until_held(fx, name);
        }
        raw.input = None;
        assert!(raw.runner.0.wait().unwrap().success());
        assert!(!fx.is_locked("a") && !fx.is_locked("b"));
        assert_eq!(raw.lines.iter().filter(|it| it["method"] == "process/exit").count(), 2);
    });
}

#[test]
fn the_death_of_the_parent_ends_everything_although_the_input_is_open() {
    each_user(|fx| {
        let mut parent = fx.command("sh");
        parent.args(["-c", "\"$0\" serve; true", fx.runner_path()]);
        let mut raw = Raw::of(parent);
        raw.ask("initialize", json!({ "versions": [1], "exit_with_parent": true }));
        raw.ask(
            "process/start",
            json!({ "process": "p", "command": sh(&holder("a")), "sandbox": {} }),
        );
        wait_until_held(fx, "a");
        raw.runner.0.kill().unwrap();
        // The lines end when the server does.
        assert!(raw.lines.iter().any(|it| it["method"] == "process/exit"));
        raw.lines.iter().for_each(drop);
        assert!(!fx.is_locked("a"));
    });
}

#[test]
fn a_killed_server_leaves_nothing_and_fails_every_call() {
    each_user(|fx| {
        let mut served = Served::with_session(fx, &[]);
        served.call(&SessionDetach::new("box", sh(&holder("a")))).unwrap();
        let running = served.start(&process(sh(&holder("b"))).sandbox(Sandbox::new())).unwrap();
        ["a", "b"].iter().for_each(|name| wait_until_held(fx, name));
        served.runner.0.kill().unwrap();
        assert_eq!(running.wait_with_output().unwrap_err().kind(), ErrorKind::Disconnected);
        assert_eq!(served.call(&Ping::new()).unwrap_err().kind(), ErrorKind::Disconnected);
        eventually("the commands are gone", || !fx.is_locked("a") && !fx.is_locked("b"));
    });
}
