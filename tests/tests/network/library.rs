//! The callbacks and the shared proxy of the library's `Command`.

use std::net::Ipv4Addr;
use std::sync::{Arc, Barrier, Mutex, mpsc};

use sandbox_kit::egress::Proxy;
use sandbox_kit::{Command, Policy};
use sandbox_tests::{Fixture, Server, User};

use crate::support::each_backend;

/// Its resolver says that every name is on loopback.
fn proxy() -> Proxy {
    Proxy::builder().resolver(|_| Ok(vec![Ipv4Addr::LOCALHOST.into()])).build()
}

/// Prints the status of a request through the proxy to each of `hosts` beneath `.test`.
fn fetching(fx: &Fixture, proxy: &Proxy, hosts: &str, port: u16) -> Command {
    let script = format!(
        "for host in {hosts}; do curl -sx $http_proxy -o /dev/null -w '%{{http_code}} ' $host.test:{port}; done"
    );
    let mut policy = Policy::default();
    policy.network.private.push("*.test".parse().expect("a rule"));
    let mut command = Command::new("sh");
    command.args(["-uc", &script]).workspace(fx.workspace("")).current_dir(fx.workspace(""));
    command.backend(fx.column.backend).parent_env(fx.env.clone()).policy(policy).proxy(proxy);
    command
}

fn each_backend_as_this_user(mut test: impl FnMut(&Fixture)) {
    each_backend(&["curl"], |fx| {
        if fx.user == User::Current {
            test(fx);
        }
    });
}

#[test]
fn runs_share_a_proxy_and_not_their_lists() {
    each_backend_as_this_user(|fx| {
        let (proxy, server, together) = (proxy(), Server::http(""), Barrier::new(2));
        let run = |allowed: &str| {
            let mut command = fetching(fx, &proxy, "a b a b", server.port());
            command.allow_host(allowed.parse().expect("a rule"));
            together.wait();
            let output = command.output().expect("a run");
            assert_eq!(output.report.denials.len(), 1);
            String::from_utf8(output.stdout).expect("text")
        };
        std::thread::scope(|scope| {
            scope.spawn(|| assert_eq!(run("a.test:*"), "200 403 200 403 "));
            assert_eq!(run("b.test:*"), "403 200 403 200 ");
        });
        assert_eq!(server.connections(), 4);
    });
}

/// A second lookup would lead elsewhere, and one of a refused name would carry data out.
#[test]
fn an_allowed_name_is_looked_up_once_and_a_refused_one_never() {
    each_backend_as_this_user(|fx| {
        let (server, asked) = (Server::http(""), Arc::new(Mutex::new(Vec::new())));
        let record = asked.clone();
        let rebinding = Proxy::builder().resolver(move |name| {
            let mut names = record.lock().expect("no panic");
            names.push(name.to_string());
            Ok(vec![Ipv4Addr::new(127, 0, 0, names.len() as u8).into()])
        });
        let mut command = fetching(fx, &rebinding.build(), "refused allowed", server.port());
        let output = command.allow_host("allowed.test:*".parse().expect("a rule")).output();
        assert_eq!(output.expect("a run").stdout, b"403 200 ");
        assert_eq!(*asked.lock().expect("no panic"), ["allowed.test"]);
    });
}

#[test]
fn the_caller_is_asked_about_unnamed_hosts_and_told_of_denials() {
    each_backend_as_this_user(|fx| {
        let (server, (ask, asked), (deny, denied)) =
            (Server::http(""), mpsc::channel(), mpsc::channel());
        let port = server.port();
        let output = fetching(fx, &proxy(), "listed yes no yes no never", port)
            .allow_host("listed.test:*".parse().expect("a rule"))
            .deny_host("never.test".parse().expect("a rule"))
            .ask_host(move |host, port| {
                ask.send(format!("{host}:{port}")).is_ok() && host.name() != Some("no.test")
            })
            .on_denial(move |denial| drop(deny.send(denial.target.clone())))
            .output()
            .expect("a run");
        assert_eq!(String::from_utf8_lossy(&output.stdout), "200 200 403 200 403 403 ");
        let targets = |hosts: [&str; 2]| hosts.map(|host| format!("{host}.test:{port}"));
        assert_eq!(Vec::from_iter(asked.try_iter()), targets(["yes", "no"]));
        assert_eq!(Vec::from_iter(denied.try_iter()), targets(["no", "never"]));
    });
}
