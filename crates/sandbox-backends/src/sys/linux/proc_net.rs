//! The parser of `/proc/PID/net/{tcp,udp}`, the kernel's tables of IP sockets.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader};

pub(crate) const SYN_SENT: u8 = 0x02;
pub(crate) const LISTEN: u8 = 0x0a;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SocketRow {
    pub local_port: u16,
    /// One of the kernel's `TCP_*` states.
    pub state: u8,
    pub inode: u64,
}

/// Returns the IPv4 table and, if the kernel has one, the IPv6 table of `protocol` (`tcp` or `udp`)
/// in the network namespace of `/proc/{process}`. Each is read only as far as it is iterated.
pub(crate) fn tables(
    process: impl Display,
    protocol: &str,
) -> io::Result<impl Iterator<Item = impl Iterator<Item = io::Result<SocketRow>>>> {
    let open = |suffix| File::open(format!("/proc/{process}/net/{protocol}{suffix}"));
    let ipv6 = match open("6") {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        opened => Some(opened?),
    };
    let rows = |file| {
        BufReader::new(file).lines().filter_map(|line| line.map(|it| parse(&it)).transpose())
    };
    Ok([open("")?].into_iter().chain(ipv6).map(rows))
}

/// Returns every socket of `protocol` in the calling thread's network namespace.
pub(crate) fn own_sockets(protocol: &str) -> io::Result<Vec<SocketRow>> {
    tables("thread-self", protocol)?.flatten().collect()
}

/// Returns `None` for the heading.
fn parse(line: &str) -> Option<SocketRow> {
    let mut fields = line.split_whitespace();
    Some(SocketRow {
        local_port: u16::from_str_radix(fields.nth(1)?.rsplit_once(':')?.1, 16).ok()?,
        state: u8::from_str_radix(fields.nth(1)?, 16).ok()?,
        inode: fields.nth(5)?.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_listener_by_its_port_and_inode() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let local_port = listener.local_addr().unwrap().port();
        let inode = rustix::fs::fstat(&listener).unwrap().st_ino;
        let expected = SocketRow { local_port, state: LISTEN, inode };
        assert!(own_sockets("tcp").unwrap().contains(&expected));
    }
}
