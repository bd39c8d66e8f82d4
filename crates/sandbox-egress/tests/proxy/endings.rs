//! What a program sent before it exited arrives, or its peer sees a reset and the session says so.

#![cfg(target_os = "linux")]

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use sandbox_egress::internal::finish;

use crate::fixture::{Fixture, PATIENCE, listener, read_head};

/// This fits in the sockets' buffers, but not in the server's.
const BYTES: usize = 1_000_000;

fn slow_server() -> (TcpListener, String) {
    let server = listener();
    socket2::SockRef::from(&server).set_recv_buffer_size(1 << 16).unwrap();
    let authority = format!("a.test:{}", server.local_addr().unwrap().port());
    (server, authority)
}

/// Sends an upload through a tunnel or as a plain request. Returns the sockets of the program and of
/// the server, which has read nothing of the upload.
fn upload(proxy: &Fixture, is_plain: bool) -> (TcpStream, TcpStream, String) {
    let (server, authority) = slow_server();
    let head = format!("PUT http://{authority}/ HTTP/1.1\r\nContent-Length: {BYTES}\r\n\r\n");
    let mut program = if is_plain { proxy.send(head) } else { proxy.tunnel(&authority) };
    program.write_all(&vec![0; BYTES]).unwrap();
    let mut server = server.accept().unwrap().0;
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    if is_plain {
        read_head(&mut server);
    } else {
        server.peek(&mut [0]).unwrap();
    }
    (program, server, authority)
}

#[test]
fn a_slow_server_gets_all_of_it() {
    for is_plain in [false, true] {
        let proxy = Fixture::new(&["a.test:*"]);
        let (program, mut server, _) = upload(&proxy, is_plain);
        drop(program);
        let reader = thread::spawn(move || {
            thread::sleep(Duration::from_millis(300));
            server.read_to_end(&mut Vec::new()).unwrap()
        });
        assert_eq!(finish(&proxy.session, |_| true), [""; 0]);
        assert_eq!(reader.join().unwrap(), BYTES);
    }
}

#[test]
fn a_server_that_answers_what_it_reads_gets_all_of_it() {
    let proxy = Fixture::new(&["a.test:*"]);
    let (program, mut server, _) = upload(&proxy, false);
    drop(program);
    proxy.session.drain(Duration::from_millis(100));
    let reader = thread::spawn(move || {
        let (mut total, mut buffer) = (0, [0; 4096]);
        while let read @ 1.. = server.read(&mut buffer).unwrap() {
            total += read;
            server.write_all(b".").unwrap();
        }
        total
    });
    assert_eq!(finish(&proxy.session, |_| true), [""; 0]);
    assert_eq!(reader.join().unwrap(), BYTES);
}

#[test]
fn a_server_that_does_not_read_sees_a_reset_and_is_named() {
    for is_plain in [false, true] {
        let proxy = Fixture::new(&["a.test:*"]);
        let (program, mut server, authority) = upload(&proxy, is_plain);
        drop(program);
        assert_eq!(finish(&proxy.session, |has_backlog| !has_backlog), [authority]);
        let error = server.read_to_end(&mut Vec::new()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
}

#[test]
fn a_program_that_resets_its_socket_does_not_seem_to_have_finished() {
    let proxy = Fixture::new(&["a.test:*"]);
    let (program, mut server, _) = upload(&proxy, false);
    socket2::SockRef::from(&program).set_linger(Some(Duration::ZERO)).unwrap();
    drop(program);
    // The proxy's write of this takes the error that its read would have got.
    server.write_all(b"reply").unwrap();
    let error = server.read_to_end(&mut Vec::new()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
}

#[test]
fn data_for_a_host_that_cannot_be_reached_is_named() {
    let (sender, answer) = std::sync::mpsc::channel::<()>();
    let answer = std::sync::Mutex::new(answer);
    let proxy = sandbox_egress::Proxy::builder().resolver(move |_| {
        let _ = answer.lock().unwrap().recv();
        Err(ErrorKind::NotFound.into())
    });
    let session = proxy.build().session(crate::fixture::allowing(&["a.test"])).start();
    let inside = listener();
    drop(crate::fixture::send(inside.local_addr().unwrap(), "last words"));
    session.serve_stream(inside.accept().unwrap().0, "a.test".parse().unwrap(), 80).unwrap();
    let mut checks = 0..10;
    assert_eq!(finish(&session, |_| checks.next().is_some()), ["a.test:80"]);
    drop(sender);
}
