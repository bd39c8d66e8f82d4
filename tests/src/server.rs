//! Test servers on loopback or a Unix socket, which count their connections.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
#[cfg(target_os = "linux")]
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::{DEADLINE, eventually};

/// Serves each connection on a thread, until it is dropped.
#[derive(Debug)]
pub struct Server {
    /// `127.0.0.1:PORT`, or the socket's path.
    pub address: String,
    state: Arc<State>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Debug, Default)]
struct State {
    connections: AtomicUsize,
    /// How often the queue of connections was found empty.
    idle_turns: AtomicUsize,
    stop: AtomicBool,
}

impl Server {
    /// A TCP server that sends back what it gets.
    pub fn echo() -> Self {
        Self::tcp(|stream| drop(io::copy(&mut &stream, &mut &stream)))
    }

    /// An HTTP server that answers every request with this body.
    pub fn http(body: impl Into<String>) -> Self {
        let body = body.into();
        Self::tcp(move |mut stream| {
            read_http_head(&stream);
            let headers = format!("Content-Length: {}\r\nConnection: close", body.len());
            drop(write!(stream, "HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{body}"));
        })
    }

    /// A TCP server that hands each connection to `serve`.
    pub fn tcp(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
        listener.set_nonblocking(true).expect("nonblocking");
        let address = listener.local_addr().expect("an address").to_string();
        let accept = move || {
            let (stream, _) = listener.accept()?;
            // On macOS, an accepted socket inherits `O_NONBLOCK` from the listener.
            drop(stream.set_nonblocking(false).and(stream.set_read_timeout(Some(DEADLINE))));
            Ok(stream)
        };
        Self::start(address, accept, serve)
    }

    /// An echo server on a Unix socket that any user may reach. On Linux `@name` is abstract.
    pub fn unix(path: &str) -> Self {
        use std::os::unix::fs::PermissionsExt;
        let listener = match path.strip_prefix('@') {
            #[cfg(target_os = "linux")]
            Some(name) => std::os::unix::net::SocketAddr::from_abstract_name(name)
                .and_then(|address| UnixListener::bind_addr(&address)),
            _ => UnixListener::bind(path).and_then(|listener| {
                std::fs::set_permissions(path, PermissionsExt::from_mode(0o777)).map(|()| listener)
            }),
        };
        let listener = listener.expect("a Unix socket");
        listener.set_nonblocking(true).expect("nonblocking");
        let accept = move || Ok(listener.accept()?.0);
        Self::start(path.into(), accept, |stream| {
            drop(stream.set_nonblocking(false));
            drop(io::copy(&mut &stream, &mut &stream));
        })
    }

    /// The TCP port.
    pub fn port(&self) -> u16 {
        self.address.rsplit(':').next().and_then(|port| port.parse().ok()).expect("a TCP server")
    }

    /// How many connections have been made, those that still waited in the queue included.
    pub fn connections(&self) -> usize {
        let turns = self.state.idle_turns.load(SeqCst);
        eventually("the server is idle", || self.state.idle_turns.load(SeqCst) >= turns + 2);
        self.state.connections.load(SeqCst)
    }

    fn start<S: Send + 'static>(
        address: String,
        accept: impl Fn() -> io::Result<S> + Send + 'static,
        serve: impl Fn(S) + Send + Sync + 'static,
    ) -> Self {
        let (state, serve) = (Arc::new(State::default()), Arc::new(serve));
        let shared = state.clone();
        let thread = thread::spawn(move || {
            while !shared.stop.load(SeqCst) {
                if let Ok(stream) = accept() {
                    shared.connections.fetch_add(1, SeqCst);
                    let serve = serve.clone();
                    thread::spawn(move || serve(stream));
                } else {
                    shared.idle_turns.fetch_add(1, SeqCst);
                    thread::sleep(Duration::from_millis(2));
                }
            }
        });
        Self { address, state, thread: Some(thread) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.state.stop.store(true, SeqCst);
        drop(self.thread.take().map(JoinHandle::join));
    }
}

/// Reads the head of an HTTP request with its blank line, or what comes before the stream ends.
pub fn read_http_head(mut stream: impl Read) -> String {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") && stream.read_exact(&mut byte).is_ok() {
        head.extend(byte);
    }
    String::from_utf8_lossy(&head).into()
}
