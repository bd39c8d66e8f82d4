//! Audits sockets: tells the host's Unix sockets from the command's own, and records connection
//! attempts while the network is off.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::sync::Arc;

use rustix::time::{ClockId, clock_gettime};
use sandbox_policy::{Guarantee, Host, printable};

use super::root_view::{Root, RootView};
use crate::linux::landlock;
use crate::linux::seccomp::Call;
use crate::model::hints::allow_host_flag;
use crate::resolve::{FileKind, ResolvedPath};
use crate::sys::sockaddr::{self, Address};
use crate::{Denial, DenialKind, Job, Operation};

/// Once the command has bound this many abstract names, abstract sockets are no longer audited.
const MAX_OWN_NAMES: usize = 4096;
const DNS_PORT: u16 = 53;

pub(super) struct Sockets {
    job: Arc<Job>,
    /// Whether connecting to a host socket is denied even if its path is visible.
    guards_paths: bool,
    guards_abstract_names: bool,
    watches_network: bool,
    /// The time at which the command first bound a socket to a path. An older socket is the host's.
    first_bind: Option<(i64, i64)>,
    own_names: HashSet<Vec<u8>>,
}

impl Sockets {
    pub fn new(job: &Arc<Job>, root: &Root) -> Self {
        let abi = landlock::abi();
        let guarded = job.promises(Guarantee::UnixSockets);
        // A command that shares the host's mounts has a supervisor that makes every connection.
        let shares_host_root = matches!(root, Root::Shared(_));
        let own_network = job.promises(Guarantee::Network);
        Self {
            job: job.clone(),
            guards_paths: guarded && (shares_host_root || abi >= landlock::ABI_SOCKET_PATHS),
            guards_abstract_names: own_network
                || (guarded && (shares_host_root || abi >= landlock::ABI_SCOPES)),
            // In every other case, the managed network records the attempts.
            watches_network: own_network && !job.needs_proxy(),
            first_bind: None,
            own_names: HashSet::new(),
        }
    }

    pub fn watches_network(&self) -> bool {
        self.watches_network
    }

    pub fn note_bind(&mut self) {
        // File timestamps come from this clock.
        let now = clock_gettime(ClockId::RealtimeCoarse);
        self.first_bind.get_or_insert((now.tv_sec, now.tv_nsec));
    }

    /// Returns whether `resolved` is a host socket to which the command may not connect.
    pub fn is_denied(&self, view: &RootView, resolved: &ResolvedPath) -> bool {
        let path = self.job.host_path_of(&resolved.path);
        let Ok(on_host) = path.symlink_metadata() else { return false };
        if resolved.entry != FileKind::File || !on_host.file_type().is_socket() {
            return false;
        }
        let is_same_inode =
            |it: rustix::fs::Stat| (it.st_dev, it.st_ino) == (on_host.dev(), on_host.ino());
        let made = (on_host.mtime(), on_host.mtime_nsec());
        resolved.hidden
            || (self.guards_paths
                && !self.job.sockets.contains(&path)
                && view.stat(&resolved.path).is_ok_and(is_same_inode)
                && self.first_bind.is_none_or(|first| made < first))
    }

    /// Returns the denial, if any, for a `sockaddr` that holds no path.
    pub fn check_address(&mut self, call: &Call, address: Address, binds: bool) -> Option<Denial> {
        let Address::Abstract(name) = address else {
            let wanted = address.into_destination().filter(|_| self.watches_network && !binds)?;
            // Programs connect datagram sockets merely to learn their own address.
            return denial_with_network_off(
                wanted,
                call.number != libc::SYS_connect || !is_udp(call)?,
            );
        };
        if self.own_names.len() == MAX_OWN_NAMES || !self.guards_abstract_names {
            return None;
        }
        if binds {
            self.own_names.insert(name.clone());
        }
        let shown: Vec<_> =
            [0].iter().chain(&name).map(|it| if *it == 0 { b'@' } else { *it }).collect();
        let denied =
            !self.own_names.contains(&name) && !is_autobound(&name) && is_bound_on_host(&shown);
        let (target, rule) = (OsStr::from_bytes(&shown), "the host's abstract sockets are hidden");
        denied.then(|| connect_denial(DenialKind::UnixSocket, printable(target), rule))
    }
}

/// Reads the protocol from `/proc`, since a container forbids `pidfd_getfd`.
fn is_udp(call: &Call) -> Option<bool> {
    let (link, mut name) = (format!("/proc/{}/fd/{}", call.thread, call.args[0] as i32), [0; 32]);
    rustix::fs::getxattr(link, "system.sockprotoname", &mut name).ok()?;
    Some(name.starts_with(b"UDP"))
}

/// Returns whether the kernel's autobind may have chosen this name, in which case the socket may be
/// the command's own.
fn is_autobound(name: &[u8]) -> bool {
    name.len() == 5 && name.iter().all(u8::is_ascii_hexdigit)
}

fn is_bound_on_host(name: &[u8]) -> bool {
    let table = std::fs::read("/proc/self/net/unix").unwrap_or_default();
    let mut rows = table.split(|byte| *byte == b'\n');
    rows.any(|row| row.strip_suffix(name).is_some_and(|before| before.ends_with(b" ")))
}

/// Returns the denial, if any, for a destination while the network is off. The loopback interface
/// is the command's own, but it has no DNS server.
fn denial_with_network_off(wanted: SocketAddr, sends: bool) -> Option<Denial> {
    let (address, port) = (wanted.ip().to_canonical(), wanted.port());
    let (host, is_local) = (Host::from(address), sockaddr::is_local(address));
    let denial = |rule| connect_denial(DenialKind::Network, format!("{host}:{port}"), rule);
    if port == DNS_PORT {
        return Some(denial("a name lookup, and the network is off; see --allow-host and --net"));
    }
    let fix = allow_host_flag(&host, port);
    (sends && !is_local).then(|| Denial { fix, ..denial("the network is off") })
}

fn connect_denial(kind: DenialKind, target: String, rule: &str) -> Denial {
    Denial { operation: Some(Operation::Connect), ..Denial::new(kind, target, rule) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_would_leave_the_sandbox_counts_with_the_network_off() {
        let judged = |address: &str, sends| {
            denial_with_network_off(address.parse().unwrap(), sends).map(|it| (it.target, it.fix))
        };
        let fix = Some("--allow-host 192.0.2.7:22".into());
        assert_eq!(judged("192.0.2.7:22", true), Some(("192.0.2.7:22".into(), fix)));
        assert_eq!(judged("192.0.2.7:22", false), None);
        assert_eq!(judged("[::ffff:127.0.0.1]:8000", true), None);
        assert_eq!(judged("127.0.0.53:53", false), Some(("127.0.0.53:53".into(), None)));
        assert_eq!(judged("169.254.169.254:80", true).unwrap().1, None);
    }
}
