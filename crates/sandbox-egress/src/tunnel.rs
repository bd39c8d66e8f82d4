//! Relays opaque TCP streams. Only the server name in an initial TLS handshake is inspected.

use std::io;
use std::sync::Arc;

use sandbox_policy::Host;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::connector::Failure;
use crate::context::Context;
use crate::refusal::RefusalCause;
use crate::relay::{self, read_some, reset_on_close};
use crate::upstream::Purpose;
use crate::wire::{ParseError, tls};

/// A connection to `host` that has passed the checks, and is not yet relayed to its client.
pub(crate) struct Tunnel {
    pub server: TcpStream,
    pub host: Host,
    pub port: u16,
}

impl Tunnel {
    /// `first_bytes` is what the client has already sent for the server.
    pub(crate) async fn relay(
        self,
        context: &Arc<Context>,
        client: TcpStream,
        first_bytes: Vec<u8>,
    ) -> io::Result<()> {
        #[cfg(feature = "intercept")]
        if context.inspector.covers(&self.host, self.port) {
            let server = (self.server, self.host, self.port);
            return Box::pin(crate::intercept::serve(context, (client, first_bytes), server)).await;
        }
        // The server's data is relayed during the check, because with SSH or SMTP the server sends
        // first.
        let checked_bytes = self.check_tls_name(context, &client, first_bytes);
        let peer = format!("{}:{}", self.host, self.port);
        relay::join(&context.tasks, &client, (&self.server, peer), checked_bytes).await
    }

    async fn check_tls_name(
        &self,
        context: &Context,
        client: &TcpStream,
        mut first_bytes: Vec<u8>,
    ) -> io::Result<Vec<u8>> {
        if first_bytes.is_empty() && read_some(client, &mut first_bytes).await? == 0 {
            return Ok(first_bytes);
        }
        let reading = async {
            loop {
                match tls::server_name(&first_bytes) {
                    Err(ParseError::Incomplete)
                        if read_some(client, &mut first_bytes).await? > 0 => {}
                    outcome => return io::Result::Ok(outcome),
                }
            }
        };
        let authorizer = &context.connector.authorizer;
        let verdict = match timeout(context.handshake_timeout, reading).await?? {
            // A tunnel to an intercepted host's address would carry its requests unread.
            #[cfg(feature = "intercept")]
            Ok(Some(name)) if context.inspector.covers(&name, self.port) => {
                let cause = RefusalCause::TlsNameInTunnelTo(self.host.clone());
                Err(authorizer.refuse(&name, Some(self.port), cause))
            }
            Ok(Some(name)) => authorizer.authorize_tls_name(&self.host, self.port, &name).await,
            // A stream that ended before its ClientHello was complete cannot select a server name.
            Ok(None) | Err(ParseError::Incomplete) => Ok(()),
            Err(ParseError::Malformed) => {
                Err(authorizer.refuse(&self.host, Some(self.port), RefusalCause::UnreadableTls))
            }
        };
        verdict.map(|()| first_bytes).map_err(|_| io::ErrorKind::PermissionDenied.into())
    }
}

/// Serves a client that connected without a proxy, and so expects to be talking to `host`.
pub(crate) async fn transparent(
    context: &Arc<Context>,
    client: TcpStream,
    host: &Host,
    port: u16,
) -> io::Result<()> {
    // The program's `connect` has already succeeded, so it may send its data and exit meanwhile.
    let early_data = context.tasks.deliveries.begin(format!("{host}:{port}"));
    let note_early_data = async {
        early_data.set_awaits_connection(matches!(client.peek(&mut [0]).await, Ok(1..)));
        std::future::pending().await
    };
    let connected = tokio::select! {
        biased;
        never = note_early_data => never,
        connected = context.connector.connect(host, port, Purpose::Tunnel) => connected,
    };
    // Data for a refused host does not count as undelivered, since the refusal is reported already.
    if !matches!(connected, Err(Failure::Unreachable(_))) {
        early_data.set_awaits_connection(false);
    }
    drop(early_data);
    match connected {
        Ok(server) => {
            Tunnel { server: server.stream, host: host.clone(), port }
                .relay(context, client, Vec::new())
                .await
        }
        Err(_) => {
            reset_on_close(&client);
            Ok(())
        }
    }
}

/// Serves an inbound connection to a published port.
pub(crate) async fn inbound(
    context: Arc<Context>,
    client: TcpStream,
    connect: Arc<impl Fn() -> io::Result<std::net::TcpStream> + Send + Sync + 'static>,
) -> io::Result<()> {
    match tokio::task::spawn_blocking(move || connect()).await?.and_then(relay::into_tokio) {
        Ok(server) => {
            let peer = format!("a client of port {}", client.local_addr()?.port());
            relay::join(&context.tasks, &server, (&client, peer), async { Ok(Vec::new()) }).await
        }
        Err(_) => {
            reset_on_close(&client);
            Ok(())
        }
    }
}
