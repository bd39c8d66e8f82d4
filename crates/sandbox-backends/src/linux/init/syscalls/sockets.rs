//! Calls on sockets and network interfaces.

use std::net::{Ipv4Addr, SocketAddrV4};

use rustix::net::{AddressFamily, SocketType};

use super::{Arg, call, call_for_fd};
use crate::linux::init::script::{AddedOp, Fd, Script};
use crate::sys::sockaddr::Address;

impl Script {
    pub fn socket(&mut self, family: AddressFamily, kind: SocketType) -> Fd {
        let kind = kind.as_raw() | libc::SOCK_CLOEXEC as u32;
        call_for_fd!(self, SYS_socket, u32::from(family.as_raw()), kind, 0)
    }

    pub fn bind(&mut self, socket: Fd, address: &Address) {
        let address = address.to_bytes();
        call!(self, SYS_bind, socket, self.bytes(&address), address.len());
    }

    pub fn listen(&mut self, socket: Fd) {
        call!(self, SYS_listen, socket, libc::SOMAXCONN);
    }

    pub fn connect(&mut self, socket: Fd, address: &Address) -> AddedOp<'_> {
        let address = address.to_bytes();
        call!(self, SYS_connect, socket, self.bytes(&address), address.len())
    }

    pub fn set_interface_up(&mut self, socket: Fd, interface: &str) {
        let request = self.ifreq(interface, &(libc::IFF_UP as u16).to_ne_bytes());
        call!(self, SYS_ioctl, socket, libc::SIOCSIFFLAGS, request);
    }

    pub fn set_interface_address(
        &mut self,
        socket: Fd,
        interface: &str,
        ip: Ipv4Addr,
    ) -> AddedOp<'_> {
        let request = self.ifreq(interface, &Address::from(SocketAddrV4::new(ip, 0)).to_bytes());
        call!(self, SYS_ioctl, socket, libc::SIOCSIFADDR, request)
    }

    fn ifreq(&mut self, interface: &str, value: &[u8]) -> Arg {
        let mut request = interface.as_bytes().to_vec();
        request.resize(libc::IFNAMSIZ, 0);
        request.extend(value);
        request.resize(size_of::<libc::ifreq>(), 0);
        self.bytes(&request)
    }
}
