//! `exec`, `logs` and `kill`.

use sandbox_tests::{Server, each_confining, each_native, eventually};

use crate::{each_backend, hold_lock};

#[test]
fn commands_have_their_own_streams_status_directory_and_variables() {
    each_backend(|fx| {
        let session = fx.session(&["--env", "A=session"]);
        let outcome = session.exec(&[]).stdin("in").run(&["sh", "-c", "cat; echo err >&2; exit 3"]);
        assert_eq!((&*outcome.exits(3).stdout, &*outcome.stderr), ("in", "err\n"));
        assert_eq!(
            (&outcome.report["exit_code"], &outcome.report["backend"]),
            (&3.into(), &fx.column.backend.into())
        );
        assert_eq!(session.probe(&["raise", "9"]).exits(137).report["signal"], 9);
        session.exec(&[]).run(&["nonesuch"]).exits(127).says("nonesuch: command not found");
        session.exec(&["--cwd", "nowhere"]).run(&["true"]).refused("nowhere");

        let sub = fx.mkdir("sub");
        let own = session.with_probe(
            &["--cwd", "sub", "--env", "A=own", "--env", "B"],
            &["cwd", "+", "env", "A", "+", "env", "B"],
        );
        assert_eq!(
            own.env("B", "passed").output().answers(),
            [Ok(sub), Ok("own".into()), Ok("passed".into())]
        );
        assert_eq!(
            session.probe(&["cwd", "+", "env", "A"]).answers(),
            [Ok(fx.workspace("")), Ok("session".into())]
        );
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn commands_share_tmp_and_processes_and_other_sessions_do_not() {
    each_confining(|fx| {
        let (session, other) = (fx.session(&[]), fx.session(&[]));
        let name = format!("/tmp/shared-{}", session.name);
        session.probe(&["write", &name, "text"]).allowed();
        assert_eq!(session.probe(&["read", &name]).allowed(), "text");
        other.probe(&["read", &name]).denied();

        let pid = session.sh(&format!("{} >/dev/null & echo $!", hold_lock(fx, "lock"))).stdout;
        eventually("it holds the lock", || fx.is_locked("lock"));
        other.probe(&["signal", pid.trim(), "0"]).denied();
        session.probe(&["signal", pid.trim(), "9"]).allowed();
        eventually("it is gone", || !fx.is_locked("lock"));
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn a_later_command_reaches_a_server_on_the_loopback() {
    each_native(|fx| {
        let session = fx.session(&[]);
        let serve = "import socket; s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1], flush=True); \
                     c = s.accept()[0]; c.sendall(c.recv(9).upper())";
        let id = session.detach(&format!("python3 -c \"{serve}\""));
        let port = session.action("logs", &[&id, "--follow"]).start().line();
        assert_eq!(session.probe(&["ask", &format!("127.0.0.1:{port}"), "hi"]).allowed(), "HI");
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn background_output_goes_to_a_log_and_the_callers_streams_are_let_go() {
    each_backend(|fx| {
        let session = fx.session(&[]);
        let script = format!(
            "(until test -e go; do sleep 0.01; done; echo late; echo later >&2; exec {} >/dev/null) & echo now",
            hold_lock(fx, "lock")
        );
        // This returns only when nothing holds the runner's output open.
        let outcome = session.sh(&script);
        assert_eq!(outcome.exits(0).stdout, "now\n");
        let id = outcome.report["command_id"].to_string();
        assert_eq!(session.info()["commands"][0]["has_ended"], true);

        let follower = session.action("logs", &[&id, "--follow"]).start();
        fx.write("go", "");
        eventually("it holds the lock", || fx.is_locked("lock"));
        session.action("kill", &[&id]).output().exits(0);
        assert!(!fx.is_locked("lock"));
        let log = follower.wait();
        assert_eq!((&*log.exits(0).stdout, &*log.stderr), ("late\n", "later\n"));
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn a_flood_in_the_background_neither_holds_its_caller_nor_grows_the_log() {
    each_native(|fx| {
        let session = fx.session(&[]);
        let id = session.sh("yes & sleep 0.05").exits(0).report["command_id"].to_string();
        eventually("the log is full", || {
            session.action("logs", &[&id]).output().stderr.contains("dropped")
        });
        assert_eq!(session.action("logs", &[&id]).output().stdout.len(), 1 << 20);
    });
}

#[test]
fn a_detached_command_has_a_log_a_report_and_signals() {
    each_backend(|fx| {
        let session = fx.session(&[]);
        let id = session
            .detach("trap 'echo caught; exit 7' USR1; echo ready; while :; do sleep 0.01; done");
        assert_eq!(session.action("logs", &[&id, "--follow"]).start().line(), "ready");
        session.action("kill", &[&id, "--signal", "SIGUSR1"]).output().exits(0);
        let log =
            session.action("logs", &[&id, "--follow"]).report(fx.path("reports/log")).output();
        assert_eq!(
            (&*log.says("status 7").stdout, &log.report["exit_code"]),
            ("ready\ncaught\n", &7.into())
        );

        let stubborn = session.detach(&format!("trap '' TERM; {}; :", hold_lock(fx, "lock")));
        eventually("it holds the lock", || fx.is_locked("lock"));
        session.action("kill", &[&stubborn]).output().exits(0);
        assert!(!fx.is_locked("lock"));
        session.action("kill", &[&stubborn]).output().exits(0);
        session.action("kill", &["99"]).output().refused("no command 99");
        session.action("kill", &[&id, "--signal", "NO"]).output().refused("choose HUP");
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn a_command_takes_only_the_input_that_it_reads() {
    each_native(|fx| {
        let session = fx.session(&[]);
        let exec = format!("{} session exec {} --", fx.runner_path(), session.name);
        let script = format!("{exec} sleep 0.05; {exec} sh -c 'read a; echo got $a'; cat");
        let outcome = fx.unconfined("sh").args(["-c", &script]).stdin("1\n2\n3\n").output();
        assert_eq!(outcome.stdout, "got 1\n2\n3\n");

        let bulk: Vec<u8> = (0..3_000_000_u32).map(|it| (it % 251) as u8).collect();
        assert!(session.exec(&[]).stdin(&*bulk).run(&["cat"]).stdout_bytes == bulk);
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn each_report_has_its_own_denials_and_usage() {
    each_native(|fx| {
        let [first, second] = ["first", "second"].map(|name| fx.write(fx.outside(name), ""));
        let servers = [Server::echo(), Server::echo(), Server::echo()];
        let [allowed, one, other] = servers.each_ref().map(|it| format!("localhost:{}", it.port()));
        let session = fx.session(&["--audit", "--allow-host", &allowed]);
        let attempts = |file: &str, host: &str, then: &str| {
            let script = format!(
                "cat {file}; curl -qsf --noproxy '' {host}; exec {} {then}",
                fx.probe_path()
            );
            session.exec(&[]).args(["--", "sh", "-c", &script])
        };
        let mut waiting = attempts(&first, &one, "echo done + pause").start();
        assert_eq!(waiting.line(), "ok done");
        let busy = attempts(&second, &other, "allocate 40").output();
        let waiting = waiting.wait();
        for (outcome, expected) in [(&waiting, [&*first, &one]), (&busy, [&*second, &other])] {
            let denials = outcome.report["denials"].as_array().expect("a list").iter();
            let targets: Vec<_> =
                denials.filter(|it| it["routine"] != true).map(|it| &it["target"]).collect();
            assert_eq!(targets, expected, "{outcome:?}");
        }
        let later = session.probe(&["echo", ""]);
        let is_large = |it: &sandbox_tests::Outcome| {
            it.report["peak_memory_bytes"].as_u64() > Some(40_000_000)
        };
        assert_eq!([&busy, &waiting, &later].map(is_large), [true, false, false]);
    });
}
