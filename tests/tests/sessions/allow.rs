//! `session allow`.

use std::io::Read;
use std::net::{TcpListener, TcpStream};

use sandbox_tests::{Server, Session, each_confining, each_native, each_user};

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn a_host_is_added_where_the_network_began_off() {
    each_confining(|fx| {
        let (server, other, session) = (Server::echo(), Server::echo(), fx.session(&[]));
        let [address, other_address] =
            [&server, &other].map(|it| format!("127.0.0.1:{}", it.port()));
        let mut earlier = session
            .with_probe(&[], &["ask", &address, "no", "+", "pause", "+", "ask", &address, "yes"])
            .start();
        assert!(earlier.line().starts_with("error"));
        session.probe(&["env", "https_proxy"]).denied();
        session.shell("A=1").exits(0);
        assert_eq!(server.connections(), 0);

        let rule = format!("localhost:{}", server.port());
        session.action("allow", &["--allow-host", &rule]).output().exits(0);
        assert_eq!(earlier.wait().answers().pop(), Some(Ok("yes".into())));
        let later = session.probe(&["ask", &address, "again"]);
        assert_eq!(
            (&*later.allowed(), &later.report["allowed"][0]),
            ("again", &format!("--allow-host {rule}").into())
        );
        assert!(session.shell("echo $https_proxy").stdout.starts_with("http://"));
        session.probe(&["ask", &other_address, "no"]).denied();
        assert_eq!(other.connections(), 0);
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn a_port_of_a_running_server_is_published() {
    each_native(|fx| {
        let session = fx.session(&[]);
        let serve = "import socket; s = socket.create_server(('127.0.0.1', PORT)); print(flush=True); s.accept()[0].sendall(b'hi')";
        // Another test may take a free port first.
        let port = std::iter::repeat_with(|| {
            TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
        });
        let port = port.take(5).find(|port| {
            let id = session
                .detach(&format!("python3 -c \"{}\"", serve.replace("PORT", &port.to_string())));
            session.action("logs", &[&id, "--follow"]).start().line();
            session.action("allow", &["--publish", &port.to_string()]).output().status == 0
        });
        let mut answer = String::new();
        TcpStream::connect(("127.0.0.1", port.expect("a port")))
            .unwrap()
            .read_to_string(&mut answer)
            .unwrap();
        assert_eq!(answer, "hi");

        let taken = Server::echo();
        session
            .action("allow", &["--publish", &taken.port().to_string()])
            .output()
            .refused("cannot publish");
        assert_eq!(session.info()["allowed"].as_array().map(Vec::len), Some(1));
    });
}

#[test]
#[cfg_attr(target_os = "macos", ignore = "it needs a fork server")]
fn a_path_is_added_or_refused_and_nothing_comes_with_it() {
    each_confining(|fx| {
        let [shown, beside, written] =
            ["shown/file", "beside", "written/file"].map(|it| fx.write(fx.outside(it), "text"));
        fx.write(".env", "text");
        let session = fx.session(&[]);
        session.probe(&["read", &shown]).denied();
        // bwrap's mask is a file that has no name, on which nothing can be mounted.
        let backend = fx.column.backend;
        for (granted, file, is_possible) in [
            (&*fx.outside("shown"), &*shown, !fx.column.has_image()),
            (".env", ".env", matches!(backend, "namespaces" | "landlock")),
        ] {
            let reading = session.action("allow", &["--read", granted]).output();
            if is_possible {
                reading.exits(0)
            } else {
                reading.refused("start a session with that grant")
            };
            assert_eq!(
                session.probe(&["read", file]).answers() == [Ok("text".into())],
                is_possible
            );
        }
        session
            .probe(&["read", &beside, "+", "append", &shown, "more", "+", "append", ".env", "more"])
            .denied();

        let writing = session.action("allow", &["--write", &fx.outside("written")]).output();
        let wrote = session.probe(&["append", &written, "more"]);
        if fx.column.backend == "landlock" {
            writing.exits(0);
            wrote.allowed();
        } else {
            writing.refused("start a session with that grant");
            wrote.denied();
            session.probe(&["read", &written]).denied();
        }
        session.action("allow", &["--read", &fx.outside("none")]).output().refused("No such file");
    });
}

#[test]
fn the_operators_policy_is_a_ceiling_for_grants_and_for_commands() {
    each_user(|fx| {
        let (secret, listed, unlisted) =
            (fx.write(fx.outside("secret"), "text"), Server::echo(), Server::echo());
        let [listed_rule, unlisted_rule] =
            [&listed, &unlisted].map(|it| format!("localhost:{}", it.port()));
        let operator = format!(
            "filesystem.deny = ['{secret}']\nenv.remove = ['TOKEN']\nlimits.max_output = '1K'\n\
             [network]\nmode = 'allow'\nallow = ['{listed_rule}', 'example.com']"
        );
        let start = |text: &str| {
            let start = fx.start_session(&["--allow-host", "example.com"]);
            Session::of(
                fx,
                start.env("SANDBOX_POLICY", fx.write(fx.outside("operator.toml"), text)),
            )
        };
        // The policy that the session began with counts, whatever the later callers' is.
        let session = start(&operator);
        session.action("allow", &["--read", &secret]).output().refused("comes before it");
        session
            .action("allow", &["--allow-host", &unlisted_rule])
            .output()
            .refused("operator's network.allow");
        session.action("allow", &["--allow-host", &listed_rule]).output().exits(0);
        session.probe(&["ask", &format!("127.0.0.1:{}", listed.port()), "hi"]).allowed();
        session
            .probe(&["read", &secret, "+", "connect", &format!("127.0.0.1:{}", unlisted.port())])
            .denied();
        session
            .with_probe(&["--env", "TOKEN=x"], &["env", "TOKEN"])
            .output()
            .says("removes the variable")
            .denied();
        let flood = session.with_probe(&["--max-output", "none"], &["flood", "5000"]).output();
        assert_eq!(flood.says("keeps limits.max_output").stdout.len(), 1024);

        let session = start("network.mode = 'off'");
        session
            .action("allow", &["--allow-host", &listed_rule])
            .output()
            .refused("keeps the network off");
        session.action("allow", &["--publish", "8080"]).output().refused("keeps the network off");
    });
}

#[test]
fn a_grant_lifts_the_presets_guard_of_a_name() {
    each_native(|fx| {
        fx.write(".envrc", "");
        let session = fx.session(&[]);
        session.probe(&["append", ".envrc", "text"]).denied();
        session.action("allow", &["--write", ".envrc"]).output().exits(0);
        session.probe(&["append", ".envrc", "text"]).allowed();
        assert_eq!(fx.read(".envrc").as_deref(), Some("text"));
    });
}
