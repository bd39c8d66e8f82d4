//! What `--audit` reports is what the kernel refused, and its flags work.

use sandbox_tests::{Fixture, Server, each_user, set_mode, skip};
use serde_json::Value;

use crate::{assert_none_denied, denial, denials, each_auditing_backend, has_mounts};

/// Asserts that the attempt is denied and reported, and succeeds with the suggested flag. Returns
/// the denial.
#[track_caller]
fn fix_works(fx: &Fixture, flags: &[&str], attempt: &[&str], kind: &str, target: &str) -> Value {
    let audited = || fx.sandbox(flags).args(["--audit"]);
    let outcome = audited().probe(attempt);
    outcome.denied();
    let denial = denial(&outcome, kind, target);
    let fix = denial["fix"].as_str().unwrap_or_else(|| panic!("no fix: {outcome:?}"));
    outcome.says(fix);
    let fixed = audited().args(fix.split(' ')).probe(attempt);
    fixed.allowed();
    assert_none_denied(&fixed);
    denial.clone()
}

#[test]
fn each_suggested_flag_allows_what_was_denied() {
    each_auditing_backend(|fx| {
        let file = |name: &str| fx.write(fx.outside(name), "text");
        let (read, changed, old) = (file("a/read"), file("b/changed"), file("c/old"));
        let denied = fix_works(fx, &[], &["read", &read], "read", &read);
        assert_eq!((&denied["operation"], &denied["count"]), (&"open".into(), &1.into()));
        fix_works(fx, &["--read", &changed], &["append", &changed, "x"], "write", &changed);
        assert_eq!(fx.read(&changed).unwrap(), "textx");
        let denied = fix_works(fx, &[], &["remove", &old], "write", &old);
        assert_eq!(denied["operation"], "remove");
        let new = fx.outside("c/new");
        let denied = fix_works(fx, &[], &["write", &new, "x"], "write", &new);
        assert_eq!(denied["fix"], format!("--write {}", fx.outside("c")));
        let made = fx.outside("c/made");
        fix_works(fx, &["--read", &fx.outside("")], &["mkdir", &made], "write", &made);

        let config = fx.write(".git/config", "");
        let denied = fix_works(fx, &[], &["append", ".git/config", "#"], "write", &config);
        assert_eq!(denied["rule"], "preset workspace: protected names");
    });
}

#[test]
fn paths_are_resolved_as_the_command_would() {
    each_auditing_backend(|fx| {
        let data = fx.write(fx.outside("data"), "text");
        fix_works(fx, &[], &["read", "../outside/data"], "read", &data);
        fx.symlink(&data, "link");
        fix_works(fx, &[], &["read", "link"], "read", &data);
        let dotfile = fx.symlink(&data, fx.home(".toolrc"));
        fix_works(
            fx,
            &[],
            &["read", &dotfile],
            "read",
            if has_mounts(fx) { &dotfile } else { &data },
        );

        let script = format!("cd \"${{TMPDIR:-/tmp}}\" && ln -s {data} made && ! cat made");
        denial(fx.sandbox(&["--audit"]).run(&["sh", "-c", &script]).exits(0), "read", &data);

        // `rm -r` names each file from its directory's file descriptor.
        let deep = fx.write(fx.outside("tree/sub/file"), "");
        let tree = fx.outside("tree");
        denial(
            &fx.sandbox(&["--audit", "--read", &tree]).run(&["rm", "-rf", &tree]),
            "write",
            &deep,
        );

        if has_mounts(fx) {
            fx.write("source/file", "text");
            let mount = ["--mount", "source:/data"];
            fix_works(fx, &mount, &["append", "/data/file", "x"], "write", "/data/file");
        }
    });
}

#[test]
fn a_hidden_interpreter_is_named() {
    each_auditing_backend(|fx| {
        let shell = fx.outside("sh");
        fx.unconfined_probe(&["copy", "/bin/sh", &shell]).allowed();
        fx.write_program("script", &format!("#!{shell} -e\necho ran\n"));
        let outcome = fx.sandbox(&["--audit"]).run(&["env", "./script"]);
        assert_eq!(denial(&outcome, "read", &shell)["operation"], "execute");
        assert_eq!(fx.sandbox(&["--read", &shell]).run(&["env", "./script"]).stdout, "ran\n");
    });
}

#[test]
fn what_the_sandbox_did_not_refuse_is_not_reported() {
    each_auditing_backend(|fx| {
        let locked = fx.write("locked", "");
        set_mode(&locked, 0o000);
        let secret = fx.write(fx.outside("secret"), "");
        let (absent, deep) = (fx.outside("absent"), fx.outside("absent/new"));
        let script = format!(
            "set -e; ! cat locked; ! cat {absent}; ! touch {deep}
             echo 'cat: {secret}: Permission denied' >&2
             mkdir -p \"$PWD/a/b\"; mv a c; rm -r c; : >/dev/null; echo | cat /dev/stdin; cat /proc/self/stat
             own=$(mktemp -d); echo x >$own/file; cat $own/file; chmod 0 $own/file; rm -rf $own"
        );
        assert_none_denied(fx.sandbox(&["--audit"]).run(&["sh", "-c", &script]).exits(0));
        let own_sockets = ["loopback-unix", "own.sock", "+", "loopback-unix", "@own-name"];
        assert_none_denied(fx.sandbox(&["--audit"]).probe(&own_sockets).exits(0));
    });
}

#[test]
fn a_name_that_is_made_during_the_run_is_judged_by_what_happens() {
    each_auditing_backend(|fx| {
        let on_host = tempfile::NamedTempFile::new_in("/tmp").unwrap();
        for name in [".envrc", "new.key", on_host.path().to_str().unwrap()] {
            let attempt = ["write", name, "x", "+", "read", name];
            let outcome = fx.sandbox(&["--audit", "--deny", "**/*.key"]).probe(&attempt);
            assert_eq!(outcome.status == 0, denials(&outcome).is_empty(), "{outcome:?}");
        }
    });
}

#[test]
fn credentials_and_explicit_denies_get_no_flag() {
    each_auditing_backend(|fx| {
        let (key, private) = (fx.write(fx.home(".ssh/key"), "k"), fx.write("private/notes", "n"));
        let script = format!("cat {key} {key} private/notes 2>/dev/null; true");
        let outcome = fx.sandbox(&["--audit", "--deny", "private"]).run(&["sh", "-c", &script]);
        let (key, private) = (denial(&outcome, "read", &key), denial(&outcome, "read", &private));
        assert_eq!((&key["credential"], &key["count"]), (&true.into(), &2.into()));
        assert_eq!(private["rule"], "filesystem.deny \"private\" in the flags");
        assert!(key["fix"].is_null() && private["fix"].is_null(), "{outcome:?}");
        assert!(outcome.stdout.is_empty() && !outcome.stderr.contains("--read"), "{outcome:?}");
        outcome.exits(0).says("credentials");
    });
}

#[test]
fn a_socket_is_reported_exactly_where_it_is_refused() {
    each_auditing_backend(|fx| {
        let hidden = Server::unix(&fx.outside("server.sock"));
        let outcome = fx.sandbox(&["--audit"]).probe(&["connect-unix", &hidden.address]);
        if outcome.status != 0 {
            fix_works(fx, &[], &["connect-unix", &hidden.address], "unix_socket", &hidden.address);
        }
        let name = format!("@{}", fx.path("abstract"));
        for server in [hidden, Server::unix(&fx.workspace("server.sock")), Server::unix(&name)] {
            let outcome = fx.sandbox(&["--audit"]).probe(&["connect-unix", &server.address]);
            if outcome.status == 0 {
                assert_none_denied(&outcome);
            } else {
                denial(&outcome, "unix_socket", &server.address);
            }
        }
    });
}

#[test]
fn observed_says_what_was_watched() {
    each_user(|fx| {
        let secret = fx.write(fx.outside("secret"), "");
        let plain = fx.sandbox(&[]).probe(&["read", &secret]);
        assert!(
            denials(&plain).is_empty() && !plain.report["observed"].to_string().contains("read")
        );

        let blind = fx.sandbox(&["--audit", "--backend", "host"]).run(&["true"]);
        assert!(!blind.report["observed"].to_string().contains("read"), "{blind:?}");
        assert!(blind.report["warnings"].to_string().contains("did not observe"), "{blind:?}");
        blind.exits(0).says("the host backend did not observe file denials");
    });
}

#[test]
fn a_flood_of_hostile_names_gives_a_bounded_clean_report() {
    // The one on PATH may be in a home directory, which the ordinary user cannot read.
    let python = "/usr/bin/python3";
    if !std::path::Path::new(python).exists() {
        return skip("python3", "it is not in /usr/bin");
    }
    let script = "
import os, sys
for number in range(5000):
    try: open(os.fsencode(sys.argv[1]) + b'/\\x1b[2J\\r\\n\\xff%d' % number, 'w')
    except OSError: pass
";
    each_user(|fx| {
        let command = [python, "-Bc", script, &fx.outside("")];
        let outcome = fx.sandbox(&["--audit"]).run(&command);
        denial(outcome.exits(0), "write", &fx.outside(r"\u{1b}[2J\r\n\xff0"));
        assert_eq!(denials(&outcome).iter().filter(|it| it["kind"] == "write").count(), 500);
        assert!(outcome.report["warnings"].to_string().contains("4500 further denials"));
        let is_clean = outcome.stderr.chars().all(|it| it == '\n' || !it.is_control());
        assert!(is_clean && outcome.stderr.len() < 2000, "{outcome:?}");
    });
}
