//! Injected faults: the pod goes, the caller goes, or the API server stops.

use std::sync::PoisonError;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use sandbox_tests::eventually;
use serde_json::json;

use crate::support::{API_SERVER, Cluster, RUNNER_IMAGE, WAITING, failed_with, from_lab, sh};

#[test]
#[ignore = "needs the lab's cluster"]
fn a_pod_that_is_deleted_fails_its_run() {
    let fx = Cluster::new(RUNNER_IMAGE);
    let (running, pod) = fx.waiting(fx.sandbox(&[]));
    fx.admin(&format!("delete pod {pod} --wait=false")).output().exits(0);
    failed_with(running.wait().says(&format!("{pod} was deleted")), "disconnected");
}

#[test]
#[ignore = "needs the lab's cluster"]
fn an_eviction_is_named() {
    let fx = Cluster::new(RUNNER_IMAGE);
    let (running, pod) = fx.waiting(fx.sandbox(&[]));
    let eviction =
        json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": pod } });
    let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction", fx.namespace);
    fx.admin(&format!("create --raw={path} --filename=-"))
        .stdin(eviction.to_string())
        .output()
        .exits(0);
    failed_with(running.wait().says("was evicted"), "evicted");
}

#[test]
#[ignore = "needs the lab's cluster"]
fn a_killed_caller_leaves_nothing() {
    let fx = Cluster::new(RUNNER_IMAGE);
    fx.waiting(fx.sandbox(&[])).0.signal(libc::SIGKILL);
    fx.assert_nothing_is_left();
}

#[test]
#[ignore = "needs the lab's cluster"]
fn slow_a_stream_that_kubectl_cuts_short_is_not_taken_for_success() {
    let fx = Cluster::new(RUNNER_IMAGE);
    let script = "yes | head -c 3000000";
    assert_eq!(sh(fx.sandbox(&["--pool=a"]), script).exits(0).stdout.len(), 3_000_000);

    let kubectl = format!("{}/bin/kubectl", from_lab("SANDBOX_TEST_CLUSTER"));
    let cutting = format!("#!/bin/sh\n{kubectl} \"$@\" | stdbuf -o0 head -c 1000000\nexit 0\n");
    fx.write_program(fx.outside("bin/kubectl"), &cutting);
    let sandbox = fx.sandbox(&["--pool=a"]).env("PATH", fx.outside("bin") + ":/usr/bin:/bin");
    let outcome = sh(sandbox.env("SANDBOX_REMOTE_TIMEOUT", "10s"), script);
    assert!(failed_with(&outcome, "disconnected").stdout.starts_with("y\n"));
}

#[test]
#[ignore = "needs the lab's cluster"]
fn slow_a_caller_that_is_interrupted_while_its_pod_waits_leaves_nothing() {
    let fx = Cluster::new(RUNNER_IMAGE);
    let policy = "[kubernetes]\nschedule_timeout = '1h'\nnode_selector = { a = 'b' }";
    let running = fx.under(policy).args(WAITING).start();
    eventually("the pod exists", || fx.pod_names().len() == 1);
    running.signal(libc::SIGINT);
    assert_ne!(running.wait().status, 0);
    fx.assert_nothing_is_left();
}

/// A stopped caller keeps its connection open and deletes nothing, like one whose machine is gone.
#[test]
#[ignore = "needs the lab's cluster"]
fn slow_the_cluster_removes_the_pod_of_a_caller_that_is_cut_off() {
    let fx = Cluster::new(RUNNER_IMAGE);
    let (running, _) = fx.waiting(fx.sandbox(&[]).env("SANDBOX_REMOTE_TIMEOUT", "5s"));
    running.signal(libc::SIGSTOP);
    fx.assert_nothing_is_left();
    running.signal(libc::SIGCONT);
    failed_with(&running.wait(), "disconnected");
}

/// Under gVisor the command is not confined, and can make its pod believe in a connection.
#[test]
#[ignore = "needs the lab's cluster"]
fn slow_the_deadline_ends_a_pod_that_its_command_keeps_alive() {
    let fx = Cluster::new(RUNNER_IMAGE);
    let sandbox =
        fx.sandbox(&["--runtime=gvisor", "--net"]).env("SANDBOX_REMOTE_TIMEOUT", "1500ms");
    let script = "touch /.sandbox/state/sandbox-runner/pod/connections/1; echo ready; sleep 600";
    let mut running = sandbox.args(["--", "sh", "-c", script]).start();
    assert_eq!(running.line(), "ready");
    let deadline = || fx.list("jobs")[0]["spec"]["activeDeadlineSeconds"].as_u64().unwrap();
    eventually("the deadline is moved", || {
        std::thread::sleep(Duration::from_secs(1));
        deadline() < 600
    });
    running.signal(libc::SIGSTOP);
    std::thread::sleep(Duration::from_secs(30));
    assert_eq!(fx.list("pods")[0]["status"]["phase"], "Running");
    fx.assert_nothing_is_left();
    running.signal(libc::SIGKILL);
}

#[test]
#[ignore = "needs the lab's cluster"]
fn slow_a_stopped_api_server_fails_the_run_and_leaves_nothing() {
    struct Stopped(Pid);
    impl Drop for Stopped {
        fn drop(&mut self) {
            kill_process(self.0, Signal::CONT).unwrap();
        }
    }
    let mut fx = Cluster::new(RUNNER_IMAGE);
    fx.stop_sharing();
    let _alone = API_SERVER.write().unwrap_or_else(PoisonError::into_inner);
    let (running, _) = fx.waiting(fx.sandbox(&[]).env("SANDBOX_REMOTE_TIMEOUT", "5s"));
    let server =
        Stopped(Pid::from_raw(from_lab("SANDBOX_TEST_API_SERVER_PID").parse().unwrap()).unwrap());
    kill_process(server.0, Signal::STOP).unwrap();
    failed_with(&running.wait(), "disconnected");
    drop(server);
    fx.assert_nothing_is_left();
}
