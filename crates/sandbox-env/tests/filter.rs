//! The filter through its public API.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

use std::ffi::OsStr;

use sandbox_env::{Filtered, Reason, filter};
use sandbox_policy::{Layers, Policy};

fn policy(table: &str) -> Policy {
    Policy::from_toml(&format!("[env]\n{table}")).unwrap()
}

fn filtered(table: &str, parent: &[(&str, &str)]) -> Filtered {
    filter(parent.iter().copied(), &policy(table).env)
}

#[test]
fn each_variable_gets_the_reason_of_the_first_rule_that_covers_it() {
    let all = "inherit = 'all'";
    let passed = |entry: &str| Reason::Passed(entry.into());
    let cases = [
        ("", "PATH", true, Reason::Core),
        ("", "LC_TIME", true, Reason::Core),
        ("", "CARGO_HOME", true, Reason::Core),
        ("", "EDITOR", false, Reason::NotInherited),
        ("", "LC_API_TOKEN", false, Reason::Secret),
        ("inherit = 'none'", "PATH", false, Reason::NotInherited),
        (all, "EDITOR", true, Reason::Inherited),
        (all, "MY_API_KEY", false, Reason::Secret),
        (all, "PYTHONPATH", false, Reason::InjectsCode),
        (all, "LD_PRELOAD", false, Reason::InjectsCode),
        (all, "BASH_FUNC_ls%%", false, Reason::InjectsCode),
        (all, "A=B", false, Reason::Malformed),
        ("pass = ['CARGO_*']", "CARGO_INCREMENTAL", true, passed("CARGO_*")),
        ("pass = ['CARGO_*']", "CARGO_REGISTRY_TOKEN", false, Reason::Secret),
        ("pass = ['*']", "NODE_OPTIONS", false, Reason::InjectsCode),
        ("pass = ['GH_*', 'GH_TOKEN']", "GH_TOKEN", true, passed("GH_TOKEN")),
        ("pass = ['A']\nremove = ['?']", "A", false, Reason::Removed("?".into())),
        ("remove = ['PATH']", "PATH", false, Reason::Removed("PATH".into())),
        ("paths = ['KEY_DIRECTORY']", "KEY_DIRECTORY", true, Reason::Path),
        ("set = { A_TOKEN = 'x' }\nremove = ['*']", "A_TOKEN", true, Reason::Set),
    ];
    for (table, name, kept, reason) in cases {
        let result = filtered(table, &[(name, "value")]);
        let [verdict] = result.verdicts() else { panic!("{result:?}") };
        assert_eq!((verdict.kept, &verdict.reason), (kept, &reason), "{name} under {table}");
        assert_eq!(result.variables().contains_key(OsStr::new(name)), kept);
    }
}

#[test]
fn secrets_are_told_from_their_lookalikes() {
    let looks_secret =
        |name| filtered("inherit = 'all'", &[(name, "x")]).verdicts()[0].reason == Reason::Secret;
    let secrets = "AWS_SECRET_ACCESS_KEY DB_PASSWORD PGPASSWORD MYSQL_PWD github_token KEY2 \
                   npm_config__authToken SSH_AUTH_SOCK SENTRY_DSN GITLAB_PAT SMTP_PASS";
    for name in secrets.split(' ') {
        assert!(looks_secret(name), "{name}");
    }
    for name in "PATH PWD OLDPWD KEYBOARD MONKEY GIT_AUTHOR_NAME TOKENIZERS_PARALLELISM".split(' ')
    {
        assert!(!looks_secret(name), "{name}");
    }
}

#[test]
fn urls_with_a_password_are_dropped() {
    for (value, kept) in [
        ("postgres://app:pw@db.test/app", false),
        ("redis://:pw@db.test", false),
        ("postgres://app:p/w@db.test", false),
        ("https://a.test https://u:1234@b.test", false),
        ("https://0123456789abcdef01234567@git.test/r", false),
        ("jdbc:postgresql://db.test/app?user=a&password=b", false),
        ("ssh://git@git.test/r", true),
        ("https://a.test:8080/@scope/name?page=2", true),
        ("me@a.test", true),
    ] {
        let result = filtered("inherit = 'all'", &[("PLACE", value)]);
        let reason = if kept { Reason::Inherited } else { Reason::PasswordInUrl };
        assert_eq!(result.verdicts()[0].reason, reason, "{value}");
    }
}

#[test]
fn set_replaces_the_parents_value_and_the_first_of_two_counts() {
    let parent = [("HOME", "first"), ("HOME", "second"), ("PATH", "parent")];
    let values: Vec<_> =
        filtered("set.PATH = 'set'", &parent).into_variables().into_values().collect();
    assert_eq!(values, ["first", "set"]);
}

#[test]
fn what_the_operator_removes_stays_out() {
    let mut layers = Layers::default();
    layers.push_operator("operator", policy("remove = ['A*']"));
    layers.push("user", policy("pass = ['A1']\npaths = ['A2']\nset = { A3 = 'x', B = 'x' }"));
    let parent = ["A1", "A2", "A3"].map(|name| (name, "x"));
    let result = filter(parent, layers.merge().unwrap().env());
    assert_eq!(result.variables().keys().collect::<Vec<_>>(), ["B"]);
}

#[test]
fn no_value_is_ever_shown() {
    let result = filtered("set.A = 'hunter2'", &[("PATH", "hunter2"), ("B\u{1b}", "hunter2")]);
    let lines: Vec<String> = result.verdicts().iter().map(ToString::to_string).collect();
    assert_eq!(lines[1], "B\\u{1b} dropped: no rule passes it on");
    assert!(!format!("{result:?} {lines:?}").contains("hunter2"));
}

#[cfg(unix)]
#[test]
fn names_and_values_need_not_be_utf8() {
    use std::os::unix::ffi::OsStrExt;
    let text = |bytes| OsStr::from_bytes(bytes).to_owned();
    let parent = [(text(b"A\xff"), text(b"\xfe")), (text(b"A\xff_TOKEN"), text(b"x"))];
    let result = filter(parent.clone(), &policy("pass = ['A*']").env);
    assert_eq!(Vec::from_iter(result.into_variables()), parent[..1]);
}
