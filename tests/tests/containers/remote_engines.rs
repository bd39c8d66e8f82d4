//! Container engines that do not share the caller's kernel, and so relay the command's streams.

use sandbox_tests::{Engine, Fixture, Invocation, eventually};

use crate::engine_proxy::EngineProxy;
use crate::support::{check_terminal, each_engine, on_docker, ready, run_without_leftovers, shell};

/// Only the tests' own Podman is exposed on a TCP port, since Docker may be the machine's real one.
fn remote(fx: &Fixture, engine: &Engine) -> EngineProxy {
    if engine.brand == "podman" {
        EngineProxy::tcp(engine)
    } else {
        EngineProxy::claiming(fx, engine, "Linux")
    }
}

fn each_remote(mut test: impl FnMut(&Fixture, &Engine, &dyn Fn(&[&str]) -> Invocation)) {
    each_engine(|fx, engine| {
        let engine_proxy = remote(fx, engine);
        fx.write(fx.home(".gitconfig"), "");
        test(fx, engine, &|flags| engine_proxy.sandbox(fx, flags).args(["--no-workspace"]));
    });
}

#[test]
fn a_remote_engine_is_never_asked_to_bind_a_local_path() {
    each_engine(|fx, engine| {
        let engine_proxy = remote(fx, engine);
        let outside = fx.outside("");
        for (flags, path) in
            [(&[][..], fx.workspace("")), (&["--no-workspace", "--read", &outside], fx.outside(""))]
        {
            let outcome =
                run_without_leftovers(engine_proxy.sandbox(fx, flags).args(["--", "true"]), engine);
            outcome.refused(&format!("on another machine, which has no {path};"));
        }
        let filtered = engine_proxy.sandbox(fx, &["--no-workspace", "--allow-host=localhost:1"]);
        filtered.run(&["true"]).refused("network is missing");
    });
}

#[test]
fn streams_and_statuses_come_back_from_a_remote_engine() {
    each_remote(|_, engine, sandbox| {
        // The input includes the key sequence on which an engine would detach.
        let input: Vec<u8> = (0..300_000_u32).map(|it| it as u8).chain(*b"\x10\x11\x1e").collect();
        let script =
            "cat; echo $FROM_IMAGE $A $(ls /sys/class/net) >&2; touch /f 2>/dev/null || exit 3";
        let outcome = run_without_leftovers(
            shell(sandbox(&["--env=A=b"]), script).stdin(input.clone()),
            engine,
        );
        assert_eq!(outcome.exits(3).stderr, "1 b lo\n");
        assert!(outcome.stdout_bytes == input, "{} bytes came back", outcome.stdout_bytes.len());
        assert_eq!(outcome.report["guarantees"]["tree_kill"], "approximate");

        for (program, status) in [("absent", 127), ("/etc/passwd", 126)] {
            let outcome = run_without_leftovers(sandbox(&[]).args(["--", program]), engine);
            assert_eq!(outcome.exits(status).report["termination"], "not_started");
        }
    });
}

#[test]
fn limits_and_signals_reach_a_remote_command() {
    each_remote(|_, engine, sandbox| {
        let ends = |flags: &[&str], script, termination| {
            let outcome = run_without_leftovers(shell(sandbox(flags), script), engine);
            assert_eq!(outcome.report["termination"], termination, "{outcome:?}");
        };
        ends(&["--timeout=0.3"], "trap '' TERM; sleep 600", "timed_out");
        ends(&["--max-output=1K", "--on-max-output=kill"], "yes", "output_limit");
        // Podman 4.3 does not report why the container was killed.
        let killed = if engine.brand == "docker" { "out_of_memory" } else { "signaled" };
        // One read fills the memory. A loop would thrash on its own code pages for a minute first.
        ends(&["--memory=32M"], "exec dd if=/dev/zero of=/dev/null bs=200M count=1", killed);

        let mut running = shell(sandbox(&[]), "echo ready; exec sleep 600").start();
        ready(&mut running, engine);
        running.signal(libc::SIGTERM);
        assert_eq!(running.wait().exits(143).report["signal"], 15);
    });
}

#[test]
fn a_terminal_reaches_a_remote_command() {
    each_remote(|fx, _, sandbox| check_terminal(fx, sandbox(&[])));
}

#[test]
fn an_engine_that_dies_ends_the_run_and_a_later_run_cleans_up() {
    on_docker(|fx, engine| {
        let engine_proxy = remote(fx, engine);
        let mut running =
            shell(engine_proxy.sandbox(fx, &["--no-workspace"]), "echo ready; sleep 600").start();
        let (_, process) = (ready(&mut running, engine), running.id());
        drop(engine_proxy);
        assert_eq!(running.wait().says("the engine at unix://").report["termination"], "cancelled");
        fx.sandbox(&[]).run(&["true"]).exits(0);
        eventually("it is removed", || engine.containers_of(process).is_empty());
    });
}

#[test]
fn an_engine_in_a_virtual_machine_gets_the_workspace_and_its_carve_outs() {
    on_docker(|fx, engine| {
        let engine_proxy = EngineProxy::claiming(fx, engine, "Docker Desktop (containerized)");
        fx.write(".env", "secret");
        fx.write(".git/config", "kept");
        let script = "cat .env; echo changed > .git/config; mv .git moved; echo made > file";
        let outcome = shell(engine_proxy.sandbox(fx, &["--deny=.env"]), script).output();
        assert_eq!(outcome.exits(0).stdout, "");
        assert_eq!([fx.read(".git/config").unwrap(), fx.read("file").unwrap()], ["kept", "made\n"]);
        // Such a machine shares only the home, so the covers must come from there.
        let mounts =
            shell(engine_proxy.sandbox(fx, &["--deny=.env"]), "grep /.env /proc/self/mountinfo");
        let cover = mounts.output().exits(0).stdout.clone();
        assert!(cover.contains("/home/.local/state/sandbox-runner/"), "{cover}");
    });
}
