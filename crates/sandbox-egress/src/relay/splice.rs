//! Zero-copy relaying with splice(2), which moves pages from one socket to the other through a
//! pipe.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::error::CopyError;

const PIPE_SIZE: usize = 1 << 20;
/// A connection holds a pipe only while the pipe has data. If slow readers hold all pipes, other
/// connections copy through a buffer.
const MAX_PIPES: usize = 8;

thread_local! {
    static IDLE: RefCell<Vec<PipeFds>> = const { RefCell::new(Vec::new()) };
    static BORROWED: Cell<usize> = const { Cell::new(0) };
}

struct PipeFds {
    read: OwnedFd,
    write: OwnedFd,
}

pub(super) struct Pipe {
    ends: PipeFds,
    _guard: BorrowGuard,
}

struct BorrowGuard;

impl Drop for BorrowGuard {
    fn drop(&mut self) {
        BORROWED.set(BORROWED.get() - 1);
    }
}

impl Pipe {
    pub(super) fn borrow() -> Option<Self> {
        if BORROWED.get() == MAX_PIPES {
            return None;
        }
        let ends = IDLE.with_borrow_mut(Vec::pop).or_else(|| {
            let (read, write) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // This fails for a user who is over the pipe quota. The default size is only slower.
            let _ = fcntl_setpipe_size(&write, PIPE_SIZE);
            Some(PipeFds { read, write })
        })?;
        BORROWED.set(BORROWED.get() + 1);
        Some(Self { ends, _guard: BorrowGuard })
    }

    /// The pipe returns to the pool only when it is empty, so one connection's bytes never reach
    /// another.
    pub(super) async fn copy_once(
        self,
        from: &TcpStream,
        to: &TcpStream,
        limit: usize,
    ) -> Result<usize, CopyError> {
        let filled = from.try_io(Interest::READABLE, || {
            splice_nonblocking(from, &self.ends.write, limit.min(PIPE_SIZE))
        });
        let mut left = *filled.as_ref().unwrap_or(&0);
        while left > 0 {
            left -= to
                .async_io(Interest::WRITABLE, || splice_nonblocking(&self.ends.read, to, left))
                .await
                .map_err(CopyError::Sink)?;
        }
        IDLE.with_borrow_mut(|idle| idle.push(self.ends));
        filled.map_err(CopyError::Source)
    }
}

fn splice_nonblocking(from: impl AsFd, to: impl AsFd, count: usize) -> io::Result<usize> {
    Ok(splice(from, None, to, None, count, SpliceFlags::NONBLOCK)?)
}
