//! Bad input, and pulls. No real engine is ever asked to pull.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::sync::mpsc;

use sandbox_tests::{Column, DEADLINE, Engine, Fixture, Invocation, User, set_mode};

use crate::engine_proxy::{EngineProxy, answer};
use crate::support::{each_engine, on_docker, on_terminal, run_without_leftovers};

/// A run with none of the fixture's flags but the backend.
fn bare(fx: &Fixture, flags: &[&str]) -> Invocation {
    fx.runner(&["--backend", fx.column.backend]).args(flags).args(["--", "true"])
}

#[test]
fn an_engine_that_is_absent_or_forbidden_is_named() {
    for (backend, variable) in [("docker", "DOCKER_HOST"), ("podman", "CONTAINER_HOST")] {
        let fx = Fixture::new(Column::new(backend, backend), User::least_privileged());
        let socket = fx.outside("socket");
        let run =
            || bare(&fx, &["--image", "any"]).env(variable, format!("unix://{socket}")).output();
        run().refused(&format!("no engine answers at unix://{socket}")).says(variable);
        let _listener = UnixListener::bind(&socket).unwrap();
        set_mode(&socket, 0o000);
        run().refused(&format!("no permission on unix://{socket}"));
    }
}

#[test]
fn one_engine_is_never_taken_for_the_other() {
    each_engine(|fx, engine| {
        let other = Engine {
            brand: if engine.brand == "docker" { "podman" } else { "docker" },
            ..engine.clone()
        };
        let flags = ["--backend", other.brand, "--image", "any", "--pull", "never", "--", "true"];
        let outcome = fx.runner(&flags).env(other.variable(), &other.address).output();
        outcome.refused(&format!("`--backend {}` uses it", engine.brand));
    });
}

#[test]
fn each_mistake_has_its_own_message_and_leaves_no_container() {
    each_engine(|fx, engine| {
        let refused = |run: Invocation, words| {
            run_without_leftovers(run, engine).refused(words);
        };
        refused(bare(fx, &[]), "no image is named");
        refused(
            bare(fx, &["--pull=never", "--image=localhost/absent"]),
            "no image localhost/absent",
        );
        refused(bare(fx, &["--pull=never", "--image=../containers"]), "not the name of an image");
        fx.symlink(&fx.outside(""), "link");
        let evil = fx.mkdir(fx.path("workspace-evil"));
        for (flag, words) in [
            (format!("--mount={evil}:/data"), "outside the workspace and every mount root"),
            ("--mount=link:/data".into(), "leads through a symlink"),
            ("--mount=../outside:/data".into(), "contains \"..\""),
            ("--mount=.:/proc".into(), "is reserved"),
        ] {
            refused(fx.sandbox(&[&flag, "--", "true"]), words);
        }
    });
}

#[test]
fn a_limit_that_the_engine_lacks_is_refused_unless_waived() {
    on_docker(|fx, engine| {
        let engine_proxy = EngineProxy::claiming(fx, engine, "Docker Desktop");
        engine_proxy.sandbox(fx, &["--pids=50"]).run(&["true"]).refused("pids is missing");
        let outcome = engine_proxy.sandbox(fx, &["--pids=50", "--waive=pids"]).run(&["true"]);
        assert_eq!(outcome.exits(0).report["guarantees"]["pids"], "missing");
    });
}

/// A run that may pull `image`, and only from the engine proxy.
fn pulling(fx: &Fixture, image: &str) -> Invocation {
    let engine_proxy = format!("unix://{}", fx.path("proxy/socket"));
    bare(fx, &["--image", image]).env("DOCKER_HOST", engine_proxy)
}

fn is_pull(request: &str) -> bool {
    request.contains("/images/create")
}

#[test]
fn a_missing_image_is_pulled_with_progress_on_a_terminal_only() {
    on_docker(|fx, engine| {
        let name = format!("localhost/sandbox-pulled-{}", std::process::id());
        let (real, image, tag) =
            (engine.clone(), engine.image(fx.probe_path()).unwrap(), name.clone());
        let _engine_proxy = EngineProxy::unix(fx, engine, move |request, client| {
            if is_pull(request) && request.contains("%3Alatest") {
                real.ask(&["tag", &image, &tag]).unwrap();
                let news = r#"{"id":"a","status":"Downloading","progressDetail":{"current":1048576,"total":4194304}}"#;
                answer(client, 200, &format!("{news}\n"));
            }
            is_pull(request)
        });
        let quiet = pulling(fx, &name).output();
        engine.ask(&["rmi", &name]).unwrap();
        assert_eq!(quiet.exits(0).stderr, "");
        let Some(mut shown) = on_terminal(fx, pulling(fx, &name)) else { return };
        let lines = [shown.line(), shown.line()];
        let outcome = shown.wait();
        engine.ask(&["rmi", &name]).unwrap();
        outcome.exits(0);
        assert!(lines[1].contains(&format!("pulling {name}: 1.0 of 4.0 MiB")), "{lines:?}");
    });
}

#[test]
fn a_pull_that_fails_or_is_interrupted_runs_nothing() {
    on_docker(|fx, engine| {
        let (stalling, stalled) = mpsc::channel();
        let _engine_proxy = EngineProxy::unix(fx, engine, move |request, mut client| {
            if is_pull(request) {
                answer(client, 200, "");
                if request.contains("slow") {
                    stalling.send(()).unwrap();
                    drop(client.read(&mut [0]));
                }
                drop(writeln!(
                    client,
                    r#"{{"errorDetail":{{"message":"no such \u001b[1mthing"}}}}"#
                ));
            }
            is_pull(request)
        });
        let outcome = pulling(fx, "localhost/absent").output();
        outcome.refused("no image localhost/absent, and cannot pull it: no such");
        assert!(!outcome.stderr.contains('\x1b'));

        let running = pulling(fx, "localhost/slow").start();
        stalled.recv_timeout(DEADLINE).unwrap();
        running.signal(libc::SIGINT);
        running.wait().refused("interrupted while pulling");
    });
}
