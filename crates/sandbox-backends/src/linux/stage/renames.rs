//! Lets a command rename a directory of the workspace in an overlay.
//!
//! In a user namespace the kernel cannot redirect a lower directory, and fails with `EXDEV`. So before such
//! a call goes on, the supervisor moves all that the directory holds into a new one, which exists only in
//! the upper layer, and gives that the old name. The kernel still makes the call and judges it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use libc::{AT_FDCWD, RENAME_EXCHANGE, c_long};
use rustix::fs::{AtFlags, Gid, Mode, OFlags, ResolveFlags, Uid, openat2};
use rustix::io::Errno;
use sandbox_fs::{Dir, FileType, Metadata, random_name};

use crate::linux::init::Monitors;
use crate::linux::seccomp::{Action, Call, Filter, Handler, Reply};
use crate::sys::mountinfo;
use crate::sys::proc_status::{absolute_for, path_to};
use crate::sys::syscall_numbers::RENAMEAT;
use crate::{Job, Launch};

#[cfg(target_arch = "x86_64")]
const CALLS: &[c_long] = &[libc::SYS_renameat2, RENAMEAT, libc::SYS_rename];
#[cfg(not(target_arch = "x86_64"))]
const CALLS: &[c_long] = &[libc::SYS_renameat2, RENAMEAT];

pub(crate) fn watch_renames(filter: &mut Filter, job: &Job) {
    if job.stage.overlay().is_some() {
        CALLS.iter().for_each(|number| filter.rule(*number).otherwise = Action::Notify);
        filter.restart_in_shells();
    }
}

pub(crate) fn add_monitors(monitors: &mut Monitors, launch: &Launch<'_>) {
    if launch.job.stage.overlay().is_some() {
        monitors.handlers.push(Box::new(Renames(launch.job.clone())));
    }
}

struct Renames(Arc<Job>);

impl Handler for Renames {
    fn handle(&mut self, call: &Call) -> Option<Reply> {
        let [first, second, third, fourth, flags, _] = call.args;
        let (source, other) = match call.number {
            libc::SYS_renameat2 => {
                ((first, second), (flags as u32 & RENAME_EXCHANGE != 0).then_some((third, fourth)))
            }
            RENAMEAT => ((first, second), None),
            number if CALLS.contains(&number) => ((AT_FDCWD as u64, first), None),
            _ => return None,
        };
        // If this fails, so does the call, as it would have.
        for (directory, path) in [source].into_iter().chain(other) {
            drop(self.prepare(call, directory as i32, path));
        }
        None
    }
}

impl Renames {
    fn prepare(&self, call: &Call, directory: i32, address: u64) -> io::Result<()> {
        let (job, process) = (&self.0, PathBuf::from(format!("/proc/{}", call.thread)));
        let path = absolute_for(call.thread, directory, call.read_c_string(address)?.into())?;
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
        // Through the command's own mounts, what is read-only or covered for it is so here too.
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let root = rustix::fs::open(process.join("root"), flags, Mode::empty())?;
        let parent = openat2(
            root,
            parent,
            flags,
            Mode::empty(),
            ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
        )?;
        let parent = Dir::from_fd(parent, "");
        let found = parent.metadata(name)?;
        if found.file_type != FileType::Directory || !call.is_pending() {
            return Ok(());
        }
        let path = std::fs::read_link(path_to(parent.as_fd()))?.join(name);
        let lower = job.host_path_of(&path);
        let top = job.stage.open(job.stage.workspace().unwrap_or(&lower))?.own_metadata()?;
        if found.id.0 != top.id.0 || !job.stage.holds(&lower) || !lower.is_dir() {
            return Ok(());
        }
        // From another namespace, the kernel would let a mount point be moved away from its rule.
        let table = mountinfo::read(&std::fs::File::open(process.join("mountinfo"))?)?;
        if mountinfo::parse(&table).any(|it| it.mount_point.starts_with(&path)) {
            return Ok(());
        }
        let temporary = random_name(".sandbox");
        match parent.rename(name, &parent, &temporary) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::XDEV) => {
                Move { parent: &parent, from: name, to: &temporary, made: Vec::new() }.run(call)?;
            }
            renamed => renamed?,
        }
        parent.rename(&temporary, &parent, name)
    }
}

/// Moves a tree entry by entry.
struct Move<'a> {
    parent: &'a Dir,
    from: &'a OsStr,
    to: &'a OsStr,
    /// The directories that have been made anew, parents first, each with the old one's metadata.
    made: Vec<(PathBuf, Metadata)>,
}

impl Move<'_> {
    fn run(mut self, call: &Call) -> io::Result<()> {
        let moved = self.move_entries(call);
        let (kept, emptied) =
            if moved.is_ok() { (self.to, self.from) } else { (self.from, self.to) };
        for (path, old) in self.made.iter().rev() {
            let finish = || {
                let (kept, emptied) = (self.open(kept, path)?, self.open(emptied, path)?);
                for (name, _) in emptied.entries()? {
                    emptied.rename(&name, &kept, &name)?;
                }
                let (parent, name) = self.place(emptied.path())?;
                parent.remove_dir(name)?;
                let owner = (Some(Uid::from_raw(old.uid)), Some(Gid::from_raw(old.gid)));
                let _ = rustix::fs::chownat(&kept, ".", owner.0, owner.1, AtFlags::empty());
                kept.set_mode(old.mode)
            };
            drop(finish());
        }
        moved
    }

    fn move_entries(&mut self, call: &Call) -> io::Result<()> {
        let mut pending = vec![PathBuf::new()];
        while let Some(path) = pending.pop() {
            call.is_pending().then_some(()).ok_or(Errno::SRCH)?;
            let old = self.open(self.from, &path)?;
            let (parent, name) = self.place(&Path::new(self.to).join(&path))?;
            let (metadata, new) = (old.own_metadata()?, parent.create_dir(name, 0o700)?);
            self.made.push((path.clone(), metadata));
            old.unlock()?;
            for (name, kind) in old.entries()? {
                match old.rename(&name, &new, &name) {
                    Err(_) if kind == FileType::Directory => pending.push(path.join(name)),
                    moved => moved?,
                }
            }
        }
        Ok(())
    }

    fn open(&self, top: &OsStr, path: &Path) -> io::Result<Dir> {
        self.parent.open_beneath(Path::new(top).iter().chain(path).collect::<PathBuf>())
    }

    /// Opens the directory that holds `path`, and returns that with the last name.
    fn place(&self, path: &Path) -> io::Result<(Dir, OsString)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.parent.open_beneath(parent)?, name.into()))
    }
}
