//! `check`, `explain` and `schema`.

use sandbox_tests::Fixture;
use serde_json::{Value, json};

#[test]
fn check_judges_a_policy_and_runs_nothing() {
    let fx = Fixture::auto();
    fx.write("good.toml", "filesystem.read = ['absent']");
    fx.write("bad.toml", "netwrk = 1");
    let outcome = fx.runner(&["check", "good.toml"]).probe(&["write", "ran", "x"]);
    assert!(outcome.exits(0).says("absent").stdout.starts_with("ok"), "{outcome:?}");
    assert!(!fx.exists("ran"));
    fx.runner(&["check", "bad.toml"]).output().refused("netwrk");

    let good = fx.runner(&["check", "--json", "good.toml"]).output().exits(0).json();
    assert_eq!((&good["ok"], &good["error"]), (&json!(true), &Value::Null));
    let bad = fx.runner(&["check", "--json", "bad.toml"]).output().exits(125).json();
    assert_eq!((&bad["ok"], &bad["error"]["code"]), (&json!(false), &json!("invalid_policy")));
}

#[test]
fn explain_gives_each_path_and_variable_its_rule_and_shows_no_value() {
    let fx = Fixture::auto();
    let (secret, shared) = (fx.write(".env", ""), fx.mkdir(fx.outside("shared")));
    let policy = fx.write(fx.outside("team.toml"), "filesystem.deny = ['**/.env']");
    let flags = ["--policy", &policy, "--read", &shared, "--env", "APP_*", "--env", "SET=hunter2"];
    let explain = |more: &[&str]| {
        let runner = fx.runner(&["explain"]).args(flags).args(more);
        let outcome = runner.env("APP_MODE", "hunter2").env("APP_TOKEN", "hunter2").output();
        assert!(!outcome.exits(0).stdout.contains("hunter2"), "{outcome:?}");
        outcome
    };

    let (plan, text) = (explain(&["--json"]).json(), explain(&[]).stdout);
    let entry = |list: &str, key: &str, value: &str| {
        let found = plan[list].as_array().unwrap().iter().find(|it| it[key] == value);
        found.unwrap_or_else(|| panic!("no {value} in {plan}"))
    };
    let workspace = fx.workspace("");
    for (path, access, rule) in [
        (&secret, "none", "team.toml"),
        (&shared, "read", "flags"),
        (&workspace, "write", "preset"),
    ] {
        let entry = entry("paths", "path", path);
        assert!(entry["access"] == access && entry["rule"].to_string().contains(rule), "{entry}");
        assert!(text.lines().any(|it| it.contains(path) && it.contains(rule)), "{text}");
    }
    for (name, kept) in [("APP_MODE", true), ("APP_TOKEN", false), ("SET", true)] {
        assert_eq!(entry("environment", "name", name)["kept"], kept, "{name}");
    }
    assert_eq!(plan["network"]["mode"], "off");
}

#[cfg(target_os = "linux")]
#[test]
fn the_setup_steps_match_the_fixture() {
    let column = sandbox_tests::Column::new("steps", "namespaces");
    column.env(&[("SANDBOX_MAX_LANDLOCK_ABI", "0")]).each_user(|fx| {
        fx.write("api/.env", "");
        fx.mkdir("src");
        let flags = ["--steps", "--deny", "**/.env", "--deny-write", "src", "--mount", "src:/data"];
        let outcome = fx.subcommand("explain", &flags).output();
        let text = outcome.exits(0).stdout.replace(&fx.path(""), "$ROOT");
        // The system directories, the user mapping and access to `/proc/sys` differ between hosts.
        let of_this_host = |step: &&str| {
            let ours = ["/data", "/dev", "/proc", "/tmp"];
            let path = step.split(' ').find(|word| word.starts_with('/') && word.len() > 1);
            path.is_some_and(|path| !ours.iter().any(|it| path.starts_with(it)))
                || step.starts_with("map ")
                || step.starts_with("start the process ids")
        };
        let steps = text.lines().skip_while(|line| *line != "Steps").skip(1).map(str::trim);
        let steps: Vec<_> = steps.filter(|step| !of_this_host(step)).collect();
        assert_eq!(steps.join("\n") + "\n", include_str!("../fixtures/steps.txt"));
    });
}

/// The keys of a schema's objects, as `table.key`.
fn keys(schema: &Value, prefix: &str) -> Vec<String> {
    let properties = schema["properties"].as_object().into_iter().flatten();
    let with_inner = |(name, inner): (&String, _)| {
        [vec![format!("{prefix}{name}")], keys(inner, &format!("{name}."))].concat()
    };
    properties.flat_map(with_inner).collect()
}

#[test]
fn the_runner_knows_every_key_of_its_schema() {
    let fx = Fixture::auto();
    let schema = fx.runner(&["schema"]).output().exits(0).json();
    assert_eq!(schema["additionalProperties"], false);
    let keys = keys(&schema, "");
    assert!(keys.contains(&"filesystem.deny_write".into()), "{keys:?}");
    let is_unknown = |key: &str| {
        let policy = key.rsplit('.').fold(Value::Null, |value, name| json!({ name: value }));
        let file = fx.write("key.json", policy.to_string());
        fx.runner(&["check", &file]).output().stderr.contains("unknown key")
    };
    assert!(is_unknown("filesystem.absent"));
    for key in keys {
        assert!(!is_unknown(&key), "{key}");
    }
}

#[test]
fn starting_in_dev_does_not_grant_the_devices() {
    let fx = Fixture::auto();
    let ask = |flags: &[&str]| {
        let explain = fx.subcommand("explain", flags).args(["--path", "/dev/unheard-of"]);
        explain.current_dir("/dev").output().exits(0).stdout.contains("and writable")
    };
    assert_eq!([ask(&[]), ask(&["--workspace", "."])], [false, true]);
}
