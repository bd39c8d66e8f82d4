//! Starts an ordinary child as the leader of a new session, and reaps it.

use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

use rustix::process::{Pid, Resource, getrlimit};

/// Spawns `command` in a new session, with default signal actions and only its standard streams.
/// `terminal` becomes its controlling terminal. Before its exec the child writes its process id to
/// `pid_pipe` as a line, so that the reader of that pipe always knows of a running command.
pub(crate) fn spawn_leader(
    command: &mut Command,
    terminal: Option<BorrowedFd<'_>>,
    pid_pipe: BorrowedFd<'_>,
) -> io::Result<Child> {
    let (terminal, pid_pipe) = (terminal.map(|fd| fd.as_raw_fd()), pid_pipe.as_raw_fd());
    let fd_limit = fd_limit();
    // SAFETY: both functions make only async-signal-safe calls, and allocate nothing.
    unsafe { command.pre_exec(move || write_pid(pid_pipe).and(detach(terminal, fd_limit))) };
    command.spawn()
}

/// Has `command` start as [`spawn_leader`] starts one, with no terminal.
pub(crate) fn lead_new_session(command: &mut Command) {
    let fd_limit = fd_limit();
    // SAFETY: the function makes only async-signal-safe calls, and allocates nothing.
    unsafe { command.pre_exec(move || detach(None, fd_limit)) };
}

fn fd_limit() -> RawFd {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20) as RawFd
}

/// The resource usage of a reaped child and its reaped descendants.
pub(crate) struct Usage {
    pub cpu_time: Duration,
    pub peak_resident_bytes: u64,
}

/// Calls `wait4`, which neither rustix nor nix wraps.
pub(crate) fn reap(child: Pid) -> io::Result<(ExitStatus, Usage)> {
    // SAFETY: all zeros is a valid `rusage`.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: the status and the usage are both writable.
    while unsafe { libc::wait4(child.as_raw_nonzero().get(), &mut status, 0, &mut usage) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    let time = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
    let unit = if cfg!(target_vendor = "apple") { 1 } else { 1024 };
    let cpu_time = time(usage.ru_utime) + time(usage.ru_stime);
    let peak_resident_bytes = usage.ru_maxrss as u64 * unit;
    Ok((ExitStatus::from_raw(status), Usage { cpu_time, peak_resident_bytes }))
}

/// This runs between the fork and the exec, so it must not allocate, lock or panic.
fn write_pid(pipe: RawFd) -> io::Result<()> {
    let mut line = io::Cursor::new([0; 16]);
    writeln!(line, "{}", std::process::id())?;
    // SAFETY: the buffer is readable for as much as was written to it.
    match unsafe { libc::write(pipe, line.get_ref().as_ptr().cast(), line.position() as usize) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// This runs between the fork and the exec, so it must not allocate, lock or panic.
fn detach(terminal: Option<RawFd>, fd_limit: RawFd) -> io::Result<()> {
    // SAFETY: the only pointer passed is to a local signal set, which is initialized before it is
    // read.
    unsafe {
        if libc::setsid() < 0
            || terminal.is_some_and(|fd| libc::ioctl(fd, libc::TIOCSCTTY as _, 0) < 0)
        {
            return Err(io::Error::last_os_error());
        }
        // An ignored or blocked signal would stay so across the exec.
        for signal in 1..32 {
            libc::signal(signal, libc::SIG_DFL);
        }
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());

        // Set close-on-exec instead of closing, since one of these file descriptors reports a
        // failed exec.
        #[cfg(target_os = "linux")]
        if libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) == 0 {
            return Ok(());
        }
        // Node and its children have a limit of a million, and a call for each number would take long.
        // With no buffer this system call gives the size of one that has room for the whole table.
        #[cfg(target_os = "macos")]
        let fd_limit = {
            let none = std::ptr::null_mut();
            match libc::proc_pidinfo(libc::getpid(), libc::PROC_PIDLISTFDS, 0, none, 0) {
                size @ 1.. => size / libc::PROC_PIDLISTFD_SIZE,
                _ => fd_limit,
            }
        };
        for fd in 3..fd_limit {
            libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
        }
    }
    Ok(())
}
