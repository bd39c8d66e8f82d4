//! A session: the rules, callbacks and sockets of one run.

use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use sandbox_policy::{Host, HostRules};

use crate::authorizer::Authorizer;
use crate::connector::Connector;
use crate::context::Context;
use crate::dns_server::DnsServer;
use crate::endpoint::Endpoint;
#[cfg(feature = "intercept")]
use crate::intercept::{Inspector, Interception};
use crate::refusal::Refusal;
use crate::tasks::{CLIENT, Tasks};
use crate::worker::Worker;
use crate::{listen, relay, tunnel};

/// Serves the sockets that it is given, under one set of rules.
///
/// No `serve` method blocks. Dropping the session closes every listener and connection before it
/// returns. A peer sees a reset unless the program had finished sending to it.
pub struct Session(pub(crate) Arc<Context>);

/// Sets the callbacks of a [`Session`].
#[must_use]
pub struct SessionBuilder {
    worker: Worker,
    authorizer: Authorizer,
    #[cfg(feature = "intercept")]
    inspector: Inspector,
}

impl SessionBuilder {
    pub(crate) fn new(worker: Worker, rules: HostRules) -> Self {
        let authorizer = Authorizer::default();
        authorizer.set_rules(rules);
        Self {
            worker,
            authorizer,
            #[cfg(feature = "intercept")]
            inspector: Inspector::default(),
        }
    }

    /// Calls `callback` for each refusal, before the program learns of it.
    ///
    /// The callback usually runs on the proxy's thread, so it must return quickly.
    pub fn on_refusal(mut self, callback: impl Fn(&Refusal) + Send + Sync + 'static) -> Self {
        self.authorizer.on_refusal = Some(Box::new(callback));
        self
    }

    /// Calls `callback` for each outbound connection, with the host, the port and the address. The
    /// address is `None` if an upstream proxy makes the connection. The callback runs on the
    /// proxy's thread, so it must return quickly.
    pub fn on_connection(
        mut self,
        callback: impl Fn(&Host, u16, Option<IpAddr>) + Send + Sync + 'static,
    ) -> Self {
        self.authorizer.on_connection = Some(Box::new(callback));
        self
    }

    /// Lets `callback` decide about a host and port that no rule names. It cannot overrule a deny
    /// rule, the operator's rules, or the refusal of a name that resolves to an address that is not
    /// public.
    ///
    /// The callback may block, and is called for one host at a time. Its answers are remembered for
    /// the session. A panic counts as a refusal.
    pub fn ask_host(
        mut self,
        callback: impl Fn(&Host, u16) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.authorizer.ask = Some(Arc::new(callback));
        self
    }

    /// Creates the session.
    pub fn start(self) -> Session {
        Session(Arc::new(Context {
            connector: Connector::new(self.authorizer, self.worker.settings.clone()),
            names: DnsServer::default(),
            #[cfg(feature = "intercept")]
            inspector: self.inspector,
            handshake_timeout: self.worker.settings.handshake_timeout,
            tasks: Tasks::new(self.worker),
        }))
    }
}

#[cfg(feature = "intercept")]
impl SessionBuilder {
    /// Reads the requests to the hosts that `interception` has a secret or a request rule for. The
    /// session's host rules must allow those hosts too.
    pub fn intercept(mut self, interception: &Interception) -> Self {
        self.inspector.interception = Some(interception.clone());
        self
    }

    /// Lets a client send a whole `https://` URL in place of `CONNECT`. Its host is verified against the
    /// certificates that `roots` returns as PEM, or against those of the session's interception.
    pub fn trusted_roots(mut self, roots: impl Fn() -> Vec<u8> + Send + Sync + 'static) -> Self {
        self.inspector.roots = Some(crate::intercept::Roots::new(roots));
        self
    }

    /// Calls `callback` with a secret's name, the host and the port, for each request that carries its
    /// value. It runs on the proxy's thread, so it must return quickly.
    pub fn on_secret_use(
        mut self,
        callback: impl Fn(&str, &Host, u16) + Send + Sync + 'static,
    ) -> Self {
        self.inspector.on_secret_use = Some(Box::new(callback));
        self
    }

    /// Calls `callback` with a line for the user when TLS fails on either side of an intercepted
    /// connection. It runs on the proxy's thread, so it must return quickly.
    pub fn on_warning(mut self, callback: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.inspector.on_warning = Some(Box::new(callback));
        self
    }
}

impl Session {
    /// Serves HTTP forwarding, CONNECT and SOCKS5 on `listener`, to clients that know the new
    /// credential in the returned endpoint.
    pub fn serve_proxy(&self, listener: TcpListener) -> io::Result<Endpoint> {
        let endpoint = Endpoint::with_credential(listener.local_addr()?)?;
        self.serve_proxy_as(listener, &endpoint)?;
        Ok(endpoint)
    }

    /// Like [`serve_proxy`](Self::serve_proxy), with an endpoint that the caller has made. Use it
    /// when the program's environment must be set before the listener exists.
    pub fn serve_proxy_as(&self, listener: TcpListener, endpoint: &Endpoint) -> io::Result<()> {
        let credential = endpoint.credential.clone();
        listen::accept(&self.0, listener, move |context, client| {
            listen::proxy(context, client, credential.clone())
        })
    }

    /// Answers DNS queries on `socket`, without doing any real lookup.
    ///
    /// An allowed name gets an address of its own in 127.128.0.0/16. Any other name gets NXDOMAIN,
    /// and is reported as a refusal. An `ask_host` callback is not called until a connection gives
    /// the port.
    pub fn serve_dns(&self, socket: UdpSocket) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        self.0.tasks.submit(listen::dns_datagrams(self.0.clone(), socket))
    }

    /// Answers DNS queries over TCP.
    pub fn serve_dns_over_tcp(&self, listener: TcpListener) -> io::Result<()> {
        listen::accept(&self.0, listener, listen::dns_stream)
    }

    /// Serves connections that were made without a proxy. The local address of each gives its
    /// [host](Self::host_at), and the local port gives its port.
    ///
    /// There is no credential, so only the confined program must be able to reach `listener`.
    pub fn serve_transparent(&self, listener: TcpListener) -> io::Result<()> {
        listen::accept(&self.0, listener, |context, client| async move {
            let local = client.local_addr()?;
            tunnel::transparent(&context, client, &context.names.host_at(local.ip()), local.port())
                .await
        })
    }

    /// Serves `stream` as a connection to `host` on `port`. The stream is reset if the host is
    /// refused or unreachable.
    pub fn serve_stream(&self, stream: TcpStream, host: Host, port: u16) -> io::Result<()> {
        self.serve_one(stream, move |context, client| async move {
            tunnel::transparent(&context, client, &host, port).await
        })
    }

    pub(crate) fn serve_one<F: Future<Output = io::Result<()>> + Send>(
        &self,
        stream: TcpStream,
        serve: impl FnOnce(Arc<Context>, tokio::net::TcpStream) -> F + Send + 'static,
    ) -> io::Result<()> {
        let too_many = || io::Error::other("the session has too many connections");
        let (slot, context) = (self.0.tasks.slot().ok_or_else(too_many)?, self.0.clone());
        self.0.tasks.submit(CLIENT.scope(stream.peer_addr().ok(), async move {
            let _slot = slot;
            serve(context, relay::into_tokio(stream)?).await
        }))
    }

    /// Relays each connection to `listener` to a server of the confined program, which `connect`
    /// connects to.
    ///
    /// `connect` may block. The session's rules do not apply, since they cover only outbound
    /// connections.
    pub fn publish(
        &self,
        listener: TcpListener,
        connect: impl Fn() -> io::Result<TcpStream> + Send + Sync + 'static,
    ) -> io::Result<()> {
        let connect = Arc::new(connect);
        listen::accept(&self.0, listener, move |context, client| {
            tunnel::inbound(context, client, connect.clone())
        })
    }

    /// Returns the name that the DNS server assigned `address` to, or else the address itself.
    pub fn host_at(&self, address: IpAddr) -> Host {
        self.0.names.host_at(address)
    }

    /// The rules of this session.
    pub fn rules(&self) -> &HostRules {
        self.0.connector.authorizer.rules()
    }

    /// Replaces the rules for later connections. The session keeps each set until it is dropped.
    pub fn set_rules(&self, rules: HostRules) {
        self.0.connector.authorizer.set_rules(rules);
    }

    /// Stops listening, and waits up to `grace` for the data that the program has sent to be
    /// delivered.
    ///
    /// Call this after the program has exited. Otherwise data that it wrote just before exiting may
    /// be lost.
    pub fn drain(&self, grace: Duration) {
        self.0.tasks.drain(grace);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.0.tasks.close();
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("rules", self.rules()).finish_non_exhaustive()
    }
}

impl fmt::Debug for SessionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SessionBuilder")
            .field("rules", self.authorizer.rules())
            .finish_non_exhaustive()
    }
}
