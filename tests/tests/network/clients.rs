//! Real clients, against an HTTPS server with a certificate from a CA that the test makes.

use sandbox_tests::{Fixture, Running, User, make_wheel, on_host};

use crate::support::{CERTIFICATES, UNSET_PROXY, denials, each_backend, sandbox, shell};

const SERVER: &str = r#"
import functools, http.server, ssl
handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="site")
class Server(http.server.ThreadingHTTPServer):
    def server_bind(self):  # The inherited one looks up a name.
        self.socket.bind(self.server_address)
server = Server(("127.0.0.1", 0), handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("site.pem", "site.key")
server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
print(server.socket.getsockname()[1])
server.serve_forever()
"#;

/// Serves the directory `site`, once `prepare` has filled it. Returns the server and its port.
fn serve(fx: &Fixture, prepare: &str) -> (Running, String) {
    on_host(fx, &format!("{CERTIFICATES}mkdir site; echo page >site/page\n{prepare}"));
    let mut server = fx.unconfined("python3").args(["-uc", SERVER]).start();
    let port = server.line();
    (server, port)
}

/// `fetch` prints `page` if it can reach `$SITE`. It must with the proxy environment variables and
/// without, and must not where the host is not allowed.
fn check(tools: &[&str], prepare: &str, fetch: &str) {
    each_backend(&[&["openssl", "python3"], tools].concat(), |fx| {
        if fx.user == User::Ordinary {
            return;
        }
        let (_server, port) = serve(fx, prepare);
        let run = |host: &str, script: String| {
            let flags = format!("--allow-host a.test:{port} --env SITE=https://{host}:{port}");
            shell(sandbox(fx, &flags), &script).output()
        };
        let allowed = run("a.test", format!("({fetch}); {UNSET_PROXY}; {fetch}"));
        assert_eq!(
            (&*allowed.exits(0).stdout, denials(&allowed)),
            ("page\npage\n", vec![]),
            "{allowed:?}"
        );
        let refused = run("b.test", fetch.into());
        assert!(refused.status != 0 && refused.stdout.is_empty(), "{refused:?}");
        refused.says("denied b.test");
    });
}

#[test]
fn curl() {
    check(&["curl"], "", "curl -sS --cacert ca.pem $SITE/page");
}

#[test]
fn git() {
    let prepare = "git init -q site; cd site; git add page
        git -c user.name=a -c user.email=a@a.test commit -qm page; git update-server-info";
    check(
        &["git"],
        prepare,
        "cd $(mktemp -d); GIT_SSL_CAINFO=$OLDPWD/ca.pem git clone -q $SITE/.git . && cat page",
    );
}

#[test]
fn pip() {
    let wheel = make_wheel("page.py", 1, "page");
    let prepare = format!("mkdir -p site/simple/page; cd site/simple/page; {wheel}");
    let fetch = "cd $(mktemp -d); PIP_CONFIG_FILE=/dev/null python3 -m pip -q --disable-pip-version-check \
        --no-cache-dir --retries 0 --cert $OLDPWD/ca.pem install -i $SITE/simple -t . page && python3 -c 'import page'";
    check(&["pip"], &prepare, fetch);
}

#[test]
fn urllib() {
    let program =
        "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode().strip())";
    check(&[], "", &format!("SSL_CERT_FILE=ca.pem python3 -c '{program}' $SITE/page"));
}

#[test]
fn node_fetch() {
    let program = "fetch(process.argv[1]).then(it => it.text()).then(it => console.log(it.trim()))";
    check(&["node"], "", &format!("NODE_EXTRA_CA_CERTS=ca.pem node -e '{program}' $SITE/page"));
}

#[test]
fn a_tunnel_to_one_host_does_not_carry_tls_for_another() {
    each_backend(&["openssl", "python3", "curl"], |fx| {
        let (_server, port) = serve(fx, "");
        let script = format!(
            "for bypass in '' '*'; do for name in a b; do
                curl -s --cacert ca.pem --noproxy \"$bypass\" --connect-to ::a.test: \
                    https://$name.test:{port}/page || echo refused
            done; done"
        );
        let outcome = shell(sandbox(fx, "--allow-host a.test:*"), &script).output();
        assert_eq!(outcome.stdout, "page\nrefused\n".repeat(2), "{outcome:?}");
        assert_eq!(
            denials(&outcome),
            [format!("b.test:{port} (named by TLS in a tunnel to a.test)")]
        );
    });
}
