//! Checks that today's binary accepts every subcommand, flag and value of the release.
//!
//! The tables are written out because building the released binary would slow CI down. Add to
//! them, and never take from them.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Output;

use anyhow::{Result, ensure};

use crate::verify::User;
use crate::{dev_build, files};

/// A command line that names this file must get as far as failing to read it. That shows that the
/// whole line was parsed and validated, and runs nothing. Any other command line must succeed.
const MISSING: &str = "missing-file";

/// `{a,b}` stands for one command line with `a` and one with `b`. `OPTIONS` stands for each of
/// [`POLICY_OPTIONS`] in turn, with a policy file that is missing.
const COMMAND_LINES: &[&str] = &[
    "{-h,--help,-V,--version,help,schema}",
    "help {run,check,explain,doctor,learn,call,snapshot,import,schema,completions,help}",
    "{run,check,explain,doctor,learn,call,snapshot,import,schema,completions} {-h,--help}",
    "{,run} OPTIONS --report report.json -- true",
    "{,run} --snapshot missing-file --shell sh -- true",
    "{,run} --exec={} --help",
    "{,run} --exec --help",
    "check OPTIONS --json -- true",
    "check missing-file",
    "explain OPTIONS --json --steps -- true",
    "explain --policy missing-file --path a --path b --host example.com --host example.com:22",
    "doctor --json --verify --backend host --backend landlock --image name --help",
    "learn OPTIONS --output learnt.toml --force -- true",
    "call OPTIONS --report report.json -- true",
    "snapshot OPTIONS --shell sh --output file --report report.json",
    "snapshot --policy missing-file --shell sh --cache directory --environment-id name",
    "import {codex,brainwires,srt} missing-file {,--json}",
    "completions {bash,fish,powershell,zsh}",
];

const POLICY_OPTIONS: &[&str] = &[
    "--policy missing-file --preset {workspace,read-only,read_only,scratch,container,unconfined}",
    "--{waive,require} {fs_read,fs-read,fs_write,fs_carve_outs,mounts,network,unix_sockets}",
    "--{waive,require} {processes,tree_kill,timeout,memory,cpus,pids}",
    "--waive memory,cpus --waive pids --require network,mounts --require fs_read",
    "--backend auto --image name --pull {missing,never} --audit",
    "--{workspace,cwd} . --workspace-root . --mount-root .",
    "--no-workspace",
    "--read a --read b --write a --write b --deny a --deny b --deny-write a --deny-write b",
    "--mount {a:/a,a:/a:ro,a:/a:rw} --mount b:/b --allow-socket a --allow-socket b",
    "--net",
    "--{allow,deny,private}-host {example.com,*.example.com,localhost:5432,192.0.2.0/24}",
    "--resolve example.com=192.0.2.7 --publish 8080 --publish 8081 --on-denial {refuse,kill}",
    "--env A --env B=1 --inherit-env {none,core,all}",
    "--timeout 30s --timeout 5m --memory 512M --cpus 0.5 --pids 64 --max-output 64M",
    "--{timeout,memory,cpus,pids,max-output} {0,none}",
    "--on-max-output {truncate,kill}",
];

/// The command lines of the binary under the name `mandala-sandbox`.
const MANDALA_LINES: &[&str] = &["{,--net} {,--} true", "{-h,--help,-V,--version}", "--exec -h"];

const BACKENDS: &str = "auto namespaces bubblewrap bwrap landlock seatbelt sandbox-exec \
                        sandbox_exec docker podman host native";

pub fn check(_source: &Path) -> Result<()> {
    let (runner, user) = (dev_build::runner()?, User::new()?);
    let input = user.path("input.json");
    files::write(&input, "{}")?;
    let no_engine = format!("unix://{}", user.path("no-engine").display());
    let run = |name: &str, line: &str| -> Result<Output> {
        let mut command = user.command(&runner);
        command.env("DOCKER_HOST", &no_engine).env("CONTAINER_HOST", &no_engine);
        command.arg0(name).args(line.split_whitespace()).stdin(std::fs::File::open(&input)?);
        Ok(command.output()?)
    };
    let stderr = |output: &Output| String::from_utf8_lossy(&output.stderr).into_owned();

    let mut refused = Vec::new();
    for (name, table) in [("sandbox-runner", COMMAND_LINES), ("mandala-sandbox", MANDALA_LINES)] {
        for line in table.iter().flat_map(|line| with_options(line)).flat_map(|it| expand(&it)) {
            let output = run(name, &line)?;
            let is_accepted = match line.contains(MISSING) {
                true => stderr(&output).contains(MISSING) && stderr(&output).contains("No such"),
                false => output.status.success(),
            };
            if !is_accepted {
                let reason = stderr(&output).lines().next().unwrap_or_default().to_owned();
                refused.push(format!("{name} {line}\n    {reason}"));
            }
        }
    }
    // A backend's name is checked only when the policy is complete, and the backend may be absent.
    let is_unknown = |backend: &str| -> Result<bool> {
        let output = run("sandbox-runner", &format!("check --backend {backend}"))?;
        Ok(stderr(&output).contains("unknown backend"))
    };
    ensure!(is_unknown("nonesuch")?, "the message for an unknown backend has changed");
    for backend in BACKENDS.split_whitespace() {
        refused.extend(is_unknown(backend)?.then(|| format!("--backend {backend}")));
    }
    let first = refused[..refused.len().min(10)].join("\n  ");
    ensure!(refused.is_empty(), "{} command lines are refused, such as:\n  {first}", refused.len());
    Ok(())
}

fn with_options(line: &str) -> Vec<String> {
    if !line.contains("OPTIONS") {
        return vec![line.into()];
    }
    let fill = |options| line.replace("OPTIONS", &format!("--policy {MISSING} {options}"));
    POLICY_OPTIONS.iter().map(fill).collect()
}

/// Brace expansion as in bash, without nesting.
fn expand(line: &str) -> Vec<String> {
    let parts = line.split_once('{').and_then(|(head, rest)| Some((head, rest.split_once('}')?)));
    let Some((head, (choices, tail))) = parts else {
        return vec![line.into()];
    };
    let choices = if choices.is_empty() { "{}" } else { choices };
    let tails = expand(tail);
    let lines = |choice| tails.iter().map(move |tail| format!("{head}{choice}{tail}"));
    choices.split(',').flat_map(lines).collect()
}
