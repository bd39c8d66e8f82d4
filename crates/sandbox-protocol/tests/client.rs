//! The client, against a server that says what the test tells it to.

use std::io::{self, BufRead, BufReader, Write};

use sandbox_protocol::messages::{Command, Explain, Ping, ProcessStart};
use sandbox_protocol::{Client, Error, ErrorKind, Output};
use serde_json::{Value, json};

/// Connects to a server that answers each request with the next text, and then closes the connection.
fn connect(answers: Vec<String>) -> Result<Client, Error> {
    let (requests, writer) = io::pipe().expect("a pipe");
    let (reader, mut replies) = io::pipe().expect("a pipe");
    std::thread::spawn(move || {
        let mut requests = BufReader::new(requests).lines();
        for (answer, _) in answers.iter().zip(&mut requests) {
            drop(replies.write_all(answer.as_bytes()));
        }
        drop(replies);
        requests.for_each(drop);
    });
    Client::connect(reader, writer)
}

fn reply(id: u32, result: Value) -> String {
    format!("{}\n", json!({ "jsonrpc": "2.0", "id": id, "result": result }))
}

fn greeting(version: u32) -> String {
    reply(1, json!({ "version": version, "release": "9", "methods": ["ping"], "later": 1 }))
}

fn event(method: &str, mut params: Value) -> String {
    (params["process"], params["later"]) = (json!("p"), json!(1));
    format!("{}\n", json!({ "jsonrpc": "2.0", "method": method, "params": params }))
}

fn output(offset: u64, data: &str) -> String {
    event("process/output", json!({ "stream": "stdout", "offset": offset, "data": data }))
}

fn ending(size: u64) -> String {
    let end = |stream, size| {
        event("process/end", json!({ "stream": stream, "size": size, "aborted": false }))
    };
    end("stdout", size) + &end("stderr", 0)
}

fn exit() -> String {
    event("process/exit", json!({ "status": 0, "report": {}, "summary": [] }))
}

fn run(events: &[String]) -> Result<Output, Error> {
    let client = connect(vec![greeting(1), reply(2, json!({})) + &events.concat()])?;
    client.start(&ProcessStart::new("p", Command::new()).window(4_u64))?.wait_with_output()
}

#[test]
fn what_a_later_server_adds_is_ignored() {
    let events = [event("process/later", json!({})), output(0, "YWJj"), ending(3), exit()];
    assert_eq!(run(&events).unwrap().stdout, b"abc");

    let error = json!({ "code": -1, "message": "no\u{1b}[2J", "data": { "kind": "later" } });
    let refusal = format!("{}\n", json!({ "jsonrpc": "2.0", "id": 2, "error": error }));
    let client = connect(vec![greeting(1), refusal]).unwrap();
    assert!(client.supports::<Ping>() && !client.supports::<Explain>());
    let error = client.call(&Ping::new()).unwrap_err();
    assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::Other, r"no\u{1b}[2J"));
}

#[test]
fn a_cut_or_damaged_stream_is_never_a_success() {
    for (events, words) in [
        (vec![output(0, "YWJj"), ending(3)], "closed the connection"),
        (vec![ending(0), exit().trim_end().into()], "no newline"),
        (vec![output(1, "YWJj"), ending(4), exit()], "missing"),
        (vec![output(0, "YWJj"), ending(4), exit()], "does not match"),
        (vec![output(0, "YWJj"), exit()], "before the end"),
        (vec![output(0, "YWJjZGVm"), ending(6), exit()], "past its window"),
        (vec![reply(7, json!({}))], "answered no request"),
    ] {
        let error = run(&events).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Disconnected);
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn output_that_the_server_has_cut_off_is_an_error() {
    let events = [output(0, "YWJj"), ending(3).replacen("false", "true", 1), exit()];
    let error = run(&events).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Io, "{error}");
}

#[test]
fn a_banner_or_another_version_is_named() {
    let error = connect(vec![format!("Welcome to build-7\n{}", greeting(1))]).unwrap_err();
    assert!(error.to_string().contains("not JSON: Welcome to build-7"), "{error}");
    assert_eq!(connect(vec![greeting(2)]).unwrap_err().kind(), ErrorKind::UnsupportedVersion);
}
