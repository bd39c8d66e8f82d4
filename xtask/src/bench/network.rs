//! What an allow list costs, against direct connections to the same server on loopback.
//!
//! `SANDBOX_BENCH_SMALL=1` divides the work by ten, to try the benchmark itself.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};

use super::{Bench, Target, interleaved_medians, time};

/// `localhost` needs no lookup on either side, and curl sends it to the proxy unless told
/// otherwise.
const ALLOW: &str = "--allow-host localhost:PORT --";

/// The ways through the sandbox, each with the flags that make curl take it.
const ROUTES: [(&str, &[&str]); 3] = [
    ("HTTP proxy", &["--noproxy", ""]),
    ("CONNECT", &["--noproxy", "", "--proxytunnel"]),
    ("no proxy variables", &["--noproxy", "*"]),
];

const HOLD_CONNECTIONS: &str = r#"
import socket, sys
port, count = map(int, sys.argv[1:])
clients = []
for _ in range(count):
    client = socket.create_connection(("127.0.0.1", 3128))
    client.sendall(b"CONNECT localhost:%d HTTP/1.1\r\n\r\n" % port)
    assert client.recv(99).startswith(b"HTTP/1.1 200")
    client.sendall(b"GET /1 HTTP/1.1\r\n\r\n")
    assert client.recv(99).startswith(b"HTTP/1.1 200")
    clients.append(client)
print(flush=True)
sys.stdin.read()
"#;

pub fn run(bench: &mut Bench) -> Result<()> {
    let scale = if std::env::var_os("SANDBOX_BENCH_SMALL").is_some() { 10 } else { 1 };
    let port = serve()?;
    let allow = ALLOW.replace("PORT", &port.to_string());

    let (megabytes, requests, connections) = (500 / scale, 500 / scale, 1000 / scale);
    let download = format!("http://localhost:{port}/{}", megabytes * 1_000_000);
    let short = format!("http://localhost:{port}/100?[1-{requests}]");
    for (what, url, most) in [
        (format!("a download of {megabytes} MB"), download, 1.5),
        (format!("{requests} requests on new connections"), short, 1.6),
    ] {
        for (route, flags) in ROUTES {
            let mut ours = curl(bench.sandbox(&format!("{allow} curl")), flags, &url);
            let mut direct = curl(bench.command("curl"), &["--noproxy", "*"], &url);
            let times =
                interleaved_medians(9, [&mut || time(&mut ours), &mut || time(&mut direct)])?;
            bench.ratio(&format!("{what}, {route}"), times, "ms", Target::at_most(most));
        }
    }

    let (mut with, mut without) =
        (bench.sandbox(&format!("{allow} /bin/true")), bench.sandbox("-- /bin/true"));
    let times =
        interleaved_medians(300 / scale, [&mut || time(&mut with), &mut || time(&mut without)])?;
    bench.ratio("start-up with an allow list", times, "ms", Target::at_most(1.25));

    let mut holder = bench.sandbox(&format!("{allow} python3 -c"));
    holder.args([HOLD_CONNECTIONS, &port.to_string(), &connections.to_string()]);
    let what = format!("the runner's peak memory with {connections} open connections");
    bench.figure(&what, super::startup::peak_memory_of(holder)?, "MiB", Target::at_most(64.0));
    Ok(())
}

fn curl(mut command: Command, route: &[&str], url: &str) -> Command {
    command.args(["-q", "-sSf4", "--fail-early", "-H", "Connection: close"]).args(route).arg(url);
    command
}

/// Answers `GET /N` with N bytes, and returns the port.
fn serve() -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || answer(&stream));
        }
    });
    Ok(port)
}

fn answer(mut stream: &TcpStream) -> Result<()> {
    static BLOCK: [u8; 1 << 20] = [0; 1 << 20];
    let head = BufReader::new(stream).lines().map_while(io::Result::ok);
    let head: Vec<String> = head.take_while(|line| !line.is_empty()).collect();
    let length = head.first().and_then(|line| line.split([' ', '/', '?']).nth(2));
    let mut left: usize = length.context("no path")?.parse()?;
    stream.set_nodelay(true)?;
    // A proxy must not reuse the connection either, or it would do less work than the direct
    // client.
    let reply = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {left}\r\n\r\n");
    stream.write_all(reply.as_bytes())?;
    while left > 0 {
        left -= stream.write(&BLOCK[..left.min(BLOCK.len())])?;
    }
    ensure!(stream.read(&mut [0])? == 0, "a second request");
    Ok(())
}
