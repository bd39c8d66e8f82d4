//! A system call that a filter has reported: looking into its thread, and answering it.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::linux::init::{Script, Slot, call};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Reply {
    /// The kernel makes the call. Only for what its own rules will judge: the command can change
    /// what the arguments point to after they were read.
    Continue,
    Value(i64),
    Errno(i32),
    /// The handler has answered, or will from another thread, through a clone of the call.
    Taken,
}

impl Reply {
    /// Only for a thread with a signal to take: it does, and then calls again as its handler says.
    pub const RESTART: Self = Self::Errno(512);
}

/// A system call that a thread of the sandbox is waiting in.
#[derive(Clone)]
pub(crate) struct Call {
    listener: Arc<OwnedFd>,
    id: u64,
    /// The thread's id in this process's pid namespace.
    pub thread: i32,
    pub number: libc::c_long,
    pub args: [u64; 6],
}

impl Call {
    /// Whether the thread still waits. If so, what was read about its id until now was about it.
    pub fn is_pending(&self) -> bool {
        let mut id = self.id;
        control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id).is_ok()
    }

    /// Copies the thread's memory, as far as it is mapped, and says how much.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
        // SAFETY: `local` is this buffer; the kernel checks `remote` against the other process.
        let read = unsafe { libc::process_vm_readv(self.thread, &local, 1, &remote, 1, 0) };
        self.or_by_file(read, |memory| memory.read_at(buffer, address))
    }

    /// Older container profiles refuse the calls that copy memory, and leave its file open to use.
    fn or_by_file(
        &self,
        copied: isize,
        copy: impl FnOnce(File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        match usize::try_from(copied).map_err(|_| io::Error::last_os_error()) {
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
        let local =
            libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
        // SAFETY: `local` is only read; the kernel checks `remote` against the other process.
        let written = unsafe { libc::process_vm_writev(self.thread, &local, 1, &remote, 1, 0) };
        let written = self.or_by_file(written, |memory| memory.write_at(bytes, address))?;
        if written == bytes.len() { Ok(()) } else { Err(Errno::FAULT.into()) }
    }

    /// Gives the thread a copy of `fd`, and says under which number.
    pub fn add(&self, fd: BorrowedFd<'_>, close_on_exec: bool) -> io::Result<i32> {
        self.add_with(0, fd, 0, close_on_exec)
    }

    /// Ends the call with a copy of `fd` as its result, under `number` or else the lowest free one.
    pub fn give(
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
        let mut request = libc::seccomp_notif_addfd {
            id: self.id,
            flags,
            srcfd: fd.as_raw_fd() as u32,
            newfd: number as u32,
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request)
    }

    pub fn listener(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }

    /// Has the init, which holds the listener and has interrupted the thread, make it call again.
    pub fn restart_from(&self, script: &mut Script, listener: Slot) {
        const ALWAYS_RESTART: i32 = -513;
        let response = script.words(&[self.id.into(), 0.into(), (ALWAYS_RESTART as u32).into()]);
        let request = libc::SECCOMP_IOCTL_NOTIF_SEND;
        call!(script, SYS_ioctl, listener, request, response).tolerate_all();
    }

    /// Copies a C string, if it fits in `buffer`.
    pub fn read_short_text<'a>(&self, address: u64, buffer: &'a mut [u8]) -> Option<&'a OsStr> {
        let read = self.read(address, buffer).ok()?;
        Some(OsStr::from_bytes(CStr::from_bytes_until_nul(&buffer[..read]).ok()?.to_bytes()))
    }

    /// Copies a C string no longer than a path.
    pub fn read_text(&self, address: u64) -> io::Result<OsString> {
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

    /// A copy of the thread's descriptor `number`.
    pub fn descriptor(&self, number: i32) -> io::Result<OwnedFd> {
        let open = |id: i32, flags| pidfd_open(Pid::from_raw(id).ok_or(Errno::SRCH)?, flags);
        // Before Linux 6.9 only a whole process has a pidfd, under the id of its first thread.
        let pidfd = open(self.thread, PidfdFlags::from_bits_retain(libc::PIDFD_THREAD))
            .or_else(|_| open(self.thread, PidfdFlags::empty()))
            .or_else(|_| open(self.process().ok_or(Errno::SRCH)?, PidfdFlags::empty()))?;
        if !self.is_pending() {
            return Err(Errno::SRCH.into());
        }
        Ok(pidfd_getfd(pidfd, number, PidfdGetfdFlags::empty())?)
    }

    fn process(&self) -> Option<i32> {
        let status = std::fs::read(format!("/proc/{}/status", self.thread)).ok()?;
        let status = String::from_utf8_lossy(&status);
        status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok())
    }

    pub fn reply(&self, reply: Reply) {
        let (val, error, flags) = match reply {
            Reply::Continue => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Reply::Value(value) => (value, 0, 0),
            Reply::Errno(errno) => (0, -errno, 0),
            Reply::Taken => return,
        };
        let mut response = libc::seccomp_notif_resp { id: self.id, val, error, flags };
        // It fails if the thread was killed or interrupted meanwhile, and then nobody waits.
        drop(control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response));
    }
}

/// `argument` is the structure that `request` takes.
fn control<T>(listener: &OwnedFd, request: libc::Ioctl, argument: &mut T) -> io::Result<i32> {
    // SAFETY: each request of this module is paired with its structure, which lives through the call.
    match unsafe { libc::ioctl(listener.as_raw_fd(), request, std::ptr::from_mut(argument)) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

/// The kernel's end of a filter that reports calls.
pub(super) struct Listener(Arc<OwnedFd>);

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        let listener = Self(Arc::new(fd));
        listener.share_cpu(true);
        listener
    }

    /// From Linux 6.6 the caller and the supervisor can hand one CPU back and forth, which spares
    /// waking another for each call.
    pub fn share_cpu(&self, share: bool) {
        const SET_FLAGS: libc::Ioctl = 0x4008_2104;
        // SAFETY: this request takes its flags by value, and the only one is `SYNC_WAKE_UP`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), SET_FLAGS, u64::from(share)) };
    }

    /// Waits for a call. It fails if that one is withdrawn meanwhile.
    pub fn receive(&self) -> io::Result<Call> {
        // SAFETY: all zeros is a valid `seccomp_notif`, and the only one that the kernel accepts.
        let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        control(&self.0, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice)?;
        Ok(Call {
            listener: self.0.clone(),
            id: notice.id,
            thread: notice.pid as i32,
            number: notice.data.nr.into(),
            args: notice.data.args,
        })
    }
}

/// Readable while a call waits. It hangs up when no process is left.
impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
