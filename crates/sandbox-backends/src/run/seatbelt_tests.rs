//! Tests whole runs on the `seatbelt` backend, with shell scripts that fake `sandbox-exec`.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use sandbox_policy::Policy;

use crate::backends::seatbelt::tests::Fixture;
use crate::{Error, ErrorKind, Output, Request, Stdio};

/// This fake prints what a confined canary would print, and runs any other command unconfined.
const FAKE_CONFINING: &str = r#"while [ "$1" != -- ]; do shift; done; shift
case "$*" in *canary*) printf 'shown\nended\n' ;; *) exec "$@" ;; esac"#;
const FAKE_UNCONFINED: &str = r#"while [ "$1" != -- ]; do shift; done; shift; exec "$@""#;
const FAKE_FAILING: &str = "echo 'sandbox_apply: Operation not permitted' >&2; exit 71";

impl Fixture {
    fn request(&self, change: impl FnOnce(&mut Policy)) -> Request {
        let mut request = Request::new("sh", self.policy(change));
        request.environment = Some(self.environment());
        [request.stdin, request.stdout] = [Stdio::null(), Stdio::capture()];
        request
    }

    fn run(&self, fake: &str, mut request: Request, script: &str) -> Result<Output, Error> {
        let program = self.root.join("sandbox-exec");
        // A child process writes the file. If this process did, a fork on another thread could keep
        // it open for writing, and executing it would fail.
        let write = r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#;
        let written = Command::new("/bin/sh").args(["-c", write]).arg(&program).arg(fake).status();
        assert!(written.expect("a shell").success());
        request.backend = Some(Arc::new(self.backend()));
        request.args = vec!["-c".into(), script.into()];
        request.run()
    }
}

#[test]
fn nothing_runs_unless_the_canary_is_confined() {
    let fixture = Fixture::new(&[]);
    for (fake, words) in
        [(FAKE_UNCONFINED, "did not hold it"), (FAKE_FAILING, "Operation not permitted")]
    {
        let error =
            fixture.run(fake, fixture.request(|_| {}), "echo > ran").expect_err("a refusal");
        assert!(error.to_string().contains(words), "{error}");
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(!fixture.root.join("work/ran").exists());
    }
    let output =
        fixture.run(FAKE_CONFINING, fixture.request(|_| {}), r#"echo > ran; printf %s "$TMPDIR""#);
    let temporary = String::from_utf8(output.expect("a run").stdout).expect("a path");
    assert!(fixture.root.join("work/ran").exists());
    assert!(temporary.ends_with("/tmp") && !Path::new(&temporary).exists(), "{temporary}");
}

#[test]
fn a_program_that_cannot_run_is_no_exit_status() {
    let fixture = Fixture::new(&[]);
    for (program, status) in [("no-such-program", 127), ("./file", 126)] {
        let request = Request { program: program.into(), ..fixture.request(|_| {}) };
        assert_eq!(
            fixture.run(FAKE_CONFINING, request, "").expect_err("a refusal").exit_status(),
            status
        );
    }
}

#[cfg(feature = "egress")]
#[test]
fn the_proxy_is_the_one_way_out_and_has_a_credential() {
    let fixture = Fixture::new(&[]);
    let request = fixture.request(|policy| {
        policy.network.allow =
            ["localhost:1", "localhost:2"].map(|it| it.parse().expect("a rule")).into();
        policy.network.deny = vec!["localhost:2".parse().expect("a rule")];
    });
    let logging = format!("echo \"$*\" > \"$0.arguments\"\n{FAKE_CONFINING}");
    let output = fixture.run(&logging, request, r#"printf %s "$https_proxy""#).expect("a run");
    let url = String::from_utf8(output.stdout).expect("a URL");
    let (login, port) = url.split_once("@127.0.0.1:").expect("a login");
    assert!(login.len() > 32, "{url}");
    let arguments =
        fs::read_to_string(fixture.root.join("sandbox-exec.arguments")).expect("a file");
    let reached = arguments.split("(remote tcp \"localhost:").skip(1);
    assert_eq!(reached.filter_map(|it| it.split('"').next()).collect::<Vec<_>>(), ["1", port]);
}
