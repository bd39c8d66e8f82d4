//! `--exec` and the name `mandala-sandbox`.

use sandbox_tests::{
    Column, Fixture, Invocation, Server, each_column_without_image, each_user, tool,
};
use serde_json::{Value, json};

/// Runs `script` in an envelope with these further fields.
fn exec(fx: &Fixture, script: &str, mut fields: Value) -> Invocation {
    fields["program"] = "sh".into();
    fields["args"] = json!(["-c", script]);
    fx.runner(&["--exec", &fields.to_string()]).args(&fx.flags)
}

fn connects(fx: &Fixture, server: &Server, fields: Value) -> bool {
    let script = format!("{} connect {}", fx.probe_path(), server.address);
    exec(fx, &script, fields).args(["--read", fx.probe_path()]).output().answers()[0].is_ok()
}

#[test]
fn streams_and_status_are_the_commands_and_no_shell_is_involved() {
    let fx = Fixture::auto();
    let envelope =
        json!({"schema": "wm-sandbox-exec-v1", "program": "echo", "args": ["$HOME;", "*"]});
    let outcome = fx.runner(&["--exec", &envelope.to_string()]).output();
    assert_eq!((&*outcome.exits(0).stdout, &*outcome.stderr), ("$HOME; *\n", ""));
    assert_eq!(exec(&fx, "cat; exit 7", json!({})).stdin("in").output().exits(7).stdout, "in");
    fx.runner(&["--exec", r#"{"program": "echo hi"}"#]).output().exits(127);
}

#[test]
fn a_bad_envelope_exits_with_64_and_runs_nothing() {
    let fx = Fixture::auto();
    let with = |field: &str| format!(r#"{{"program": "echo", {field}}}"#);
    for (envelope, cause) in [
        (String::new(), "not valid JSON"),
        ("echo ran".into(), "not valid JSON"),
        (r#"[null, "echo"]"#.into(), "expected a table"),
        ("{}".into(), "missing field `program`"),
        (r#"{"program": ""}"#.into(), "program is empty"),
        (r#"{"program": "ec\u0000ho"}"#.into(), "NUL"),
        (r#"{"program": "echo"} {}"#.into(), "trailing"),
        (with(r#""args": "hunter2""#), "args: invalid type"),
        (with(r#""args": [1]"#), "args: invalid type"),
        (with(r#""args": ["hunter2\u0000"]"#), "argument 1 contains a NUL"),
        (with(r#""net": "false""#), "net: invalid type"),
        (with(r#""net": false, "net": true"#), "duplicate field `net`"),
        (with(r#""schema": "wm-sandbox-exec-v2""#), "wm-sandbox-exec-v2"),
        (with(r#""egres": []"#), r#"did you mean "egress""#),
        (with(r#""egress": ["https://example.com"]"#), "egress"),
        (with(r#""workspace": "a\u0000""#), "NUL"),
    ] {
        let outcome = fx.runner(&["--exec", &envelope]).report(fx.path("report")).output();
        assert_eq!(outcome.exits(64).says(cause).stdout, "");
        assert_eq!(outcome.report["termination"], "not_started");
        assert!(!outcome.stderr.contains("hunter2"), "{outcome:?}");
    }
    fx.runner(&["--exec"]).output().exits(64);
}

#[test]
fn without_a_workspace_only_the_system_is_there() {
    each_user(|fx| {
        let (here, home) = (fx.write("here", "a"), fx.write(fx.home("private"), "b"));
        let mine = format!("{}.mine", fx.path(""));
        let script =
            format!("cat {here} {home}; touch made; echo c >{mine} && cat {mine}; ls /bin/sh");
        let outcome = exec(fx, &script, json!({"workspace": "", "rw": true})).output();
        assert_eq!(outcome.stdout, "c\n/bin/sh\n", "{outcome:?}");
        assert!(!fx.exists("made") && !fx.exists(&mine));
        let control = exec(fx, &script, json!({})).args(["--read", &here, "--read", &home]);
        assert_eq!(control.output().stdout, "abc\n/bin/sh\n");
    });
}

#[test]
fn the_workspace_is_read_only_unless_rw() {
    each_column_without_image(|fx| {
        let directory = fx.mkdir(fx.outside("project"));
        fx.write(fx.outside("project/file"), "x");
        let script = format!("cat {directory}/file; echo y >{directory}/new");
        assert_eq!(exec(fx, &script, json!({"workspace": directory})).output().stdout, "x");
        assert!(!fx.exists(fx.outside("project/new")));
        exec(fx, &script, json!({"workspace": directory, "rw": true})).output().exits(0);
        assert!(fx.exists(fx.outside("project/new")));
    });
}

#[test]
fn the_workspace_is_also_at_slash_workspace() {
    each_user(|fx| {
        fx.write("file", "field");
        fx.write(".git/config", "");
        fx.write(fx.outside("file"), "variable");
        let script = "cat /workspace/file; echo >/workspace/new; echo x >/workspace/.git/config";
        let run = |fields| exec(fx, script, fields).env("WM_SANDBOX_WORKSPACE", fx.outside(""));
        assert_eq!(run(json!({"workspace": ""})).output().stdout, "variable");
        assert_eq!(run(json!({"workspace": "."})).output().stdout, "field");
        assert!(!fx.exists("new") && !fx.exists(fx.outside("new")));
        run(json!({"workspace": fx.workspace(""), "rw": true})).output();
        assert!(fx.exists("new"));
        assert_eq!(fx.read(".git/config").unwrap(), "");
    });
}

#[test]
fn without_mounts_the_workspace_is_only_at_its_own_path() {
    Column::new("landlock", "landlock").each_user(|fx| {
        let file = fx.write("file", "own");
        let script = format!("cat {file} /workspace/file");
        let outcome = exec(fx, &script, json!({"workspace": fx.workspace("")})).output();
        assert_eq!(outcome.exits(1).stdout, "own");
    });
}

#[test]
fn the_network_is_off_open_or_limited_to_egress() {
    let (fx, listed, other) = (Fixture::auto(), Server::http("listed"), Server::http("other"));
    let egress = [format!("localhost:{}", listed.port())];
    assert!(!connects(&fx, &listed, json!({})));
    assert!(!connects(&fx, &listed, json!({"egress": egress})));
    assert!(!connects(&fx, &other, json!({"net": true, "egress": egress})));
    assert_eq!(listed.connections() + other.connections(), 0);
    assert!(connects(&fx, &listed, json!({"net": true, "egress": egress})));
    assert!(connects(&fx, &other, json!({"net": true, "egress": []})));

    if tool("curl").is_some() {
        let fetch = format!("curl -sf --noproxy '' http://localhost:{}", other.port());
        let fetched = |egress| exec(&fx, &fetch, json!({"net": true, "egress": egress})).output();
        assert_eq!(fetched(json!(["localhost"])).stdout, "other");
        assert_eq!(fetched(json!(egress)).stdout, "");
    }
}

#[test]
fn an_open_network_has_the_hosts_resolver_and_certificates() {
    let fx = Fixture::auto();
    let own = fx.write(fx.outside("ca.pem"), "own authority");
    let script =
        r#"cat /etc/resolv.conf /etc/ssl/certs/ca-certificates.crt "$SSL_CERT_FILE" | cksum"#;
    let outside = fx.unconfined("sh").args(["-c", script]).env("SSL_CERT_FILE", &own).output();
    let inside = |net| exec(&fx, script, json!({"net": net})).env("SSL_CERT_FILE", &own).output();
    assert_eq!(inside(true).stdout, outside.stdout);
    assert_ne!(inside(false).stdout, outside.stdout);
}

/// The name server is the test's own, in namespaces that have no other network.
#[test]
fn an_open_network_resolves_names() {
    const OUTSIDE: &str = r#"
import fcntl, socket, struct, subprocess, sys, threading
server = socket.socket(type=socket.SOCK_DGRAM)
fcntl.ioctl(server, 0x8914, struct.pack("16sH22x", b"lo", 1))
server.bind(("127.0.0.1", 53))
def serve():
    while True:
        query, client = server.recvfrom(512)
        head = query[:2] + struct.pack(">5H", 0x8180, 1, 1, 0, 0)
        answer = struct.pack(">3HIH4B", 0xC00C, 1, 1, 0, 4, 127, 0, 0, 7)
        server.sendto(head + query[12:] + answer, client)
threading.Thread(target=serve, daemon=True).start()
subprocess.check_call(["mount", "--bind", "resolv.conf", "/etc/resolv.conf"])
sys.exit(subprocess.call(sys.argv[1:]))
"#;
    let (Some(_), Some(_)) = (tool("unshare"), tool("python3")) else { return };
    let fx = Fixture::auto();
    fx.write("resolv.conf", "nameserver 127.0.0.1\n");
    let lookup = "import socket; print(socket.gethostbyname('own.test'))";
    for (net, expected) in [(true, "127.0.0.7\n"), (false, "")] {
        let envelope = json!({"program": "python3", "args": ["-c", lookup], "net": net});
        let outer = fx.unconfined("unshare").args(["-Urmn", "python3", "-c", OUTSIDE]);
        let outcome = outer.args([fx.runner_path(), "--exec", &envelope.to_string()]).output();
        assert_eq!(outcome.stdout, expected, "{outcome:?}");
    }
}

#[test]
fn variables_are_core_the_listed_ones_and_with_net_the_tokens() {
    let fx = Fixture::auto();
    let seen = |net: bool| {
        let names = "LANG ONE MY_KEY OTHER GH_TOKEN GITHUB_TOKEN no_proxy HTTPS_PROXY";
        let script = format!("echo $WM_SANDBOXED ${}", names.replace(' ', " $"));
        let run = exec(&fx, &script, json!({"net": net})).env("WM_SANDBOX_ENV", "ONE, MY_KEY,");
        names.split(' ').fold(run, |run, name| run.env(name, name)).output().stdout
    };
    assert_eq!(seen(false), "1 LANG ONE MY_KEY\n");
    assert_eq!(seen(true), "1 LANG ONE MY_KEY GH_TOKEN GITHUB_TOKEN no_proxy HTTPS_PROXY\n");
}

#[test]
fn mandala_sandbox_takes_a_plain_command() {
    let (fx, server) = (Fixture::auto(), Server::echo());
    let link = fx.symlink(fx.runner_path(), fx.outside("mandala-sandbox"));
    let run = |words: &[&str]| fx.unconfined(&link).args(words).output();
    assert_eq!(run(&["printenv", "WM_SANDBOXED"]).exits(0).stdout, "1\n");
    assert_eq!(run(&["echo", "--net", "run"]).stdout, "--net run\n");
    assert_eq!(run(&["--exec", r#"{"program": "echo", "args": ["hi"]}"#]).stdout, "hi\n");
    run(&["cat", &fx.write("file", "hidden")]).exits(1);
    let dial = format!(": </dev/tcp/127.0.0.1/{}", server.port());
    run(&["bash", "-c", &dial]).exits(1);
    run(&["--net", "--", "bash", "-c", &dial]).exits(0);
    for words in [&[][..], &["--net"], &["--rw", "true"]] {
        run(words).exits(64).says("usage");
    }
}

#[test]
fn the_operator_bounds_every_envelope() {
    let (fx, server) = (Fixture::auto(), Server::echo());
    fx.write("open", "open");
    let secret = fx.write("secret", "secret");
    let bounds = format!("filesystem.deny = [{secret:?}]\nlimits.timeout = 2");
    let bounds = fx.write(fx.outside("bounds.toml"), bounds);
    let script = "cat open secret /workspace/secret; sleep 100";
    let run = exec(&fx, script, json!({"workspace": "."})).env("SANDBOX_POLICY", bounds);
    assert_eq!(run.output().exits(124).stdout, "open");

    for (mode, net, reached) in [("off", true, false), ("open", false, false), ("open", true, true)]
    {
        let mut fx = Fixture::auto();
        let policy = fx.write(fx.outside("network.toml"), format!("network.mode = {mode:?}"));
        fx.env.push(("SANDBOX_POLICY".into(), policy));
        assert_eq!(connects(&fx, &server, json!({"net": net})), reached, "{mode} {net}");
    }
}
