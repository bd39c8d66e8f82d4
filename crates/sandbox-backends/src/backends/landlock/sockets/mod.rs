//! The command's sockets, on a network that it shares with the host.
//!
//! `bind` and `connect` never continue. Every other call may, because no socket that the command
//! holds can send anywhere new: a stream has one peer, and a datagram socket is shut for writing.

mod address;
mod connect;
mod datagrams;
#[cfg_attr(not(feature = "egress"), path = "no_egress.rs")]
mod egress;
mod servers;
mod table;
mod tcp;
mod unix;

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, SOCK_DGRAM, SOCK_SEQPACKET, SOCK_STREAM};
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType, socket_with, socketpair};
use sandbox_policy::Guarantee;

use super::dispatcher::Waiters;
use super::files::Files;
use super::process_tree::ProcessTree;
use super::{DONE, Outcome};
use crate::Job;
use crate::linux::seccomp::{Action, Call, Filter, Reply, Test};
use crate::sys::errno;
use crate::sys::sockaddr::{Address, is_local};
use crate::sys::socket::bind_to_loopback_device;
pub(super) use egress::EgressRouter;
use servers::Servers;
use table::{Socket, SocketTable};

const TYPE_MASK: i32 = 0xf;
const MAX_ALIASES: usize = 4096;

pub(super) fn watch(filter: &mut Filter, job: &Job) {
    // Of the families that any backend allows.
    filter.rule(libc::SYS_socket).cases.iter_mut().for_each(|case| case.1 = Action::Notify);
    let of_type = |kind: i32| vec![Test::masked(1, TYPE_MASK as u32, kind as u32)];
    let datagram_pairs = [SOCK_DGRAM, libc::SOCK_RAW].map(|kind| (of_type(kind), Action::Notify));
    filter.rule(libc::SYS_socketpair).cases.splice(..0, datagram_pairs);
    for number in [
        libc::SYS_bind,
        libc::SYS_connect,
        libc::SYS_listen,
        libc::SYS_getsockname,
        libc::SYS_getpeername,
    ] {
        filter.rule(number).otherwise = Action::Notify;
    }
    let is_confined = job.promises(Guarantee::Network);
    if is_confined {
        refuse_unchecked_packets(filter);
    }
    datagrams::watch(filter, is_confined);
}

/// The ways to have a packet sent that the supervisor has not just judged.
fn refuse_unchecked_packets(filter: &mut Filter) {
    // With this flag, sending connects. Programs then fall back to `connect`.
    let (fast_open, unsupported) = (libc::MSG_FASTOPEN as u32, Action::Errno(libc::EOPNOTSUPP));
    for (number, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)]
    {
        filter.when(number, [Test::masked(flags, fast_open, fast_open)], unsupported);
    }
    let mut option = |level: i32, name: i32, mask: u32, action| {
        let tests = [Test::equals(1, level as u32), Test::masked(2, mask, name as u32)];
        filter.when(libc::SYS_setsockopt, tests, action);
    };
    // This puts the connection off until the first write, when the port may be a host's server's.
    option(libc::IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT, !0, unsupported);
    // Joining a group announces it on any interface, whatever device the socket is bound to. The
    // option that is 4 higher joins for one source.
    let no_device = Action::Errno(libc::ENODEV);
    option(libc::IPPROTO_IP, libc::IP_ADD_MEMBERSHIP, !4, no_device);
    option(libc::IPPROTO_IP, libc::MCAST_JOIN_GROUP, !4, no_device);
    option(libc::IPPROTO_IPV6, libc::MCAST_JOIN_GROUP, !4, no_device);
    option(libc::IPPROTO_IPV6, libc::IPV6_ADD_MEMBERSHIP, !0, no_device);
}

pub(super) struct Sockets {
    tree: ProcessTree,
    /// Whether IP is kept to the sandbox's own servers and what `outside` allows.
    is_confined: bool,
    /// The host's Unix sockets that may be reached, or `None` for all that are visible.
    allowed: Option<Vec<PathBuf>>,
    published: Vec<u16>,
    outside: Option<EgressRouter>,
    table: SocketTable,
    servers: Servers,
    /// What `getsockname` or `getpeername` says of a socket whose real address is another.
    aliases: VecDeque<(libc::c_long, u64, Address)>,
    waiters: Waiters,
    connecting: Vec<Weak<OwnedFd>>,
}

impl Sockets {
    pub fn new(job: &Job, tree: ProcessTree, outside: Option<EgressRouter>) -> Self {
        Self {
            tree,
            is_confined: job.promises(Guarantee::Network),
            allowed: job.promises(Guarantee::UnixSockets).then(|| job.sockets.clone()),
            published: job.policy().publish().into(),
            outside,
            table: SocketTable::default(),
            servers: Servers::default(),
            aliases: VecDeque::new(),
            waiters: Waiters::default(),
            connecting: Vec::new(),
        }
    }

    pub fn handle(&mut self, call: &Call, files: &Files) -> Option<Outcome> {
        Some(match call.number {
            libc::SYS_socket => self.create(call),
            libc::SYS_socketpair => create_pair(call),
            libc::SYS_bind => self.bind(call, files),
            libc::SYS_connect => self.connect(call, files),
            libc::SYS_listen => self.listen(call),
            libc::SYS_getsockname | libc::SYS_getpeername => self.tell_name(call),
            _ => return self.transfer(call, files),
        })
    }

    fn create(&mut self, call: &Call) -> Outcome {
        let [family, kind, protocol, ..] = call.args.map(|it| it as i32);
        let (flags, kind) =
            (SocketFlags::from_bits_retain((kind & !TYPE_MASK) as u32), kind & TYPE_MASK);
        let is_inet = matches!(family, AF_INET | AF_INET6);
        let is_muted = match (family, kind, protocol) {
            (AF_UNIX, SOCK_STREAM | SOCK_SEQPACKET, _) | (AF_NETLINK, _, libc::NETLINK_ROUTE) => {
                false
            }
            (AF_UNIX, SOCK_DGRAM, _) => true,
            _ if is_inet && !self.is_confined => false,
            (_, SOCK_STREAM, 0 | libc::IPPROTO_TCP) if is_inet => false,
            (_, SOCK_DGRAM, 0 | libc::IPPROTO_UDP) if is_inet => true,
            // MPTCP and SCTP add paths by themselves, and ICMP needs no port.
            _ => return Err(Errno::PROTONOSUPPORT),
        };
        self.table.make_room(self.tree)?;
        let (family, kind) =
            (AddressFamily::from_raw(family as _), SocketType::from_raw(kind as _));
        let protocol = std::num::NonZero::new(protocol as u32).map(rustix::net::Protocol::from_raw);
        let fd = socket_with(family, kind, flags | SocketFlags::CLOEXEC, protocol)?;
        if is_inet && self.is_confined {
            bind_to_loopback_device(&fd).map_err(errno)?;
        }
        let socket = Socket::new(fd, family, kind, is_muted)?;
        let closes = flags.contains(SocketFlags::CLOEXEC);
        let reply = if is_muted {
            datagrams::give_muted(call, &socket, closes)?
        } else {
            call.reply_with_fd(socket.fd.as_fd(), None, closes).map_err(errno)?
        };
        self.table.put(socket);
        Ok(reply)
    }

    fn bind(&mut self, call: &Call, files: &Files) -> Outcome {
        let socket = self.table.get(call, call.args[0])?.ok_or(Errno::INVAL)?;
        let address = call.read_address(call.args[1], call.args[2])?;
        let attempt = |sockets: &mut Self| match &address {
            Address::Inet(wanted) if !sockets.is_confined => rustix::net::bind(&socket.fd, wanted),
            Address::Inet(wanted) if !is_local(wanted.ip()) => Err(Errno::ADDRNOTAVAIL),
            Address::Inet(wanted) if socket.is_muted => datagrams::bind(&socket, *wanted),
            Address::Inet(wanted) => sockets.bind_stream(&socket, *wanted),
            Address::Netlink { port, groups } => {
                rustix::net::bind(&socket.fd, &SocketAddrNetlink::new(*port, *groups))
                    .map(|()| sockets.table.release(&socket))
            }
            Address::Unspecified => Err(Errno::AFNOSUPPORT),
            unix => sockets.bind_unix(call, files, &socket, unix),
        };
        match attempt(self) {
            // What holds the address may be the copy of a socket that the command has closed.
            Err(Errno::ADDRINUSE) => {
                self.table.sweep(self.tree);
                attempt(self).and(DONE)
            }
            bound => bound.and(DONE),
        }
    }

    fn connect(&mut self, call: &Call, files: &Files) -> Outcome {
        let socket = self.table.get(call, call.args[0])?;
        let address = call.read_address(call.args[1], call.args[2])?;
        let Some(socket) = socket else { return self.dial_again(call, &address) };
        match address {
            address if socket.is_muted => self.connect_muted(call, files, socket, address),
            Address::Inet(wanted) => self.connect_inet(call, socket, wanted),
            Address::Netlink { port: 0, groups: 0 } => {
                rustix::net::connect(&socket.fd, &SocketAddrNetlink::new(0, 0)).and(DONE)
            }
            Address::Unspecified if !self.is_confined => {
                rustix::net::connect_unspec(&socket.fd).and(DONE)
            }
            address => {
                let target = self.unix_target(call, files, &socket, &address)?;
                if matches!(address, Address::Path(_)) {
                    self.alias(libc::SYS_getpeername, &socket, address);
                }
                self.dial(call, socket, move |call, it| {
                    connect::heeding_signals(call, it, &target.address()?)
                })
            }
        }
    }

    fn tell_name(&self, call: &Call) -> Outcome {
        let inode = (!self.aliases.is_empty()).then(|| table::inode_of(call, call.args[0]));
        match inode.and_then(|inode| self.alias_of(call.number, inode.ok()?)) {
            Some(address) => call.write_address(address, call.args[1], call.args[2]).and(DONE),
            None => Ok(Reply::Continue),
        }
    }

    fn alias(&mut self, question: libc::c_long, socket: &Socket, address: Address) {
        if self.aliases.len() == MAX_ALIASES {
            // A server outlives its clients.
            let oldest = self.aliases.iter().position(|it| it.0 == libc::SYS_getpeername);
            self.aliases.remove(oldest.unwrap_or(0));
        }
        self.aliases.push_back((question, socket.inode, address));
    }

    fn alias_of(&self, question: libc::c_long, inode: u64) -> Option<&Address> {
        self.aliases.iter().rfind(|it| (it.0, it.1) == (question, inode)).map(|it| &it.2)
    }
}

/// A pair of datagram sockets could send to any other. This type keeps messages apart too, and cannot.
fn create_pair(call: &Call) -> Outcome {
    let flags = SocketFlags::from_bits_retain(call.args[1] as u32 & !TYPE_MASK as u32);
    let family = AddressFamily::from_raw(call.args[0] as _);
    if family != AddressFamily::UNIX {
        return Err(Errno::AFNOSUPPORT);
    }
    let pair = socketpair(family, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None)?;
    let add = |end: OwnedFd| {
        call.add_fd(end.as_fd(), flags.contains(SocketFlags::CLOEXEC)).map_err(errno)
    };
    let numbers = [add(pair.0)?, add(pair.1)?].map(i32::to_ne_bytes);
    call.write(call.args[3], numbers.as_flattened()).map_err(errno).and(DONE)
}

impl Drop for Sockets {
    /// Ends the connections that are still being made.
    fn drop(&mut self) {
        for socket in self.connecting.iter().filter_map(Weak::upgrade) {
            let _ = rustix::net::shutdown(Arc::as_ref(&socket), Shutdown::Both);
        }
    }
}
