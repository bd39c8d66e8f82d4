//! A proxy in front of a real container engine. It simulates a pull, a remote engine or a crash.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use sandbox_tests::{Engine, Fixture, Invocation, read_http_head, set_mode};

/// Gets a request's first line, and returns true if it has answered in the engine's place.
type Intercept = dyn Fn(&str, &UnixStream) -> bool + Send + Sync;

/// Dropping the proxy closes every connection.
pub struct EngineProxy {
    variable: &'static str,
    address: String,
    clients: Arc<Mutex<Vec<UnixStream>>>,
    dead: Arc<AtomicBool>,
}

impl EngineProxy {
    /// Listens on a Unix socket that only the fixture's user can reach.
    pub fn unix(
        fx: &Fixture,
        engine: &Engine,
        intercept: impl Fn(&str, &UnixStream) -> bool + Send + Sync + 'static,
    ) -> Self {
        let directory = fx.mkdir(fx.path("proxy"));
        set_mode(&directory, 0o700);
        let path = format!("{directory}/socket");
        let listener = UnixListener::bind(&path).unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = format!("unix://{}", fx.chown_to_user(path));
        Self::start(engine, address, move || Ok(listener.accept()?.0), Arc::new(intercept))
    }

    /// Listens on a loopback port, so that the runner treats the engine as remote.
    pub fn tcp(engine: &Engine) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = format!("tcp://{}", listener.local_addr().unwrap());
        // Reading, writing and shutting down are the same for either family.
        let accept = move || Ok(OwnedFd::from(listener.accept()?.0).into());
        Self::start(engine, address, accept, Arc::new(|_, _| false))
    }

    /// An engine that says it runs on this operating system, on another kernel.
    pub fn claiming(fx: &Fixture, engine: &Engine, system: &str) -> Self {
        let info = serde_json::json!({
            "OSType": "linux", "OperatingSystem": system, "KernelVersion": "0", "Name": "elsewhere",
            "MemoryLimit": true, "SwapLimit": true, "CpuCfsQuota": true, "PidsLimit": false,
        });
        Self::unix(fx, engine, move |request, client| {
            request.contains("/info ") && answer(client, 200, &info.to_string())
        })
    }

    pub fn sandbox(&self, fx: &Fixture, flags: &[&str]) -> Invocation {
        fx.sandbox(flags).env(self.variable, &self.address)
    }

    fn start(
        engine: &Engine,
        address: String,
        accept: impl Fn() -> io::Result<UnixStream> + Send + 'static,
        intercept: Arc<Intercept>,
    ) -> Self {
        let engine_proxy = Self {
            variable: engine.variable(),
            address,
            clients: Arc::default(),
            dead: Arc::default(),
        };
        let (clients, dead) = (engine_proxy.clients.clone(), engine_proxy.dead.clone());
        let real = engine.address.strip_prefix("unix://").expect("a local engine").to_owned();
        thread::spawn(move || {
            while !dead.load(Ordering::SeqCst) {
                let Ok(client) = accept() else {
                    thread::sleep(Duration::from_millis(2));
                    continue;
                };
                let mut clients = clients.lock().unwrap();
                if !dead.load(Ordering::SeqCst) {
                    clients.push(client.try_clone().unwrap());
                    let (real, intercept) = (real.clone(), intercept.clone());
                    thread::spawn(move || {
                        serve(&client, &real, &*intercept).and(client.shutdown(Shutdown::Both))
                    });
                }
            }
        });
        engine_proxy
    }
}

impl Drop for EngineProxy {
    fn drop(&mut self) {
        self.dead.store(true, Ordering::SeqCst);
        self.clients
            .lock()
            .unwrap()
            .iter()
            .for_each(|client| drop(client.shutdown(Shutdown::Both)));
    }
}

/// The runner makes one request on each connection.
fn serve(client: &UnixStream, real: &str, intercept: &Intercept) -> io::Result<()> {
    let head = read_http_head(client);
    if !head.ends_with("\r\n\r\n") {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    if intercept(head.lines().next().unwrap(), client) {
        return Ok(());
    }
    let engine = UnixStream::connect(real)?;
    (&engine).write_all(head.as_bytes())?;
    thread::scope(|scope| {
        scope.spawn(|| carry(client, &engine));
        carry(&engine, client);
    });
    Ok(())
}

fn carry(mut from: &UnixStream, mut to: &UnixStream) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer)
        && to.write_all(&buffer[..length]).is_ok()
    {}
    drop(to.shutdown(Shutdown::Write));
}

/// Sends an HTTP response whose body ends when the connection is closed.
pub fn answer(mut client: &UnixStream, status: u16, body: &str) -> bool {
    write!(client, "HTTP/1.1 {status} X\r\nContent-Type: application/json\r\n\r\n{body}").is_ok()
}
