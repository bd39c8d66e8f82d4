//! What path rules mean.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sandbox_policy::Access::{self, None as Hidden, Read, Write};
use sandbox_policy::{PathRule, PathRules, Places, RuleKind};

use crate::{assert_says, merged};

pub fn places() -> Places {
    let mut places = Places::new("/home/me/w [1]");
    places.home = Some("/home/me".into());
    places
}

pub fn rules(places: &Places, layers: &[&str]) -> PathRules {
    merged(layers).path_rules(places).unwrap()
}

#[track_caller]
pub fn check(places: &Places, layers: &[&str], expected: &[(&str, Access)]) {
    let rules = rules(places, layers);
    for &(path, access) in expected {
        let decision = rules.decide(&places.absolute(Path::new(path)).unwrap());
        assert_eq!(decision.access, access, "{path} under {layers:?}: {:?}", decision.rule);
    }
}

#[test]
fn grants_only_add_and_denies_only_remove() {
    let layer = "filesystem = { read = ['src', '/data'], deny = ['a'], deny_write = ['b', '/x'] }";
    let expected = [
        ("src/f", Write),
        ("/data/f", Read),
        ("/database", Hidden),
        ("a/f", Hidden),
        ("ab", Write),
        ("b/f", Read),
        ("/x", Hidden),
    ];
    check(&places(), &[layer], &expected);
}

#[test]
fn a_deny_yields_only_to_a_deeper_grant_of_its_own_layer() {
    let first = "filesystem = { deny = ['a'], read = ['a/r'], write = ['a', 'a/w'] }";
    let second = "filesystem.write = ['a/r', 'a/other']";
    let expected = [("a", Hidden), ("a/r", Read), ("a/w/f", Write), ("a/other", Hidden)];
    check(&places(), &[first, second], &expected);
    check(&places(), &[second, first], &expected);
}

#[test]
fn a_guard_yields_to_a_grant_that_names_it() {
    let wide = "filesystem.write = ['~', '.git']";
    check(&places(), &[wide], &[("~/f", Write), ("~/.ssh/id", Hidden), (".git/config", Read)]);
    let exact = "filesystem = { read = ['~/.ssh/known_hosts'], write = ['.git/config'] }";
    let expected = [("~/.ssh/known_hosts", Read), ("~/.ssh/id", Hidden), (".git/config", Write)];
    check(&places(), &[wide, exact], &expected);
}

#[test]
fn globs_match_by_name() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        ("**/.env", &[".env", "a/b/.env", "a/.env/inner"], &["a.env", ".env2"]),
        ("*.pem", &["a.pem", ".pem", "é.pem"], &["d/a.pem", "a.pemx"]),
        ("?.k", &["é.k"], &["ab.k", ".k"]),
        ("a/**/z", &["a/z", "a/b/c/z"], &["z", "a/bz"]),
        ("a/**", &["a", "a/b"], &["ab"]),
        ("**/s/**", &["s", "a/s/f"], &["a"]),
        ("*.{pem,k{1,2}}", &["a.pem", "a.k2"], &["a.k"]),
        ("{a/b,c}", &["a/b", "c", "{a/b,c}"], &["a"]),
        ("f[0-9][!x]", &["f1y"], &["f1x", "fay"]),
        ("app/[id]", &["app/[id]", "app/i"], &["app/x"]),
        ("{{name}}", &["{{name}}"], &["name"]),
        ("a\\*", &["a*"], &["ab"]),
        ("/home/me/w [1]/*.k", &["a.k"], &["a.j"]),
        ("~/*/x", &["x"], &["y"]),
    ];
    for &(glob, hidden, spared) in cases {
        let layer = format!("filesystem.deny = ['{glob}']");
        let hidden = hidden.iter().map(|&path| (path, Hidden));
        let expected: Vec<_> = hidden.chain(spared.iter().map(|&path| (path, Write))).collect();
        check(&places(), &[&layer], &expected);
    }
}

#[test]
fn a_glob_beats_every_grant_before_and_after_it_is_expanded() {
    let layer = "filesystem = { deny = ['d/*.k', 'all/**'], write = ['d/a.k/in', 'all/in'] }";
    let places = places();
    check(&places, &[layer], &[("d/a.k/in", Hidden), ("all/in", Hidden)]);

    let (globs, mut literal): (Vec<_>, Vec<_>) =
        rules(&places, &[layer]).rules().iter().cloned().partition(|rule| rule.glob.is_some());
    let [rule] = &globs[..] else { panic!("{globs:?}") };
    let glob = rule.glob.as_ref().unwrap();
    assert_eq!((&rule.path, glob.max_depth()), (&places.base.join("d"), Some(1)));
    assert!(glob.matches(Path::new(OsStr::from_bytes(b"\xff.k"))));
    assert!(!glob.matches(Path::new("a.k/in")));
    let mut expanded = rule.clone();
    (expanded.path, expanded.glob) = (rule.path.join("a.k"), None);
    literal.push(expanded);
    assert_eq!(PathRules::from_iter(literal).decide(&rule.path.join("a.k/in")).access, Hidden);
}

#[test]
fn a_decision_names_what_caps_or_else_what_grants() {
    let places = places();
    let rules = rules(&places, &["filesystem = { deny = ['secrets'], read = ['/data'] }"]);
    let rule = |path: &str| rules.decide(&places.absolute(Path::new(path)).unwrap()).rule;
    for (path, text) in [
        ("secrets/a", "filesystem.deny \"secrets\" in layer 1"),
        ("/data", "filesystem.read \"/data\" in layer 1"),
        (".git/hooks/pre-commit", "preset workspace: protected names"),
        ("~/.aws", "preset workspace: credentials"),
    ] {
        assert_eq!(rule(path).unwrap().to_string(), text);
        assert_eq!(rule(path).unwrap().is_credential(), path == "~/.aws");
    }
    assert_eq!(rule("/var"), None);
    assert_eq!(rules.decide(Path::new("/data/../var")).access, Hidden);
    assert_eq!(rules.decide(Path::new("data")).access, Hidden);
}

#[test]
fn a_tilde_needs_a_home() {
    let mut places = places();
    places.home = None;
    let error = merged(&["filesystem.deny = ['~/x']"]).path_rules(&places).unwrap_err();
    assert_says(error, &["layer 1", "\"~/x\"", "HOME"]);
}

#[test]
fn very_many_rules_are_no_burden() {
    let denied = |n: usize| PathRule::new(format!("/w/{}/{n}", n % 2), RuleKind::Deny, 1, "test");
    let grant = PathRule::new("/w", RuleKind::Write, 0, "test");
    let rules: PathRules = (0..50_000).map(denied).chain([grant]).collect();
    assert_eq!(rules.boundaries().len(), 50_001);
    assert!((0..50_000).all(|n| rules.decide(&denied(n).path).access == Hidden));
}
