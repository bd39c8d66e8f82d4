//! Published clients of other projects, which `.ci/run` installs.

use std::path::PathBuf;

use sandbox_tests::{Fixture, Server, tool};
use serde_json::json;

pub const APCORE_MODULE: &str = include_str!("fixtures/add.py");

/// The `bin` of the virtual environment that holds this program.
pub fn environment_of(name: &str) -> Option<PathBuf> {
    Some(tool(name)?.canonicalize().unwrap().parent().unwrap().into())
}

#[test]
fn wm_cores_spawn_policy_drives_the_runner() {
    let Some(client) = tool("wm-client") else { return };
    let (fx, server) = (Fixture::auto(), Server::echo());
    let spawn = |words: &[&str]| fx.unconfined(&client).args(words);
    let named = |words: &[&str]| spawn(words).env("WM_SANDBOX_RUNNER", fx.runner_path()).output();

    let write = ["offline", "sh", "-c", "echo $WM_SANDBOXED; touch \"$0\"", &fx.workspace("made")];
    assert_eq!(named(&write).stdout, "1\n");
    fx.symlink(fx.runner_path(), fx.outside("mandala-sandbox"));
    let on_path = spawn(&write).env("PATH", format!("{}:/usr/bin:/bin", fx.outside(""))).output();
    assert_eq!(on_path.stdout, "1\n");
    assert!(!fx.exists("made"));
    fx.unconfined("sh").args(&write[2..]).output().exits(0);
    assert!(fx.exists("made"));

    let dial = format!(": </dev/tcp/127.0.0.1/{}", server.port());
    named(&["offline", "timeout", "30", "bash", "-c", &dial]).exits(1);
    named(&["net", "timeout", "30", "bash", "-c", &dial]).exits(0);
}

#[test]
fn an_apcore_module_answers_and_sees_no_credentials() {
    let Some(bin) = environment_of("apcore-cli") else { return };
    let fx = Fixture::auto();
    fx.write("extensions/math/add.py", APCORE_MODULE);
    let policy =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/sandbox-runner/policies/apcore.toml");
    let call = |module: &str| {
        let run = fx.subcommand("call", &["--policy", policy]).stdin(r#"{"a": 2, "b": 3}"#);
        let names = ["APCORE_TEAM", "APCORE_AUTH_API_KEY", "APCORE_AUTH_URL", "PYTHONPATH"];
        let run = names.iter().fold(run, |run, name| run.env(name, "x"));
        let python = bin.join("python");
        let words = [python.to_str().unwrap(), "-m", "apcore_cli._sandbox_runner", module];
        run.env("APCORE_EXTENSIONS_ROOT", "extensions").run(&words)
    };
    let expected = json!({"sum": 5, "variables": ["APCORE_EXTENSIONS_ROOT", "APCORE_TEAM"]});
    assert_eq!(call("math.add").exits(0).json(), expected);
    call("math.absent").exits(1).says("math.absent");
}

pub fn repository(fx: &Fixture, directory: &str, subject: &str) -> String {
    let script = r#"git init -q "$0" && git -C "$0" -c user.name=test -c user.email=test@example.com \
        commit -q --allow-empty -m "$1""#;
    fx.unconfined("sh").args(["-c", script, directory, subject]).output().exits(0);
    directory.into()
}

/// What the MCP SDK's client gets for `git_log` of each repository from this server.
pub fn git_logs(fx: &Fixture, repositories: &[&str], server: &[&str]) -> Vec<serde_json::Value> {
    let python = environment_of("mcp-server-git").unwrap().join("python");
    // The base interpreter may be a toolchain in the real home, which the fixture's home is not.
    let base = python.canonicalize().unwrap().ancestors().nth(2).unwrap().to_owned();
    let client = fx
        .unconfined(python)
        .env("PYENV_ROOT", base)
        .args(["-c", include_str!("fixtures/mcp_client.py")]);
    let outcome = client.args(repositories).args(["--"]).args(server).output();
    outcome.exits(0).json().as_array().unwrap().clone()
}

#[test]
fn an_mcp_server_sees_only_the_granted_repository() {
    let Some(bin) = environment_of("mcp-server-git") else { return };
    let fx = Fixture::auto();
    let granted = repository(&fx, &fx.workspace(""), "in plain sight");
    let hidden = repository(&fx, &fx.outside(""), "top secret");
    let (server, environment) =
        (bin.join("mcp-server-git"), bin.parent().unwrap().to_str().unwrap());
    let logs = |flags: &[&str]| {
        let runner = [fx.runner_path(), "--read", environment];
        let words = [&runner, flags, &["--", server.to_str().unwrap()]].concat();
        git_logs(&fx, &[&granted, &hidden], &words)
    };
    let answers = logs(&[]);
    assert!(answers[0].to_string().contains("in plain sight"), "{answers:?}");
    assert!(answers[1]["isError"] == true && !answers[1].to_string().contains("top secret"));
    assert!(logs(&["--read", &hidden])[1].to_string().contains("top secret"));
}
