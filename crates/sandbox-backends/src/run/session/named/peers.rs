//! Decides who may control a named session, on Linux.

use std::os::unix::net::UnixStream;

use rustix::net::sockopt::set_socket_passcred;

use crate::sys::proc_status::Status;
use crate::sys::socket::peek_sender;
use crate::{Error, ErrorKind};

/// Tells the callers that may control a session from the commands of any sandbox. It matters where the
/// socket is not hidden: under `unconfined`, and from a run with another state directory.
pub(super) struct PeerCheck {
    own_filters: Option<i32>,
}

impl PeerCheck {
    pub fn new() -> Self {
        Self { own_filters: seccomp_filters(std::process::id() as i32) }
    }

    /// Every confined command has one more seccomp filter than its runner. This waits for the client's
    /// first call and goes by who wrote that, since a supervisor may have connected for a command.
    pub fn admit(&self, client: &UnixStream) -> Result<(), Error> {
        let peer = peek_sender(client).filter(|_| set_socket_passcred(client, false).is_ok());
        let peer = peer.filter(|peer| peer.uid() == rustix::process::geteuid().as_raw());
        let filters = peer.and_then(|peer| seccomp_filters(peer.pid()));
        if filters.is_some() && filters <= self.own_filters {
            return Ok(());
        }
        let message = "the session refuses a caller that is confined more than the process which started it, \
                       or that is in another PID namespace; start it from where it is used";
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}

/// Returns `None` for the id 0. Before Linux 5.9 the kernel says only whether there is a filter.
fn seccomp_filters(pid: i32) -> Option<i32> {
    let status = Status::whole(pid).ok()?;
    Some(status.number("Seccomp_filters:").or_else(|_| status.number("Seccomp:")).unwrap_or(0))
}
