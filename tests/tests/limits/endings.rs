//! A run ends, and says how, whatever its surroundings are stuck on.

use std::io::{PipeReader, PipeWriter, Read, Write};
use std::net::TcpListener;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use sandbox_tests::{Fixture, each_column_where, each_user, eventually, skip, tool};

use crate::each_backend;

/// A pipe that is full, and that nobody reads.
fn stalled_pipe() -> (PipeReader, PipeWriter) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    while writer.write(&[b'.'; 4096]).is_ok() {}
    rustix::io::ioctl_fionbio(&writer, false).unwrap();
    (reader, writer)
}

fn start_with_stalled_stderr(fx: &Fixture, flags: &[&str], script: &str) -> (Child, PipeReader) {
    let (reader, writer) = stalled_pipe();
    let run = fx.subcommand("run", flags).args(["--report", &fx.outside("report")]);
    let mut command = run.args(["--", "sh", "-c", script]).into_command();
    (command.stdin(Stdio::null()).stderr(writer).spawn().unwrap(), reader)
}

#[test]
fn a_stalled_stderr_delays_no_report_and_loses_no_message() {
    each_user(|fx| {
        let (mut runner, mut stderr) =
            start_with_stalled_stderr(fx, &["--max-output", "1"], "echo long");
        eventually("the report is written", || fx.exists(fx.outside("report")));
        let mut text = String::new();
        stderr.read_to_string(&mut text).unwrap();
        assert!(runner.wait().unwrap().success() && text.contains("--max-output"));
    });
}

#[test]
fn a_stalled_stderr_does_not_outlast_sigterm() {
    sandbox_tests::Column::AUTO.current_user_only().each_user(|fx| {
        let script = "echo unread >&2; touch ready; exec sleep 150";
        let (mut runner, _stderr) = start_with_stalled_stderr(fx, &["--max-output", "1M"], script);
        eventually("the command has started", || fx.exists("ready"));
        kill_process(Pid::from_child(&runner), Signal::TERM).unwrap();
        eventually("the runner exits", || runner.try_wait().unwrap().is_some());
        assert_eq!(runner.wait().unwrap().code(), Some(128 + libc::SIGTERM));
        assert!(fx.read(fx.outside("report")).unwrap().contains("had not been read"));
    });
}

/// The mount is in a namespace of the test's own, and its FUSE server never answers.
#[test]
fn sigterm_ends_a_launch_that_is_stuck_on_a_dead_mount() {
    const MOUNT: &str = r#"exec 9<>/dev/fuse
        mount -i -t fuse -o fd=9,rootmode=40000,user_id=0,group_id=0 dead "$0" && exec "$@""#;
    if tool("unshare").is_none() {
        return;
    }
    each_backend(|fx| {
        if fx.user == sandbox_tests::User::Ordinary {
            return;
        }
        let dead = fx.mkdir(fx.outside("dead"));
        let mounted = || fx.unconfined("unshare").args(["-Urm", "sh", "-c", MOUNT, &dead]);
        if mounted().args(["true"]).output().status != 0 {
            return skip("fuse", "cannot mount a FUSE filesystem");
        }
        // Only the command's own exec looks in its `PATH`.
        let run = mounted().args([fx.runner_path()]).args(&fx.flags);
        let run = run.args(["--read", &fx.outside("")]);
        let running = run.args(["--env", &format!("PATH={dead}"), "--", "program"]).start();
        let status = format!("/proc/{}/status", running.id());
        eventually("the runner catches SIGTERM", || {
            let status = std::fs::read_to_string(&status).unwrap();
            let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t")).unwrap();
            u64::from_str_radix(caught, 16).unwrap() >> (libc::SIGTERM - 1) & 1 == 1
        });
        running.signal(libc::SIGTERM);
        running.wait().exits(128 + libc::SIGTERM).says("a mount that does not answer");
    });
}

#[test]
fn an_upload_arrives_or_is_reset_with_a_warning() {
    let wanted = ["namespaces", "landlock"];
    each_column_where(
        |column| wanted.contains(&column.name),
        |fx| {
            // A reply that comes between the command's close and its exit loses the rest, as it
            // does with no sandbox.
            eventually("an upload arrives", || upload_arrives(fx, ["exit", "0"]));
            assert!(!upload_arrives(fx, ["raise", "9"]));
        },
    );
}

/// Has a command end with most of an upload unread. Both ends must then agree on its fate.
fn upload_arrives(fx: &Fixture, last_words: [&str; 2]) -> bool {
    const BYTES: usize = 1_000_000;
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::sockopt::set_socket_recv_buffer_size(&server, 1 << 16).unwrap();
    let address = server.local_addr().unwrap();
    let host = format!("localhost:{}", address.port());
    let words = ["send", &address.to_string(), &BYTES.to_string(), "+", "pause", "+"];
    let mut running =
        fx.sandbox(&["--allow-host", &host]).with_probe(&words).args(last_words).start();
    assert_eq!(running.line(), "ok ");
    let mut stream = server.accept().unwrap().0;
    running.send("\n");
    let (received, outcome) = if last_words[0] == "exit" {
        // A reply makes a socket that has been closed drop what it has not sent.
        running.line();
        stream.write_all(b"go on").unwrap();
        (stream.read_to_end(&mut Vec::new()), running.wait())
    } else {
        let outcome = running.wait();
        (stream.read_to_end(&mut Vec::new()), outcome)
    };
    match &received {
        Ok(count) => assert_eq!((*count, outcome.exits(0).stderr.as_str()), (BYTES, "")),
        Err(error) => {
            assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
            outcome.says(&format!("{host} may be incomplete"));
        }
    }
    received.is_ok()
}
