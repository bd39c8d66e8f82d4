//! The real Codex as the reference for `import codex`: the same probes run under it and under the
//! imported policy. It runs in a network namespace that has no way out, and needs no model.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;

use sandbox_tests::{Fixture, tool};
use serde_json::{Value, json};

const FILES: &str = "file .env src/file src/a.pem src/deep/b.pem src/deep/x.env .agents/file .aws/file \
    .codex/file .git/file .git/hooks/file ../home/file ../home/extra/file ../home/extra/.env \
    ../home/extra/.agents/file ../home/extra/.git/file ../home/extra/.git/hooks/file \
    ../home/data/file ../home/data/open/file";

/// Prints a line for each thing that works. In place of a hidden file, Codex lets a command make one that
/// is then discarded.
const PROBES: &str = r#"for file; do
    [ -z "$(cat "$file")" ] || echo "read $file"
    test -e "$file" && (echo >> "$file") && echo "write $file"
done 2>/dev/null
test -e /sys/kernel && echo "find /sys"
for name in Aws_Region EDITOR MONKEY TZ LANG CI; do printenv $name >/dev/null && echo "pass $name"; done
true"#;

const VARIABLES: [(&str, &str); 5] =
    [("Aws_Region", "1"), ("EDITOR", "1"), ("MONKEY", "1"), ("TZ", "UTC"), ("LANG", "C")];

/// A config, and the two documented differences as they must show for it.
struct Case {
    config: &'static str,
    /// The presets hide the home directory, which Codex's built-in profiles show. These are the starts of
    /// the paths in it that the config itself grants.
    shown_in_home: &'static [&'static str],
    /// Git can commit in each writable root, where Codex keeps all of `.git` read-only.
    writable_in_git: &'static [&'static str],
}

const PLAIN: Case = Case { config: "", shown_in_home: &[], writable_in_git: &[] };
const OWN_GIT: &str = ".git/file";
const EXTRA_GIT: &str = "../home/extra/.git/file";

const CASES: &[Case] = &[
    Case {
        config: "sandbox_mode = 'workspace-write'\ndefault_permissions = ':read-only'",
        ..PLAIN
    },
    Case {
        config: "default_permissions = ':workspace'
            sandbox_workspace_write.writable_roots = ['~/extra']
            shell_environment_policy.inherit = 'core'",
        writable_in_git: &[OWN_GIT],
        ..PLAIN
    },
    Case {
        config: "sandbox_mode = 'workspace-write'
            sandbox_workspace_write.writable_roots = ['../home/extra']
            shell_environment_policy.filters = { 'AWS_*' = 'exclude' }",
        shown_in_home: &["extra/"],
        writable_in_git: &[OWN_GIT, EXTRA_GIT],
    },
    Case {
        config: "projects.'ROOT/project'.trust_level = 'trusted'
            [shell_environment_policy]
            set.CI = '1'
            filters = { 'edit*' = 'include', PATH = 'include' }",
        writable_in_git: &[OWN_GIT],
        ..PLAIN
    },
    Case {
        config: "projects.'ROOT/project'.trust_level = 'untrusted'",
        writable_in_git: &[OWN_GIT],
        ..PLAIN
    },
    Case {
        config: "sandbox_permissions = ['disk-full-write-access']
            projects.'ROOT'.trust_level = 'trusted'
            shell_environment_policy.ignore_default_excludes = false",
        ..PLAIN
    },
    Case {
        config: "default_permissions = 'child'
            [permissions.parent]
            extends = ':workspace'
            workspace_roots = { '~/extra' = true, '~' = false }
            filesystem.':workspace_roots' = { '**/*.env' = 'deny', src = 'deny' }
            [permissions.child]
            extends = 'parent'
            filesystem.':workspace_roots' = { src = 'read', '.agents' = 'write' }
            filesystem.'~/data' = { '.' = 'deny', open = 'write' }",
        shown_in_home: &["extra/", "data/open/"],
        writable_in_git: &[OWN_GIT, EXTRA_GIT],
    },
    Case {
        config: "default_permissions = 'own'
            [permissions.own.filesystem]
            ':root' = 'read'
            'ROOT' = 'read' # Here the first does not show a temporary directory.
            '~/extra/**' = 'write'
            '~/data' = 'none'
            ':workspace_roots' = { src = 'write', 'src/*.pem' = 'deny' }",
        shown_in_home: &[""],
        writable_in_git: &[EXTRA_GIT],
    },
    Case {
        config: "default_permissions = 'own'
            [permissions.own.filesystem]
            ':minimal' = 'read'
            'CODEX' = 'read'
            '~/data/open' = 'read'
            ':project_roots' = { '.' = 'write', src = 'read' }",
        shown_in_home: &[""],
        writable_in_git: &[OWN_GIT],
    },
];

impl Case {
    /// Returns what must work under the imported policy, given what works under Codex.
    fn expected(&self, under_codex: &str) -> BTreeSet<String> {
        let is_shown = |path: &str| self.shown_in_home.iter().any(|it| path.starts_with(it));
        let kept = |line: &&str| line.strip_prefix("read ../home/").is_none_or(is_shown);
        let mut expected: BTreeSet<_> = under_codex.lines().filter(kept).map(Into::into).collect();
        for path in self.writable_in_git {
            assert!(expected.insert(format!("write {path}")), "Codex now lets {path} be written");
        }
        expected
    }
}

fn under_codex(fx: &Fixture, codex: &Path, root: &str, command: &[&str]) -> String {
    let mut server = fx.command("unshare");
    server.args(["--map-current-user", "--net"]).arg(codex).arg("app-server");
    server.current_dir(format!("{root}/project")).envs(VARIABLES).env_remove("TMPDIR");
    server.env("HOME", format!("{root}/home")).env("CODEX_HOME", format!("{root}/codex"));
    server.stderr(Stdio::null());
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (server.stdin.take().unwrap(), server.stdout.take().unwrap());
    for message in [
        json!({"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "test", "version": "1"}}}),
        json!({"method": "initialized"}),
        json!({"id": 2, "method": "command/exec", "params": {"command": command, "timeoutMs": 120_000}}),
    ] {
        writeln!(input, "{message}").unwrap();
    }
    let lines = BufReader::new(output).lines().map_while(Result::ok);
    // With a file that it refuses, Codex goes on under its defaults.
    let mut messages = lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
    let reply =
        messages.find(|it| it["id"] == 2 || it.to_string().contains("Invalid configuration"));
    server.kill().and_then(|()| server.wait()).unwrap();
    let reply = reply.expect("a reply");
    assert_eq!(reply["result"]["exitCode"], 0, "{reply}");
    reply["result"]["stdout"].as_str().unwrap().into()
}

#[test]
fn an_imported_policy_allows_what_codex_does() {
    let Some((codex, _)) = tool("codex").zip(tool("unshare")) else { return };
    let fx = Fixture::auto();
    // Codex runs a copy of itself inside, so a profile that hides the rest must show that.
    let installed = codex.canonicalize().unwrap().ancestors().nth(2).unwrap().display().to_string();
    for case in CASES {
        // Codex lets every command write in /tmp.
        let directory = tempfile::tempdir_in("/var/tmp").unwrap();
        let root = directory.path().canonicalize().unwrap().display().to_string();
        let (project, home) = (fx.mkdir(format!("{root}/project")), format!("{root}/home"));
        FILES.split(' ').for_each(|name| drop(fx.write(format!("{project}/{name}"), "x")));
        let config = case.config.replace("CODEX", &installed).replace("ROOT", &root);
        let file = fx.write(format!("{root}/codex/config.toml"), &config);
        let command: Vec<_> =
            ["sh", "-c", PROBES, "sh"].into_iter().chain(FILES.split(' ')).collect();
        let theirs = under_codex(&fx, &codex, &root, &command);

        let import = fx.runner(&["import", "codex", &file]).current_dir(&project).output();
        let policy = fx.write(fx.outside("policy.toml"), &import.exits(0).stdout);
        let run = fx.sandbox(&["--policy", &policy]).current_dir(&project).env("HOME", &home);
        let run = VARIABLES.iter().fold(run, |run, (name, value)| run.env(name, value));
        let ours: BTreeSet<_> =
            run.run(&command).exits(0).stdout.lines().map(String::from).collect();
        assert_eq!(ours, case.expected(&theirs), "{config}\n{}", import.stdout);
        assert!(ours.contains("read file"));
    }
}
