//! One run's share of a proxy: its rules, its callbacks and its sockets.

use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use sandbox_policy::{Host, HostRules};

use crate::authorizer::Authorizer;
use crate::connector::Connector;
use crate::context::Context;
use crate::endpoint::Endpoint;
use crate::name_service::NameService;
use crate::refusal::Refusal;
use crate::tasks::Tasks;
use crate::worker::Worker;
use crate::{listen, relay, tunnel};

/// Serves the sockets that it is handed, under one set of rules.
///
/// No `serve` method blocks. Dropping the session closes every listener and connection before it returns.
pub struct Session(Arc<Context>);

/// The callbacks of a [`Session`].
#[must_use]
pub struct SessionBuilder {
    worker: Worker,
    authorizer: Authorizer,
}

impl SessionBuilder {
    pub(crate) fn new(worker: Worker, rules: HostRules) -> Self {
        let mut authorizer = Authorizer::default();
        authorizer.rules = rules;
        Self { worker, authorizer }
    }

    /// Calls `callback` for each refusal, before the program learns of it.
    ///
    /// It mostly runs on the proxy's thread, so it must return quickly.
    pub fn on_refusal(mut self, callback: impl Fn(&Refusal) + Send + Sync + 'static) -> Self {
        self.authorizer.on_refusal = Some(Box::new(callback));
        self
    }

    /// Calls `callback` for each connection that goes out, with the host, the port and, unless an upstream
    /// proxy dials it, the address. It runs on the proxy's thread, so it must return quickly.
    pub fn on_connection(
        mut self,
        callback: impl Fn(&Host, u16, Option<IpAddr>) + Send + Sync + 'static,
    ) -> Self {
        self.authorizer.on_connection = Some(Box::new(callback));
        self
    }

    /// Lets `callback` decide about a host and port that no rule names. It cannot overrule a deny rule, the
    /// ceiling, or the refusal of a name that resolves to an address that is not public.
    ///
    /// It runs on a thread where it may block, for one question at a time, and its answers last for the
    /// session. A panic counts as no.
    pub fn ask_host(
        mut self,
        callback: impl Fn(&Host, u16) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.authorizer.ask = Some(Arc::new(callback));
        self
    }

    /// Makes the session.
    pub fn start(self) -> Session {
        Session(Arc::new(Context {
            connector: Connector::new(self.authorizer, self.worker.settings.clone()),
            names: NameService::default(),
            handshake_timeout: self.worker.settings.handshake_timeout,
            tasks: Tasks::new(self.worker),
        }))
    }
}

impl Session {
    /// Serves HTTP forwarding, CONNECT and SOCKS5 on `listener`, to clients that know the new credential in
    /// the returned endpoint.
    pub fn serve_proxy(&self, listener: TcpListener) -> io::Result<Endpoint> {
        let endpoint = Endpoint::with_credential(listener.local_addr()?)?;
        self.serve_proxy_as(listener, &endpoint)?;
        Ok(endpoint)
    }

    /// Like [`serve_proxy`](Self::serve_proxy), for an endpoint that had to be known before the listener.
    pub fn serve_proxy_as(&self, listener: TcpListener, endpoint: &Endpoint) -> io::Result<()> {
        let credential = endpoint.credential.clone();
        listen::accept(&self.0, listener, move |context, client| {
            listen::proxy(context, client, credential.clone())
        })
    }

    /// Answers DNS queries on `socket`. Nothing is looked up.
    ///
    /// An allowed name gets an address of its own in 127.128.0.0/16. Any other does not exist, and is a
    /// refusal. With an `ask_host` callback, the question is put off until a connection tells the port.
    pub fn serve_dns(&self, socket: UdpSocket) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        self.0.tasks.submit(listen::dns_datagrams(self.0.clone(), socket))
    }

    /// Answers DNS queries over TCP.
    pub fn serve_dns_over_tcp(&self, listener: TcpListener) -> io::Result<()> {
        listen::accept(&self.0, listener, listen::dns_stream)
    }

    /// Serves each connection as one to the port that it arrived on, at the [host](Self::host_at) that its
    /// local address stands for.
    ///
    /// There is no credential, so only the confined program must be able to reach `listener`.
    pub fn serve_transparent(&self, listener: TcpListener) -> io::Result<()> {
        listen::accept(&self.0, listener, |context, client| async move {
            let local = client.local_addr()?;
            tunnel::transparent(&context, client, &context.names.host_at(local.ip()), local.port())
                .await
        })
    }

    /// Serves `stream` as a connection to `host` on `port`. It is reset if that is refused or unreachable.
    pub fn serve_stream(&self, stream: TcpStream, host: Host, port: u16) -> io::Result<()> {
        let slot = self
            .0
            .tasks
            .slot()
            .ok_or_else(|| io::Error::other("the session has too many connections"))?;
        let context = self.0.clone();
        self.0.tasks.submit(async move {
            let _slot = slot;
            tunnel::transparent(&context, relay::into_tokio(stream)?, &host, port).await
        })
    }

    /// Joins each connection to `listener` with one that `connect` makes to a server of the confined program.
    ///
    /// `connect` runs on a thread where it may block. The rules do not apply: they are about going out.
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

    /// What [`serve_dns`](Self::serve_dns) replies to a query, or `None` for a packet that is none.
    #[doc(hidden)]
    pub fn answer_dns(&self, query: &[u8]) -> Option<Vec<u8>> {
        self.0.names.reply(&self.0.connector.authorizer, query)
    }

    /// The name that the name service gave `address` to, else the address itself.
    pub fn host_at(&self, address: IpAddr) -> Host {
        self.0.names.host_at(address)
    }

    /// Refuses a connection early, if the rules or an earlier answer do, and announces the refusal.
    ///
    /// It never blocks, so `Ok` is no promise: serving the connection may still ask, and checks its address.
    #[doc(hidden)]
    pub fn screen(&self, host: &Host, port: u16) -> Result<(), Refusal> {
        self.0.connector.authorizer.precheck(host, port).map(drop)
    }

    /// The rules of this session.
    pub fn rules(&self) -> &HostRules {
        &self.0.connector.authorizer.rules
    }

    /// Stops listening, and waits up to `grace` until what the program last sent has been passed on.
    ///
    /// Call it after the program has ended: one that writes and exits would otherwise lose its last words.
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
            .field("rules", &self.authorizer.rules)
            .finish_non_exhaustive()
    }
}
