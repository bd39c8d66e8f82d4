//! `[kubernetes]`, `[remote]` and `container.runtime`.

use sandbox_policy::internal::{check_context, check_transport, split_words};
use sandbox_policy::{Effective, Layers, Policy};

use crate::{assert_says, merged, toml};

fn under(operator: &str, caller: &str) -> Effective {
    let mut layers = Layers::default();
    layers.push_operator("the operator", toml(operator)).push("the caller", toml(caller));
    layers.merge().unwrap()
}

#[test]
fn any_restriction_of_the_operators_refuses_what_it_does_not_list() {
    let caller = "remote = { transports = ['ssh a'], contexts = ['ci'] }";
    for restriction in [
        "filesystem.deny = ['a']",
        "filesystem.deny_write = ['a']\nwaive = ['fs_write', 'fs_carve_outs', 'unix_sockets', 'processes']",
        "filesystem.mask = ['a']",
        "network.mode = 'off'",
        "network.allow = ['example.com']",
        "network.deny = ['example.com']",
        "env.remove = ['A']\nbackend = 'host'",
        "limits.max_output = '1M'\nbackend = 'host'",
        "limits.timeout = 5",
        "extends = 'scratch'",
        "require = ['network']",
        "changes.checkpoint = true",
        "changes.stage = 'a'",
        "secrets.A.hosts = ['example.com']",
        "remote.transports = ['ssh b']",
    ] {
        let policy = under(restriction, caller);
        assert_says(check_transport(&policy, &["ssh", "a"]).unwrap_err(), &["remote.transports"]);
        assert_says(check_context(&policy, "ci").unwrap_err(), &["\"ci\"", "remote.contexts"]);
        assert_says(policy.notes().join("\n"), &["[remote]"]);
        let widened = policy.with_layer("a grant", toml(caller)).unwrap();
        assert!(check_context(&widened, "ci").is_err(), "{restriction}");
    }
    for policy in [merged(&["filesystem.deny = ['a']"]), under("filesystem.read = ['/opt']", "")] {
        assert_eq!(
            check_transport(&policy, &["ssh", "a"]).and(check_context(&policy, "ci")),
            Ok(())
        );
    }
}

#[test]
fn a_listed_transport_matches_word_for_word() {
    let policy = under("remote = { transports = [\"ssh  'build 7'\"], contexts = ['ci'] }", "");
    assert_eq!(
        check_transport(&policy, &["ssh", "build 7"]).and(check_context(&policy, "ci")),
        Ok(())
    );
    for words in [&["ssh"][..], &["ssh", "build", "7"], &["ssh", "build 7", "sh"], &[]] {
        assert_says(check_transport(&policy, words).unwrap_err(), &["use \"ssh  'build 7'\""]);
    }
    assert!(check_context(&policy, "ci-2").is_err());
    assert_eq!(split_words(r#"a\ b "$C" ~"#).unwrap(), ["a b", "$C", "~"]);
}

#[test]
fn the_operator_fixes_where_a_pod_goes_and_which_runner_it_gets() {
    let caller = "[kubernetes]\nnamespace = 'b'\nrunner = '/b'\nlabels = { a = 'b', b = 'b' }\n\
                  node_selector = { a = 'b' }";
    let operator =
        "[kubernetes]\nnamespace = 'a'\nlabels = { a = 'a' }\nnode_selector = { a = 'a' }";
    let policy = under(&format!("remote.contexts = ['ci']\n{operator}"), caller);
    assert_eq!(
        *policy.kubernetes(),
        toml(&operator.replacen("'a' }", "'a', b = 'b' }", 1)).kubernetes
    );
    assert_eq!(policy.notes().len(), 4, "{:?}", policy.notes());
    assert_eq!(*under(operator, caller).kubernetes(), toml(caller).kubernetes);
}

#[test]
fn a_pool_is_a_name_or_a_boolean() {
    let pool = |layers: &[&str]| merged(layers).kubernetes().pool_name().map(String::from);
    assert_eq!(pool(&["kubernetes.pool = true"]).unwrap(), "default");
    assert_eq!(pool(&["kubernetes.pool = 'evals'", "kubernetes.pods = 2"]).unwrap(), "evals");
    assert_eq!(pool(&["kubernetes.pool = 'evals'", "kubernetes.pool = false"]), None);
}

#[test]
fn what_a_cluster_would_refuse_is_refused_here() {
    for (text, says) in [
        ("kubernetes.namespace = '--all'", "not a namespace"),
        ("kubernetes.namespace = 'Team'", "lower-case"),
        ("kubernetes.pool = 'a,b=c'", "not a pool's name"),
        ("kubernetes.pods = 0", "from 1 to 1000"),
        ("kubernetes.labels = { 'a b' = 'c' }", "not a label's key"),
        ("kubernetes.labels = { a = \"b\\nc\" }", "not a label's value"),
        ("kubernetes.labels = { 'sandbox-runner/pool' = 'a' }", "own prefix"),
        ("kubernetes.node_selector = { 'a/b/c' = 'd' }", "not a label's key"),
        ("kubernetes.tolerations = [{ value = 'a' }]", "needs a key"),
        ("kubernetes.tolerations = [{ operator = 'exists', value = 'a' }]", "takes no value"),
        ("kubernetes.tolerations = [{ key = 'a', effect = 'NoSchedul' }]", "\"NoSchedule\"?"),
        ("kubernetes.nodeSelector = {}", "\"node_selector\"?"),
        ("container.runtime = './runsc'", "not a runtime's name"),
        ("remote.transports = [\"ssh 'a\"]", "within quotes"),
        ("remote.transports = [' ']", "names no program"),
    ] {
        assert_says(Policy::from_toml(text).unwrap_err(), &[says, "line 1"]);
    }
    let mut built = Policy::default();
    built.kubernetes.namespace = Some("-n".into());
    assert_says(Layers::default().push("a", built).merge().unwrap_err(), &["kubernetes.namespace"]);
}
