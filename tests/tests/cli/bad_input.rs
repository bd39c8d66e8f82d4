//! Bad input gets status 125 and a message that names the cause, and nothing runs.

use sandbox_tests::Fixture;

#[track_caller]
fn check_refused(fx: &Fixture, flags: &[&str], words: &[&str]) {
    let outcome = fx.sandbox(flags).probe(&["write", "ran", "x"]);
    for words in words {
        outcome.refused(words);
    }
    assert!(outcome.report["error"]["message"].is_string(), "{outcome:?}");
    assert!(!outcome.stderr.contains('\x1b') && outcome.stderr.len() < 2000, "{outcome:?}");
    assert!(!fx.exists("ran"));
}

#[test]
fn a_bad_policy_names_its_file_line_value_and_the_nearest_word() {
    let cases: &[(&str, &str, &[&str])] = &[
        ("a.toml", "\n[network]\nmode = 'opne'", &["a.toml", "line 3", "opne", "\"open\""]),
        ("b.toml", "[filesystem]\nreed = []", &["b.toml", "line 2", "reed", "read"]),
        ("c.json", "{\n\"limts\": {}}", &["c.json", "line 2", "limts", "limits"]),
        ("d.toml", "waive = ['netwrk']", &["d.toml", "line 1", "netwrk", "network"]),
        ("e.toml", "extends = 'worksapce'", &["e.toml", "worksapce", "workspace"]),
        ("f.toml", "\nbackend = 'namspaces'", &["f.toml", "line 2", "namspaces", "namespaces"]),
        ("g.toml", "limits.memory = 'lots'", &["g.toml", "line 1", "lots"]),
        ("h.toml", "version = 2", &["h.toml", "line 1", "version"]),
        ("i.toml", "[network", &["i.toml", "line 1"]),
        ("j.json", "{\"backend\": \"auto\",", &["j.json", "line 1"]),
        ("k.toml", "filesystem.read = 'src'", &["k.toml", "line 1", "filesystem.read"]),
        ("l.toml", "\"\\u001b[2J\" = 1", &["l.toml", "[2J"]),
        ("m.toml", "filesystem.deny = [\"a\\u0000b\"]", &["m.toml", "NUL"]),
        ("n.toml", "extends = 'n.toml'", &["n.toml", "itself"]),
        ("o.toml", "extends = 'absent.toml'", &["absent.toml"]),
    ];
    let fx = Fixture::auto();
    for (name, text, words) in cases {
        fx.write(name, text);
        check_refused(&fx, &["--policy", name], words);
    }
}

#[test]
fn an_absurd_policy_is_refused_without_being_read_through() {
    let fx = Fixture::auto();
    fx.write("large.toml", "#".repeat((1 << 20) + 1));
    fx.write("deep.toml", format!("waive = {}", "[".repeat(200_000)));
    fx.write("dotted.toml", format!("{}a = 1", "a.".repeat(200_000)));
    fx.write("deep.json", format!("{{\"$schema\": {}", "[".repeat(200_000)));
    fx.write("binary.toml", [0x80, 0, 0xff]);
    fx.mkdir("directory.toml");
    check_refused(&fx, &["--policy", "large.toml"], &["large.toml", "1 MiB"]);
    check_refused(&fx, &["--policy", "/dev/zero"], &["1 MiB"]);
    for name in ["deep.toml", "dotted.toml", "deep.json", "binary.toml", "directory.toml", "absent"]
    {
        check_refused(&fx, &["--policy", name], &[name]);
    }
}

#[test]
fn a_bad_flag_names_its_value() {
    let cases: &[(&[&str], &[&str])] = &[
        (&["--reed", "x"], &["--reed", "--read"]),
        (&["--preset", "scrach"], &["scrach", "scratch"]),
        (&["--backend", "landlok"], &["landlok", "landlock"]),
        (&["--waive", "netwrk"], &["netwrk", "network"]),
        (&["--timeout", "-1"], &["--timeout", "-1"]),
        (&["--timeout", "1e400"], &["--timeout", "1e400"]),
        (&["--memory", "99999999999999T"], &["--memory"]),
        (&["--cpus", "NaN"], &["--cpus", "NaN"]),
        (&["--allow-host", "\x1b[2J"], &["--allow-host"]),
        (&["--workspace", "absent"], &["absent"]),
        (&["--cwd", "absent"], &["absent"]),
        (&["--mount", "lonely"], &["lonely"]),
        (&["--mount", "../outside:/data"], &[".."]),
        (&["--mount", "/usr:/data"], &["/usr", "mount"]),
        (&["--env", "=value"], &["name"]),
    ];
    let fx = Fixture::auto();
    for (flags, words) in cases {
        check_refused(&fx, flags, words);
    }
    fx.runner(&[]).output().refused("PROGRAM");
    fx.runner(&["ls", "-l"]).output().refused("after `--`");
    fx.runner(&["--", ""]).output().refused("empty");
}

#[test]
fn nothing_runs_if_the_report_or_the_operators_policy_would_be_lost() {
    let fx = Fixture::auto();
    let words = ["write", "ran", "x"];
    fx.runner(&["--report", "absent/report.json"]).probe(&words).refused("absent");
    fx.sandbox(&[]).env("SANDBOX_POLICY", "absent").probe(&words).refused("SANDBOX_POLICY");
    assert!(!fx.exists("ran"));
    fx.sandbox(&[]).probe(&words).allowed();
    assert!(fx.exists("ran"));
}

#[test]
fn a_policy_parses_the_same_however_an_editor_encoded_it() {
    let toml = "[network]\nmode = \"off\"\n[env]\nset = { MARK = \"seen\" }\n";
    let json = "{\"env\": {\"set\": {\"MARK\": \"seen\"}}}\r\n";
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
    };
    let fx = Fixture::auto();
    for (name, bytes) in [
        ("clean.toml", toml.into()),
        ("mark.toml", format!("\u{feff}{toml}").into()),
        ("crlf.toml", toml.replace('\n', "\r\n").into()),
        ("case.toml", toml.replace("off", "Off").into()),
        ("UPPER.JSON", json.into()),
        ("little.json", utf16(json, u16::to_le_bytes)),
        ("big.toml", utf16(toml, u16::to_be_bytes)),
    ] {
        let policy = fx.write(fx.outside(name), bytes);
        let outcome = fx.sandbox(&["--policy", &policy]).probe(&["env", "MARK"]);
        assert_eq!((&*outcome.allowed(), &*outcome.stderr), ("seen", ""));
    }
}

#[test]
fn a_directory_is_refused_as_a_standard_stream() {
    let fx = Fixture::auto();
    let mut command = fx.sandbox(&[]).with_probe(&["write", "ran", "x"]).into_command();
    let output = command.stdin(std::fs::File::open(fx.workspace("")).unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(125), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("directory") && !fx.exists("ran"));
}

#[test]
#[cfg(target_os = "linux")]
fn the_proxys_own_port_leads_nowhere_else() {
    let fx = Fixture::auto();
    fx.write("moved.toml", "network.proxy_port = 3129");
    for flags in [["--allow-host=localhost:3128", "--"], ["--allow-host=a.test", "--publish=3128"]]
    {
        let check = |more: &[&str]| fx.subcommand("check", more).args(flags).output();
        let moved = check(&["--policy", "moved.toml"]);
        if moved.exits(0).stdout.contains("namespaces") {
            check(&[]).refused("network.proxy_port");
        }
    }
}
