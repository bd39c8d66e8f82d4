//! A seccomp notification: reading the calling thread's memory and file descriptors, and replying.

use std::cell::Cell;
use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use rustix::time::{ClockId, clock_gettime};

use crate::sys::counter::Counter;
use crate::sys::proc_status::Status;
use crate::sys::seccomp::Listener;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Reply {
    /// The kernel runs the call. Use this only where the kernel itself enforces the policy: the
    /// command can change the memory that the arguments point to after it was read.
    Continue,
    Value(i64),
    Errno(i32),
    /// The handler has already replied, or will reply from another thread through a clone of the
    /// call.
    Taken,
}

impl Reply {
    /// `ERESTARTSYS`. Use it only for a thread with a pending signal: the thread handles the
    /// signal, and then restarts the call if the handler has `SA_RESTART`.
    pub const RESTART: Self = Self::Errno(512);
    /// `ERESTARTNOINTR`, which is the same but restarts the call after any handler.
    pub const RESTART_ALWAYS: Self = Self::Errno(513);
}

/// A system call in which a thread of the sandbox is blocked until it gets a reply.
#[derive(Clone)]
pub(crate) struct Call {
    listener: Arc<Listener>,
    /// Counts CPU time against the command's limit, if it has one.
    cpu_counter: Option<Counter>,
    /// The id of the notification.
    pub id: u64,
    /// The thread's id in this process's PID namespace.
    pub thread: i32,
    pub number: libc::c_long,
    pub args: [u64; 6],
}

impl Call {
    /// Waits for a notification. Fails if the notifying call is interrupted in the meantime.
    pub(super) fn receive(
        listener: &Arc<Listener>,
        cpu_counter: Option<Counter>,
    ) -> io::Result<Self> {
        let libc::seccomp_notif { id, pid, data, .. } = listener.receive()?;
        let (thread, number) = (pid as i32, data.nr.into());
        Ok(Self { listener: listener.clone(), cpu_counter, id, thread, number, args: data.args })
    }

    /// Charges the command the CPU time that the current thread has used since it last did so, if
    /// that is at least `least`. The thread must do no other work than serving that command.
    pub fn charge_cpu_time(&self, least: Duration) {
        thread_local!(static CHARGED: Cell<Duration> = const { Cell::new(Duration::ZERO) });
        let Some(counter) = &self.cpu_counter else { return };
        let used = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let owed = used.saturating_sub(CHARGED.get());
        if owed >= least {
            counter.add(owed.as_micros() as u64);
            CHARGED.set(used);
        }
    }

    /// Returns whether the thread is still waiting. If so, its id has not been reused, and
    /// everything read through that id so far belongs to it.
    pub fn is_pending(&self) -> bool {
        self.listener.is_valid(self.id)
    }

    /// Copies the thread's memory as far as it is mapped, and returns the number of bytes copied.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
        let read = process_vm_readv(self.pid(), &mut [IoSliceMut::new(buffer)], &remote);
        self.or_via_proc_mem(read, |memory| memory.read_at(buffer, address))
    }

    /// Falls back to `/proc/PID/mem`. Older container profiles deny `process_vm_readv` and
    /// `process_vm_writev`, but allow that file.
    fn or_via_proc_mem(
        &self,
        copied: nix::Result<usize>,
        copy: impl FnOnce(File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        match copied.map_err(io::Error::from) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOSYS)) => {
                let path = format!("/proc/{}/mem", self.thread);
                let memory = File::options().read(true).write(true).open(path)?;
                self.is_pending().then_some(()).ok_or(Errno::SRCH)?;
                copy(memory).map_err(|_| Errno::FAULT.into())
            }
            other => other,
        }
    }

    pub fn read_exactly(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let is_whole = length == 0 || self.read(address, &mut bytes)? == length;
        if is_whole { Ok(bytes) } else { Err(Errno::FAULT.into()) }
    }

    /// Stores a result in the thread's memory.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        if !self.is_pending() {
            return Err(Errno::SRCH.into());
        }
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        let written = process_vm_writev(self.pid(), &[IoSlice::new(bytes)], &remote);
        let written = self.or_via_proc_mem(written, |memory| memory.write_at(bytes, address))?;
        if written == bytes.len() { Ok(()) } else { Err(Errno::FAULT.into()) }
    }

    /// Installs a duplicate of `fd` in the thread, and returns its number there.
    pub fn add_fd(&self, fd: BorrowedFd<'_>, close_on_exec: bool) -> io::Result<i32> {
        self.add_with(0, fd, 0, close_on_exec)
    }

    /// Completes the call with a duplicate of `fd` as its result, at `number` or else the lowest
    /// free number.
    pub fn reply_with_fd(
        &self,
        fd: BorrowedFd<'_>,
        number: Option<i32>,
        close_on_exec: bool,
    ) -> io::Result<Reply> {
        let placed = number.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD);
        let flags = (libc::SECCOMP_ADDFD_FLAG_SEND | placed) as u32;
        self.add_with(flags, fd, number.unwrap_or(0), close_on_exec).map(|_| Reply::Taken)
    }

    fn add_with(
        &self,
        flags: u32,
        fd: BorrowedFd<'_>,
        number: i32,
        close_on_exec: bool,
    ) -> io::Result<i32> {
        let request = libc::seccomp_notif_addfd {
            id: self.id,
            flags,
            srcfd: fd.as_raw_fd() as u32,
            newfd: number as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        self.listener.add_fd(request)
    }

    pub fn listener(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// Copies a C string, if it fits in `buffer`.
    pub fn read_short_c_string<'a>(&self, address: u64, buffer: &'a mut [u8]) -> Option<&'a OsStr> {
        let read = self.read(address, buffer).ok()?;
        Some(OsStr::from_bytes(CStr::from_bytes_until_nul(&buffer[..read]).ok()?.to_bytes()))
    }

    /// Copies a C string of at most `PATH_MAX` bytes.
    pub fn read_c_string(&self, address: u64) -> io::Result<OsString> {
        for size in [256, libc::PATH_MAX as usize] {
            let mut bytes = vec![0; size];
            let read = self.read(address, &mut bytes)?;
            if let Some(end) = bytes[..read].iter().position(|byte| *byte == 0) {
                bytes.truncate(end);
                return Ok(OsString::from_vec(bytes));
            }
        }
        Err(io::Error::from_raw_os_error(libc::ENAMETOOLONG))
    }

    /// Returns a duplicate of the thread's file descriptor `number`.
    pub fn get_fd(&self, number: i32) -> io::Result<OwnedFd> {
        let open = |id: i32, flags| pidfd_open(Pid::from_raw(id).ok_or(Errno::SRCH)?, flags);
        // Before Linux 6.9 only a whole process has a pidfd, under the id of its main thread.
        let pidfd = open(self.thread, PidfdFlags::from_bits_retain(libc::PIDFD_THREAD))
            .or_else(|_| open(self.thread, PidfdFlags::empty()))
            .or_else(|_| open(self.process().ok_or(Errno::SRCH)?, PidfdFlags::empty()))?;
        if !self.is_pending() {
            return Err(Errno::SRCH.into());
        }
        Ok(pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty())?)
    }

    fn process(&self) -> Option<i32> {
        Status::of(self.thread).and_then(|status| status.number("Tgid:")).ok()
    }

    fn pid(&self) -> nix::unistd::Pid {
        nix::unistd::Pid::from_raw(self.thread)
    }

    pub fn reply(&self, reply: Reply) {
        let (val, error, flags) = match reply {
            Reply::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Reply::Value(value) => (value, 0, 0),
            Reply::Errno(errno) => (0, -errno, 0),
            Reply::Taken => return,
        };
        let response = libc::seccomp_notif_resp { id: self.id, val, error, flags };
        // This fails if the thread was killed or interrupted in the meantime, and then needs no
        // reply.
        drop(self.listener.send(response));
    }
}
