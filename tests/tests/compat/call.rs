//! Module calls, from the CLI and the library.

use std::collections::BTreeMap;
use std::time::Duration;

use sandbox_kit::call::CallError;
use sandbox_tests::{Fixture, Invocation, each_user, tool};
use serde_json::{Value, json};

use crate::{block_on, library};

fn call(fx: &Fixture, flags: &[&str]) -> Invocation {
    fx.subcommand("call", flags).stdin("{}")
}

#[test]
fn one_value_goes_in_and_one_comes_out_unchanged() {
    let fx = Fixture::auto();
    let value = r#"{"z": 123456789012345678901234567890.10, "a": "é"}"#;
    let outcome = fx.subcommand("call", &[]).stdin(format!("\u{feff}{value}\r\n")).run(&["cat"]);
    assert_eq!((&*outcome.exits(0).stdout, &*outcome.stderr), (&*format!("{value}\n"), ""));
    for input in ["", "{", "1 2", "hello"] {
        fx.subcommand("call", &[]).stdin(input).run(&["echo", "1"]).refused("one JSON value");
    }
}

#[test]
fn the_default_preset_is_scratch() {
    each_user(|fx| {
        let file = fx.write("file", "1");
        let script = r#"touch made && [ "$PWD $PWD" = "$HOME $TMPDIR" ] && echo "\"$PWD\"""#;
        let outcome = call(fx, &[]).report(fx.path("reports/call")).run(&["sh", "-c", script]);
        assert!(!fx.exists(outcome.exits(0).json().as_str().unwrap()) && !fx.exists("made"));
        assert!(outcome.report["guarantees"]["memory"].is_string());
        call(fx, &[]).run(&["cat", &file]).exits(1);
        assert_eq!(call(fx, &["--preset", "workspace"]).run(&["cat", &file]).json(), 1);
    });
}

#[test]
fn denied_names_win_and_a_path_variable_is_absolute_and_readable() {
    let fx = Fixture::auto();
    fx.write("extensions/module", "found");
    let policy = include_str!("../../../crates/sandbox-runner/policies/apcore.toml");
    let policy = fx.write(fx.outside("apcore.toml"), policy);
    let script = r#"echo "\"$APCORE_MODE,$APCORE_AUTH_URL,$PYTHONPATH,$OTHER,$(
        cat "$APCORE_EXTENSIONS_ROOT/module"; touch "$APCORE_EXTENSIONS_ROOT/new")\"""#;
    let run = call(&fx, &["--policy", &policy, "--env", "APCORE_AUTH_URL"]);
    let names = ["APCORE_MODE", "APCORE_AUTH_URL", "PYTHONPATH", "OTHER"];
    let run = names.iter().fold(run, |run, name| run.env(name, "set"));
    let outcome = run.env("APCORE_EXTENSIONS_ROOT", "extensions").run(&["sh", "-c", script]);
    assert_eq!(outcome.json(), "set,,,,found");
    assert!(!fx.exists("extensions/new"));
}

#[test]
fn each_failure_has_its_status_and_prints_no_answer() {
    let fx = Fixture::auto();
    for (flags, script, status, words) in [
        (&["--timeout", "0.2"][..], "echo 1; sleep 100", 124, "timed out"),
        (&["--max-output", "1K"], "yes", 137, "over 1K"),
        (&["--max-output", "2", "--on-max-output", "truncate"], "echo 12345", 137, "dropped"),
        (&[], "echo 1; echo no such module >&2; exit 44", 44, "no such module"),
        (&[], "exit 45", 45, "status 45"),
        (&[], r"printf 'oops\033[2J'", 65, r#"not JSON: "oops\u{1b}[2J""#),
        (&[], "echo 1 2", 65, "not JSON"),
        (&[], r#"printf '"\377"'"#, 65, "not JSON"),
        (&[], "true", 65, "not JSON"),
    ] {
        assert_eq!(
            call(&fx, flags).run(&["sh", "-c", script]).exits(status).says(words).stdout,
            ""
        );
    }
}

#[test]
fn the_library_call_is_typed() {
    let fx = Fixture::auto();
    let input = BTreeMap::from([("numbers".to_owned(), vec![7u32; 100_000])]);
    assert_eq!(library(&fx, "cat").call::<BTreeMap<String, Vec<u32>>>(&input).unwrap(), input);
    assert_eq!(block_on(library(&fx, "cat").call_async::<u8>(&5)).unwrap(), 5);
    assert_eq!(library(&fx, "echo").arg("1").call::<u8>(&input).unwrap(), 1, "input left unread");

    let shell = |script: &str| library(&fx, "sh").args(["-c", script]).clone();
    let error = |command: &sandbox_kit::Command| command.call::<u8>(&()).unwrap_err();
    let slow = error(shell("sleep 100").timeout(Duration::from_millis(100)));
    assert!(matches!(slow, CallError::TimedOut { .. }), "{slow:?}");
    assert!(matches!(error(shell("yes").max_output(1024)), CallError::OutputLimit { .. }));
    assert!(matches!(error(&shell("echo 256")), CallError::WrongType { .. }));
    assert!(matches!(error(&library(&fx, "absent")), CallError::NotStarted(_)));
    let mut failing = shell("echo why >&2; exit 44");
    let CallError::Failed { report, stderr, .. } = error(&failing) else { panic!() };
    assert_eq!((report.exit_code, &*stderr), (Some(44), "why\n"));
    assert!(!error(failing.sensitive(true)).to_string().contains("why"));
    let long = library(&fx, "echo").arg("é".repeat(500)).clone();
    let CallError::NotJson { start, .. } = error(&long) else { panic!() };
    assert_eq!(start, "é".repeat(200));
}

#[test]
fn a_disabled_sandbox_calls_the_callers_function() {
    let module = library(&Fixture::auto(), "absent");
    let double = |number: &u8| number.checked_mul(2).ok_or("too large");
    assert_eq!(module.call_or(false, &4, double).unwrap(), 8);
    assert!(matches!(module.call_or(false, &200, double), Err(CallError::Direct(_))));
    assert!(matches!(module.call_or(true, &4, double), Err(CallError::NotStarted(_))));
}

#[test]
fn a_virtual_environments_python_reads_it_and_its_base_and_no_more() {
    let Some(python) = tool("python3") else { return };
    let fx = Fixture::auto();
    // A base interpreter in a hidden directory: a copy of the program, with symlinks to its
    // library.
    let lay_out = "import os, shutil, sys
base, real = sys.argv[1], os.path.realpath(sys.executable)
library = os.path.dirname(os.__file__)
own = f'{base}/lib/{os.path.basename(library)}'
os.makedirs(f'{base}/bin'); os.makedirs(own)
os.symlink(os.path.basename(shutil.copy(real, f'{base}/bin')), f'{base}/bin/python3')
for name in os.listdir(library): os.symlink(f'{library}/{name}', f'{own}/{name}')";
    let python = [std::path::PathBuf::from("/usr/bin/python3"), python];
    let python = python.iter().find(|it| it.exists()).unwrap();
    fx.unconfined(python).args(["-c", lay_out, &fx.outside("base")]).output().exits(0);
    let make = ["-B", "-m", "venv", "--without-pip", "venv"];
    fx.unconfined(fx.outside("base/bin/python3")).args(make).output().exits(0);
    let private = [fx.write(fx.outside("base/notes"), ""), fx.write("venv/notes", "")];

    let script = "import json, os, sys
print(json.dumps([sys.prefix, sys.base_prefix, *map(os.path.exists, sys.argv[1:])]))";
    let ask = |run: Invocation, python| -> Value {
        run.run(&[python, "-c", script, &private[0], &private[1]]).exits(0).json()
    };
    let expected = json!([fx.workspace("venv"), fx.outside("base"), false, false]);
    assert_eq!(ask(call(&fx, &[]), "venv/bin/python"), expected);
    assert_eq!(ask(call(&fx, &[]).env("PATH", fx.workspace("venv/bin")), "python"), expected);
}

#[test]
fn symlinks_in_a_virtual_environment_grant_nothing_else() {
    let fx = Fixture::auto();
    let secret = fx.write(fx.outside("private/bin/python3"), "1");
    fx.write("venv/pyvenv.cfg", "");
    fx.symlink(&secret, "venv/bin/python");
    fx.symlink(&fx.outside("private"), "venv/lib");
    fx.symlink("/bin/cat", "venv/bin/cat");
    assert_eq!(call(&fx, &[]).run(&["venv/bin/cat", &secret]).exits(1).stdout, "");
    assert_eq!(call(&fx, &["--read", &secret]).run(&["venv/bin/cat", &secret]).json(), 1);
}
