//! Measures the memory that files hold, which no process need map: the private directories,
//! memfds, and System V segments.

use super::descendants::Descendants;
use crate::file::{File, number, starts_with};
use crate::list::List;
use crate::sys::{self, address, call};
use crate::wire::INODE_BYTES;

/// Each level takes about 2.5 KiB of stack.
const MAX_DEPTH: usize = 48;
const AT_SYMLINK_NOFOLLOW: usize = 0x100;
const AT_EMPTY_PATH: usize = 0x1000;

#[derive(Clone, Copy)]
struct Place {
    fd: usize,
    device: u64,
    /// Whether the whole filesystem is the sandbox's. Otherwise only this directory is, and its
    /// contents have to be added up.
    is_whole: bool,
    /// What the filesystem held before the command started.
    initial: u64,
    /// What the filesystem and the directory held when the directory was last walked.
    walked: (u64, u64),
}

pub struct MemoryFiles {
    pub page_size: u64,
    places: List<Place>,
    /// The inodes of the memfds that the last search found.
    memfds: List<u64>,
    /// The host's shared memory, and the size of the memfds, at the last search.
    searched: Option<(u64, u64)>,
}

impl MemoryFiles {
    pub const fn new() -> Self {
        Self { page_size: 0, places: List::new(), memfds: List::new(), searched: None }
    }

    /// Counts a directory from now on, if it is in a tmpfs. Returns 0 or a negated errno.
    pub fn add(&mut self, fd: usize, is_whole: bool) -> isize {
        if let Some((initial, Status { device, .. })) = tmpfs_usage(fd).zip(stat(fd, b"\0"))
            && !self.places.iter().any(|place| place.device == device)
        {
            let place = Place { fd, device, is_whole, initial, walked: (initial, 0) };
            return self.places.push(place).map_or(sys::ENOMEM, |()| 0);
        }
        sys::close(fd);
        0
    }

    /// Returns the bytes in files, beside the `private` ones of the processes. A slow measurement
    /// is repeated only if its result could have changed by a sixteenth of the limit, or would end
    /// the run.
    pub fn measure(
        &mut self,
        descendants: &Descendants,
        host_shared: Option<u64>,
        private: u64,
        limit: u64,
    ) -> u64 {
        if limit == u64::MAX {
            return 0;
        }
        let mut total = 0;
        for tolerance in [limit / 16, 0] {
            let is_recent = |(then, _): &(u64, u64)| {
                host_shared.is_some_and(|now| now.abs_diff(*then) < tolerance)
            };
            let searched = match self.searched.filter(is_recent) {
                Some(searched) => searched,
                None => (host_shared.unwrap_or(0), self.in_memfds(descendants)),
            };
            self.searched = Some(searched);
            total =
                self.in_directories(tolerance) + searched.1 + in_system_v_segments(self.page_size);
            if private + total <= limit {
                break;
            }
        }
        total
    }

    /// Returns the bytes in the private directories. One is walked again only if its filesystem's
    /// usage has changed by `tolerance`.
    pub fn in_directories(&mut self, tolerance: u64) -> u64 {
        let mut total = 0;
        for place in &mut *self.places {
            let used = tmpfs_usage(place.fd).unwrap_or(0);
            if place.is_whole {
                place.walked = (used, used);
            } else if used.abs_diff(place.walked.0) >= tolerance {
                // A directory that cannot be walked is charged all that its filesystem has gained.
                let gained = used.saturating_sub(place.initial);
                place.walked = (used, in_tree(place.fd, b".\0", 0).unwrap_or(gained));
            }
            total += place.walked.1;
        }
        total
    }

    fn in_memfds(&mut self, descendants: &Descendants) -> u64 {
        self.memfds.clear();
        let mut total = 0;
        for table in descendants.members.iter().filter_map(|it| File::of_process(it.pid, b"fd\0")) {
            table.for_each_entry(&mut |name| {
                // A standard stream is the caller's file. The link is read first, because `stat`
                // would block on a file of a dead mount.
                if number(name) > Some(2)
                    && is_memfd(table.0, name)
                    && let Some(found) = stat_with(table.0, name, 0)
                    && !self.memfds.contains(&found.inode)
                {
                    self.memfds.push(found.inode);
                    total += found.bytes;
                }
            });
        }
        total
    }
}

/// Returns `None` if part of the tree cannot be read. No symlink is followed.
fn in_tree(parent: usize, name: &[u8], depth: usize) -> Option<u64> {
    let directory = match File::open(parent, name, sys::O_DIRECTORY | sys::O_NOFOLLOW) {
        Err(sys::ENOENT) => return Some(0),
        opened => opened.ok().filter(|_| depth < MAX_DEPTH)?,
    };
    // This fails in a directory that can be listed but not searched.
    stat(directory.0, b".\0")?;
    let mut total = Some(0);
    directory.for_each_entry(&mut |name| {
        let Some(found) = stat(directory.0, name) else { return };
        let inside = match found.is_directory {
            true => in_tree(directory.0, name, depth + 1),
            false => Some(found.bytes / found.links.max(1)),
        };
        total = total.zip(inside).map(|(total, inside)| total + inside + INODE_BYTES);
    });
    total
}

/// Returns the bytes that a tmpfs uses for data and inodes, or `None` for another filesystem.
fn tmpfs_usage(fd: usize) -> Option<u64> {
    const TMPFS_MAGIC: u64 = 0x0102_1994;
    let mut found = [0_u64; 15];
    // SAFETY: `found` has the size of a `statfs`.
    unsafe { call(sys::FSTATFS, [fd, address(&mut found)]) };
    let [kind, block_size, blocks, free_blocks, _, inodes, free_inodes, ..] = found;
    let data = blocks.saturating_sub(free_blocks) * block_size;
    (kind == TMPFS_MAGIC).then_some(data + inodes.saturating_sub(free_inodes) * INODE_BYTES)
}

/// Only the init of a PID namespace has an IPC namespace that is the sandbox's alone.
fn in_system_v_segments(page_size: u64) -> u64 {
    const SHM_INFO: usize = 14;
    let mut found = [0_u64; 6];
    if sys::is_pid_one() {
        // SAFETY: `found` has the size of a `shm_info`.
        unsafe { call(sys::SHMCTL, [0, SHM_INFO, address(&mut found)]) };
    }
    let [_, _, resident, swapped, ..] = found;
    (resident + swapped) * page_size
}

fn is_memfd(table: usize, name: &[u8]) -> bool {
    let mut target = [0_u8; 7];
    let args = [table, name.as_ptr() as usize, address(&mut target), target.len()];
    // SAFETY: `name` ends with a NUL, and `target` is writable for its length.
    unsafe { call(sys::READLINKAT, args) };
    starts_with(&target, b"/memfd:")
}

struct Status {
    device: u64,
    inode: u64,
    links: u64,
    bytes: u64,
    is_directory: bool,
}

fn stat(directory: usize, name: &[u8]) -> Option<Status> {
    stat_with(directory, name, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)
}

fn stat_with(directory: usize, name: &[u8], flags: usize) -> Option<Status> {
    const STATX_BASIC_STATS: usize = 0x7ff;
    let mut found = [0_u64; 32];
    let args = [directory, name.as_ptr() as usize, flags, STATX_BASIC_STATS, address(&mut found)];
    // SAFETY: `name` ends with a NUL, and `found` has the size of a `statx`.
    (unsafe { call(sys::STATX, args) } == 0).then(|| Status {
        device: found[17],
        inode: found[4],
        links: found[2] & 0xffff_ffff,
        bytes: found[6] * 512,
        is_directory: found[3] >> 32 & 0o170_000 == 0o040_000,
    })
}
