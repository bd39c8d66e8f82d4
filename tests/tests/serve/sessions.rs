//! The life of sessions.

use std::io::Write;

use sandbox_protocol::ErrorKind;
use sandbox_protocol::messages::{
    Sandbox, SessionAllow, SessionClose, SessionConnect, SessionDescribe, SessionDetach,
    SessionKill, SessionList, SessionLog, SessionStart, SessionStop,
};
use sandbox_tests::{Server, each_user, read_http_head, tool};

use crate::support::{Served, in_box, process, report, sandbox, sh, texts};

#[test]
fn many_sessions_run_many_commands_at_once_and_apart() {
    each_user(|fx| {
        let served = Served::new(fx);
        std::thread::scope(|scope| {
            for name in ["a", "b", "c", "d"] {
                // The commands wait for the start.
                served.send(&SessionStart::new(name, Sandbox::new())).unwrap();
                let (served, script) = (&served, format!("echo {name} >> /tmp/log"));
                scope.spawn(move || {
                    let start = |_| served.start(&process(sh(&script)).session(name)).unwrap();
                    for running in (0..10).map(start).collect::<Vec<_>>() {
                        assert_eq!(running.wait_with_output().unwrap().exit.status, 0);
                    }
                    let log = served.finish(&process(sh("cat /tmp/log")).session(name)).stdout;
                    assert_eq!(log, format!("{name}\n").repeat(10).as_bytes());
                });
            }
        });
    });
}

#[test]
fn a_live_session_is_widened() {
    each_user(|fx| {
        let (served, secret) = (Served::with_session(fx, &[]), fx.write(fx.outside("secret"), "x"));
        assert_eq!(served.shell(&format!("F={secret}; cat $F")), "");
        served.call(&SessionAllow::new("box").read(texts(&[&secret]))).unwrap();
        assert_eq!(served.shell("cat $F"), "x");
        served.call(&SessionAllow::new("box").allow_host(["example.com".to_owned()])).unwrap();
        let info = served.call(&SessionDescribe::new("box")).unwrap();
        assert!(info.as_str().contains("--allow-host example.com"), "{info:?}");
    });
}

#[test]
fn a_secret_comes_from_the_callers_environment_and_is_renewed() {
    if tool("curl").is_none() {
        return;
    }
    each_user(|fx| {
        let (sender, keys) = std::sync::mpsc::channel();
        let server = Server::tcp(move |mut stream| {
            let head = read_http_head(&stream);
            let key = head.lines().find(|line| line.starts_with("X-Api-Key"));
            sender.send(key.map(String::from)).unwrap();
            stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        });
        let (served, host) = (Served::new(fx), format!("localhost:{}", server.port()));
        let variables =
            texts(&["PATH=/usr/bin:/bin", "T=first-value", &format!("HOME={}", fx.home(""))]);
        let sandbox = sandbox(fx, &["--secret", &format!("T@{host}")]).parent_env(variables);
        served.call(&SessionStart::new("box", sandbox)).unwrap();
        let sent = || {
            let placeholder =
                served.shell(&format!("curl -sS4 -H \"X-Api-Key: $T\" {host} && echo $T"));
            assert!(placeholder.len() == 12 && !placeholder.contains("value"), "{placeholder}");
            keys.recv().unwrap().unwrap()
        };
        assert_eq!(sent(), "X-Api-Key: first-value");
        let renew = |entry| served.call(&SessionAllow::new("box").secret(texts(&[entry])));
        renew("T=second=value").unwrap();
        assert!(renew("T=").is_err() && renew("T").is_err() && renew("U=value").is_err());
        assert_eq!(sent(), "X-Api-Key: second=value");
    });
}

#[test]
fn a_detached_command_has_a_log_until_it_is_killed() {
    each_user(|fx| {
        let served = Served::with_session(fx, &[]);
        let detached = served.call(&SessionDetach::new("box", sh("echo up; exec sleep 100")));
        let id = detached.unwrap().command_id.unwrap();
        let read =
            |from: u64| served.call(&SessionLog::new("box", id).from(from).wait_ms(u64::MAX));
        let mut log = read(0).unwrap();
        assert!(log.is_running && *log.chunks[0].data == *b"up\n");
        served.call(&SessionKill::new("box", id)).unwrap();
        while log.is_running {
            log = read(log.next).unwrap();
        }
        assert!(log.report.unwrap().as_str().contains("cancelled"));
    });
}

#[test]
fn a_stop_ends_the_commands_and_frees_the_name() {
    each_user(|fx| {
        let served = Served::with_session(fx, &[]);
        let again = || served.call(&SessionStart::new("box", Sandbox::new()));
        assert_eq!(again().unwrap_err().kind(), ErrorKind::InvalidArgument);
        let running = served.start(&in_box("sleep 100")).unwrap();
        served.call(&SessionStop::new("box")).unwrap();
        let error = report(&running.wait_with_output().unwrap()).error.unwrap();
        assert_eq!(error.kind(), sandbox_kit::ErrorKind::SessionEnded);
        assert_eq!(served.start(&in_box("true")).unwrap_err().kind(), ErrorKind::UnknownName);
        again().unwrap();
    });
}

#[test]
fn a_named_session_outlives_its_clients_until_one_stops_it() {
    each_user(|fx| {
        let started = fx.runner(&["session", "start", "--name=kept", "--idle-timeout=1m"]);
        assert!(started.into_command().output().unwrap().status.success());
        let (served, connect) = (Served::new(fx), SessionConnect::new("box", "kept"));
        assert!(served.call(&SessionList::new()).unwrap().sessions[0].as_str().contains("kept"));
        served.call(&connect).unwrap();
        served.shell("A=1");
        served.call(&SessionClose::new("box")).unwrap();
        served.call(&connect).unwrap();
        assert_eq!(served.shell("echo $A"), "1\n");
        served.call(&SessionStop::new("box")).unwrap();
        assert_eq!(served.call(&connect).unwrap_err().kind(), ErrorKind::SessionEnded);
    });
}
