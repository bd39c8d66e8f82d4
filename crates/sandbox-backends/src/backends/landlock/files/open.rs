//! Opens files for the command.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{
    FileType, MemfdFlags, Mode, OFlags, PROC_SUPER_MAGIC, fcntl_setfl, fstat, fstatfs, makedev,
    memfd_create, openat,
};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, SpliceFlags, pipe_with, tee};
use sandbox_policy::Access;

use super::calls::Named;
use super::resolve::still_waiting;
use super::{Entry, Files, Found};
use crate::backends::landlock::Outcome;
use crate::linux::seccomp::{Call, Reply};
use crate::sys::errno;
use crate::sys::proc_status::{Status, path_to};

/// The supervisor waits for no FIFO, device or lease, and takes no terminal for its own.
const CAUTION: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);
/// Nothing says when the other end of a FIFO is opened, so it is looked for this often.
const FIFO_PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub(super) struct How(OFlags);

impl How {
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

    pub fn only_looks(self) -> bool {
        !self.writes() && !self.has(OFlags::CREATE)
    }

    /// Lets the kernel make the call, where Landlock will judge it. It does not judge the access
    /// mode that is neither reading nor writing, nor before ABI 3 truncation by a reader.
    fn leave_to_kernel(self) -> Outcome {
        let is_judged =
            if self.is_read_only() { !self.writes() } else { !self.has(OFlags::ACCMODE) };
        if is_judged { Ok(Reply::Continue) } else { Err(Errno::ACCESS) }
    }

    pub fn open(self, directory: impl AsFd, name: &OsStr, mode: Mode) -> Result<OwnedFd, Errno> {
        // The kernel cannot hand over a descriptor that only refers to a file.
        openat(directory, name, (self.0 | CAUTION) - OFlags::PATH, mode)
    }

    pub fn reopen(self, object: &OwnedFd) -> Result<OwnedFd, Errno> {
        let how = Self(self.0 - OFlags::NOFOLLOW - OFlags::CREATE);
        how.open(rustix::fs::CWD, path_to(object.as_fd()).as_os_str(), Mode::empty())
    }

    pub fn deliver(self, call: &Call, file: &OwnedFd) -> Outcome {
        fcntl_setfl(file, self.0 - OFlags::ASYNC)?;
        call.reply_with_fd(file.as_fd(), None, self.has(OFlags::CLOEXEC)).map_err(errno)
    }
}

impl Files {
    pub(super) fn open(
        &mut self,
        call: &Call,
        directory: i32,
        address: u64,
        flags: i32,
        mode: u32,
    ) -> Outcome {
        let how = How::new(flags);
        let follow = !how.has(OFlags::NOFOLLOW) && !how.has(OFlags::CREATE | OFlags::EXCL);
        match self
            .find(call, Named { directory, address: Some(address), follow, may_be_empty: false })
        {
            Ok(Found::Entry(entry)) => self.open_entry(call, entry, how, mode),
            Ok(Found::Object(object)) => self.open_again(call, &object, how),
            Err(error @ (Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::MFILE)) => Err(error),
            // The kernel may get further: it has no limit on depth, and starts from the directory itself.
            Err(_) => how.leave_to_kernel(),
        }
    }

    fn open_entry(&mut self, call: &Call, entry: Entry, mut how: How, mode: u32) -> Outcome {
        let Entry { rights, moved, .. } = entry;
        if rights.is_device {
            return how.leave_to_kernel();
        }
        if let Some(outcome) = self.ptys.open(call, &entry, how) {
            return outcome;
        }
        self.enters_temporary(&entry);
        let creates = how.has(OFlags::CREATE);
        let only_looks = how.only_looks();
        // Programs open the root to start a walk from, and its names are no secret.
        let access = if entry.path.parent().is_none() { Access::Read } else { Access::None };
        match rights.access.max(access) {
            _ if how.has(OFlags::PATH) && rights.shown && !moved => return Ok(Reply::Continue),
            Access::None if only_looks && !rights.shown => return Err(Errno::NOENT),
            Access::None => return Err(Errno::ACCESS),
            Access::Read if how.has(OFlags::CREATE | OFlags::EXCL) && entry.exists() => {
                return Err(Errno::EXIST);
            }
            Access::Read if how.writes() || creates && !entry.exists() => {
                return Err(Errno::ACCESS);
            }
            Access::Read => how.0 -= OFlags::CREATE,
            Access::Write => {}
        }
        if let Some((_, text)) = self.replaced.iter().find(|it| only_looks && it.0 == entry.path) {
            return how.deliver(call, &in_memory(text).map_err(errno)?);
        }
        if only_looks && rights.kernel_reads && !moved {
            return how.leave_to_kernel();
        }
        // Another mount of it would answer for the supervisor, and show the caller's own memory.
        if !entry.path.starts_with("/proc") && fstatfs(&entry.directory)?.f_type == PROC_SUPER_MAGIC
        {
            return how.leave_to_kernel();
        }
        if entry.must_be_directory {
            if creates {
                return Err(Errno::ISDIR);
            }
            how.0 |= OFlags::DIRECTORY;
        }

        let is_nameless = how.has(OFlags::TMPFILE);
        let mode = if creates || is_nameless { Self::masked(call, mode)? } else { Mode::empty() };
        let needs_mode =
            !mode.is_empty() && self.would_mask(mode) && (is_nameless || !entry.exists());
        let file = match How(how.0 | OFlags::NOFOLLOW).open(&entry.directory, entry.name(), mode) {
            Err(Errno::NXIO) if !how.has(OFlags::NONBLOCK) => {
                return self.await_reader(call, entry.handle()?, how);
            }
            opened => opened?,
        };
        if needs_mode {
            Self::set_permissions(&file, mode)?;
        }
        let found = fstat(&file)?;
        match FileType::from_raw_mode(found.st_mode) {
            FileType::Fifo
                if how.is_read_only() && !how.0.intersects(OFlags::NONBLOCK | OFlags::PATH) =>
            {
                self.await_writer(call, file, how)
            }
            // `/dev/tty` under another name: it is the terminal of whoever opens it.
            FileType::CharacterDevice if found.st_rdev == makedev(5, 0) => how.leave_to_kernel(),
            _ => how.deliver(call, &file),
        }
    }

    /// Through `/proc/self/fd`. Landlock has rules for the command's streams, and none for pipes.
    fn open_again(&self, call: &Call, object: &OwnedFd, how: How) -> Outcome {
        let needed = if how.writes() { Access::Write } else { Access::Read };
        let kind = FileType::from_raw_mode(fstat(object)?.st_mode);
        if let Some(outcome) = self.ptys.open_again(call, object, how) {
            return outcome;
        }
        // Anyone can get a descriptor that only refers to a file, so having one proves nothing.
        if !matches!(kind, FileType::RegularFile | FileType::Directory)
            || how.has(OFlags::PATH)
            || how.has(OFlags::TMPFILE)
            || self.access_to(object)? < needed
            || fstatfs(object)?.f_type == PROC_SUPER_MAGIC
        {
            return how.leave_to_kernel();
        }
        how.deliver(call, &how.reopen(object)?)
    }

    fn await_reader(&self, call: &Call, fifo: OwnedFd, how: How) -> Outcome {
        if FileType::from_raw_mode(fstat(&fifo)?.st_mode) != FileType::Fifo {
            return Err(Errno::NXIO);
        }
        self.waiters.run(call, move |call| {
            loop {
                match how.reopen(&fifo) {
                    Err(Errno::NXIO) if should_wait(call)? => std::thread::sleep(FIFO_PAUSE),
                    Err(Errno::NXIO) => return Ok(Reply::RESTART),
                    opened => return how.deliver(call, &opened?),
                }
            }
        })
    }

    fn await_writer(&self, call: &Call, fifo: OwnedFd, how: How) -> Outcome {
        let (reader, sink) = pipe_with(PipeFlags::CLOEXEC)?;
        let pause = Timespec { tv_sec: 0, tv_nsec: FIFO_PAUSE.subsec_nanos().into() };
        self.waiters.run(call, move |call| {
            let _reader = reader;
            // Copying from an empty FIFO gives 0 only while it has no writer.
            while tee(&fifo, &sink, 1, SpliceFlags::NONBLOCK) == Ok(0)
                && poll(&mut [PollFd::new(&fifo, PollFlags::IN)], Some(&pause)) == Ok(0)
            {
                if !should_wait(call)? {
                    return Ok(Reply::RESTART);
                }
            }
            how.deliver(call, &fifo)
        })
    }
}

/// False once the thread has a signal to take, which would end the same wait in the kernel.
fn should_wait(call: &Call) -> Result<bool, Errno> {
    let is_signalled = Status::whole(call.thread)?.is_signalled();
    still_waiting(call).and(Ok(!is_signalled))
}

fn in_memory(text: &str) -> std::io::Result<OwnedFd> {
    let mut file = std::fs::File::from(memfd_create(Path::new("sandbox"), MemfdFlags::CLOEXEC)?);
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file.into())
}
