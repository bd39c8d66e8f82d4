//! Opens files on behalf of the command.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::thread::sleep;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{
    FileType, Mode, OFlags, PROC_SUPER_MAGIC, fcntl_setfl, fstat, fstatfs, makedev, openat,
};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with, tee};
use sandbox_policy::Access;

use super::resolve::check_pending;
use super::{Entry, Files, Resolved};
use crate::backends::landlock::Outcome;
use crate::linux::seccomp::{Call, Reply};
use crate::sys::errno;
use crate::sys::proc_status::{Status, path_to};
use crate::sys::seccomp::supports_killable_wait;
use crate::sys::thread::lock;

/// The supervisor must not block on a FIFO, device or lease, or acquire a controlling terminal.
const SUPERVISOR_FLAGS: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);
/// No event signals that a FIFO's other end was opened, so it is polled at this interval.
const FIFO_POLL_INTERVAL: Duration = Duration::from_millis(2);
const LEASE_ATTEMPTS: u32 = 50;
const LEASE_PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub(super) struct OpenFlags(OFlags);

impl OpenFlags {
    pub fn new(flags: i32) -> Self {
        let flags = OFlags::from_bits_retain(flags as u32);
        let with_path = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Self(if flags.contains(OFlags::PATH) { flags & with_path } else { flags })
    }

    fn has(self, flags: OFlags) -> bool {
        self.0.contains(flags)
    }

    fn is_read_only(self) -> bool {
        self.0 & OFlags::ACCMODE == OFlags::RDONLY
    }

    fn writes(self) -> bool {
        !self.is_read_only() || self.has(OFlags::TRUNC)
    }

    /// Returns whether the call either creates a regular file or fails.
    fn is_exclusive(self) -> bool {
        self.has(OFlags::CREATE | OFlags::EXCL)
    }

    pub fn only_reads(self) -> bool {
        !self.writes() && !self.has(OFlags::CREATE)
    }

    /// Lets the call continue if Landlock will check it. Landlock does not check access mode 3
    /// (neither read nor write) or, before ABI 3, `O_TRUNC` with `O_RDONLY`.
    fn leave_to_kernel(self) -> Outcome {
        let is_checked =
            if self.is_read_only() { !self.writes() } else { !self.has(OFlags::ACCMODE) };
        if is_checked { Ok(Reply::Continue) } else { Err(Errno::ACCESS) }
    }

    pub fn open(self, directory: impl AsFd, name: &OsStr, mode: Mode) -> Result<OwnedFd, Errno> {
        // Seccomp cannot install an `O_PATH` file descriptor in the command.
        let open = || openat(&directory, name, (self.0 | SUPERVISOR_FLAGS) - OFlags::PATH, mode);
        // Another run holds a lease on git's config for the moment in which it merges its copy.
        for _ in 0..LEASE_ATTEMPTS {
            match open() {
                Err(Errno::AGAIN) if !self.has(OFlags::NONBLOCK) => sleep(LEASE_PAUSE),
                opened => return opened,
            }
        }
        open()
    }

    pub fn reopen(self, object: &OwnedFd) -> Result<OwnedFd, Errno> {
        let open_flags = Self(self.0 - OFlags::NOFOLLOW - OFlags::CREATE);
        open_flags.open(rustix::fs::CWD, path_to(object.as_fd()).as_os_str(), Mode::empty())
    }

    pub fn deliver(self, call: &Call, file: &OwnedFd) -> Outcome {
        fcntl_setfl(file, self.0 - OFlags::ASYNC)?;
        self.install(call, file)
    }

    /// Gives the command a descriptor for `file`. The reply is left until the supervisor has closed its
    /// own, which would otherwise outlive the command's `close`, keep its locks, and cause `ETXTBSY`.
    fn install(self, call: &Call, file: &OwnedFd) -> Outcome {
        let close_on_exec = self.has(OFlags::CLOEXEC);
        if supports_killable_wait() {
            call.add_fd(file.as_fd(), close_on_exec)
                .map(|fd| Reply::Value(fd.into()))
                .map_err(errno)
        } else {
            // A signal before the reply would leak the descriptor.
            call.reply_with_fd(file.as_fd(), None, close_on_exec).map_err(errno)
        }
    }
}

impl Files {
    pub(super) fn open(
        &self,
        call: &Call,
        directory: i32,
        address: u64,
        flags: i32,
        mode: u32,
    ) -> Outcome {
        let open_flags = OpenFlags::new(flags);
        let follow = !open_flags.has(OFlags::NOFOLLOW) && !open_flags.is_exclusive();
        let pathname = call.read_c_string(address).map_err(errno);
        let pathname =
            pathname.and_then(|it| if it.is_empty() { Err(Errno::NOENT) } else { Ok(it) });
        let found = pathname.and_then(|it| Ok((self.start_of(call, directory, &it)?, it)));
        if let Ok((start, pathname)) = &found
            && open_flags.only_reads()
            && self.kernel_opens(start, pathname.as_ref(), follow)
        {
            return Ok(Reply::Continue);
        }
        match found.and_then(|(start, pathname)| self.resolve_from(call, start, &pathname, follow))
        {
            Ok(Resolved::Entry(entry)) if open_flags.only_reads() => {
                self.open_entry(call, entry, open_flags, mode)
            }
            Ok(Resolved::Entry(entry)) => {
                self.open_entry(call, self.copy_on_write(entry)?, open_flags, mode)
            }
            Ok(Resolved::Object(object)) => self.reopen_fd(call, &object, open_flags),
            Err(error @ (Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::MFILE)) => Err(error),
            // The kernel may still succeed: it has no depth limit, and starts from the directory
            // itself.
            Err(_) => self.leave_to_kernel(open_flags),
        }
    }

    fn open_entry(
        &self,
        call: &Call,
        entry: Entry,
        mut open_flags: OpenFlags,
        mode: u32,
    ) -> Outcome {
        let Entry { rights, redirected, .. } = entry;
        if rights.is_device {
            return self.open_device(call, &entry, open_flags);
        }
        if let Some(outcome) = lock(&self.ptys).open(call, &entry, open_flags) {
            return outcome;
        }
        self.track_temporary_entry(&entry);
        let creates = open_flags.has(OFlags::CREATE);
        let only_reads = open_flags.only_reads();
        if let Some(file) = only_reads.then(|| self.substitutes.get(&entry.path)).flatten() {
            return open_flags.deliver(call, &open_flags.reopen(file?)?);
        }
        // Programs open `/` to start a traversal, and its entries are not secret.
        let access = if entry.path.parent().is_none() { Access::Read } else { Access::None };
        match rights.access.max(access) {
            _ if open_flags.has(OFlags::PATH) && rights.is_discoverable && !redirected => {
                return Ok(Reply::Continue);
            }
            Access::None if only_reads && !rights.is_discoverable => return Err(Errno::NOENT),
            Access::None if only_reads => {
                let listing = self.open_listing(&entry.path, open_flags).ok_or(Errno::ACCESS)?;
                return open_flags.deliver(call, &listing?);
            }
            Access::None => return Err(Errno::ACCESS),
            Access::Read if open_flags.is_exclusive() && entry.exists() => {
                return Err(Errno::EXIST);
            }
            Access::Read if open_flags.writes() || creates && !entry.exists() => {
                return Err(Errno::ACCESS);
            }
            Access::Read => open_flags.0 -= OFlags::CREATE,
            Access::Write => {}
        }
        if only_reads && !redirected && self.access_tree.kernel_reads(&entry.path) {
            return open_flags.leave_to_kernel();
        }
        if open_flags.is_exclusive() && !entry.must_be_directory {
            return self.create_file(call, &entry, open_flags, mode);
        }
        // Another procfs mount would resolve `self` to the supervisor, and expose the calling
        // program's memory.
        if !entry.path.starts_with("/proc") && fstatfs(&entry.directory)?.f_type == PROC_SUPER_MAGIC
        {
            return self.leave_to_kernel(open_flags);
        }
        if entry.must_be_directory {
            if creates {
                return Err(Errno::ISDIR);
            }
            open_flags.0 |= OFlags::DIRECTORY;
        }

        let is_tmpfile = open_flags.has(OFlags::TMPFILE);
        let (mode, is_masked) = match (is_tmpfile, creates) {
            (true, _) => self.creation_mode(call, &entry.path, mode)?,
            (_, true) => self.creation_mode(call, entry.parent(), mode)?,
            _ => (Mode::empty(), false),
        };
        let needs_mode = is_masked && (is_tmpfile || !entry.exists());
        let file = match OpenFlags(open_flags.0 | OFlags::NOFOLLOW).open(
            &entry.directory,
            entry.name(),
            mode,
        ) {
            Err(Errno::NXIO) if !open_flags.has(OFlags::NONBLOCK) => {
                return self.await_reader(call, entry.open_path()?, open_flags);
            }
            opened => opened?,
        };
        if needs_mode {
            Self::set_permissions(&file, mode)?;
        }
        let found = fstat(&file)?;
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Fifo
                if open_flags.is_read_only()
                    && !open_flags.0.intersects(OFlags::NONBLOCK | OFlags::PATH) =>
            {
                self.await_writer(call, file, open_flags)
            }
            // This is `/dev/tty` under another name, which means the terminal of the process that
            // opens it.
            FileType::CharacterDevice if found.st_rdev == makedev(5, 0) => {
                self.leave_to_kernel(open_flags)
            }
            _ => open_flags.deliver(call, &file),
        }
    }

    /// A new regular file cannot block its opener, and needs none of the tests of what was opened.
    fn create_file(&self, call: &Call, entry: &Entry, open_flags: OpenFlags, mode: u32) -> Outcome {
        let (mode, is_masked) = self.creation_mode(call, entry.parent(), mode)?;
        let flags = (open_flags.0 | OFlags::CLOEXEC) - OFlags::ASYNC;
        let file = openat(&entry.directory, entry.name(), flags, mode)?;
        if is_masked {
            Self::set_permissions(&file, mode)?;
        }
        open_flags.install(call, &file)
    }

    /// Returns whether the call must not continue, because Landlock would let it read too much.
    fn must_open(&self, open_flags: OpenFlags) -> bool {
        self.access_tree.kernel_reads_too_much
            && open_flags.is_read_only()
            && !open_flags.has(OFlags::PATH)
    }

    fn leave_to_kernel(&self, open_flags: OpenFlags) -> Outcome {
        if self.must_open(open_flags) { Err(Errno::ACCESS) } else { open_flags.leave_to_kernel() }
    }

    fn open_device(&self, call: &Call, entry: &Entry, open_flags: OpenFlags) -> Outcome {
        if !self.must_open(open_flags) {
            return open_flags.leave_to_kernel();
        }
        let device = entry.open_path()?;
        match fstat(&device)?.st_rdev == makedev(5, 0) {
            true => lock(&self.ptys).open_controlling(call, open_flags),
            false => open_flags.deliver(call, &open_flags.reopen(&device)?),
        }
    }

    /// Returns whether this is a granted device that means the same to every process.
    fn is_device(&self, object: &OwnedFd) -> bool {
        let path = std::fs::read_link(path_to(object.as_fd()));
        path.is_ok_and(|path| self.access_tree.at(&path).is_device)
            && fstat(object).is_ok_and(|it| it.st_rdev != makedev(5, 0))
    }

    /// Reopens a file through `/proc/self/fd`. Landlock has rules for the command's standard
    /// streams, and none for pipes.
    fn reopen_fd(&self, call: &Call, object: &OwnedFd, open_flags: OpenFlags) -> Outcome {
        let needed = if open_flags.writes() { Access::Write } else { Access::Read };
        let kind = FileType::from_raw_mode(fstat(object)?.st_mode);
        if let Some(outcome) = lock(&self.ptys).reopen_fd(call, object, open_flags) {
            return outcome;
        }
        let is_reopened = matches!(kind, FileType::RegularFile | FileType::Directory)
            || self.must_open(open_flags) && (kind == FileType::Fifo || self.is_device(object));
        // Any process can get an `O_PATH` file descriptor, so holding one proves no access.
        if !is_reopened
            || open_flags.has(OFlags::PATH)
            || open_flags.has(OFlags::TMPFILE)
            || self.access_to(object)? < needed && kind != FileType::CharacterDevice
            || fstatfs(object)?.f_type == PROC_SUPER_MAGIC
        {
            return self.leave_to_kernel(open_flags);
        }
        open_flags.deliver(call, &open_flags.reopen(object)?)
    }

    fn await_reader(&self, call: &Call, fifo: OwnedFd, open_flags: OpenFlags) -> Outcome {
        if FileType::from_raw_mode(fstat(&fifo)?.st_mode) != FileType::Fifo {
            return Err(Errno::NXIO);
        }
        self.blocking_calls.run(call, move |call| {
            loop {
                match open_flags.reopen(&fifo) {
                    Err(Errno::NXIO) if should_wait(call)? => sleep(FIFO_POLL_INTERVAL),
                    Err(Errno::NXIO) => return Ok(Reply::RESTART),
                    opened => return open_flags.deliver(call, &opened?),
                }
            }
        })
    }

    fn await_writer(&self, call: &Call, fifo: OwnedFd, open_flags: OpenFlags) -> Outcome {
        let (reader, sink) = pipe_with(PipeFlags::CLOEXEC)?;
        let pause = Timespec { tv_sec: 0, tv_nsec: FIFO_POLL_INTERVAL.subsec_nanos().into() };
        self.blocking_calls.run(call, move |call| {
            let _reader = reader;
            // `tee` on an empty FIFO returns 0 only while the FIFO has no writer.
            while tee(&fifo, &sink, 1, SpliceFlags::NONBLOCK) == Ok(0)
                && poll(&mut [PollFd::new(&fifo, PollFlags::IN)], Some(&pause)) == Ok(0)
            {
                if !should_wait(call)? {
                    return Ok(Reply::RESTART);
                }
            }
            open_flags.deliver(call, &fifo)
        })
    }
}

/// Returns false once the thread has a pending signal, which would interrupt a real `open`.
fn should_wait(call: &Call) -> Result<bool, Errno> {
    let is_signalled = Status::whole(call.thread)?.is_signalled();
    check_pending(call).and(Ok(!is_signalled))
}
