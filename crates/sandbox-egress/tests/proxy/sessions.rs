use std::io::Write;
use std::net::TcpStream;
use std::sync::{Mutex, mpsc};
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use sandbox_egress::{Endpoint, Proxy};

use crate::fixture::*;

fn login_of(endpoint: &Endpoint) -> String {
    endpoint.url().strip_prefix("http://").unwrap().split_once('@').unwrap().0.to_owned()
}

#[test]
fn sessions_of_one_proxy_cannot_use_each_other() {
    let (proxy, ports) = (Proxy::new(), [server(mirror), server(mirror)]);
    let sessions =
        ports.map(|port| proxy.session(allowing(&[&format!("localhost:{port}")])).start());
    let [first, second] =
        sessions.each_ref().map(|session| session.serve_proxy(listener()).unwrap());
    let get = |at: &Endpoint, login: &str, port: u16| {
        let login = BASE64_STANDARD.encode(login);
        let request = format!(
            "GET http://localhost:{port}/ HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n\r\n"
        );
        read_message(&mut send(at.address(), request))
    };
    assert_status(&get(&first, &login_of(&first), ports[0]), 200);
    assert_status(&get(&first, &login_of(&first), ports[1]), 403);
    for wrong in [&login_of(&first), "", "sandbox:"] {
        assert_status(&get(&second, wrong, ports[1]), 407);
    }
    assert!(!format!("{first:?}").contains(&login_of(&first)));

    let socks_login = |login: String| {
        let (name, password) = login.split_once(':').unwrap();
        let login = [
            &[5, 1, 2, 1, name.len() as u8],
            name.as_bytes(),
            &[password.len() as u8],
            password.as_bytes(),
        ];
        read_bytes(&mut send(second.address(), login.concat()), 4)
    };
    assert_eq!(socks_login(login_of(&second)), [5, 2, 1, 0]);
    assert_eq!(socks_login(login_of(&first)), [5, 2, 1, 1]);
    assert_eq!(read_rest(&mut send(second.address(), [5, 1, 0])), [5, 0xff]);

    let [ended, _lasting] = sessions;
    drop(ended);
    assert_status(&get(&second, &login_of(&second), ports[1]), 200);
}

#[test]
fn dropping_a_session_closes_its_listeners_and_connections() {
    let proxy = Fixture::new(&["a.test:*"]);
    let (mut stream, address) = (proxy.tunnel(&format!("a.test:{}", server(echo))), proxy.address);
    assert_echoes(&mut stream);
    drop(proxy);
    assert!(TcpStream::connect(address).is_err());
    assert_eq!(read_rest(&mut stream), b"");
}

#[test]
fn the_callback_decides_once_about_what_no_rule_names() {
    let (port, asked) = (server(mirror), Log::default());
    let (log, rules) = (asked.clone(), allowing(&["listed.test:*"]).deny(rules(&["denied.test"])));
    let proxy = Fixture::custom(Proxy::builder(), rules, |session| {
        session.ask_host(move |host, _| {
            log.push(host);
            assert_ne!(host.name(), Some("panic.test"));
            host.to_string().starts_with("yes")
        })
    });
    let cases = [("yes.test", 200), ("no.test", 403), ("panic.test", 403), ("yes.example", 403)];
    for (name, status) in
        [&cases[..], &cases, &[("denied.test", 403), ("listed.test", 200)]].concat()
    {
        assert_status(&proxy.get(&format!("{name}:{port}")), status);
    }
    assert_eq!(asked.take(), cases.map(|(name, _)| name));
    assert!(!proxy.lookups.take().contains(&"no.test".to_owned()));
}

#[test]
fn an_open_question_holds_up_only_those_who_need_its_answer() {
    let ((asking, asked), (answer, answers)) = (mpsc::channel(), mpsc::channel());
    let (port, answers) = (server(mirror), Mutex::new(answers));
    let proxy = Fixture::custom(Proxy::builder(), allowing(&["a.test:*"]), |session| {
        session.ask_host(move |_, _| {
            asking.send(()).is_ok() && answers.lock().unwrap().recv() == Ok(true)
        })
    });
    let waiting = [(); 3].map(|()| proxy.send(get(&format!("b.test:{port}"))));
    asked.recv_timeout(PATIENCE).unwrap();
    assert_status(&proxy.get(&format!("a.test:{port}")), 200);
    answer.send(true).unwrap();
    for mut stream in waiting {
        assert_status(&read_message(&mut stream), 200);
    }
    assert!(asked.try_recv().is_err());
}

#[test]
fn a_flood_of_connections_is_cut_off_and_passes() {
    let proxy =
        Fixture::custom(Proxy::builder().max_connections(4), allowing(&["a.test:*"]), |session| {
            session
        });
    let authority = format!("a.test:{}", server(echo));
    let mut held = [(); 4].map(|()| proxy.tunnel(&authority));
    // The reset may come before `connect` returns.
    let attempt = || {
        let Ok(mut stream) = TcpStream::connect(proxy.address) else { return String::new() };
        let _ = stream.write_all(get("b.test").as_bytes());
        read_head(&mut stream)
    };
    for _ in 0..50 {
        assert_eq!(attempt(), "");
    }
    held.iter_mut().for_each(assert_echoes);
    drop(held);
    let start = Instant::now();
    while attempt().is_empty() {
        assert!(start.elapsed() < PATIENCE);
    }
}
