//! Supervises datagram sockets, which can name a new destination in every message.
//!
//! The destination is behind a pointer, and another thread can replace the file descriptor, so any
//! check before a send would race. Each such socket is therefore made receive-only: it is shut down
//! for writing before the command gets it, and the supervisor sends for it. Its file descriptor has
//! a reserved number, so that the filter need not report other sends.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use libc::c_long;
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, getsockname, sendto,
    socket_with, sockopt,
};

use super::table::Socket;
use super::{Sockets, reserved_fds};
use crate::backends::landlock::files::Files;
use crate::backends::landlock::{Outcome, SUCCESS};
use crate::linux::seccomp::{Action, Call, Filter, Reply, Test};
use crate::sys::errno;
use crate::sys::sockaddr::{Address, is_local, loopback_like};

const MAX_BYTES: usize = 1 << 18;
const MAX_IOVECS: u64 = 1024;
const MMSGHDR_SIZE: u64 = size_of::<libc::mmsghdr>() as u64;

const TRANSFERS: [c_long; 7] = [
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
];

pub(super) fn add_filter_rules(filter: &mut Filter, is_confined: bool) {
    for number in TRANSFERS {
        reserved_fds::report(filter, number, &[]);
    }
    reserved_fds::report_duplication(filter);
    if is_confined {
        // `dup2` can give a socket any number, but `sendto` with an address is rare on other sockets.
        filter.when(libc::SYS_sendto, [Test::equals(5, 0)], Action::Allow).otherwise =
            Action::Notify;
    }
}

pub(super) fn install_receive_only(call: &Call, socket: &Socket, close_on_exec: bool) -> Outcome {
    // An unconnected UDP socket returns `ENOTCONN`, but is shut down anyway.
    match rustix::net::shutdown(&socket.fd, Shutdown::Write) {
        Ok(()) | Err(Errno::NOTCONN) => {}
        Err(other) => return Err(other),
    }
    reserved_fds::install_anywhere(call, socket, close_on_exec)
}

/// Binds after testing that the port is free. With `SO_REUSEADDR`, the socket could otherwise share
/// a host server's port and receive its datagrams.
pub(super) fn bind(socket: &Socket, wanted: SocketAddr) -> Result<(), Errno> {
    if wanted.port() != 0 {
        let probe = sending_socket(socket.family)?;
        if wanted.is_ipv6() {
            sockopt::set_ipv6_v6only(&probe, sockopt::ipv6_v6only(&socket.fd)?)?;
        }
        rustix::net::bind(probe, &wanted)?;
    }
    rustix::net::bind(&socket.fd, &wanted)
}

/// The addresses of a message's buffers in the command's memory, as in a `msghdr`.
struct Message {
    name: u64,
    /// The length of `name` when sending, and the address of that length when receiving.
    name_length: u64,
    iovecs: Vec<(u64, usize)>,
}

impl Message {
    fn from_buffer(call: &Call, name: u64, name_length: u64) -> Self {
        Self { name, name_length, iovecs: vec![(call.args[1], call.args[2] as usize)] }
    }

    fn from_iovecs(
        call: &Call,
        name: u64,
        name_length: u64,
        vector: u64,
        count: u64,
    ) -> Result<Self, Errno> {
        let words = read_words(
            call,
            vector,
            Some(count).filter(|it| *it <= MAX_IOVECS).ok_or(Errno::INVAL)? * 2,
        )?;
        let iovecs =
            words.as_chunks().0.iter().map(|[at, length]| (*at, *length as usize)).collect();
        Ok(Self { name, name_length, iovecs })
    }

    fn from_msghdr(call: &Call, header: u64) -> Result<Self, Errno> {
        let fields = read_words(call, header, 4)?;
        Self::from_iovecs(call, fields[0], fields[1], fields[2], fields[3])
    }

    fn bytes(&self, call: &Call) -> Result<Vec<u8>, Errno> {
        let mut bytes = Vec::new();
        for (address, length) in &self.iovecs {
            if *length > MAX_BYTES - bytes.len() {
                return Err(Errno::MSGSIZE);
            }
            bytes.extend(call.read_exactly(*address, *length).map_err(errno)?);
        }
        Ok(bytes)
    }
}

fn read_words(call: &Call, address: u64, count: u64) -> Result<Vec<u64>, Errno> {
    let bytes = call.read_exactly(address, count as usize * 8).map_err(errno)?;
    Ok(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect())
}

impl Sockets {
    /// Only records the peer, because the supervisor does all the sending.
    pub(super) fn connect_receive_only(
        &mut self,
        call: &Call,
        files: &Files,
        mut socket: Socket,
        peer: Address,
    ) -> Outcome {
        socket.peer = match peer {
            Address::Unspecified => None,
            Address::Inet(peer) => {
                let peer = destination(&socket, peer)?;
                own_address(&socket)?;
                Some(Address::Inet(peer))
            }
            unix => self.unix_target(call, files, &socket, &unix).and(Ok(Some(unix)))?,
        };
        self.table.put(socket);
        SUCCESS
    }

    pub(super) fn transfer(&mut self, call: &Call, files: &Files) -> Option<Outcome> {
        TRANSFERS.contains(&call.number).then(|| match self.table.get(call, call.args[0]) {
            Ok(Some(socket)) if socket.is_receive_only => {
                self.transfer_receive_only(call, files, &socket)
            }
            _ => Ok(Reply::Continue),
        })
    }

    fn transfer_receive_only(&mut self, call: &Call, files: &Files, socket: &Socket) -> Outcome {
        let [_, first, second, _, name, name_length] = call.args;
        let mut send = |message: Message| self.send(call, files, socket, &message);
        let length = match call.number {
            libc::SYS_write => send(Message::from_buffer(call, 0, 0))?,
            libc::SYS_writev => send(Message::from_iovecs(call, 0, 0, first, second)?)?,
            libc::SYS_sendto => send(Message::from_buffer(call, name, name_length))?,
            libc::SYS_sendmsg => send(Message::from_msghdr(call, first)?)?,
            libc::SYS_sendmmsg => {
                let headers = (0..(second as u32).min(64))
                    .map(|at| first.wrapping_add(u64::from(at) * MMSGHDR_SIZE));
                let mut count = 0;
                for header in headers {
                    let length = match Message::from_msghdr(call, header).and_then(&mut send) {
                        Err(_) if count > 0 => break,
                        sent => sent? as u32,
                    };
                    call.write(header.wrapping_add(MMSGHDR_SIZE - 8), &length.to_ne_bytes())
                        .map_err(errno)?;
                    count += 1;
                }
                count
            }
            _ => return receive_dns_response(call, socket),
        };
        Ok(Reply::Value(length as i64))
    }

    fn send(
        &mut self,
        call: &Call,
        files: &Files,
        socket: &Socket,
        message: &Message,
    ) -> Result<usize, Errno> {
        let bytes = message.bytes(call)?;
        let is_named = message.name != 0 && message.name_length as u32 != 0;
        let named =
            is_named.then(|| call.read_address(message.name, message.name_length)).transpose()?;
        let address = named.or_else(|| socket.peer.clone()).ok_or(Errno::DESTADDRREQ)?;
        let Address::Inet(wanted) = address else {
            let target = self.unix_target(call, files, socket, &address)?;
            return sendto(
                sending_socket(socket.family)?,
                &bytes,
                SendFlags::NOSIGNAL,
                &target.address()?,
            );
        };
        let (to, own) = (destination(socket, wanted)?, own_address(socket)?);
        let delivered = match self.egress_router.as_ref().and_then(|it| it.answer_dns(to, &bytes)) {
            Some(answer) => {
                self.table.put(Socket { queried_dns_server: Some(address), ..socket.clone() });
                let ip = if own.ip().is_unspecified() { to.ip() } else { own.ip() };
                self.deliver(socket, own, (ip, own.port()).into(), &answer)
            }
            None => self.deliver(socket, own, to, &bytes),
        };
        match delivered {
            Err(Errno::CONNREFUSED) if is_named => Ok(bytes.len()),
            other => other.and(Ok(bytes.len())),
        }
    }

    /// Sends from a temporary socket that is bound to the same address as `socket`.
    fn deliver(
        &self,
        socket: &Socket,
        own: SocketAddr,
        to: SocketAddr,
        bytes: &[u8],
    ) -> Result<(), Errno> {
        if !self.owns_port(to.port())? {
            return Err(Errno::CONNREFUSED);
        }
        let (sender, reused) =
            (sending_socket(socket.family)?, sockopt::socket_reuseaddr(&socket.fd)?);
        sockopt::set_socket_reuseaddr(&sender, true)?;
        sockopt::set_socket_reuseaddr(&socket.fd, true)?;
        // If this bind fails, the datagram is sent from another port.
        let _ = rustix::net::bind(&sender, &own);
        sockopt::set_socket_reuseaddr(&socket.fd, reused)?;
        // Connecting to a peer that never writes stops the temporary socket from receiving the real
        // socket's datagrams. It sends no packet.
        rustix::net::connect(&sender, &SocketAddr::new(to.ip(), 1))?;
        sendto(&sender, bytes, SendFlags::NOSIGNAL, &to).map(drop)
    }

    /// Returns whether this UDP port is bound by the command's sockets and by no others.
    fn owns_port(&self, port: u16) -> Result<bool, Errno> {
        let sockets = crate::sys::proc_net::own_sockets("udp").map_err(errno)?;
        let mut bound = sockets.iter().filter(|row| row.local_port == port).peekable();
        Ok(bound.peek().is_some() && bound.all(|row| self.table.has(row.inode)))
    }
}

/// Receives a DNS response, and reports the queried server as its source. Resolvers ignore a
/// response from any other address.
fn receive_dns_response(call: &Call, socket: &Socket) -> Outcome {
    let Some(server) = &socket.queried_dns_server else { return Ok(Reply::Continue) };
    let [_, header, _, _, name, name_length] = call.args;
    let is_recvfrom = call.number == libc::SYS_recvfrom;
    let (message, flags) = if is_recvfrom {
        (Message::from_buffer(call, name, name_length), call.args[3])
    } else {
        (
            Message { name_length: header.wrapping_add(8), ..Message::from_msghdr(call, header)? },
            call.args[2],
        )
    };
    let flags = RecvFlags::from_bits_truncate(flags as u32) & RecvFlags::PEEK | RecvFlags::DONTWAIT;
    let mut buffer = [0; 4096];
    let Ok((length, _)) = rustix::net::recv(&socket.fd, &mut buffer, flags) else {
        return Ok(Reply::Continue);
    };
    let mut rest = &buffer[..length];
    for (address, capacity) in &message.iovecs {
        let (part, later) = rest.split_at(rest.len().min(*capacity));
        call.write(*address, part).map_err(errno)?;
        rest = later;
    }
    if message.name != 0 {
        call.write_address(server, message.name, message.name_length)?;
    }
    if !is_recvfrom {
        // This clears `msg_controllen` and `msg_flags`.
        call.write(header.wrapping_add(40), &[0; 12]).map_err(errno)?;
    }
    Ok(Reply::Value((length - rest.len()) as i64))
}

/// Returns what `getsockname` or `getpeername` would say if the socket were really connected.
/// `getaddrinfo` connects one socket to each of its results, and sorts them by the former.
pub(super) fn connected_address(socket: &Socket, syscall: c_long) -> Option<Address> {
    match socket.peer.as_ref()? {
        peer if syscall == libc::SYS_getpeername => Some(peer.clone()),
        Address::Inet(peer) => {
            let own = own_address(socket).ok().filter(|it| it.ip().is_unspecified())?;
            // The source of a packet on the loopback interface is its standard address.
            let any = match peer.ip() {
                IpAddr::V4(_) => IpAddr::V4(Ipv4Addr::UNSPECIFIED),
                ip if ip.to_canonical().is_ipv4() => Ipv4Addr::UNSPECIFIED.to_ipv6_mapped().into(),
                _ => Ipv6Addr::UNSPECIFIED.into(),
            };
            Some(Address::Inet((loopback_like(any), own.port()).into()))
        }
        _ => None,
    }
}

/// Returns the loopback address that `wanted` means, in the form of the socket's own family.
fn destination(socket: &Socket, wanted: SocketAddr) -> Result<SocketAddr, Errno> {
    let ip = match (socket.family, wanted.ip()) {
        (AddressFamily::INET, ip @ IpAddr::V4(_)) | (AddressFamily::INET6, ip @ IpAddr::V6(_)) => {
            ip
        }
        (AddressFamily::INET6, IpAddr::V4(ip)) => ip.to_ipv6_mapped().into(),
        _ => return Err(Errno::AFNOSUPPORT),
    };
    is_local(ip).then(|| (loopback_like(ip), wanted.port()).into()).ok_or(Errno::NETUNREACH)
}

/// Returns the socket's local address, after binding it if it has no port yet. It is bound to the
/// wildcard address, because it may go on to use another peer.
fn own_address(socket: &Socket) -> Result<SocketAddr, Errno> {
    let address = || getsockname(&socket.fd).and_then(SocketAddr::try_from);
    match address()? {
        unbound if unbound.port() == 0 => rustix::net::bind(&socket.fd, &unbound).and(address()),
        bound => Ok(bound),
    }
}

fn sending_socket(family: AddressFamily) -> Result<OwnedFd, Errno> {
    socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}
