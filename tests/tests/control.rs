//! Controlling a command from the library, blocking and async.

#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Read, Write};
use std::time::Duration;

use sandbox_kit::{
    Batch, CancellationToken, Child, Command, ErrorKind, Signal, Stdio, Termination,
};
use sandbox_tests::{Fixture, eventually};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

fn shell(fx: &Fixture, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]).workspace(fx.workspace("")).parent_env(fx.env.clone());
    command.timeout(sandbox_tests::DEADLINE).stdin(Stdio::null());
    command
}

/// A script whose whole tree, which includes a new session, holds a lock on the file `alive`.
const HOLDING: &str = "exec 9> alive; flock 9; setsid sleep 600 & touch ready; echo ready; wait";

fn started(command: &mut Command) -> Child {
    let mut child = command.stdout(Stdio::piped()).spawn().expect("it starts");
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().expect("a pipe")).read_line(&mut line).expect("a line");
    assert_eq!(line, "ready\n");
    child
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.expect("a runtime").block_on(future)
}

#[test]
fn piped_streams_carry_a_conversation() {
    let fx = Fixture::auto();
    let mut command = shell(&fx, "echo ready; read word; echo got-$word >&2; cat; exit 4");
    let mut child = started(command.stdin(Stdio::piped()).stderr(Stdio::piped()));
    assert!(child.try_wait().is_none() && child.wait_timeout(Duration::from_millis(5)).is_none());
    child.stdin.as_mut().unwrap().write_all(b"one\nrest").unwrap();
    let output = child.wait_with_output();
    assert_eq!((&*output.stdout, &*output.stderr), (&b"rest"[..], &b"got-one\n"[..]));
    assert_eq!(output.report.exit_code, Some(4));
}

#[test]
fn input_larger_than_any_pipe_never_deadlocks() {
    let fx = Fixture::auto();
    let input: Vec<u8> = (0..8 << 20).map(|index| (index % 251) as u8).collect();
    let output = shell(&fx, "cat").stdin(Stdio::bytes(input.clone())).output().unwrap();
    assert!(output.stdout == input);
    assert!(shell(&fx, "true").stdin(Stdio::bytes(input)).output().unwrap().report.success());
}

#[test]
fn signals_reach_the_command() {
    let fx = Fixture::auto();
    let mut child = started(&mut shell(&fx, "trap 'exit 7' USR1; echo ready; sleep 600 & wait"));
    child.signal(Signal::User1).unwrap();
    assert_eq!(child.wait().exit_code, Some(7));
    assert_eq!(child.try_wait().unwrap().exit_code, Some(7));
    child.signal(Signal::Terminate).unwrap();

    let mut child = started(&mut shell(&fx, "echo ready; exec sleep 600"));
    child.signal(Signal::Terminate).unwrap();
    let report = child.wait();
    assert_eq!((report.termination, report.exit_status()), (Termination::Signaled, 143));
}

#[test]
fn killing_or_dropping_ends_the_whole_tree() {
    let fx = Fixture::auto();
    let mut child = started(&mut shell(&fx, HOLDING));
    assert!(fx.is_locked("alive"));
    let handle = child.handle();
    std::thread::spawn(move || handle.kill());
    assert_eq!(child.wait().termination, Termination::Cancelled);
    assert!(!fx.is_locked("alive"));

    drop(started(&mut shell(&fx, HOLDING)));
    assert!(!fx.is_locked("alive"));
}

#[test]
fn a_kill_after_the_end_changes_nothing() {
    let mut child = shell(&Fixture::auto(), "true").spawn().unwrap();
    child.wait();
    child.kill();
    assert!(child.wait().success());
}

#[test]
fn a_capped_pipe_ends_with_the_run() {
    let fx = Fixture::auto();
    let mut child = shell(&fx, "head -c 5000000 /dev/zero")
        .max_output(100_000)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(child.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap(), 100_000);
    let report = child.wait();
    assert!(report.success() && report.output_truncated);
}

#[test]
fn sensitive_output_is_not_in_debug() {
    let fx = Fixture::auto();
    let mut command = shell(&fx, "echo hunter2; echo $WORD >&2");
    command.env("WORD", "hunter2");
    assert!(format!("{:?}", command.output().unwrap()).contains("hunter2"));
    let output = command.sensitive(true).output().unwrap();
    assert_eq!(output.stdout, b"hunter2\n");
    assert!(!format!("{output:?} {command:?} {:?}", command.plan().unwrap()).contains("hunter2"));
}

#[test]
fn async_streams_carry_a_conversation() {
    let fx = Fixture::auto();
    block_on(async {
        let mut command =
            shell(&fx, "read word; echo got-$word; head -c 200000 /dev/zero >&2; cat");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn_async().await.unwrap();
        child.stdin.as_mut().unwrap().write_all(b"one\nrest").await.unwrap();
        let mut answer = [0; 8];
        child.stdout.as_mut().unwrap().read_exact(&mut answer).await.unwrap();
        assert_eq!((&answer, child.try_wait()), (b"got-one\n", None));
        let output = child.wait_with_output().await;
        assert_eq!((&*output.stdout, output.stderr.len()), (&b"rest"[..], 200_000));
        assert_eq!(shell(&fx, "echo out").output_async().await.unwrap().stdout, b"out\n");
    });
}

async fn until_ready(fx: &Fixture) {
    while !fx.exists("ready") {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    assert!(fx.is_locked("alive"));
}

#[test]
fn a_token_cancels_the_run_or_keeps_it_from_starting() {
    let (fx, token) = (Fixture::auto(), CancellationToken::new());
    block_on(async {
        let mut command = shell(&fx, HOLDING);
        command.cancel_on(token.clone());
        let cancel = async {
            until_ready(&fx).await;
            token.cancel();
        };
        let (output, ()) = tokio::join!(command.output_async(), cancel);
        assert_eq!(output.unwrap().report.termination, Termination::Cancelled);
        assert!(!fx.is_locked("alive"));

        let refused = shell(&fx, "touch ran").cancel_on(token).status_async().await.unwrap_err();
        assert_eq!((refused.kind(), fx.exists("ran")), (ErrorKind::Cancelled, false));
    });
}

#[test]
fn dropping_the_future_ends_the_whole_tree() {
    let fx = Fixture::auto();
    block_on(async {
        let command = shell(&fx, HOLDING);
        tokio::select! {
            output = command.output_async() => panic!("it ended by itself: {output:?}"),
            () = until_ready(&fx) => {}
        }
        eventually("the tree is gone", || !fx.is_locked("alive"));
    });
}

#[test]
fn a_batch_runs_side_by_side_and_keeps_the_order_of_its_results() {
    let fx = Fixture::auto();
    // The first can end only after the third has run.
    let waiting = shell(&fx, "until test -e third; do sleep 0.01; done; echo first");
    let mut absent = Command::new("absent");
    absent.workspace(fx.workspace("")).parent_env(fx.env.clone());
    let mut seen = Vec::new();
    let results = Batch::new([waiting, absent, shell(&fx, "touch third; exit 3")])
        .jobs(2)
        .map_with_progress(|it| seen.push((it.done, it.total, it.index, it.result.is_ok())));
    assert_eq!(seen[0], (1, 3, 1, false));
    assert_eq!(seen.len(), 3);
    let [first, second, third] = <[_; 3]>::try_from(results).expect("three results");
    assert_eq!(first.expect("it ran").stdout, b"first\n");
    assert_eq!(second.expect_err("there is no such program").kind(), ErrorKind::NotFound);
    assert_eq!(third.expect("it ran").report.exit_code, Some(3));
    assert!(Batch::new([]).map().is_empty());
}
