//! A session that records what it refuses and looks up, and servers for it to reach.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use sandbox_egress::{Endpoint, HostRule, HostRules, Proxy, ProxyBuilder, Session, SessionBuilder};

pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub fn push(&self, line: impl ToString) {
        self.0.lock().unwrap().push(line.to_string());
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

pub struct Fixture {
    pub session: Session,
    pub address: SocketAddr,
    pub refusals: Log,
    pub lookups: Log,
}

pub fn rules(texts: &[&str]) -> Vec<HostRule> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

/// Allows `texts`. Every name resolves to the loopback, but only names under `.test` are marked as
/// private.
pub fn allowing(texts: &[&str]) -> HostRules {
    HostRules::default().allow(rules(texts)).private(rules(&["*.test"]))
}

impl Fixture {
    pub fn new(allowed: &[&str]) -> Self {
        Self::custom(Proxy::builder(), allowing(allowed), |session| session)
    }

    pub fn custom(
        proxy: ProxyBuilder,
        rules: HostRules,
        adjust: impl FnOnce(SessionBuilder) -> SessionBuilder,
    ) -> Self {
        let (refusals, lookups) = (Log::default(), Log::default());
        let (refused, looked_up) = (refusals.clone(), lookups.clone());
        let proxy = proxy.resolver(move |name| {
            looked_up.push(name);
            match name {
                "unknown.test" => Err(io::Error::other("no such name")),
                "second.test" => Ok(vec!["::1".parse().unwrap(), Ipv4Addr::LOCALHOST.into()]),
                _ => Ok(vec![Ipv4Addr::LOCALHOST.into()]),
            }
        });
        let session = proxy.build().session(rules);
        let session = adjust(
            session.on_refusal(move |it| refused.push(format!("{} {}", it.target(), it.cause()))),
        );
        let (session, listener) = (session.start(), listener());
        let address = listener.local_addr().unwrap();
        session.serve_proxy_as(listener, &Endpoint::without_credential(address)).unwrap();
        Self { session, address, refusals, lookups }
    }

    pub fn send(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        send(self.address, bytes)
    }

    pub fn get(&self, authority: &str) -> String {
        read_message(&mut self.send(get(authority)))
    }

    pub fn tunnel(&self, authority: &str) -> TcpStream {
        let mut stream = self.send(format!("CONNECT {authority} HTTP/1.1\r\n\r\n"));
        assert_eq!(read_head(&mut stream), "HTTP/1.1 200 OK\r\n\r\n");
        stream
    }
}

pub fn get(authority: &str) -> String {
    format!("GET http://{authority}/ HTTP/1.1\r\nHost: {authority}\r\n\r\n")
}

pub fn listener() -> TcpListener {
    TcpListener::bind("127.0.0.1:0").unwrap()
}

pub fn send(address: SocketAddr, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes.as_ref()).unwrap();
    stream
}

/// Serves each connection on a thread, and returns the port.
pub fn server(serve: impl Fn(TcpStream) + Clone + Send + 'static) -> u16 {
    let listener = listener();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for stream in listener.incoming() {
            let serve = serve.clone();
            thread::spawn(move || serve(stream.unwrap()));
        }
    });
    port
}

pub fn echo(stream: TcpStream) {
    let _ = io::copy(&mut &stream, &mut &stream);
}

/// Answers each request with the request itself.
pub fn mirror(mut stream: TcpStream) {
    loop {
        let request = read_message(&mut stream);
        if request.is_empty() {
            return;
        }
        let _ =
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{request}", request.len());
    }
}

pub fn read_head(stream: &mut TcpStream) -> String {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") && stream.read_exact(&mut byte).is_ok() {
        head.extend(byte);
    }
    String::from_utf8(head).unwrap()
}

pub fn read_message(stream: &mut TcpStream) -> String {
    let head = read_head(stream);
    let length = head
        .to_lowercase()
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    head + &String::from_utf8(read_bytes(stream, length.unwrap_or(0))).unwrap()
}

pub fn read_bytes(stream: &mut TcpStream, count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

/// Reads until the peer closes or resets the connection, and fails if it does neither.
pub fn read_rest(stream: &mut TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert!(
            !matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut),
            "still open"
        );
    }
    bytes
}

#[track_caller]
pub fn assert_echoes(stream: &mut TcpStream) {
    stream.write_all(b"ping").unwrap();
    assert_eq!(read_bytes(stream, 4), b"ping");
}

#[track_caller]
pub fn assert_status(response: &str, status: u16) {
    assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{response}");
}

/// Text in which a lost, repeated or reordered block is detectable.
pub fn pattern(length: usize) -> String {
    let mut text: String =
        (0..length.div_ceil(1000)).map(|block| format!("{block:.<1000}")).collect();
    text.truncate(length);
    text
}

/// A ClientHello that names `names`, cut into records of `record_length` bytes.
pub fn client_hello(names: &[&str], record_length: usize) -> Vec<u8> {
    let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes()[..], bytes].concat();
    let extension = |name: &&str| {
        [vec![0, 0], sized(&sized(&[vec![0], sized(name.as_bytes())].concat()))].concat()
    };
    let extensions: Vec<u8> = names.iter().flat_map(extension).collect();
    let hello =
        [&[3, 3][..], &[7; 32], &[0], &sized(&[0x13, 1]), &[1, 0], &sized(&extensions)].concat();
    let message = [vec![1, 0], sized(&hello)].concat();
    message
        .chunks(record_length)
        .flat_map(|part| [vec![0x16, 3, 1], sized(part)].concat())
        .collect()
}

pub fn socks_request(command: u8, name: &str, port: u16) -> Vec<u8> {
    [&[5, command, 0, 3, name.len() as u8], name.as_bytes(), &port.to_be_bytes()].concat()
}
