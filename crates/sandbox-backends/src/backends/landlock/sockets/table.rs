//! The supervisor's copies of the command's sockets.
//!
//! Containers forbid `pidfd_getfd`, so the supervisor creates each socket and keeps a duplicate
//! file descriptor until it is connected or listening. After that, a copy would only keep it open.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::fs::{FileType, Stat, fstat, stat};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Resource, getrlimit};

use crate::backends::landlock::process_tree::ProcessTree;
use crate::linux::seccomp::Call;
use crate::sys::proc_status::descriptor_link;
use crate::sys::sockaddr::Address;
use crate::sys::thread::lock;

const FIRST_SWEEP: usize = 64;

#[derive(Clone)]
pub(super) struct Socket {
    pub fd: Arc<OwnedFd>,
    pub inode: u64,
    pub family: AddressFamily,
    pub kind: SocketType,
    /// The socket is shut down for writing, and the supervisor sends on its behalf.
    pub is_receive_only: bool,
    /// The default destination of a receive-only socket.
    pub peer: Option<Address>,
    /// The DNS server that a receive-only socket has queried, and expects the response from.
    pub queried_dns_server: Option<Address>,
}

/// The sockets by inode number. The table is shared with the threads that run `connect`.
#[derive(Clone, Default)]
pub(super) struct SocketTable(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    sockets: HashMap<u64, Socket>,
    left_by_sweep: usize,
}

impl SocketTable {
    /// Returns the supervisor's copy of the socket behind the calling thread's `fd`, if it has one.
    pub fn get(&self, call: &Call, fd: u64) -> Result<Option<Socket>, Errno> {
        inode_of(call, fd).map(|inode| self.by_inode(inode))
    }

    pub fn by_inode(&self, inode: u64) -> Option<Socket> {
        lock(&self.0).sockets.get(&inode).cloned()
    }

    pub fn put(&self, socket: Socket) {
        lock(&self.0).sockets.insert(socket.inode, socket);
    }

    pub fn release(&self, socket: &Socket) {
        lock(&self.0).sockets.remove(&socket.inode);
    }

    pub fn has(&self, inode: u64) -> bool {
        lock(&self.0).sockets.contains_key(&inode)
    }

    /// Ensures that one more socket fits. The command must not be able to exhaust the calling
    /// program's file descriptors.
    pub fn reserve(&self, tree: ProcessTree) -> Result<(), Errno> {
        let count = || lock(&self.0).sockets.len();
        let limit =
            getrlimit(Resource::Nofile).current.map_or(4096, |it| (it / 2).min(4096)) as usize;
        let sweep_threshold = (lock(&self.0).left_by_sweep * 2).max(FIRST_SWEEP).min(limit);
        if count() >= sweep_threshold {
            self.sweep(tree);
        }
        if count() < limit { Ok(()) } else { Err(Errno::NOBUFS) }
    }

    /// Closes the copies of sockets that the command has closed.
    pub fn sweep(&self, tree: ProcessTree) {
        let mut open = HashSet::new();
        // The tree is scanned twice, because a socket can pass to a new child during one scan.
        for process in (0..2).flat_map(|_| tree.members()) {
            let links = std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten();
            open.extend(links.flatten().flat_map(|link| stat(link.path()).and_then(socket_inode)));
        }
        let state = &mut *lock(&self.0);
        state.sockets.retain(|inode, _| open.contains(inode));
        state.left_by_sweep = state.sockets.len();
    }
}

impl Socket {
    pub fn new(
        fd: OwnedFd,
        family: AddressFamily,
        kind: SocketType,
        is_receive_only: bool,
    ) -> Result<Self, Errno> {
        let inode = fstat(&fd)?.st_ino;
        Ok(Self {
            fd: fd.into(),
            inode,
            family,
            kind,
            is_receive_only,
            peer: None,
            queried_dns_server: None,
        })
    }
}

pub(super) fn inode_of(call: &Call, fd: u64) -> Result<u64, Errno> {
    stat(descriptor_link(call.thread, fd as i32)).or(Err(Errno::BADF)).and_then(socket_inode)
}

fn socket_inode(found: Stat) -> Result<u64, Errno> {
    let is_socket = FileType::from_raw_mode(found.st_mode) == FileType::Socket;
    if is_socket { Ok(found.st_ino) } else { Err(Errno::NOTSOCK) }
}
