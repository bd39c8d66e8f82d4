//! Programs that ignore the proxy environment variables.

use std::io::Read;
use std::sync::mpsc;

use sandbox_tests::{DEADLINE, Invocation, Server, User};

use crate::support::{denials, each_backend, python, sandbox};

/// Defines `echo`, which prints what comes back from an address, or the error's class.
const ECHO: &str = r#"
def echo(address, family=socket.AF_INET, timeout=None):
    try:
        with socket.socket(family) as client:
            client.settimeout(timeout)
            client.connect(address)
            client.sendall(b"ping")
            client.shutdown(socket.SHUT_WR)
            print(client.makefile().read())
    except OSError as error:
        print(type(error).__name__)
"#;

#[test]
fn raw_sockets_reach_allowed_names_however_they_connect() {
    each_backend(&["python3"], |fx| {
        let server = Server::echo();
        let program = format!(
            r#"{ECHO}
import threading
port = {}
echo(("x.cdn.test", port))
echo(("y.z.cdn.test", port), timeout=100)
echo(("::ffff:" + socket.gethostbyname("x.cdn.test"), port), socket.AF_INET6)
echo(socket.getaddrinfo("x.cdn.test", port, socket.AF_INET, flags=socket.AI_ADDRCONFIG)[0][4])
socket.gethostbyname(socket.gethostname())
with socket.create_server(("", port)):
    thread = threading.Thread(target=echo, args=[("x.cdn.test", port)])
    thread.start()
    thread.join()
"#,
            server.port()
        );
        let outcome = python(sandbox(fx, "--allow-host *.cdn.test:*"), &program).output();
        assert_eq!(outcome.exits(0).stdout, "ping\n".repeat(5));
        assert_eq!((server.connections(), &*outcome.stderr), (5, ""));
    });
}

#[test]
fn other_names_and_ports_fail_and_are_recorded() {
    each_backend(&["python3"], |fx| {
        let (allowed, other) = (Server::echo(), Server::echo());
        let (port, other_port) = (allowed.port(), other.port());
        let program = format!(
            "{ECHO}for to in [('a.test', {port}), ('b.test', {port}), ('a.test', {other_port})]: echo(to)"
        );
        let outcome =
            python(sandbox(fx, &format!("--allow-host a.test:{port}")), &program).output();
        assert_eq!(outcome.stdout, "ping\ngaierror\nConnectionRefusedError\n", "{outcome:?}");
        let expected = ["b.test".into(), format!("a.test:{other_port}")];
        assert_eq!(denials(&outcome), expected.map(|it| format!("{it} (not in network.allow)")));
        assert_eq!(outcome.report["denials"][0]["count"], 1);
        assert_eq!((allowed.connections(), other.connections()), (1, 0));
    });
}

/// The addresses are assigned to the loopback interface of a network namespace that the test
/// creates.
#[test]
fn an_address_is_reached_only_if_a_rule_names_it() {
    const OUTSIDE: &str = r#"
import fcntl, socket, struct, subprocess, sys, threading
control = socket.socket()
fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))
for last in (1, 2):
    request = struct.pack("16sH2x4B16x", b"lo:%d" % last, socket.AF_INET, 192, 0, 2, last)
    fcntl.ioctl(control, 0x8916, request)
server = socket.create_server(("", 7000))
def serve():
    while True:
        with server.accept()[0] as client:
            client.sendall(client.recv(4) + b" " + client.getsockname()[0].encode())
threading.Thread(target=serve, daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))
"#;
    each_backend(&["python3", "unshare"], |fx| {
        let program = format!("{ECHO}for last in '12': echo(('192.0.2.' + last, 7000))");
        let inner = python(fx.subcommand("run", &["--allow-host", "192.0.2.1:7000"]), &program);
        let inner = inner.into_command();
        let mut outer = fx.command("unshare");
        if !fx.user.is_root() {
            outer.args(["--user", "--map-root-user"]);
        }
        outer.args(["--net", "python3", "-c", OUTSIDE, fx.runner_path()]).args(inner.get_args());
        let outcome = Invocation::new(outer, fx.probe_path()).output();
        outcome.exits(0).says("denied 192.0.2.2:7000 (not in network.allow)");
        assert_eq!(outcome.stdout, "ping 192.0.2.1\nOSError\n");
    });
}

#[test]
fn what_a_command_writes_just_before_it_exits_arrives() {
    each_backend(&["python3"], |fx| {
        let (sender, received) = mpsc::channel();
        let server = Server::tcp(move |mut stream| {
            let _ = sender.send(stream.read_to_end(&mut Vec::new()).ok());
        });
        let program = format!(
            "import os; socket.create_connection(('a.test', {})).sendall(bytes(999_999)); os._exit(0)",
            server.port()
        );
        python(sandbox(fx, "--allow-host a.test:*"), &program).output().exits(0);
        assert_eq!(received.recv_timeout(DEADLINE), Ok(Some(999_999)));
    });
}

#[test]
fn many_connections_fit_under_the_usual_limit_on_file_descriptors() {
    each_backend(&["python3"], |fx| {
        if fx.user == User::Ordinary {
            return;
        }
        let server = Server::echo();
        let program = format!(
            r#"
import resource
clients = [socket.create_connection(("a.test", {})) for _ in range(200)]
for client in clients:
    client.sendall(b"x")
print(sum(client.recv(1) == b"x" for client in clients), resource.getrlimit(resource.RLIMIT_NOFILE)[0])
"#,
            server.port()
        );
        let inner = python(sandbox(fx, "--allow-host a.test:*"), &program).into_command();
        let mut outer = fx.command("sh");
        outer
            .args(["-c", "ulimit -Sn 256; exec \"$0\" \"$@\"", fx.runner_path()])
            .args(inner.get_args());
        assert_eq!(Invocation::new(outer, fx.probe_path()).output().exits(0).stdout, "200 256\n");
    });
}
