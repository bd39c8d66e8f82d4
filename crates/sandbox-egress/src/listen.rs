//! The accept and receive loops that serve a session's sockets.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

use crate::context::Context;
use crate::endpoint::Credential;
use crate::relay::{into_tokio, reset_on_close};
use crate::tasks::CLIENT;
use crate::{http, socks, wire};

/// With the standard library's backlog of 128, a burst of connections waits a second for a SYN to
/// be sent again.
const BACKLOG: i32 = 4096;
/// When the process is out of file descriptors, retrying at once would busy-loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(20);
const MAX_DNS_QUERY_BYTES: usize = 4096;

/// Accepts connections and runs `serve` for each. A connection beyond the limit is reset.
pub(crate) fn accept<F: Future<Output = io::Result<()>> + Send + 'static>(
    context: &Arc<Context>,
    listener: std::net::TcpListener,
    serve: impl Fn(Arc<Context>, TcpStream) -> F + Send + Sync + 'static,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    SockRef::from(&listener).listen(BACKLOG)?;
    let (shared, draining) = (context.clone(), context.tasks.draining());
    let admit = move |client: TcpStream| match shared.tasks.slot() {
        Some(slot) => {
            let _ = client.set_nodelay(true);
            let serving = CLIENT.scope(client.peer_addr().ok(), serve(shared.clone(), client));
            shared.tasks.spawn(async move { (serving.await, slot) });
        }
        None => reset_on_close(&client),
    };
    context.tasks.submit(async move {
        let listener = TcpListener::from_std(listener)?;
        let mut draining = pin!(draining);
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((client, _)) => admit(client),
                    Err(_) => sleep(PAUSE_AFTER_ERROR).await,
                },
                () = &mut draining => break,
            }
        }
        // A program can connect, write and exit before its connection is accepted.
        for client in listener.into_std()?.incoming().take(BACKLOG as usize).map_while(Result::ok) {
            admit(into_tokio(client)?);
        }
        io::Result::Ok(())
    })
}

/// Serves HTTP or SOCKS5, depending on the first byte. No HTTP method starts with SOCKS5's version
/// byte.
pub(crate) async fn proxy(
    context: Arc<Context>,
    client: TcpStream,
    credential: Option<Credential>,
) -> io::Result<()> {
    let mut first = [0];
    timeout(context.handshake_timeout, client.peek(&mut first)).await??;
    if first == [wire::socks::VERSION] {
        socks::serve(&context, client, credential).await
    } else {
        http::serve(context, client, credential).await
    }
}

pub(crate) async fn dns_datagrams(
    context: Arc<Context>,
    socket: std::net::UdpSocket,
) -> io::Result<()> {
    let socket = UdpSocket::from_std(socket)?;
    let mut query = vec![0; MAX_DNS_QUERY_BYTES];
    let mut draining = pin!(context.tasks.draining());
    loop {
        let received = tokio::select! {
            received = socket.recv_from(&mut query) => received,
            () = &mut draining => break,
        };
        let Ok((length, client)) = received else {
            sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        let reply = || context.names.reply(&context.connector.authorizer, &query[..length]);
        if let Some(reply) = CLIENT.sync_scope(Some(client), reply) {
            let _ = socket.send_to(&reply, client).await;
        }
    }
    // Nobody waits for the replies to the queued queries, but their refusals must still be
    // reported.
    let socket = socket.into_std()?;
    for _ in 0..BACKLOG {
        let (length, _) = socket.recv_from(&mut query)?;
        context.names.reply(&context.connector.authorizer, &query[..length]);
    }
    Ok(())
}

pub(crate) async fn dns_stream(context: Arc<Context>, mut client: TcpStream) -> io::Result<()> {
    loop {
        let exchange = async {
            let length = usize::from(client.read_u16().await?);
            if length > MAX_DNS_QUERY_BYTES {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let mut query = vec![0; length];
            client.read_exact(&mut query).await?;
            let reply = context
                .names
                .reply(&context.connector.authorizer, &query)
                .ok_or(io::ErrorKind::InvalidData)?;
            client.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).await
        };
        timeout(context.handshake_timeout, exchange).await??;
    }
}
