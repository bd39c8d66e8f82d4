use sandbox_tests::{Fixture, Invocation, Outcome, each_column_where, skip, tool};

use crate::own_network::OwnNetwork;

/// The backends that give the command the host's programs.
const BACKENDS: [&str; 3] = ["namespaces", "bubblewrap", "landlock"];

const NAMES: [&str; 4] = ["a.test", "b.test", "x.cdn.test", "y.z.cdn.test"];

/// Ends a script before its first lookup unless that would stay on the sandbox's loopback.
const GUARD: &str = "grep -qx 'nameserver 127.0.0.1' /etc/resolv.conf || exit 99
    ! grep -qv '^Iface' /proc/net/route || exit 99";

/// A script that makes a certificate authority, `ca.pem`, and `site.pem` for the tests' hosts.
pub const CERTIFICATES: &str = "
key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
names=DNS:a.test,DNS:b.test,DNS:x.cdn.test,DNS:localhost,IP:127.0.0.1,DNS:*.example.com
openssl req -x509 $key -subj /CN=ca -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign
openssl req -x509 $key -subj /CN=site -keyout site.key -out site.pem -CA ca.pem -CAkey ca.key \
  -addext basicConstraints=CA:false -addext subjectAltName=$names,DNS:github.com,DNS:api.github.com
";

pub const UNSET_PROXY: &str =
    "unset http_proxy HTTP_PROXY https_proxy HTTPS_PROXY all_proxy ALL_PROXY";

/// Runs `test` on each backend as each user, if all these tools are installed.
pub fn each_backend(tools: &[&str], mut test: impl FnMut(&Fixture)) {
    if tools.iter().all(|name| tool(name).is_some()) {
        let guarded = |fx: &Fixture| {
            if fx.column.backend != "landlock" {
                return test(fx);
            }
            // The command shares the test's network, in which `GUARD` must find no route.
            match OwnNetwork::enter() {
                Some(_network) => test(fx),
                None => skip("root", "the landlock column needs a network namespace"),
            }
        };
        each_column_where(|column| BACKENDS.contains(&column.name), guarded);
    }
}

/// A sandbox with these flags, with spaces between them, and all names pinned.
pub fn sandbox(fx: &Fixture, flags: &str) -> Invocation {
    let pins = NAMES.iter().map(|name| format!("--resolve={name}=127.0.0.1"));
    fx.sandbox(&[]).args(pins).args(flags.split_whitespace())
}

pub fn shell(sandbox: Invocation, script: &str) -> Invocation {
    sandbox.args(["--", "sh", "-c", &format!("{GUARD}\n{script}")])
}

pub fn python(sandbox: Invocation, program: &str) -> Invocation {
    shell(sandbox, "exec python3 -uc \"$0\"").args([format!("import socket, sys\n{program}")])
}

/// Each denial of the report as `target (rule)`.
pub fn denials(outcome: &Outcome) -> Vec<String> {
    let text = |value: &serde_json::Value| value.as_str().expect("text").to_owned();
    let all = outcome.report["denials"].as_array().expect("a report").iter();
    all.map(|denial| {
        assert_eq!(denial["kind"], "network");
        format!("{} ({})", text(&denial["target"]), text(&denial["rule"]))
    })
    .collect()
}
