//! Checkpoints, stages, secrets and sessions under faults. Whatever happens, the workspace can be had back.

use std::time::Duration;

use sandbox_tests::{Fixture, Outcome, Session};

use crate::orphans::Subreaper;
use crate::{SECRET, escape, names, on_linux_backends, runs};

const FEATURES: [&[&str]; 4] = [
    &["--checkpoint"],
    &["--stage", "try"],
    &["--checkpoint", "--secret", "TOKEN@localhost:9"],
    &["--stage", "try", "--preset", "agent", "--secret", "TOKEN@localhost:9"],
];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Stop,
    FewDescriptors,
    /// Each file that the runner writes is full at 1 KiB.
    SmallFiles,
    KilledHolder,
}

const FAULTS: [Fault; 5] =
    [Fault::Kill, Fault::Stop, Fault::FewDescriptors, Fault::SmallFiles, Fault::KilledHolder];

#[test]
fn nothing_is_left_lost_or_unconfined() {
    on_linux_backends(|fx| {
        let subreaper = Subreaper::start();
        (0..20).for_each(|it| drop(fx.write(format!("file-{it}"), it.to_string().repeat(600))));
        let (before, mut changed) = (contents(fx), 0);
        // The two lengths have no common divisor, so twenty rounds cover every pair.
        for round in 0..(runs() / 50).max(FAULTS.len()) {
            let (flags, fault) = (FEATURES[round % FEATURES.len()], FAULTS[round % FAULTS.len()]);
            let outcome = run_with(fx, flags, fault, round * 7919);
            let case = format!("{flags:?} with {fault:?}: {outcome:?}");
            subreaper.assert_all_exit();
            let said = format!("{}{}{}", outcome.stdout, outcome.stderr, outcome.report);
            assert!(!said.contains(SECRET) && !said.contains("panicked"), "{case}");
            assert!(!fx.exists(fx.outside("escaped")), "{case}");
            changed += usize::from(outcome.stdout.contains("ran"));

            if flags.contains(&"--stage") {
                // A run that ended early has made no stage.
                fx.runner(&["stage", "discard", "try"]).output();
            } else if contents(fx) != before {
                fx.runner(&["undo"]).output().exits(0);
            }
            assert!(contents(fx) == before, "{case}");
        }
        assert!(changed > 0, "no command got as far as changing a file");
        let found = fx.command("grep").args(["-rlsF", SECRET, &fx.path("")]).output();
        assert_eq!(found.expect("grep runs").stdout, b"");
    });
}

/// `chance` chooses the moment or the limit.
fn run_with(fx: &Fixture, flags: &[&str], fault: Fault, chance: usize) -> Outcome {
    let script = format!("echo new >file-1; rm file-2; mkdir made; echo $TOKEN; {}", escape(fx));
    let command = ["--", "sh", "-c", &script];
    let pause = || std::thread::sleep(Duration::from_micros((chance % 120_000) as u64));
    let limited = |limit: String| {
        let shell = fx.unconfined("sh").env("TOKEN", SECRET);
        let setup = format!("ulimit {limit}; exec \"$@\"");
        shell.args(["-ec", &setup, "sh", fx.runner_path()]).args(&fx.flags).args(flags)
    };
    match fault {
        Fault::Kill | Fault::Stop => {
            let running = fx.sandbox(flags).env("TOKEN", SECRET).args(command).start();
            let signals = match fault {
                Fault::Kill => &[libc::SIGKILL][..],
                _ => &[libc::SIGSTOP, libc::SIGCONT],
            };
            for signal in signals {
                pause();
                running.signal(*signal);
            }
            running.wait()
        }
        Fault::FewDescriptors => limited(format!("-n {}", 8 + chance % 48)).args(command).output(),
        Fault::SmallFiles => limited("-f 2".into()).args(command).output(),
        Fault::KilledHolder => {
            let session = Session::of(fx, fx.start_session(flags).env("TOKEN", SECRET));
            let running = session.exec(&[]).args(command).start();
            pause();
            session.signal_holder(libc::SIGKILL);
            running.wait()
        }
    }
}

fn contents(fx: &Fixture) -> Vec<(String, Option<String>)> {
    let mut names = names(&fx.workspace(""));
    names.sort();
    names.into_iter().map(|name| (name.clone(), fx.read(name))).collect()
}
