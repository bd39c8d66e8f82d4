//! A server with a certificate authority of its own, which accepts one token.

use std::process::Command;

use sandbox_tests::{Fixture, Invocation, Outcome, Running, User};
use serde_json::Value;

use crate::support::{CERTIFICATES, each_backend, sandbox, shell};

pub const TOKEN: &str = "ghp_0123456789RealValueOfTheTestsToken01";
/// `get` is curl with the placeholder as a bearer token.
const PRELUDE: &str = r#"get() { curl -sS -m 60 -H "Authorization: Bearer $T" "$@"; }
    status() { curl -s -m 60 -o /dev/null -w '%{http_code} ' "$@"; }"#;

pub struct Mock<'a> {
    pub fx: &'a Fixture,
    pub port: String,
    pub plain_port: String,
    _server: Running,
}

/// Runs `test` on each backend as each user.
pub fn each_mock(mut test: impl FnMut(&Mock<'_>)) {
    each_backend(&["openssl", "node", "curl"], |fx| test(&Mock::start(fx, "", 0)));
}

/// For what the proxy alone decides, which is the same on every backend.
pub fn one_mock(tools: &[&str], prepare: &str, mut test: impl FnMut(&Mock<'_>)) {
    on_one_backend(tools, |fx| test(&Mock::start(fx, prepare, 0)));
}

pub fn on_one_backend(tools: &[&str], mut test: impl FnMut(&Fixture)) {
    let mut is_first = true;
    each_backend(&[&["openssl", "node", "curl"], tools].concat(), |fx| {
        if fx.user == User::Current && std::mem::take(&mut is_first) {
            test(fx);
        }
    });
}

impl<'a> Mock<'a> {
    /// `prepare` runs first in the server's directory, where `site` holds what it serves.
    pub fn start(fx: &'a Fixture, prepare: &str, port: u16) -> Self {
        let directory = fx.mkdir(fx.path("mock"));
        let start = |program, args: &[&str]| {
            let mut command = Command::new(program);
            command.current_dir(&directory).env_clear().envs(fx.env.iter().cloned());
            Invocation::new(command, fx.probe_path()).args(args)
        };
        let set_up = format!("{CERTIFICATES}mkdir -p site; : >log\n{prepare}");
        start("sh", &["-ec", &set_up]).output().exits(0);
        let script = fx.write(fx.path("mock/mock.js"), include_str!("mock.js"));
        let mut server = start("node", &[&script, TOKEN, &port.to_string()]).start();
        let ports = server.line();
        let (port, plain_port) = ports.split_once(' ').expect("two ports");
        Self { fx, port: port.into(), plain_port: plain_port.into(), _server: server }
    }

    /// Puts the ports in place of `$P` and `$Q`, which is the plain one.
    pub fn expand(&self, text: &str) -> String {
        text.replace("$P", &self.port).replace("$Q", &self.plain_port)
    }

    /// Gives a runner the token as `T`, and has it trust this server.
    pub fn as_caller(&self, runner: Invocation) -> Invocation {
        runner.env("T", TOKEN).env("SSL_CERT_FILE", self.fx.path("mock/ca.pem"))
    }

    pub fn sandbox(&self, flags: &str) -> Invocation {
        self.as_caller(sandbox(self.fx, &self.expand(flags)))
    }

    /// Writes a policy file, and returns its path.
    pub fn policy(&self, name: &str, text: &str) -> String {
        self.fx.write(self.fx.outside(name), self.expand(text))
    }

    /// Runs a script, and asserts that the token is in nothing that comes out.
    #[track_caller]
    pub fn script(&self, sandbox: Invocation, script: &str) -> Outcome {
        let outcome = shell(sandbox, &format!("{PRELUDE}\n{}", self.expand(script))).output();
        assert_no_token(&outcome);
        outcome
    }

    #[track_caller]
    pub fn run(&self, flags: &str, script: &str) -> Outcome {
        self.script(self.sandbox(flags), script)
    }

    /// Returns the requests that the server has had since the last call.
    pub fn requests(&self) -> Vec<Value> {
        let path = self.fx.path("mock/log");
        let log = self.fx.read(&path).expect("a log");
        std::fs::write(path, "").expect("an empty log");
        log.lines().map(|line| serde_json::from_str(line).expect("JSON")).collect()
    }

    /// Like [`requests`](Self::requests), each as its method and URL.
    pub fn request_lines(&self) -> Vec<String> {
        self.requests()
            .iter()
            .map(|it| format!("{} {}", text(&it["method"]), text(&it["url"])))
            .collect()
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[track_caller]
pub fn assert_no_token(outcome: &Outcome) {
    let all = format!("{}{}{}", outcome.stdout, outcome.stderr, outcome.report).to_lowercase();
    assert!(!all.contains(&TOKEN[8..].to_lowercase()), "the token got out: {outcome:?}");
}

#[track_caller]
pub fn prints(outcome: &Outcome, expected: &str) {
    assert_eq!(outcome.stdout, expected, "{outcome:?}");
}
