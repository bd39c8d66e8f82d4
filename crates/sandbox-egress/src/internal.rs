//! For the other `sandbox-*` crates. Any release may change it.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use crate::{Host, Refusal, Session, listen, tasks};

/// Serves `stream` as a connection to the proxy. There is no credential, so it must come from the
/// confined program.
pub fn serve_proxy_stream(session: &Session, stream: TcpStream) -> io::Result<()> {
    session.serve_one(stream, |context, client| listen::proxy(context, client, None))
}

/// Returns the reply that [`Session::serve_dns`] would send, or `None` if the packet is not a valid query.
pub fn answer_dns(Session(context): &Session, query: &[u8]) -> Option<Vec<u8>> {
    context.names.reply(&context.connector.authorizer, query)
}

/// Checks a connection against the rules and the earlier answers of `ask_host`, and reports a refusal.
///
/// This never blocks, so `Ok` is not final. Serving the connection may still call `ask_host`, and checks
/// the resolved address.
pub fn precheck(Session(context): &Session, host: &Host, port: u16) -> Result<(), Refusal> {
    context.connector.authorizer.precheck(host, port).map(drop)
}

/// Within a callback on the proxy's thread, returns the address of the client that it is about.
pub fn current_client() -> Option<SocketAddr> {
    tasks::current_client()
}

/// Like [`Session::drain`], but waits for as long as `keep_waiting` returns true, and then closes every
/// connection. Its argument says whether a connected peer has yet to take data.
///
/// Returns up to 16 peers, such as `example.com:443`, that did not get all that the program sent them
/// during the session. Each that was connected has seen a reset.
pub fn finish(
    Session(context): &Session,
    mut keep_waiting: impl FnMut(bool) -> bool,
) -> Vec<String> {
    const CHECK_INTERVAL: Duration = Duration::from_millis(50);
    let tasks = &context.tasks;
    while !tasks.drain(CHECK_INTERVAL) && keep_waiting(tasks.deliveries.has_backlog()) {}
    tasks.close();
    tasks.deliveries.take_undelivered()
}

/// Returns `text` with placeholders in place of the secrets' values, or `None` if it holds none.
#[cfg(feature = "intercept")]
pub fn conceal(interception: &crate::Interception, text: &[u8]) -> Option<Vec<u8>> {
    interception.conceal(text)
}
