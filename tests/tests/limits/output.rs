use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use sandbox_kit::{Command, Termination};
use sandbox_tests::{Fixture, each_user, eventually};

use crate::{each_backend, ended_by, script};

const KILL: &[&str] = &["--max-output", "1000", "--on-max-output", "kill"];

#[test]
fn truncating_never_blocks_the_command_and_takes_no_memory() {
    each_user(|fx| {
        let text = "$0 flood 100000000; echo over > done; read -r _; exit 3";
        let running = script(fx, &["--max-output", "1K"], text).start();
        eventually("the flood is over", || fx.exists("done"));
        let status = std::fs::read_to_string(format!("/proc/{}/status", running.id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        assert!(kib.trim_end_matches("kB").trim().parse::<u32>().unwrap() < 10_000, "{status}");

        let outcome = running.wait();
        ended_by(&outcome, "exited", 3, "--max-output");
        assert_eq!(outcome.stdout, "x".repeat(1024));
        assert_eq!(outcome.report["output_truncated"], true);
    });
}

#[test]
fn the_cap_is_on_both_streams_together_to_the_byte() {
    each_user(|fx| {
        let both = "printf 12345; printf 67890 >&2";
        let fits = script(fx, &["--max-output", "10", "--on-max-output", "kill"], both).output();
        assert_eq!((&*fits.exits(0).stdout, &*fits.stderr), ("12345", "67890"));
        assert_eq!(fits.report["output_truncated"], false);
        let over = script(fx, &["--max-output", "9", "--on-max-output", "kill"], both).output();
        ended_by(&over, "output_limit", 137, "--max-output");
        assert_eq!(over.stdout.len() + over.stderr.find("sandbox-runner").unwrap(), 9, "{over:?}");
    });
}

#[test]
fn a_flood_arrives_unchanged_up_to_the_cap() {
    each_user(|fx| {
        let data: Vec<_> = (0..1_500_000_u32).flat_map(u32::to_le_bytes).collect();
        fx.write("data", &data);
        for cap in [5_000_001, data.len()] {
            let outcome = fx.sandbox(&["--max-output", &cap.to_string()]).run(&["cat", "data"]);
            assert!(outcome.stdout_bytes == data[..cap], "{} bytes", outcome.stdout_bytes.len());
            assert_eq!(outcome.report["output_truncated"], cap < data.len());
        }
    });
}

#[test]
fn kill_ends_the_tree() {
    each_backend(|fx| {
        let text = "$0 daemon lock && $0 flood 5000 + sleep 100";
        let outcome = script(fx, KILL, text).output();
        ended_by(&outcome, "output_limit", 137, "--max-output");
        assert!(outcome.stdout.len() == 1000 && !fx.is_locked("lock"), "{outcome:?}");
    });
}

#[test]
fn a_command_sees_a_broken_pipe_when_its_reader_closes() {
    each_user(|fx| {
        let flood =
            fx.sandbox(&["--max-output", "1G"]).args(["--", "head", "-c50000000", "/dev/zero"]);
        let mut runner = flood.into_command().stdout(Stdio::piped()).spawn().unwrap();
        runner.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        assert_eq!(runner.wait().unwrap().code(), Some(128 + libc::SIGPIPE));
    });
}

#[test]
fn a_command_past_the_cap_sees_a_broken_pipe_too() {
    each_user(|fx| {
        let flags = ["--max-output", "1K", "--timeout", "100"];
        let mut flood = fx.sandbox(&flags).args(["--", "yes"]).into_command();
        let mut runner = flood.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        runner.stdout.take().unwrap().read_exact(&mut [0; 1024]).unwrap();
        assert_eq!(runner.wait().unwrap().code(), Some(128 + libc::SIGPIPE));
    });
}

#[test]
fn without_a_cap_the_command_gets_the_callers_own_file_descriptor() {
    each_user(|fx| {
        for (flags, passes) in [(&[][..], true), (&["--max-output", "1K"], false)] {
            let file = File::create(fx.write("out", "")).unwrap();
            let inode = file.metadata().unwrap().ino().to_string();
            let stat = fx.sandbox(flags).args(["--", "stat", "-L", "-c%i", "/proc/self/fd/1"]);
            assert!(stat.into_command().stdout(file).status().unwrap().success());
            assert_eq!(fx.read("out").unwrap().trim() == inode, passes);
        }
    });
}

#[test]
fn a_capture_keeps_its_head_and_its_tail() {
    let fx = Fixture::auto();
    let mut command = Command::new(fx.probe_path());
    command.args(["echo", "first", "+", "flood", "5000000", "+", "echo", "last"]);
    command.workspace(fx.workspace("")).read(fx.probe_path()).max_output(1000);
    let output = command.output().unwrap();
    assert_eq!((output.report.termination, output.stdout.len()), (Termination::Exited, 1000));
    assert!(output.stdout.starts_with(b"ok first\nxxx") && output.stdout.ends_with(b"ok last\n"));
    assert!(output.report.output_truncated);
}

#[test]
fn keep_tail_drops_the_middle_and_stays_within_the_cap() {
    each_user(|fx| {
        let flags = ["--max-output", "16", "--on-max-output", "keep-tail"];
        let fits = script(fx, &flags, "printf 0123456789abcdef").output();
        assert_eq!((&*fits.exits(0).stdout, &*fits.stderr), ("0123456789abcdef", ""));
        assert_eq!(fits.report["output_truncated"], false);

        let flood = "printf 'start: '; $0 flood 3000000; printf ' end'; printf 'oops' >&2; exit 3";
        let over = script(fx, &flags, flood).output();
        ended_by(&over, "exited", 3, "--max-output");
        assert_eq!(over.stdout, "start: x end");
        assert!(over.stderr.starts_with("oopssandbox-runner: the middle"), "{over:?}");
        assert_eq!(over.report["output_truncated"], true);
    });
}
