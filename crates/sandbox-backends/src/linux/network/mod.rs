//! The network of a sandbox that has a network namespace.

#[cfg(feature = "egress")]
mod inside;
#[cfg_attr(not(feature = "egress"), path = "unmanaged.rs")]
pub(crate) mod managed;
#[cfg(feature = "egress")]
mod redirect;
#[cfg(feature = "egress")]
mod resolver;

use std::net::{IpAddr, SocketAddr};

use sandbox_policy::{Guarantee, NetworkMode, OnDenial};

use super::init::{Script, call};
use super::landlock;
use crate::{Guarantees, Job};
#[cfg(all(feature = "egress", feature = "landlock"))]
pub(crate) use {redirect::accept_from, resolver::files as resolver_files};

/// States `network` and `unix_sockets`.
pub(crate) fn state_guarantees(guarantees: &mut Guarantees, job: &Job, abi: u32) {
    let policy = job.policy();
    // Only the managed network sees a denial, to end the run for it.
    let is_off = policy.network_mode() == NetworkMode::Off
        && policy.publish().is_empty()
        && policy.on_denial() != OnDenial::Kill;
    if is_off || cfg!(feature = "egress") {
        guarantees.enforced([Guarantee::Network]);
    } else {
        guarantees.missing(Guarantee::Network, "this build was made without the `egress` feature");
    }

    if abi >= landlock::ABI_SOCKET_PATHS {
        guarantees.enforced([Guarantee::UnixSockets]);
        return;
    }
    let mut note = format!(
        "Landlock ABI {abi} does not govern sockets: the folders where they usually are stay hidden, \
         but one in a granted folder can be reached"
    );
    if abi < landlock::ABI_SCOPES && !job.promises(Guarantee::Network) {
        note += ", and so can the host's abstract sockets, since the network is open";
    }
    guarantees.approximate(Guarantee::UnixSockets, note);
}

pub(crate) fn bring_up_loopback(script: &mut Script) {
    script.step("bring its loopback up");
    script.forbidding_means_unavailable();
    let mut request = [0; size_of::<libc::ifreq>()];
    request[..2].copy_from_slice(b"lo");
    request[libc::IFNAMSIZ] = libc::IFF_UP as u8;
    let (request, socket) = (script.bytes(&request), script.slot());
    call!(script, SYS_socket, libc::AF_INET, libc::SOCK_DGRAM | libc::SOCK_CLOEXEC, 0).save(socket);
    call!(script, SYS_ioctl, socket, libc::SIOCSIFFLAGS, request);
    call!(script, SYS_close, socket);
}

pub(crate) fn parse_sockaddr(bytes: &[u8]) -> Option<SocketAddr> {
    let ([family @ .., port_high, port_low], rest) = bytes.split_first_chunk::<4>()?;
    let address = match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => IpAddr::from(*rest.get(..12)?.first_chunk::<4>()?),
        libc::AF_INET6 => IpAddr::from(*rest.get(4..)?.first_chunk::<16>()?),
        _ => return None,
    };
    let port = u16::from_be_bytes([*port_high, *port_low]);
    (port != 0).then_some(SocketAddr::new(address, port))
}
