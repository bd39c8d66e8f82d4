//! The supervisor's copies of the command's sockets.
//!
//! Containers forbid taking a descriptor from another process, so the supervisor makes each socket
//! and keeps a copy until it is connected or listens. After that a copy would only keep it open.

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
    /// It only receives, and the supervisor sends for it.
    pub is_muted: bool,
    /// Where a muted socket sends by default.
    pub peer: Option<Address>,
    /// The name server that a muted socket has asked, and expects the answer from.
    pub asked: Option<Address>,
}

/// Shared with the threads that connect.
#[derive(Clone, Default)]
pub(super) struct SocketTable(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    sockets: HashMap<u64, Socket>,
    left_by_sweep: usize,
}

impl SocketTable {
    /// The socket behind a descriptor of the calling thread, if there is a copy of it.
    pub fn get(&self, call: &Call, fd: u64) -> Result<Option<Socket>, Errno> {
        let inode = inode_of(call, fd)?;
        Ok(lock(&self.0).sockets.get(&inode).cloned())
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

    /// The command must not use up the descriptors of the program that runs it.
    pub fn make_room(&self, tree: ProcessTree) -> Result<(), Errno> {
        let count = || lock(&self.0).sockets.len();
        let most =
            getrlimit(Resource::Nofile).current.map_or(4096, |it| (it / 2).min(4096)) as usize;
        let due = (lock(&self.0).left_by_sweep * 2).max(FIRST_SWEEP).min(most);
        if count() >= due {
            self.sweep(tree);
        }
        if count() < most { Ok(()) } else { Err(Errno::NOBUFS) }
    }

    /// Closes the copies of sockets that the command has closed.
    pub fn sweep(&self, tree: ProcessTree) {
        let mut open = HashSet::new();
        // Twice, since a socket can pass to a new child during one look.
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
        is_muted: bool,
    ) -> Result<Self, Errno> {
        let inode = fstat(&fd)?.st_ino;
        Ok(Self { fd: fd.into(), inode, family, kind, is_muted, peer: None, asked: None })
    }
}

pub(super) fn inode_of(call: &Call, fd: u64) -> Result<u64, Errno> {
    stat(descriptor_link(call.thread, fd as i32)).or(Err(Errno::BADF)).and_then(socket_inode)
}

fn socket_inode(found: Stat) -> Result<u64, Errno> {
    let is_socket = FileType::from_raw_mode(found.st_mode) == FileType::Socket;
    if is_socket { Ok(found.st_ino) } else { Err(Errno::NOTSOCK) }
}
