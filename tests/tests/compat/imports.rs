//! `import`, and what the imported policies then allow.

use sandbox_tests::{Fixture, Outcome, Server, tool};
use serde_json::{Value, json};

pub const CODEX: &str = include_str!("fixtures/codex.toml");
pub const SRT: &str = include_str!("fixtures/srt.json");
pub const CLAUDE: &str = include_str!("fixtures/claude.json");
const BRAINWIRES: &str = include_str!("fixtures/brainwires.json");

pub fn import(fx: &Fixture, format: &str, text: impl AsRef<[u8]>) -> Outcome {
    fx.runner(&["import", format, &fx.write(fx.outside("settings"), text)]).output()
}

/// The path of the imported policy.
pub fn imported(fx: &Fixture, format: &str, text: &str) -> String {
    fx.write(fx.outside("policy.toml"), &import(fx, format, text).exits(0).stdout)
}

pub fn as_json(fx: &Fixture, format: &str, text: &str) -> Value {
    let file = fx.write(fx.outside("settings"), text);
    fx.runner(&["import", format, &file, "--json"]).output().exits(0).json()
}

pub fn can(fx: &Fixture, policy: &str, words: &[&str]) -> bool {
    fx.sandbox(&["--policy", policy]).probe(words).answers()[0].is_ok()
}

#[test]
fn codex_modes_roots_and_network() {
    let (fx, server) = (Fixture::auto(), Server::echo());
    let (root, other) = (fx.write(fx.home("données/file"), ""), fx.write(fx.outside("file"), ""));
    let (own, hook) = (fx.write("file", ""), fx.write(fx.home("données/.git/hooks/x"), ""));
    let chosen = "default_permissions = ':read-only'";
    for (config, expected) in [
        (CODEX.to_owned(), [true, true, false, false, false]),
        (CODEX.replace("= false", "= true"), [true, true, false, false, true]),
        (CODEX.replace("= false", "= true").replace("workspace-write", "read-only"), [false; 5]),
        (format!("{chosen}\n{CODEX}"), [false; 5]),
        ("model = 'x'".into(), [false; 5]),
        ("default_permissions = ':workspace'".into(), [true, false, false, false, false]),
        ("sandbox_mode = 'danger-full-access'".into(), [true; 5]),
    ] {
        let policy = imported(&fx, "codex", &config);
        let [a, b, c, d] =
            [&own, &root, &hook, &other].map(|it| can(&fx, &policy, &["append", it, "x"]));
        assert_eq!(
            [a, b, c, d, can(&fx, &policy, &["connect", &server.address])],
            expected,
            "{config}"
        );
    }
    assert!(!format!("{:?}", import(&fx, "codex", CODEX)).contains("hunter2"));
}

#[test]
fn codex_environment_rules_keep_their_order_and_ignore_case() {
    let fx = Fixture::auto();
    for (table, expected) in [
        ("", "Corp_Id EDITOR LANG MONKEY"),
        ("exclude = ['corp_*', 'editor']", "LANG MONKEY"),
        ("ignore_default_excludes = false", "Corp_Id EDITOR LANG"),
        ("inherit = 'core'", "LANG"),
        ("inherit = 'none'\nset = { CI = '1' }", "CI"),
        ("exclude = ['*']\nset = { CI = '1' }", "CI"),
        ("include_only = ['editor', 'CORP*']\nset = { CI = '1' }", "Corp_Id EDITOR"),
        ("include_only = ['EDITOR', 'L*']\nexclude = ['EDITOR']", "LANG"),
        ("inherit = 'core'\ninclude_only = ['EDITOR', 'LANG']", "LANG"),
        ("inherit = 'none'\ninclude_only = ['EDITOR']", ""),
    ] {
        let policy = imported(&fx, "codex", &format!("[shell_environment_policy]\n{table}"));
        let names = ["CI", "Corp_Id", "EDITOR", "LANG", "MONKEY"];
        let run =
            names[1..].iter().fold(fx.sandbox(&["--policy", &policy]), |run, it| run.env(it, "C"));
        let seen = run.run(&["env"]).exits(0).stdout.clone();
        let is_seen = |name: &&str| seen.lines().any(|line| line.starts_with(&format!("{name}=")));
        assert_eq!(
            names.into_iter().filter(is_seen).collect::<Vec<_>>().join(" "),
            expected,
            "{table}"
        );
    }
}

#[test]
fn every_brainwires_key_is_carried_or_noted() {
    let fx = Fixture::auto();
    import(&fx, "brainwires", BRAINWIRES)
        .says("note: proxy_image")
        .says("note: proxy_container_name");
    let expected = json!({
        "version": 1, "extends": "container", "backend": "podman",
        "filesystem": {"no_workspace": true, "mount_roots": ["/srv/données"]},
        "network": {"mode": "allow", "allow": ["**.example.com:*", "example.org:*"], "proxy_port": 8080},
        "limits": {"memory": "512M", "cpus": 0.5, "pids": "none"},
        "container": {"image": "localhost/tools", "read_only_rootfs": false},
    });
    assert_eq!(as_json(&fx, "brainwires", BRAINWIRES), expected);
    for (network, mode) in
        [(json!("none"), "off"), (json!("full"), "open"), (json!({"limited": []}), "off")]
    {
        let policy = as_json(&fx, "brainwires", &json!({"network": network}).to_string());
        assert_eq!((&policy["network"]["mode"], &policy["limits"]), (&json!(mode), &Value::Null));
    }
}

#[test]
fn a_brainwires_policy_reaches_its_hosts_on_any_port_through_its_proxy_port() {
    let Some(_) = tool("curl") else { return };
    let (fx, server) = (Fixture::auto(), Server::http(""));
    let settings = json!({"network": {"limited": ["*.x.test"]}, "proxy_listen_port": 8080});
    let policy = imported(&fx, "brainwires", &settings.to_string());
    let hosts = ["x.test", "a.x.test", "other.test"];
    let script = format!(
        "echo $http_proxy; for host; do curl -sx $http_proxy -o /dev/null -w '%{{http_code}} ' $host:{}; done",
        server.port()
    );
    let run = fx.sandbox(&["--policy", &policy]);
    let run = run.args(hosts.map(|host| format!("--resolve={host}=127.0.0.1")));
    let outcome = run.run(&[&["sh", "-uc", &script, "sh"], &hosts[..]].concat());
    assert_eq!(outcome.stdout, "http://127.0.0.1:8080\n200 200 403 ", "{outcome:?}");
    assert_eq!(server.connections(), 2);
}

#[test]
fn a_brainwires_policy_names_its_runtime_and_its_workspace() {
    let fx = Fixture::auto();
    let settings = json!({"runtime": "host", "workspace_mount": fx.outside("")});
    let policy = imported(&fx, "brainwires", &settings.to_string());
    let outcome =
        fx.runner(&["--policy", &policy]).run(&["sh", "-c", "echo $SANDBOX_BACKEND $PWD"]);
    assert_eq!(outcome.exits(0).stdout, format!("host {}\n", fx.outside("")));
}

#[test]
fn a_brainwires_policy_holds_its_mounts_to_their_roots() {
    let fx = Fixture::auto();
    let (own, data) = (fx.write("file", ""), fx.outside("data"));
    fx.write(fx.outside("data/file"), "");
    fx.write(fx.outside("data-evil/file"), "");
    let settings = json!({"workspace_mount": null, "allowed_mount_sources": [data]});
    let policy = imported(&fx, "brainwires", &settings.to_string());
    let run =
        |source: &str| fx.sandbox(&["--policy", &policy, "--mount", &format!("{source}:/data")]);
    run(&data).probe(&["read", "/data/file"]).allowed();
    run(&data).probe(&["read", &own]).denied();
    run(&format!("{data}-evil")).probe(&["read", "/data/file"]).refused("outside the workspace");
}

#[test]
fn srt_rules_keep_their_precedence() {
    let fx = Fixture::auto();
    let policy = imported(&fx, "srt", SRT);
    for (path, expected) in [
        (fx.home("notes"), [true, false]),
        (fx.home("privé/diary"), [false, false]),
        (fx.home("privé/shared/list"), [true, false]),
        (fx.workspace("file"), [true, true]),
        (fx.workspace("settings.ini"), [true, false]),
        (fx.workspace("locked/inner/file"), [true, false]),
        (fx.workspace(".git/hooks/pre-commit"), [true, false]),
        (fx.workspace(".bashrc"), [true, false]),
        (fx.workspace("a/b/.bashrc"), [true, false]),
        (fx.workspace("a/b/file"), [true, true]),
        (fx.workspace("a/.vscode/tasks.json"), [true, false]),
        (fx.workspace("a/.claude/commands/x"), [true, false]),
        (fx.workspace("a/.git/hooks/x"), [true, false]),
    ] {
        fx.write(&path, "");
        // The fixture is under the temporary directory, which a grant of `/` does not expose.
        let text =
            fx.read(&policy).unwrap().replacen("\"/\",", &format!("\"/\", {:?},", fx.path("")), 1);
        let policy = fx.write(fx.outside("wider.toml"), text);
        let can = |words: &[&str]| can(&fx, &policy, words);
        assert_eq!([can(&["read", &path]), can(&["append", &path, "x"])], expected, "{path}");
    }
    assert!(can(&fx, &policy, &["list", "/var/lib"]), "reads are open");
    let nothing_writable = imported(&fx, "srt", "{}");
    assert!(!can(&fx, &nothing_writable, &["append", &fx.workspace("file"), "x"]));
}

#[test]
fn srt_hosts_and_sockets() {
    let (fx, server) = (Fixture::auto(), Server::echo());
    let (socket, host) = (fx.outside("socket"), format!("localhost:{}", server.port()));
    let (_listening, port) = (Server::unix(&socket), format!("*:{}", server.port()));
    for (network, expected) in [
        (json!({"allowedDomains": [], "allowLocalBinding": true}), [false, false]),
        (json!({"allowedDomains": [host], "allowUnixSockets": [socket]}), [true, false]),
        (json!({"allowedDomains": [host], "deniedDomains": ["localhost"]}), [false, false]),
        (json!({"allowedDomains": ["localhost"], "deniedDomains": ["*:22"]}), [true, false]),
        (json!({"allowedDomains": ["localhost"], "deniedDomains": [port]}), [false, false]),
        (json!({"allowedDomains": [host], "deniedDomains": ["*"]}), [false, false]),
    ] {
        let policy = imported(&fx, "srt", &json!({"network": network}).to_string());
        let can = |words: &[&str]| can(&fx, &policy, words);
        let reached = [can(&["connect", &server.address]), can(&["connect-unix", &socket])];
        assert_eq!(reached, expected, "{network}");
        assert!(can(&["bind", "127.0.0.1:0"]));
    }
    let wildcard = as_json(&fx, "srt", r#"{"network": {"allowedDomains": ["*.example.com"]}}"#);
    assert_eq!(wildcard["network"]["allow"], json!(["*.example.com:*"]));
}

#[test]
fn srt_credentials_are_hidden_and_keys_for_other_systems_do_no_harm() {
    let fx = Fixture::auto();
    fx.write("token", "secret");
    let settings = json!({
        "allowAppleEvents": false, "network": {"allowUnixSockets": ["~/absent"]},
        "credentials": {
            "envVars": [{"name": "MY_VAR", "mode": "deny"}], "files": [{"path": "token", "mode": "mask"}],
        },
    });
    import(&fx, "srt", settings.to_string()).says("allowUnixSockets: no effect");
    for (text, expected) in [(settings.to_string(), "other"), ("{}".into(), "mineothersecret")] {
        let run = fx.sandbox(&["--policy", &imported(&fx, "srt", &text)]);
        let run = run.env("MY_VAR", "mine").env("OTHER", "other");
        assert_eq!(
            run.run(&["sh", "-c", "printf $MY_VAR$OTHER; cat token"]).exits(0).stdout,
            expected
        );
    }
}

#[test]
fn claude_rules_join_its_sandbox_block() {
    let fx = Fixture::auto();
    let text = CLAUDE.replace("OUTSIDE", &fx.outside(""));
    let outcome = import(&fx, "claude", &text);
    outcome.says("excludedCommands").says("such as Bash(...), are skipped: 3");
    assert!(!format!("{outcome:?}").contains("hunter2"));
    let network = json!({
        "mode": "allow", "allow": ["example.com:*", "*.example.org:*"], "deny": ["ads.example.org"],
    });
    assert_eq!(as_json(&fx, "claude", &text)["network"], network);
    let cases = [
        (fx.workspace("file"), [true, true]),
        (fx.workspace("api/.env"), [false, false]),
        (fx.workspace("secrets/key"), [false, false]),
        (fx.workspace("docs/page"), [true, false]),
        (fx.workspace("api/docs/page"), [true, true]),
        (fx.workspace(".claude/settings.json"), [true, false]),
        (fx.workspace(".zshrc"), [true, false]),
        (fx.outside("edited/file"), [true, true]),
        (fx.home("privé/file"), [true, true]),
        (fx.home("privé/.claude/settings.json"), [true, false]),
    ];
    cases.iter().for_each(|(path, _)| drop(fx.write(path, "")));
    let policy = imported(&fx, "claude", &text);
    for (path, expected) in cases {
        let can = |words: &[&str]| can(&fx, &policy, words);
        assert_eq!([can(&["read", &path]), can(&["append", &path, "x"])], expected, "{path}");
    }
}

#[test]
fn relative_paths_in_claudes_user_settings_start_at_their_directory() {
    let fx = Fixture::auto();
    let settings =
        json!({"sandbox": {"filesystem": {"allowWrite": ["../made"], "denyRead": ["./x"]}}});
    let file = fx.write(fx.home(".claude/settings.json"), settings.to_string());
    let files = &fx.runner(&["import", "claude", &file, "--json"]).output().json()["filesystem"];
    assert_eq!(files["write"], json!([".", "~/.claude/../made"]));
    assert_eq!(files["deny"], json!(["~/.claude/x", "./x"]));

    let file = fx.write(fx.outside("config/settings.json"), settings.to_string());
    let import = fx.runner(&["import", "claude", &file, "--json"]);
    let files =
        &import.env("CLAUDE_CONFIG_DIR", fx.outside("config")).output().json()["filesystem"];
    assert_eq!(files["deny"], json!([fx.outside("config/x"), "./x"]));
    assert!(files["deny_write"].as_array().unwrap().contains(&json!(fx.outside("config/**"))));
}

#[test]
fn codex_proxy_rules_hold_on_every_port() {
    let fx = Fixture::auto();
    let network = |domains: &str| {
        let open = CODEX.replace("= false", "= true");
        let text =
            format!("{open}\n[features.network_proxy]\nenabled = true\ndomains = {{{domains}}}");
        as_json(&fx, "codex", &text)["network"].clone()
    };
    let listed = json!({"mode": "allow", "allow": ["example.com:*"], "deny": ["*.example.org:*"]});
    assert_eq!(network("'example.com' = 'allow', '*.example.org:1' = 'deny'"), listed);
    assert_eq!(network("'10.0.0.0/8' = 'allow'"), json!({"mode": "off"}));
    assert_eq!(network(""), json!({"mode": "off"}));
    let open = network("'*' = 'allow'");
    assert_eq!((&open["mode"], open["deny"].as_array().map(Vec::len)), (&json!("open"), Some(18)));
}

#[test]
fn a_trusted_codex_project_is_writable_only_itself() {
    let fx = Fixture::auto();
    let (own, other) = (fx.write("file", ""), fx.write(fx.outside("other/file"), ""));
    let config = format!("projects.'{}'.trust_level = 'trusted'", fx.workspace(""));
    let policy = imported(&fx, "codex", &config);
    assert!(can(&fx, &policy, &["append", &own, "x"]));
    let elsewhere = fx.sandbox(&["--policy", &policy]).current_dir(fx.outside("other"));
    elsewhere.probe(&["append", &other, "x"]).denied();
}

#[test]
fn a_restriction_is_never_dropped_and_no_error_holds_a_secret() {
    let fx = Fixture::auto();
    let writes = "sandbox_mode = 'workspace-write'\n[sandbox_workspace_write]";
    let profile = "default_permissions = 'a'\n[permissions.a]\nextends = ':workspace'\n[permissions.a.filesystem]\n";
    for (format, text, cause) in [
        ("codex", "sandbox_mode = 'readonly'", "line 1: sandbox_mode"),
        ("codex", "[shell_enviroment_policy]", "did you mean \"shell_environment_policy\""),
        ("codex", "[shell_environment_policy]\nexcludes = []", "did you mean \"exclude\""),
        ("codex", "[shell_environment_policy]\nset = 'KEY=hunter2'", "line 2"),
        ("codex", "api_key = hunter2", "not valid TOML"),
        ("codex", "[permissions.mine.filesystem]\n'~/x' = 'deny'", "set default_permissions"),
        ("codex", "profile = 'a'\n[profiles.a]", "profile: Codex no longer"),
        ("codex", "default_permissions = 'dve'\n[permissions.dev]", "did you mean \"dev\""),
        ("codex", "default_permissions = 'a'\npermissions.a.extends = 'a'", "extends itself"),
        ("codex", "[permissions.a.filesytem]", "did you mean \"filesystem\""),
        ("codex", &format!("{profile}'~/x' = 'hunter2'"), "the access"),
        ("codex", &format!("{profile}':later' = 'deny'"), ":later"),
        ("codex", &format!("{profile}'~/*' = 'read'"), "can only deny"),
        ("claude", r#"{"sandox": {"token": "hunter2"}}"#, "did you mean \"sandbox\""),
        ("claude", r#"{"permissions": {"denied": []}}"#, "unknown key"),
        ("claude", r#"{"permissions": {"deny": "hunter2"}}"#, "permissions.deny"),
        (
            "codex",
            &format!("{writes}\nnetwork_access = true\n[features.network_proxy]\nmode = 'limited'"),
            "network_proxy",
        ),
        ("brainwires", r#"{"seccomp": "strict"}"#, "unknown key"),
        ("brainwires", r#"{"runtime": "lxc"}"#, "runtime"),
        ("brainwires", r#"{"cpu_limit": -1}"#, "negative"),
        ("brainwires", r#"{"memory_limit_mb": 18446744073709551615}"#, "too large"),
        ("brainwires", r#"{"allowed_mount_sources": ["/srv/.."]}"#, "would admit more"),
        ("brainwires", r#"{"network": {"limited": ["*"]}}"#, "network.limited"),
        ("brainwires", "[]", "expected a table"),
        ("srt", "", "it is empty"),
        ("srt", "{\n// hunter2\n}", "line 2: not valid JSON at column 1: JSON has no comments"),
        ("srt", r#"{"filesystem": {"denyReads": ["x"]}}"#, "did you mean \"denyRead\""),
        ("srt", r#"{"filesystem": {"denyRead": ["x"], "denyRead": []}}"#, "duplicate"),
        ("srt", r#"{"filesystem": {"denyRead": ["$HOME/x"]}}"#, "$HOME"),
        ("srt", r#"{"filesystem": {"denyRead": ["a"], "allowWrite": ["a/b"]}}"#, "allowRead"),
        ("srt", r#"{"network": {"httpProxyPort": 8080}}"#, "httpProxyPort"),
        ("srt", r#"{"network": {"allowedDomains": ["10.0.0.0/8"]}}"#, "matches no host"),
        ("srt", r#"{"network": {"allowedDomains": ["**.example.com"]}}"#, "matches no host"),
        ("srt", CLAUDE, "use `import claude`"),
        ("claude", SRT, "use `import srt`"),
        ("docker", "{}", "codex, brainwires, srt"),
    ] {
        assert!(!import(&fx, format, text).refused(cause).stderr.contains("hunter2"));
    }
    fx.runner(&["import", "srt", "absent.json"]).output().refused("cannot read absent.json");
}

#[test]
fn files_are_read_in_common_encodings() {
    let fx = Fixture::auto();
    for (format, text) in
        [("codex", CODEX), ("brainwires", BRAINWIRES), ("srt", SRT), ("claude", CLAUDE)]
    {
        let expected = import(&fx, format, text).exits(0).stdout.clone();
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect();
        for bytes in
            [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), windows.clone().into_bytes()]
        {
            assert_eq!(import(&fx, format, bytes).stdout, expected);
        }
    }
}

#[test]
fn an_import_that_could_grant_more_than_its_source_is_narrowed_refused_or_noted() {
    let fx = Fixture::auto();
    let config = fx.write(".git/config", "");
    let policy = imported(&fx, "claude", r#"{"permissions": {"allow": ["Edit(.git/config)"]}}"#);
    fx.sandbox(&["--policy", &policy]).probe(&["append", &config, "[core]fsmonitor=x"]);
    assert_eq!(fx.read(".git/config").as_deref(), Some(""));

    let credentials = json!({
        "filesystem": {"allowWrite": ["~/data/x"]},
        "credentials": {"files": [{"path": "~/data", "mode": "deny"}]},
    });
    import(&fx, "srt", credentials.to_string()).refused("which allowWrite would make readable");
    let rules = json!({"permissions": {
        "deny": ["Read(~/data/**)", "WebFetch"], "additionalDirectories": ["../home/data/x"],
    }});
    import(&fx, "claude", rules.to_string())
        .says("a writable path beneath one of these stays readable")
        .says("WebFetch names no path or host")
        .says("only if it exists at launch");
}

#[test]
fn no_grant_of_claudes_lifts_the_protection_of_its_own_settings() {
    let fx = Fixture::auto();
    let protected = [".claude/settings.json", "privé/.claude/settings.json", "privé/.git/hooks/x"];
    for (name, is_writable) in protected.map(|it| (it, false)).into_iter().chain([("notes", true)])
    {
        let path = fx.write(fx.home(name), "");
        let rules =
            json!({"allow": [format!("Edit(~/{name})")], "additionalDirectories": ["~/privé"]});
        let policy = imported(&fx, "claude", &json!({"permissions": rules}).to_string());
        assert_eq!(can(&fx, &policy, &["append", &path, "x"]), is_writable, "{name}");
    }
}

/// Runs one command under the import, and checks which of these files it can write.
fn check_writable(fx: &Fixture, policy: &str, directory: &str, cases: &[(&str, bool)]) {
    let directory = fx.mkdir(directory);
    cases.iter().for_each(|(name, _)| drop(fx.write(format!("{directory}/{name}"), "")));
    let script = r#"for file; do (echo >> "$file") 2>/dev/null && echo "$file"; done; true"#;
    let command: Vec<_> =
        ["sh", "-c", script, "sh"].into_iter().chain(cases.iter().map(|it| it.0)).collect();
    let outcome = fx.sandbox(&["--policy", policy]).current_dir(&directory).run(&command);
    let expected: Vec<_> = cases.iter().filter(|it| it.1).map(|it| it.0).collect();
    assert_eq!(outcome.exits(0).stdout.lines().collect::<Vec<_>>(), expected, "{outcome:?}");
    assert_eq!(outcome.stderr, "");
}

#[test]
fn claudes_settings_above_the_workspace_stay_read_only() {
    let fx = Fixture::auto();
    let settings = json!({"sandbox": {"filesystem": {"allowWrite": ["~/code"]}}});
    let cases = [
        ("file", true),
        ("../../../file", true),
        ("../../settings.local.json", false),
        ("../../hooks/start", false),
        ("../../../../.mcp.json", false),
    ];
    let policy = imported(&fx, "claude", &settings.to_string());
    check_writable(&fx, &policy, &fx.home("code/app/.claude/worktrees/one"), &cases);
}

#[test]
fn restrictions_match_what_they_match_in_their_source() {
    let fx = Fixture::auto();
    let settings = json!({
        "permissions": {"deny": [r"Edit(./app/\(auth\)/**)", r"Read(app/\[id\]/my\ notes)"]},
        "sandbox": {"filesystem": {
            "denyRead": ["keys/**.pem", "v**/key", "old**"], "denyWrite": ["**.lock"],
            "allowWrite": [fx.workspace(".vscode/tasks.json")],
        }},
    });
    let cases = [
        ("app/(auth)/page", false),
        ("app/[id]/my notes", false),
        ("app/i/my notes", true),
        ("keys/a.pem", false),
        ("keys/a/b/c.pem", false),
        ("keys/a/b/c.pub", true),
        ("v1/a/key", false),
        ("v1/a/monkey", true),
        ("older/file", false),
        ("a.lock", false),
        ("a/b.lock", false),
        (".vscode/tasks.json", false),
    ];
    check_writable(&fx, &imported(&fx, "claude", &settings.to_string()), &fx.workspace(""), &cases);
}

#[test]
fn a_claude_grant_that_does_not_apply_is_left_out_and_refuses_nothing() {
    let fx = Fixture::auto();
    let settings = json!({"permissions": {
        "allow": ["Edit(~/notes)", "WebFetch(domain:example.*)", "WebFetch(domain:example.com)"],
        "deny": ["Read(.env*)", "Read(!.env.example)", "Read(~/.ssh/**)"],
        "blockWritesOutsideWorkingDirectories": true, "denyInsteadOfPrompting": true,
    }});
    let outcome = import(&fx, "claude", settings.to_string());
    outcome.says("\"example.*\" is left out").says("Read(!NAME) is left out");
    assert!(!outcome.stderr.contains("stays readable"), "{outcome:?}");
    let policy = as_json(&fx, "claude", &settings.to_string());
    assert_eq!(policy["network"]["allow"], json!(["example.com:*"]));
    assert_eq!(policy["filesystem"]["write"], json!(["."]));
    assert_eq!(policy["filesystem"]["deny"], json!(["**/.env*", "~/.ssh"]));
}

#[test]
fn srt_denies_the_addresses_that_an_allowed_name_may_have() {
    let Some(_) = tool("curl") else { return };
    let (fx, server) = (Fixture::auto(), Server::http(""));
    for (denied, status) in
        [(["127.0.0.0/8", "fc00::/7"], "403"), (["10.0.0.0/8", "fd00::1"], "200")]
    {
        let network = json!({"allowedDomains": ["a.test"], "deniedResolvedAddresses": denied});
        let policy = imported(&fx, "srt", &json!({"network": network}).to_string());
        let url = format!("a.test:{}", server.port());
        let run = fx.sandbox(&["--policy", &policy, "--resolve=a.test=127.0.0.1"]);
        assert_eq!(run.run(&["curl", "-so/dev/null", "-w%{http_code}", &url]).stdout, status);
    }
    assert_eq!(server.connections(), 1);
}
