//! Programs that honour the proxy environment variables, and what a run says of its denials.

use std::io::Write;

use sandbox_tests::{Server, read_http_head, skip};

use crate::own_network::OwnNetwork;
use crate::support::{denials, each_backend, python, sandbox, shell};

#[test]
fn only_allowed_hosts_are_reached_and_a_refusal_says_how_to_allow_it() {
    each_backend(&["curl"], |fx| {
        let server = Server::http("page\n");
        let port = server.port();
        let script =
            format!("curl -s http://A.test.:{port}/ http://b.test:{port}/ http://b.test:{port}/");
        let outcome = shell(sandbox(fx, &format!("--allow-host a.test:{port}")), &script).output();
        let advice = format!("(not in network.allow); --allow-host b.test:{port} would allow it");
        let refusal = format!("the sandbox refused b.test:{port} {advice}\n");
        assert_eq!(outcome.exits(0).stdout, format!("page\n{refusal}{refusal}"));
        assert_eq!(
            outcome.stderr,
            format!("sandbox-runner: denied b.test:{port} 2 times {advice}\n")
        );
        assert_eq!(outcome.report["denials"][0]["count"], 2);
        assert_eq!(outcome.report["observed"], serde_json::json!(["network"]));
        assert_eq!(outcome.report["guarantees"]["network"], "enforced");
        assert_eq!(server.connections(), 1);
    });
}

#[test]
fn socks_is_served_on_the_same_port() {
    each_backend(&["curl"], |fx| {
        let server = Server::http("page\n");
        let port = server.port();
        let script = format!(
            "for scheme in socks5h socks5; do for host in a b; do
                curl -sx $scheme://127.0.0.1:3128 http://$host.test:{port}/ || echo refused
            done; done"
        );
        let outcome = shell(sandbox(fx, "--allow-host a.test:*"), &script).output();
        assert_eq!(outcome.stdout, "page\nrefused\n".repeat(2), "{outcome:?}");
        assert_eq!(server.connections(), 2);
    });
}

#[test]
fn a_deny_rule_holds_on_an_open_network() {
    each_backend(&["curl"], |fx| {
        let server = Server::http("page\n");
        let port = server.port();
        let script = format!(
            "for bypass in '' '*'; do for host in a b; do
                curl -sf --noproxy \"$bypass\" http://$host.test:{port}/ || echo refused
            done; done"
        );
        let outcome = shell(sandbox(fx, "--net --deny-host b.test"), &script).output();
        assert_eq!(outcome.stdout, "page\nrefused\n".repeat(2), "{outcome:?}");
        let rule = "(network.deny has b.test)";
        assert_eq!(denials(&outcome), [format!("b.test:{port} {rule}"), format!("b.test {rule}")]);
        assert_eq!(server.connections(), 2);
    });
}

#[test]
fn a_denial_can_end_the_run() {
    each_backend(&["curl"], |fx| {
        let server = Server::http("page\n");
        let run = |flags: &str, then: &str| {
            let script = format!("curl -s http://a.test:{}/; {then}", server.port());
            shell(sandbox(fx, &format!("--on-denial kill {flags}")), &script).output()
        };
        assert_eq!(run("--allow-host a.test:*", "true").exits(0).stdout, "page\n");
        for flags in ["--allow-host b.test", ""] {
            let outcome = run(flags, "sleep 1000");
            outcome.exits(137).says("--on-denial");
            assert_eq!(outcome.report["termination"], "network_denied");
            assert_eq!(denials(&outcome).len(), 1);
        }
    });
}

#[test]
fn the_operators_list_is_a_ceiling() {
    each_backend(&["curl"], |fx| {
        let server = Server::http("page\n");
        let policy = "[network]\nallow = ['a.test:*']\nresolve = { 'a.test' = '127.0.0.1' }";
        let sandbox = sandbox(fx, "--allow-host *.test:*")
            .env("SANDBOX_POLICY", fx.write(fx.outside("operator.toml"), policy));
        let port = server.port();
        let outcome =
            shell(sandbox, &format!("curl -sf http://a.test:{port}/ http://b.test:{port}/"))
                .output();
        assert_eq!(outcome.stdout, "page\n", "{outcome:?}");
        assert_eq!(
            denials(&outcome),
            [format!("b.test:{port} (not in the operator's network.allow)")]
        );
    });
}

#[test]
fn the_callers_own_proxy_stays_hidden_and_a_bad_one_refuses_the_run() {
    each_backend(&[], |fx| {
        let upstream = Server::tcp(|mut stream| drop(stream.write_all(b"HTTP/1.1 502 No\r\n\r\n")));
        let behind = |url: &str| {
            sandbox(fx, "--allow-host a.test --env https_proxy").env("https_proxy", url)
        };
        let outcome =
            shell(behind(&format!("http://me:secret@{}", upstream.address)), "env").output();
        assert!(outcome.stdout.contains("https_proxy=http://127.0.0.1:3128\n"), "{outcome:?}");
        assert!(!outcome.stdout.contains("secret"));
        behind(&format!("ftp://{}", upstream.address)).run(&["true"]).refused("https_proxy");
    });
}

#[test]
fn a_url_in_place_of_a_rule_is_refused_with_the_rule() {
    each_backend(&[], |fx| {
        sandbox(fx, "--allow-host https://a.test/simple")
            .run(&["true"])
            .refused("write \"a.test\"");
    });
}

#[test]
fn floods_and_malformed_requests_are_bounded_and_the_run_continues() {
    each_backend(&["python3"], |fx| {
        let server = Server::http("page");
        let program = format!(
            r#"
import urllib.request
proxy = ("127.0.0.1", 3128)
stalled = [socket.create_connection(proxy) for _ in range(100)]
for index, client in enumerate(stalled):
    client.sendall([b"GET http://a.te", b"\x05", b"\xff" * 999][index % 3])
client = socket.create_connection(proxy)
for port in range(1, 700):
    client.sendall(b"HEAD http://b.test:%d/ HTTP/1.1\r\n\r\n" % port)
    assert client.recv(9999).startswith(b"HTTP/1.1 403 ")
print(urllib.request.urlopen("http://a.test:{}/").read().decode())
"#,
            server.port()
        );
        let outcome = python(sandbox(fx, "--allow-host a.test:*"), &program).output();
        assert_eq!(outcome.exits(0).says("490 more were denied").stdout, "page\n");
        assert_eq!((denials(&outcome).len(), outcome.stderr.lines().count()), (500, 11));
    });
}

/// A proxy that must not be chosen.
const OTHER: &str = "http://127.0.0.1:1";

fn maven_proxies(port: u16) -> String {
    let login = "<host>127.0.0.1</host><username>me</username><password>secret</password>";
    format!(
        "<settings><proxies><proxy><active>false</active>{login}<port>1</port></proxy>\
         <proxy>{login}<port>{port}</port></proxy><proxy>{login}<port>1</port></proxy></proxies></settings>"
    )
}

#[test]
fn a_tools_proxy_that_cannot_be_used_does_not_refuse_the_run() {
    each_backend(&[], |fx| {
        fx.write(fx.home(".npmrc"), "proxy=ftp://me:secret@127.0.0.1:1\n");
        let outcome = sandbox(fx, "--allow-host a.test").run(&["true"]);
        assert!(!outcome.exits(0).says(".npmrc is not an http://").stderr.contains("secret"));
    });
}

#[test]
fn a_tools_proxy_is_taken_out_and_becomes_the_upstream() {
    each_backend(&["curl"], |fx| {
        // A name that is pinned to loopback would bypass the upstream, and any other is looked up.
        let Some(_network) = OwnNetwork::enter() else {
            return skip("root", "the lookup must stay in a network namespace");
        };
        let (requests, received) = std::sync::mpsc::channel();
        let upstream = Server::tcp(move |mut stream| {
            requests.send(read_http_head(&stream)).unwrap();
            drop(stream.write_all(b"HTTP/1.1 502 No\r\n\r\n"));
        });
        let url = format!("http://me:secret@{}", upstream.address);
        for (name, text) in [
            (".npmrc", format!("https-proxy={url}\n")),
            (".config/pip/pip.conf", format!("[global]\nproxy = {}\n", &url[7..])),
            (".gitconfig", format!("[http]\nproxy = {url}\n")),
            (
                ".gitconfig",
                format!("[http]\nproxy = {url}\n[http \"https://a.test\"]\nproxy = {OTHER}\n"),
            ),
            (".npmrc", "https-proxy=${UPSTREAM} ; ours\n".into()),
            (".condarc", format!("proxy_servers: {{http: '{OTHER}', https: {url}}} # ours\n")),
            (".m2/settings.xml", maven_proxies(upstream.port())),
        ] {
            let file = fx.write(fx.home(name), text);
            let script = format!("cat {file}; curl -s https://b.test/; curl -s https://c.test/");
            let sandbox = sandbox(fx, "--allow-host c.test").env("UPSTREAM", &url);
            let outcome = shell(sandbox, &script).output();
            assert!(!outcome.says("denied b.test").stdout.contains("127.0.0.1"), "{outcome:?}");
            let request = received.try_recv().expect(name);
            assert!(request.starts_with("CONNECT c.test:443") && request.contains("bWU6c2VjcmV0"));
            assert!(received.try_recv().is_err());
            std::fs::remove_file(file).unwrap();
        }
    });
}
