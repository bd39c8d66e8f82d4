//! When the caller is killed, nothing of its run may remain.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use sandbox_tests::{Engine, Fixture, Invocation, SyscallFault, each_column_where, eventually};

use crate::orphans::Subreaper;
use crate::{cgroup_directory, escape, names, on_linux_backends, run_exclusively, runs};

/// The cgroups of runs beneath this process's own.
fn run_cgroups() -> BTreeSet<String> {
    let own = std::fs::read_to_string("/proc/self/cgroup").expect("this process's cgroups");
    let beneath = |parent: String| {
        let runs = names(&parent).into_iter().filter(|name| name.starts_with("sandbox-run-"));
        runs.map(move |name| format!("{parent}/{name}"))
    };
    own.lines().map(cgroup_directory).flat_map(beneath).collect()
}

/// Kills a runner at each of `rounds` moments, from its start until after a short run would have
/// ended. Then no process is left, and later runs sweep the rest. `is_gone` gets each runner's id.
fn kill_runners(fx: &Fixture, rounds: u32, is_gone: impl Fn(u32) -> bool) {
    let (subreaper, earlier) = (Subreaper::start(), run_cgroups());
    let temporary = fx.mkdir(fx.path("tmp"));
    let run = |script: &str| -> Invocation {
        let run = fx.subcommand("run", &["--preset", "scratch", "--allow-host", "localhost:9"]);
        run.env("TMPDIR", &temporary).args(["--", "sh", "-c", script])
    };
    let began = Instant::now();
    run("true").output().exits(0);
    let whole = began.elapsed();

    let script = format!("{}; setsid sleep 600 & wait", escape(fx));
    let kill = |round| {
        let mut runner = run(&script).into_command().stdout(Stdio::null()).spawn().expect("a run");
        std::thread::sleep(whole * 3 * round / rounds / 2);
        runner.kill().and_then(|()| runner.wait()).expect("our child");
        runner.id()
    };
    let mut killed: Vec<_> = (0..rounds).map(kill).collect();

    // This makes sure that at least one run has started, however loaded the machine is.
    let mut last = run(&script).start();
    assert_eq!(last.line(), "ran");
    assert!(!names(&temporary).is_empty(), "the directory of runs is elsewhere");
    last.signal(libc::SIGKILL);
    killed.push(last.id());
    last.wait();

    subreaper.assert_all_exit();
    assert!(!fx.exists(fx.outside("escaped")));
    // An ordinary user's runs can neither create cgroups nor remove root's.
    let mut cgroups = &run_cgroups() - &earlier;
    cgroups.retain(|directory| {
        fx.command("test").args(["-O", directory]).status().is_ok_and(|it| it.success())
    });
    eventually("a later run has swept", || {
        run("true").output().exits(0);
        names(&temporary).is_empty()
            && !cgroups.iter().any(|directory| Path::new(directory).exists())
            && killed.iter().all(|id| is_gone(*id))
    });
}

#[test]
fn killed_at_any_moment() {
    on_linux_backends(|fx| kill_runners(fx, runs() as u32 / 25, |_| true));
}

#[test]
fn killed_while_a_container_starts() {
    let _turn = run_exclusively();
    each_column_where(
        |column| column.name == "docker",
        |fx| {
            let engine = Engine::docker().unwrap();
            kill_runners(fx, 3 + runs() as u32 / 400, |id| engine.containers_of(id).is_empty());
        },
    );
}

/// The command is waiting for its supervisor, perhaps in `execve`. That moment is too short to hit
/// by chance.
#[test]
fn killed_at_the_first_seccomp_notification() {
    on_linux_backends(|fx| {
        let subreaper = Subreaper::start();
        let run = fx.subcommand("run", &["--audit"]).env("TMPDIR", fx.mkdir(fx.path("tmp")));
        let run =
            run.inject_fault(SyscallFault::KillAtIoctl(libc::SECCOMP_IOCTL_NOTIF_RECV as u32));
        run.run(&["sleep", "600"]).exits(-libc::SIGSYS);
        subreaper.assert_all_exit();
    });
}

#[test]
fn killed_as_bwrap_starts() {
    let _turn = run_exclusively();
    each_column_where(
        |column| column.name == "bubblewrap",
        |fx| {
            let subreaper = Subreaper::start();
            let script = "#!/bin/sh\nPATH=/usr/bin:/bin; kill -9 $PPID
            while kill -0 $PPID 2>/dev/null; do sleep 0.01; done; exec bwrap \"$@\"";
            let fake_bwrap = fx.write(fx.outside("bwrap"), script);
            std::fs::set_permissions(fake_bwrap, PermissionsExt::from_mode(0o755)).unwrap();
            let run = fx.sandbox(&[]).env("PATH", fx.outside(""));
            run.run(&["/bin/sh", "-c", &escape(fx)]).exits(-libc::SIGKILL);
            subreaper.assert_all_exit();
            assert!(!fx.exists(fx.outside("escaped")));
        },
    );
}
