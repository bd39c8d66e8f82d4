//! Opaque streams, of which only the name in an opening TLS handshake is read.

use std::io;
use std::sync::Arc;

use sandbox_policy::Host;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::relay::{self, read_some, reset};
use crate::session::Context;
use crate::upstream::Purpose;
use crate::wire::{Flaw, tls};
use crate::{RefusalCause, listen};

/// A checked connection to `host`, waiting for its client.
pub(crate) struct Tunnel {
    pub server: TcpStream,
    pub host: Host,
    pub port: u16,
}

impl Tunnel {
    /// `opening` is what the client has already sent for the server.
    pub(crate) async fn carry(
        self,
        context: &Context,
        client: TcpStream,
        opening: Vec<u8>,
    ) -> io::Result<()> {
        // The other direction flows meanwhile: with ssh or SMTP, the server speaks first.
        let checked_opening = self.check_opening(context, &client, opening);
        relay::join(&context.tasks, &client, &self.server, checked_opening).await
    }

    async fn check_opening(
        &self,
        context: &Context,
        client: &TcpStream,
        mut opening: Vec<u8>,
    ) -> io::Result<Vec<u8>> {
        if opening.is_empty() && read_some(client, &mut opening).await? == 0 {
            return Ok(opening);
        }
        let reading = async {
            loop {
                match tls::server_name(&opening) {
                    Err(Flaw::Incomplete) if read_some(client, &mut opening).await? > 0 => {}
                    outcome => return io::Result::Ok(outcome),
                }
            }
        };
        let gate = &context.connector.gate;
        let verdict = match timeout(context.handshake_timeout, reading).await?? {
            Ok(Some(name)) => gate.admit_tls_name(&self.host, self.port, &name).await,
            // What ended before it was a hello cannot ask for a name.
            Ok(None) | Err(Flaw::Incomplete) => Ok(()),
            Err(Flaw::Malformed) => {
                Err(gate.refuse(&self.host, Some(self.port), RefusalCause::UnreadableTls))
            }
        };
        verdict.map(|()| opening).map_err(|_| io::ErrorKind::PermissionDenied.into())
    }
}

/// Serves a client that believes it is connected to `host` already.
pub(crate) async fn transparent(
    context: &Context,
    client: TcpStream,
    host: &Host,
    port: u16,
) -> io::Result<()> {
    match context.connector.connect(host, port, Purpose::Tunnel).await {
        Ok(server) => {
            Tunnel { server: server.stream, host: host.clone(), port }
                .carry(context, client, Vec::new())
                .await
        }
        Err(_) => {
            reset(&client);
            Ok(())
        }
    }
}

/// Serves a visitor to a published port.
pub(crate) async fn inward(
    context: Arc<Context>,
    visitor: TcpStream,
    connect: Arc<impl Fn() -> io::Result<std::net::TcpStream> + Send + Sync + 'static>,
) -> io::Result<()> {
    match tokio::task::spawn_blocking(move || connect()).await?.and_then(listen::adopt) {
        Ok(server) => {
            relay::join(&context.tasks, &server, &visitor, async { Ok(Vec::new()) }).await
        }
        Err(_) => {
            reset(&visitor);
            Ok(())
        }
    }
}
