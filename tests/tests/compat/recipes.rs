//! Runs the lines of docs/recipes.md.

use std::path::Path;

use sandbox_tests::{Fixture, Outcome, tool};

use crate::imports;
use crate::real_clients::{APCORE_MODULE, environment_of, git_logs, repository};

const PAGE: &str = include_str!("../../../docs/recipes.md");

type Check = fn(&mut Fixture, &str);

const RECIPES: &[(&str, Check)] = &[
    ("An agent's shell tool", session_tool),
    ("A shell with the user's aliases", shell_tool),
    ("An MCP server", mcp_server),
    ("A plugin call", plugin),
    ("A CI step", ci_step),
    ("From mandala-sandbox", mandala),
    ("From apcore-cli", apcore),
    ("From oct", oct),
    ("From Codex", codex),
    ("From brainwires-sandbox", brainwires),
    ("From sandbox-runtime", srt),
];

#[test]
fn every_recipe_does_what_it_says() {
    let sections: Vec<_> = PAGE.split("\n## ").skip(1).collect();
    assert_eq!((sections.len(), PAGE.matches("```sh").count()), (RECIPES.len(), RECIPES.len()));
    for (section, (heading, check)) in sections.iter().zip(RECIPES) {
        assert_eq!(section.lines().next(), Some(*heading));
        let lines = section.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
        let mut fx = Fixture::auto();
        let policies =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/sandbox-runner/policies");
        for file in policies.read_dir().unwrap().map(Result::unwrap) {
            fx.write(
                Path::new("policies").join(file.file_name()),
                std::fs::read(file.path()).unwrap(),
            );
        }
        fx.symlink(fx.runner_path(), fx.home(".local/bin/sandbox-runner"));
        let bin = fx.home(".local/bin");
        put_on_path(&mut fx, bin.as_ref());
        check(&mut fx, lines);
    }
}

fn put_on_path(fx: &mut Fixture, directory: &Path) {
    let path = fx.env.iter_mut().find(|(name, _)| name == "PATH").unwrap();
    path.1 = format!("{}:{}", directory.display(), path.1);
}

fn activate(fx: &mut Fixture, program: &str) -> bool {
    let Some(bin) = environment_of(program) else { return false };
    fx.env.push(("VIRTUAL_ENV".into(), bin.parent().unwrap().display().to_string()));
    put_on_path(fx, &bin);
    true
}

#[track_caller]
fn run(fx: &Fixture, lines: &str) -> Outcome {
    let outcome = fx.unconfined("sh").args(["-ec", lines]).output();
    outcome.exits(0);
    outcome
}

fn session_tool(fx: &mut Fixture, lines: &str) {
    fx.write(".env", "KEY=hunter2");
    assert_eq!(run(fx, lines).stdout, "test in build\n0 ../.env\n");
    assert!(fx.exists(fx.path("call.json")) && fx.sessions().is_empty());
}

fn shell_tool(fx: &mut Fixture, lines: &str) {
    fx.write(fx.home(".bashrc"), "alias ll='echo listing'");
    fx.write(".env", "KEY=hunter2");
    assert_eq!(run(fx, lines).stdout, "listing\n0 .env\n");
    assert!(fx.exists(fx.path("run.json")));
}

fn mcp_server(fx: &mut Fixture, lines: &str) {
    if activate(fx, "mcp-server-git") {
        let project = repository(fx, &fx.home("project"), "first commit");
        let answers = git_logs(fx, &[&project], &["sh", "-c", lines]);
        assert!(answers[0].to_string().contains("first commit"), "{answers:?}");
    }
}

fn plugin(fx: &mut Fixture, lines: &str) {
    if tool("python3").is_some() {
        fx.write("plugin.py", "import json, sys; print(sum(json.load(sys.stdin)['numbers']))");
        assert_eq!(run(fx, lines).json(), 6);
    }
}

fn ci_step(fx: &mut Fixture, lines: &str) {
    if tool("make").is_some() {
        fx.env.push(("GITHUB_TOKEN".into(), "hunter2".into()));
        fx.write("Makefile", "test:\n\t./check >result");
        fx.write_program("check", "#!/bin/sh\necho \"$CI$GITHUB_TOKEN\"");
        run(fx, lines);
        assert_eq!(fx.read("result").unwrap(), "1\n");
    }
}

fn mandala(fx: &mut Fixture, lines: &str) {
    assert_eq!(run(fx, lines).stdout, "1\npolicies\n");
}

fn apcore(fx: &mut Fixture, lines: &str) {
    if activate(fx, "apcore-cli") {
        fx.write("extensions/math/add.py", APCORE_MODULE);
        assert_eq!(run(fx, lines).json()["sum"], 5);
    }
}

fn oct(fx: &mut Fixture, lines: &str) {
    assert_eq!(run(fx, lines).stdout.trim(), fx.workspace(""));
    assert!(fx.read(fx.path("result.json")).unwrap().contains("\"exited\""));
}

fn codex(fx: &mut Fixture, lines: &str) {
    fx.write(fx.home(".codex/config.toml"), imports::CODEX);
    run(fx, lines);
    assert!(fx.exists("made-inside"));
}

fn brainwires(fx: &mut Fixture, lines: &str) {
    fx.write("policy.json", r#"{"runtime": "host", "network": "full", "workspace_mount": null}"#);
    assert_eq!(run(fx, lines).stdout, "hello\n");
}

fn srt(fx: &mut Fixture, lines: &str) {
    // This home lies in the temporary directory, which is private unless a rule names a part of it.
    let settings = imports::SRT.replace(r#""allowRead": ["#, r#""allowRead": ["~", "#);
    fx.write(fx.home(".srt-settings.json"), settings);
    fx.write(fx.home("notes.txt"), "notes");
    assert_eq!(run(fx, lines).stdout, "notes");
}
