use sandbox_tests::eventually;

use crate::engine_proxy::EngineProxy;
use crate::support::{each_engine, on_docker, ready, run_without_leftovers, shell};

const FOREVER: &str = "echo ready; exec sleep 600";

#[test]
fn nothing_is_left_however_a_run_ends() {
    each_engine(|fx, engine| {
        run_without_leftovers(shell(fx.sandbox(&[]), "sleep 600 & exit 3"), engine).exits(3);
        run_without_leftovers(shell(fx.sandbox(&["--timeout", "0.2"]), FOREVER), engine).exits(124);
        run_without_leftovers(fx.sandbox(&["--", "absent"]), engine).exits(127);
        run_without_leftovers(fx.sandbox(&["--", "/etc/passwd"]), engine).exits(126);
        let outcome =
            run_without_leftovers(fx.sandbox(&["--cwd", "/absent", "--", "true"]), engine);
        outcome.refused("cannot enter the working directory /absent");
    });
}

#[test]
fn the_time_limit_starts_with_the_command() {
    on_docker(|fx, engine| {
        let engine_proxy = EngineProxy::unix(fx, engine, |request, _| {
            if request.contains("/start") {
                std::thread::sleep(std::time::Duration::from_secs(4));
            }
            false
        });
        engine_proxy.sandbox(fx, &["--timeout", "3"]).run(&["true"]).exits(0);
    });
}

#[test]
fn a_killed_callers_container_ends_and_is_cleaned_up_and_no_other() {
    each_engine(|fx, engine| {
        let mut killed = shell(fx.sandbox(&[]), FOREVER).start();
        let mut alive = shell(fx.sandbox(&[]), "echo ready; read -r _; echo done").start();
        let (container, process) = (ready(&mut killed, engine), killed.id());
        ready(&mut alive, engine);
        killed.signal(libc::SIGKILL);
        // Until the runner is reaped, no later run treats it as dead.
        eventually("its container stops", || {
            engine.ask(&["inspect", "--format={{.State.Running}}", &container]).unwrap()
                == "false\n"
        });
        killed.wait();
        fx.sandbox(&[]).run(&["true"]).exits(0);
        // Another test's run may be the one that is removing it.
        eventually("it is removed", || engine.containers_of(process).is_empty());
        assert_eq!(alive.wait().exits(0).stdout, "ready\ndone\n");
    });
}

#[test]
fn a_container_that_is_killed_from_outside_is_reported() {
    each_engine(|fx, engine| {
        let mut running = shell(fx.sandbox(&[]), FOREVER).start();
        let (container, process) = (ready(&mut running, engine), running.id());
        // The runner may remove it before the engine has answered.
        drop(engine.ask(&["kill", &container]));
        let outcome = running.wait();
        assert_eq!(outcome.says("stopped from outside").report["termination"], "cancelled");
        assert_eq!(engine.containers_of(process), [""; 0]);
    });
}

#[test]
fn a_local_run_outlives_its_engine_and_reports_the_leftover_container() {
    on_docker(|fx, engine| {
        let engine_proxy = EngineProxy::unix(fx, engine, |_, _| false);
        let mut running =
            shell(engine_proxy.sandbox(fx, &[]), "echo ready; read -r _; exit 3").start();
        let (_, process) = (ready(&mut running, engine), running.id());
        drop(engine_proxy);
        running.wait().exits(3).says("a later run removes it");
        fx.sandbox(&[]).run(&["true"]).exits(0);
        eventually("it is removed", || engine.containers_of(process).is_empty());
    });
}
