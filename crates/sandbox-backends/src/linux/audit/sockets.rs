//! Tells the host's sockets from the command's own, and sees attempts on a network that is off.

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

/// Beyond this many, abstract sockets are no longer judged.
const MOST_OWN_NAMES: usize = 4096;
const NAME_SERVICE_PORT: u16 = 53;

pub(super) struct Sockets {
    job: Arc<Job>,
    /// Whether a socket of the host's is refused even where its path can be seen.
    guards_paths: bool,
    guards_abstract_names: bool,
    watches_network: bool,
    /// When the command first gave a socket a path. Any older socket is not its own.
    first_bind: Option<(i64, i64)>,
    own_names: HashSet<Vec<u8>>,
}

impl Sockets {
    pub fn new(job: &Arc<Job>, root: &Root) -> Self {
        let abi = landlock::abi();
        let guarded = job.promises(Guarantee::UnixSockets);
        // Without a root of its own, the command has a supervisor that makes every connection.
        let supervised = matches!(root, Root::Shared(_));
        let own_network = job.promises(Guarantee::Network);
        Self {
            job: job.clone(),
            guards_paths: guarded && (supervised || abi >= landlock::ABI_SOCKET_PATHS),
            guards_abstract_names: own_network
                || (guarded && (supervised || abi >= landlock::ABI_SCOPES)),
            // In every other case the managed network does.
            watches_network: own_network && !job.needs_proxy(),
            first_bind: None,
            own_names: HashSet::new(),
        }
    }

    pub fn watches_network(&self) -> bool {
        self.watches_network
    }

    pub fn note_bind(&mut self) {
        // The clock that files get their times from.
        let now = clock_gettime(ClockId::RealtimeCoarse);
        self.first_bind.get_or_insert((now.tv_sec, now.tv_nsec));
    }

    /// Whether `way` leads to a socket of the host's that the command is kept from.
    pub fn is_denied(&self, view: &RootView, way: &ResolvedPath) -> bool {
        let path = self.job.host_path_of(&way.path);
        let Ok(on_host) = path.symlink_metadata() else { return false };
        if way.entry != FileKind::File || !on_host.file_type().is_socket() {
            return false;
        }
        let is_that_one =
            |it: rustix::fs::Stat| (it.st_dev, it.st_ino) == (on_host.dev(), on_host.ino());
        let made = (on_host.mtime(), on_host.mtime_nsec());
        way.hidden
            || (self.guards_paths
                && !self.job.sockets.contains(&path)
                && view.stat(&way.path).is_ok_and(is_that_one)
                && self.first_bind.is_none_or(|first| made < first))
    }

    /// For a `sockaddr` that holds no path.
    pub fn judge(&mut self, call: &Call, address: Address, binds: bool) -> Option<Denial> {
        let Address::Abstract(name) = address else {
            let wanted = address.into_destination().filter(|_| self.watches_network && !binds)?;
            // Programs connect datagram sockets merely to learn their own address.
            return off_network(wanted, call.number != libc::SYS_connect || !is_udp(call)?);
        };
        if self.own_names.len() == MOST_OWN_NAMES || !self.guards_abstract_names {
            return None;
        }
        if binds {
            self.own_names.insert(name.clone());
        }
        let shown: Vec<_> =
            [0].iter().chain(&name).map(|it| if *it == 0 { b'@' } else { *it }).collect();
        let denied = !self.own_names.contains(&name) && !is_automatic(&name) && host_has(&shown);
        let (target, rule) = (OsStr::from_bytes(&shown), "the host's abstract sockets are hidden");
        denied.then(|| connecting(DenialKind::UnixSocket, printable(target), rule))
    }
}

/// Asked of `/proc`, since a container forbids taking another process's descriptor.
fn is_udp(call: &Call) -> Option<bool> {
    let (link, mut name) = (format!("/proc/{}/fd/{}", call.thread, call.args[0] as i32), [0; 32]);
    rustix::fs::getxattr(link, "system.sockprotoname", &mut name).ok()?;
    Some(name.starts_with(b"UDP"))
}

/// The kernel gives such a name to a socket that asks for none, so it may be the command's own.
fn is_automatic(name: &[u8]) -> bool {
    name.len() == 5 && name.iter().all(u8::is_ascii_hexdigit)
}

fn host_has(name: &[u8]) -> bool {
    let table = std::fs::read("/proc/self/net/unix").unwrap_or_default();
    let mut rows = table.split(|byte| *byte == b'\n');
    rows.any(|row| row.strip_suffix(name).is_some_and(|before| before.ends_with(b" ")))
}

/// The loopback is the command's own, though it has no name service.
fn off_network(wanted: SocketAddr, sends: bool) -> Option<Denial> {
    let (address, port) = (wanted.ip().to_canonical(), wanted.port());
    let (host, is_local) = (Host::from(address), sockaddr::is_local(address));
    let denial = |rule| connecting(DenialKind::Network, format!("{host}:{port}"), rule);
    if port == NAME_SERVICE_PORT {
        return Some(denial("a name lookup, and the network is off; see --allow-host and --net"));
    }
    let fix = allow_host_flag(&host, port);
    (sends && !is_local).then(|| Denial { fix, ..denial("the network is off") })
}

fn connecting(kind: DenialKind, target: String, rule: &str) -> Denial {
    Denial { operation: Some(Operation::Connect), ..Denial::new(kind, target, rule) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_would_leave_the_sandbox_counts_with_the_network_off() {
        let judged = |address: &str, sends| {
            off_network(address.parse().unwrap(), sends).map(|it| (it.target, it.fix))
        };
        let fix = Some("--allow-host 192.0.2.7:22".into());
        assert_eq!(judged("192.0.2.7:22", true), Some(("192.0.2.7:22".into(), fix)));
        assert_eq!(judged("192.0.2.7:22", false), None);
        assert_eq!(judged("[::ffff:127.0.0.1]:8000", true), None);
        assert_eq!(judged("127.0.0.53:53", false), Some(("127.0.0.53:53".into(), None)));
        assert_eq!(judged("169.254.169.254:80", true).unwrap().1, None);
    }
}
