//! What the user reads after a run.

use std::io::Read;
use std::process::Stdio;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use sandbox_tests::{Fixture, each_user};

fn stderr_on_a_terminal(fx: &Fixture, flags: &[&str], program: &str) -> String {
    let master =
        openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).expect("a pty");
    grantpt(&master).and_then(|()| unlockpt(&master)).expect("an unlocked pty");
    let name = ptsname(&master, Vec::new()).expect("its name");
    let mode = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let terminal = rustix::fs::open(name, mode, Mode::empty()).expect("its other end");
    let mut command = fx.sandbox(flags).args(["--timeout", "60", "--", program]).into_command();
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(terminal).status().expect("a run");
    drop(command);
    let mut text = String::new();
    // Reading a PTY ends with an error once the other end is closed.
    drop(std::fs::File::from(master).read_to_string(&mut text));
    text
}

#[test]
fn only_a_failed_run_on_a_terminal_points_to_the_audit() {
    each_user(|fx| {
        let hint = stderr_on_a_terminal(fx, &[], "false");
        assert!(hint.contains("--audit") && hint.lines().count() == 1, "{hint}");
        assert_eq!(stderr_on_a_terminal(fx, &[], "true"), "");
        assert_eq!(stderr_on_a_terminal(fx, &["--audit"], "false"), "");
        assert_eq!(fx.sandbox(&[]).run(&["false"]).exits(1).stderr, "");
    });
}

#[test]
fn the_summary_leads_with_the_cause_and_can_be_pasted() {
    each_user(|fx| {
        let (settings, early) = (fx.write(fx.home(".inputrc"), ""), fx.write(fx.home("early"), ""));
        for name in ["a", "b", "c", "d"] {
            fx.write(fx.outside(&format!("my data/{name}")), name);
        }
        let data = fx.outside("my data");
        let script = format!(
            "exec 2>&-; cat {settings} {early}; for it in a b c d; do cat '{data}'/$it; done"
        );
        let outcome = fx.sandbox(&["--audit"]).run(&["sh", "-c", &script]);
        let lines: Vec<_> = outcome.exits(1).stderr.lines().collect();
        assert!(lines[0].contains(&format!("a, b, c and 1 more in {data}")), "{outcome:?}");
        assert!(lines[1].contains(&early) && lines[2].contains("routine probes"), "{outcome:?}");

        let flags = lines[3].strip_prefix("sandbox-runner: together: ").unwrap();
        let pasted = format!("\"$0\" {flags} -- sh -c \"$1\"");
        let again = fx.command("sh").args(["-c", &pasted, fx.runner_path(), &script]).output();
        assert_eq!(again.unwrap().stdout, b"abcd");
    });
}
