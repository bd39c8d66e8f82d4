//! Datagram sockets, which can name a new peer in every message.
//!
//! That name is behind a pointer, and another thread can swap the descriptor, so no check before a
//! send could hold. Each such socket is muted instead: shut for writing before the command gets it.
//! It is given a number in a range of its own, so that only sends on those numbers are reported.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};

use libc::c_long;
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, Shutdown, SocketFlags, SocketType, getsockname, sendto,
    socket_with, sockopt,
};
use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::Sockets;
use super::table::Socket;
use crate::backends::landlock::files::Files;
use crate::backends::landlock::{DONE, Outcome};
use crate::linux::seccomp::{Action, Call, Filter, Reply, Test};
use crate::sys::errno;
use crate::sys::proc_status::descriptor_link;
use crate::sys::sockaddr::{Address, is_local, loopback_like};

/// The last numbers that `select` and the usual limit allow.
const FIRST_NUMBER: u32 = 896;
const NUMBERS: u32 = 128;
const MAX_BYTES: usize = 1 << 18;
const MAX_PARTS: u64 = 1024;
const MMSGHDR: u64 = size_of::<libc::mmsghdr>() as u64;

const TRANSFERS: [c_long; 7] = [
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
];

pub(super) fn watch(filter: &mut Filter, is_confined: bool) {
    for number in TRANSFERS {
        filter.when(number, [Test::masked(0, !(NUMBERS - 1), FIRST_NUMBER)], Action::Notify);
    }
    if is_confined {
        // A duplicate has another number, but a send with an address is rarely on anything else.
        filter.when(libc::SYS_sendto, [Test::equals(5, 0)], Action::Allow).otherwise =
            Action::Notify;
    }
}

pub(super) fn give_muted(call: &Call, socket: &Socket, close_on_exec: bool) -> Outcome {
    // UDP complains that it has no peer, and does it all the same.
    match rustix::net::shutdown(&socket.fd, Shutdown::Write) {
        Ok(()) | Err(Errno::NOTCONN) => {}
        Err(other) => return Err(other),
    }
    let is_free = |number: &i32| rustix::fs::lstat(descriptor_link(call.thread, *number)).is_err();
    let number = (FIRST_NUMBER..FIRST_NUMBER + NUMBERS).rev().map(|it| it as i32).find(is_free);
    let give = |number| call.reply_with_fd(socket.fd.as_fd(), number, close_on_exec);
    let beyond_limit = || with_all_numbers(call, || give(number).ok());
    give(number).or_else(|_| beyond_limit().map_or_else(|| give(None), Ok)).map_err(errno)
}

/// Raises the process's soft limit on descriptors for a moment, where its hard limit allows that.
fn with_all_numbers<T>(call: &Call, work: impl FnOnce() -> Option<T>) -> Option<T> {
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", call.thread)).ok()?;
    let row = limits.lines().find_map(|line| line.strip_prefix("Max open files"))?;
    let maximum = Some(row.split_whitespace().nth(1)?.parse().ok()?);
    let raised = Rlimit { current: Some((FIRST_NUMBER + NUMBERS).into()), maximum };
    let thread = Pid::from_raw(call.thread).filter(|_| call.is_pending())?;
    let set = |limit| prlimit(Some(thread), Resource::Nofile, limit).ok();
    let before = set(raised)?;
    let result = work();
    // The command has gone on, and may have set a limit of its own.
    set(before).filter(|meanwhile| *meanwhile != raised).and_then(set);
    result
}

/// With `SO_REUSEADDR` it could share the port of a server of the host's, and take its messages.
pub(super) fn bind(socket: &Socket, wanted: SocketAddr) -> Result<(), Errno> {
    if wanted.port() != 0 {
        let probe = unmuted(socket.family)?;
        if wanted.is_ipv6() {
            sockopt::set_ipv6_v6only(&probe, sockopt::ipv6_v6only(&socket.fd)?)?;
        }
        rustix::net::bind(probe, &wanted)?;
    }
    rustix::net::bind(&socket.fd, &wanted)
}

/// The places of a message's parts, as in a `msghdr`.
struct Message {
    name: u64,
    /// Its length when sending, and the address of its length when receiving.
    name_length: u64,
    parts: Vec<(u64, usize)>,
}

impl Message {
    fn plain(call: &Call, name: u64, name_length: u64) -> Self {
        Self { name, name_length, parts: vec![(call.args[1], call.args[2] as usize)] }
    }

    fn gathered(
        call: &Call,
        name: u64,
        name_length: u64,
        vector: u64,
        count: u64,
    ) -> Result<Self, Errno> {
        let words = words(
            call,
            vector,
            Some(count).filter(|it| *it <= MAX_PARTS).ok_or(Errno::INVAL)? * 2,
        )?;
        let parts =
            words.as_chunks().0.iter().map(|[at, length]| (*at, *length as usize)).collect();
        Ok(Self { name, name_length, parts })
    }

    fn at(call: &Call, header: u64) -> Result<Self, Errno> {
        let fields = words(call, header, 4)?;
        Self::gathered(call, fields[0], fields[1], fields[2], fields[3])
    }

    fn bytes(&self, call: &Call) -> Result<Vec<u8>, Errno> {
        let mut bytes = Vec::new();
        for (address, length) in &self.parts {
            if *length > MAX_BYTES - bytes.len() {
                return Err(Errno::MSGSIZE);
            }
            bytes.extend(call.read_exactly(*address, *length).map_err(errno)?);
        }
        Ok(bytes)
    }
}

fn words(call: &Call, address: u64, count: u64) -> Result<Vec<u64>, Errno> {
    let bytes = call.read_exactly(address, count as usize * 8).map_err(errno)?;
    Ok(bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect())
}

impl Sockets {
    /// Only the supervisor knows the peer, since only it sends.
    pub(super) fn connect_muted(
        &mut self,
        call: &Call,
        files: &Files,
        mut socket: Socket,
        peer: Address,
    ) -> Outcome {
        match &peer {
            Address::Unspecified => {}
            Address::Inet(peer) if is_local(peer.ip()) => {
                own_address(&socket, loopback_like(peer.ip()))?;
            }
            Address::Inet(_) => return Err(Errno::NETUNREACH),
            unix => drop(self.unix_target(call, files, &socket, unix)?),
        }
        socket.peer = Some(peer.clone()).filter(|it| *it != Address::Unspecified);
        self.alias(libc::SYS_getpeername, &socket, peer);
        self.table.put(socket);
        DONE
    }

    pub(super) fn transfer(&mut self, call: &Call, files: &Files) -> Option<Outcome> {
        TRANSFERS.contains(&call.number).then(|| match self.table.get(call, call.args[0]) {
            Ok(Some(socket)) if socket.is_muted => self.transfer_muted(call, files, &socket),
            _ => Ok(Reply::Continue),
        })
    }

    fn transfer_muted(&mut self, call: &Call, files: &Files, socket: &Socket) -> Outcome {
        let [_, first, second, _, name, name_length] = call.args;
        let mut send = |message: Message| self.send(call, files, socket, &message);
        let length = match call.number {
            libc::SYS_write => send(Message::plain(call, 0, 0))?,
            libc::SYS_writev => send(Message::gathered(call, 0, 0, first, second)?)?,
            libc::SYS_sendto => send(Message::plain(call, name, name_length))?,
            libc::SYS_sendmsg => send(Message::at(call, first)?)?,
            libc::SYS_sendmmsg => {
                let headers = (0..(second as u32).min(64))
                    .map(|at| first.wrapping_add(u64::from(at) * MMSGHDR));
                let mut count = 0;
                for header in headers {
                    let length = match Message::at(call, header).and_then(&mut send) {
                        Err(_) if count > 0 => break,
                        sent => sent? as u32,
                    };
                    call.write(header.wrapping_add(MMSGHDR - 8), &length.to_ne_bytes())
                        .map_err(errno)?;
                    count += 1;
                }
                count
            }
            _ => return receive_answer(call, socket),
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
                unmuted(socket.family)?,
                &bytes,
                SendFlags::NOSIGNAL,
                &target.address()?,
            );
        };
        if !is_local(wanted.ip()) {
            return Err(Errno::NETUNREACH);
        }
        let to = SocketAddr::new(loopback_like(wanted.ip()), wanted.port());
        let unspecified = if to.is_ipv4() { IpAddr::from([0; 4]) } else { IpAddr::from([0; 16]) };
        let own = own_address(socket, unspecified)?;
        let delivered = match self.outside.as_ref().and_then(|it| it.answer(to, &bytes)) {
            Some(answer) => {
                self.table.put(Socket { asked: Some(address), ..socket.clone() });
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

    /// Sends from a twin of the socket, which has its address for a moment.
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
        let (twin, reused) = (unmuted(socket.family)?, sockopt::socket_reuseaddr(&socket.fd)?);
        sockopt::set_socket_reuseaddr(&twin, true)?;
        sockopt::set_socket_reuseaddr(&socket.fd, true)?;
        // Where the address is not free for it, the message comes from another port.
        let _ = rustix::net::bind(&twin, &own);
        sockopt::set_socket_reuseaddr(&socket.fd, reused)?;
        // With a peer that never writes, it takes nothing that is meant for the socket. No packet is sent.
        rustix::net::connect(&twin, &SocketAddr::new(to.ip(), 1))?;
        sendto(&twin, bytes, SendFlags::NOSIGNAL, &to).map(drop)
    }

    /// Whether sockets of the command's, and no others, have this UDP port.
    fn owns_port(&self, port: u16) -> Result<bool, Errno> {
        let sockets = crate::sys::proc_net::own_sockets("udp").map_err(errno)?;
        let mut bound = sockets.iter().filter(|row| row.local_port == port).peekable();
        Ok(bound.peek().is_some() && bound.all(|row| self.table.has(row.inode)))
    }
}

/// Resolvers ignore an answer that does not come from the server which they asked.
fn receive_answer(call: &Call, socket: &Socket) -> Outcome {
    let Some(server) = &socket.asked else { return Ok(Reply::Continue) };
    let [_, header, _, _, name, name_length] = call.args;
    let is_plain = call.number == libc::SYS_recvfrom;
    let (message, flags) = if is_plain {
        (Message::plain(call, name, name_length), call.args[3])
    } else {
        (
            Message { name_length: header.wrapping_add(8), ..Message::at(call, header)? },
            call.args[2],
        )
    };
    let flags = RecvFlags::from_bits_truncate(flags as u32) & RecvFlags::PEEK | RecvFlags::DONTWAIT;
    let mut buffer = [0; 4096];
    let Ok((length, _)) = rustix::net::recv(&socket.fd, &mut buffer, flags) else {
        return Ok(Reply::Continue);
    };
    let mut rest = &buffer[..length];
    for (address, room) in &message.parts {
        let (part, later) = rest.split_at(rest.len().min(*room));
        call.write(*address, part).map_err(errno)?;
        rest = later;
    }
    if message.name != 0 {
        call.write_address(server, message.name, message.name_length)?;
    }
    if !is_plain {
        // No control data, and no flags.
        call.write(header.wrapping_add(40), &[0; 12]).map_err(errno)?;
    }
    Ok(Reply::Value((length - rest.len()) as i64))
}

/// Binds it to `ip` first if it has no port yet.
fn own_address(socket: &Socket, ip: IpAddr) -> Result<SocketAddr, Errno> {
    let address = || getsockname(&socket.fd).and_then(SocketAddr::try_from);
    if address()?.port() == 0 {
        rustix::net::bind(&socket.fd, &SocketAddr::new(ip, 0))?;
    }
    address()
}

fn unmuted(family: AddressFamily) -> Result<OwnedFd, Errno> {
    socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}
