//! The library: `Sandbox`, and containers from inside a tokio runtime.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use sandbox_kit::policy::{Mount, Pull};
use sandbox_kit::{Child, ErrorKind, Policy, Sandbox, Stdio, Termination};
use sandbox_tests::{Engine, Fixture, each_column_where, eventually};

use crate::support::on_docker;

fn sandbox(fx: &Fixture) -> Sandbox {
    let mut policy = Policy::default();
    policy.backend = Some(fx.column.backend.into());
    policy.filesystem.workspace = Some(fx.workspace("").into());
    policy.container.image = fx.flags.iter().skip_while(|it| *it != "--image").nth(1).cloned();
    policy.container.pull = Some(Pull::Never);
    Sandbox::with(|command| command.policy(policy).parent_env(fx.env.clone()))
}

/// A running job that ends with status 3 when its input does.
fn waiting_job(sandbox: &Sandbox) -> Child {
    let mut command = sandbox.command("sh");
    command.args(["-c", "sleep 600 & echo ready; read -r _; exit 3"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

/// This is a single test, since all its containers are labelled with this process's id.
#[test]
fn jobs_are_spawned_killed_dropped_and_shut_down() {
    let wanted = ["namespaces", "docker", "podman"];
    each_column_where(
        |column| wanted.contains(&column.name),
        |fx| {
            if fx.user != sandbox_tests::User::Current {
                return;
            }
            let (ours, theirs) = (sandbox(fx), sandbox(fx));
            a_job_has_settings_of_its_own(fx, &ours);
            let [mut first, mut second, mut other] = [&ours, &ours, &theirs].map(waiting_job);
            assert_eq!(ours.running().len(), 2);
            ours.shutdown();
            for job in [&mut first, &mut second] {
                assert_eq!(job.try_wait().unwrap().termination, Termination::Cancelled);
            }
            assert_eq!((ours.running().len(), theirs.running().len()), (0, 1));
            assert_eq!(ours.command("true").status().unwrap_err().kind(), ErrorKind::Cancelled);
            assert_eq!(other.wait().exit_code, Some(3));
            drop(waiting_job(&theirs));
            let engines = [Engine::docker(), Engine::podman()].into_iter().flatten();
            for engine in engines.filter(|engine| engine.brand == fx.column.backend) {
                assert_eq!(engine.containers_of(std::process::id()), [""; 0]);
            }
        },
    );
    on_docker(a_runtime_can_block_on_a_container_or_drop_it);
}

fn a_job_has_settings_of_its_own(fx: &Fixture, sandbox: &Sandbox) {
    fx.write("data/file", "mounted");
    let mut mounts = Policy::default();
    mounts.filesystem.mounts.push(Mount::new("data", "/data", true));
    let mut job = sandbox.command("sh");
    job.args(["-c", "echo $(cat) $(cat file) $WORD $PWD; sleep 600"]).policy(mounts);
    job.env("WORD", "set").current_dir("/data").stdin(Stdio::bytes("input"));
    let output = job.timeout(Duration::from_secs(2)).output().unwrap();
    assert_eq!(output.stdout, b"input mounted set /data\n");
    assert_eq!(output.report.termination, Termination::TimedOut);
}

fn a_runtime_can_block_on_a_container_or_drop_it(fx: &Fixture, engine: &Engine) {
    let sandbox = sandbox(fx);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        assert_eq!(sandbox.command("echo").arg("inside").output().unwrap().stdout, b"inside\n");
        drop(sandbox.command("sleep").arg("600").spawn_async().await.unwrap());
    });
    eventually("it is removed", || engine.containers_of(std::process::id()).is_empty());
}
