//! The interpreter of the scripts that the library sends. The init makes no decision about
//! confinement itself.

use core::sync::atomic::Ordering;

use crate::limits::Limits;
use crate::sys::{self, address, call};
use crate::tracees::Tracees;
use crate::wire::{self, Op, SLOTS, arg, event, op};
use crate::{channel, fork_server, process_tree};

pub struct Interpreter {
    slots: [usize; SLOTS],
    /// This process's end of the socket pair between the init and the command. It is set from the
    /// fork until the exec.
    handshake: Option<usize>,
    cloned_into_cgroup: bool,
    /// Whether a failure of the current script makes the init exit.
    exit_on_failure: bool,
    is_reaper: bool,
    /// Whether this is a command that has started without an exec.
    is_detached: bool,
    pub limits: Limits,
    tracees: Tracees,
}

impl Interpreter {
    pub fn new() -> Self {
        Self {
            slots: [0; SLOTS],
            handshake: None,
            cloned_into_cgroup: false,
            exit_on_failure: false,
            is_reaper: false,
            is_detached: false,
            limits: Limits::new(),
            tracees: Tracees::new(),
        }
    }

    pub fn for_reaper() -> Self {
        Self { is_reaper: true, ..Self::new() }
    }

    /// Returns the command's process id, or 0 before it is forked.
    pub fn command(&self) -> isize {
        self.slots[usize::from(wire::SLOT_COMMAND)] as isize
    }

    /// Reaps the children that `signal_fd` has announced, and returns the command's wait status if it
    /// is one of them.
    pub fn reap(&mut self, signal_fd: usize) -> Option<u32> {
        sys::read(signal_fd, &mut [0; 128]);
        let status = process_tree::reap(self.command(), &mut self.tracees)?;
        // An unrelated process may now reuse the command's id, and no process has this one.
        for slot in [wire::SLOT_COMMAND, wire::SLOT_GROUP] {
            self.slots[usize::from(slot)] = i32::MAX as usize;
        }
        Some(status)
    }

    /// Returns the caller's pidfd, which ends the run when it becomes readable. Without one,
    /// returns -1, which `poll` ignores.
    pub fn caller_pidfd(&self) -> usize {
        match self.slots[usize::from(wire::SLOT_CALLER_PIDFD)] {
            0 => sys::NO_FD,
            fd => fd,
        }
    }

    /// Receives and runs one script. `None` means that the run is over.
    pub fn run_next_script(&mut self) -> Option<()> {
        const MAP_POPULATE: usize = 0x8000;
        let header = channel::receive_header(&mut self.slots[wire::SLOT_RECEIVED.into()..])?;
        let ops_bytes = header.ops as usize * size_of::<Op>();
        let length = ops_bytes + header.data_bytes as usize;
        let start = usize::try_from(sys::map_anonymous(length, MAP_POPULATE)).ok()?;
        // SAFETY: the mapping is `length` bytes long and nothing else refers to it.
        channel::receive_exactly(unsafe {
            core::slice::from_raw_parts_mut(start as *mut u8, length)
        })?;
        // SAFETY: the mapping is page-aligned and starts with `header.ops` ops, and every bit
        // pattern is a valid `Op`.
        let ops = unsafe { core::slice::from_raw_parts(start as *const Op, header.ops as usize) };
        let completed = self.run(ops, start + ops_bytes);
        // SAFETY: `ops` is not used again.
        unsafe { call(sys::MUNMAP, [start, length]) };

        let children = self.slots[usize::from(wire::SLOT_CHILDREN)];
        process_tree::CHILDREN.store(children, Ordering::Relaxed);
        if core::mem::take(&mut self.exit_on_failure) {
            completed?;
        }
        if let Some(handshake) = self.handshake.take() {
            completed?;
            if !self.is_reaper {
                sys::write(handshake, 1_u8);
            }
            // The command's end closes on exec. The command reports a failure before that, so the
            // library receives the failure before `STARTED`. On a dead mount the exec never ends.
            channel::await_readable(handshake, self.caller_pidfd())?;
            let has_failed = self.is_reaper && channel::forward_failure(handshake);
            sys::close(handshake);
            self.limits.start();
            if !has_failed {
                channel::send(event::STARTED, &[]);
            }
        }
        Some(())
    }

    fn run(&mut self, ops: &[Op], data: usize) -> Option<()> {
        let (mut index, mut end) = (0, ops.len());
        let mut forked = false;
        let mut completed = Some(());
        while let Some(op) = ops.get(index).filter(|_| index < end) {
            let result = self.run_op(op, data);
            if (-4095..0).contains(&result) {
                if op.tolerated >> (-result).min(63) & 1 == 0 {
                    if self.is_detached {
                        sys::exit(-result as usize);
                    }
                    channel::send(event::FAILED, &[index as u64, -result as u64]);
                    completed = None;
                    break;
                }
                index += op.skip as usize;
            } else if op.kind == op::FORK && result == 0 {
                forked = true;
                end = index + 1 + op.skip as usize;
            } else if op.kind == op::FORK {
                self.slots[usize::from(wire::SLOT_GROUP)] = -result as usize;
                index += op.skip as usize;
            }
            self.slots[usize::from(op.result) % SLOTS] = result as usize;
            index += 1;
        }
        if forked {
            sys::exit(125);
        }
        completed
    }

    fn run_op(&mut self, op: &Op, data: usize) -> isize {
        let args: [usize; 6] = core::array::from_fn(|index| {
            let value = op.args[index] as usize;
            match op.arg_kinds[index] {
                arg::SLOT => self.slots[value % SLOTS],
                arg::DATA => data + value,
                _ => value,
            }
        });
        match op.kind {
            // SAFETY: the library builds scripts whose pointers lead only into the script's data.
            op::CALL => unsafe { call(op.syscall as usize, args) },
            op::STORE => {
                // SAFETY: the library passes the address of an aligned word in the script's data.
                unsafe { (args[0] as *mut usize).write(args[1]) };
                0
            }
            op::SEND => channel::send_descriptor(args[0], args[1]),
            op::FORK => self.fork(args[0]),
            op::JOIN_CGROUP if self.cloned_into_cgroup => 0,
            // SAFETY: the string literal is readable for the one byte that is written.
            op::JOIN_CGROUP => unsafe { call(sys::WRITE, [args[0], c"0".as_ptr() as usize, 1]) },
            op::AWAIT_INIT => match self.handshake.map(|fd| sys::read(fd, &mut [0])) {
                Some(1) => 0,
                _ => sys::exit(125),
            },
            // SAFETY: the library passes three null-terminated arrays of C strings.
            op::EXEC => unsafe { exec(args[0] as *const usize, args[1], args[2]) },
            op::AWAIT_CALLER => {
                channel::receive_exactly(&mut [0]).map_or_else(|| sys::exit(125), |()| 0)
            }
            op::TERMINATE => {
                self.limits.terminate();
                0
            }
            op::SERVE => fork_server::run(args[0]),
            op::SIGNAL_TREE => {
                process_tree::signal(args[0]);
                0
            }
            op::DETACH => {
                self.is_detached = true;
                self.handshake.into_iter().for_each(sys::close);
                channel::close();
                0
            }
            op::COPY => copy(args[0], args[1], args[2] != 0),
            op::SET_LIMIT => self.limits.set(args),
            op::REPLACE_ARGUMENTS => {
                // SAFETY: the library passes the address of eight aligned words in the script's data.
                let [old, new] = unsafe { (args[1] as *const [[usize; 4]; 2]).read() };
                self.tracees.replace_arguments(args[0], old, new, args[2] != 0);
                0
            }
            op::EXIT_ON_FAILURE => {
                self.exit_on_failure = true;
                0
            }
            op::ACKNOWLEDGE => {
                channel::send(event::DONE, &[]);
                0
            }
            _ => sys::exit(125),
        }
    }

    fn fork(&mut self, cgroup: usize) -> isize {
        const AF_UNIX: usize = 1;
        const SOCK_STREAM: usize = 1;
        let mut pair = [0_i32; 2];
        let args = [AF_UNIX, SOCK_STREAM | sys::CLOEXEC, 0, address(&mut pair)];
        // SAFETY: `pair` has room for two file descriptors.
        let made = unsafe { call(sys::SOCKETPAIR, args) };
        if made < 0 {
            return made;
        }
        let cloned = (cgroup != 0).then(|| clone_into_cgroup(cgroup)).filter(|pid| *pid >= 0);
        self.cloned_into_cgroup = cloned.is_some();
        // SAFETY: without flags `clone` is a plain fork, and the init has only one thread.
        let pid = cloned.unwrap_or_else(|| unsafe { call(sys::CLONE, [sys::SIGCHLD]) });
        let [mine, theirs] = if pid == 0 { pair } else { [pair[1], pair[0]] };
        sys::close(theirs as usize);
        if pid < 0 {
            sys::close(mine as usize);
        } else {
            self.handshake = Some(mine as usize);
        }
        // Another command may trace this one, and must not get the reaper's socket from it.
        if pid == 0 && self.is_reaper {
            channel::replace(mine as usize);
        }
        pid
    }
}

fn clone_into_cgroup(cgroup: usize) -> isize {
    const CLONE_INTO_CGROUP: usize = 1 << 33;
    let mut args = [CLONE_INTO_CGROUP, 0, 0, 0, sys::SIGCHLD, 0, 0, 0, 0, 0, cgroup];
    // SAFETY: `args` is a `clone_args` that shares no memory, and the init has only one thread.
    unsafe { call(sys::CLONE3, [address(&mut args), size_of_val(&args)]) }
}

/// Works like `execvp`, but never passes a file that the kernel cannot execute to a shell.
///
/// # Safety
/// All three arguments must be null-terminated arrays of pointers to C strings.
unsafe fn exec(mut paths: *const usize, arguments: usize, environment: usize) -> isize {
    const EACCES: isize = -13;
    const ENOTDIR: isize = -20;
    sys::set_signal_mask(0);
    let mut failure = sys::ENOENT;
    // SAFETY: the caller guarantees valid arrays, and the loop stops at the null pointer.
    unsafe {
        while *paths != 0 {
            match call(sys::EXECVE, [*paths, arguments, environment]) {
                sys::EINTR => continue,
                sys::ENOENT | ENOTDIR => {}
                EACCES => failure = EACCES,
                other => return other,
            }
            paths = paths.add(1);
        }
    }
    failure
}

fn copy(from: usize, to: usize, is_directory: bool) -> isize {
    const CHUNK: usize = 128 << 10;
    let buffer @ 0.. = sys::map_anonymous(CHUNK, 0) else { return sys::ENOMEM };
    let read = if is_directory { sys::GETDENTS64 } else { sys::READ };
    loop {
        // SAFETY: the mapping is writable for `CHUNK` bytes.
        let (mut start, length) = (0, unsafe { call(read, [from, buffer as usize, CHUNK]) });
        while start < length {
            let rest = [to, (buffer + start) as usize, (length - start) as usize];
            // SAFETY: that range of the mapping has just been filled.
            match unsafe { call(sys::WRITE, rest) } {
                errno @ ..0 => return errno,
                written => start += written,
            }
        }
        if length <= 0 {
            return length;
        }
    }
}
