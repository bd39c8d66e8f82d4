//! Resolves the command's paths as the kernel would for the calling thread.
//!
//! Symlinks are expanded in user space, and the resulting path is checked against the policy. Its
//! directory is then opened with `RESOLVE_NO_SYMLINKS`, so a symlink that appears in the meantime
//! fails the call.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, fstat, openat, openat2, readlinkat};
use rustix::io::Errno;
use sandbox_fs::Dir;
use sandbox_policy::Access;

use super::calls::PathArgument;
use super::{Files, process_files};
use crate::backends::landlock::access_tree::PathRights;
use crate::linux::seccomp::Call;
use crate::sys::errno;
use crate::sys::proc_status::{Status, descriptor_link, path_to};

/// Linux follows at most this many symlinks in one path.
const MAX_LINKS: usize = 40;
const PATH_FLAGS: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub(in super::super) enum Resolved {
    Entry(Entry),
    /// The file behind one of the command's file descriptors, which may have no path.
    Object(OwnedFd),
}

/// The directory from which a path is resolved.
pub(super) struct Start {
    pub path: PathBuf,
    /// The command holds a private directory that stands in for `path`.
    pub is_replaced: bool,
}

/// A directory entry, which need not exist yet.
pub(in super::super) struct Entry {
    pub path: PathBuf,
    pub directory: OwnedFd,
    pub rights: PathRights,
    /// The path was redirected to a private directory, so the kernel would resolve it differently.
    pub redirected: bool,
    /// The path ended in a slash.
    pub must_be_directory: bool,
    /// The path ended in `.` or `..`, or is the root.
    pub is_dot_or_root: bool,
}

impl Entry {
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or(OsStr::new("."))
    }

    pub fn parent(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Returns the name with its trailing slash, if any, so that the kernel requires a directory.
    pub fn name_with_slash(&self) -> OsString {
        [self.name(), OsStr::new(if self.must_be_directory { "/" } else { "" })]
            .join(OsStr::new(""))
    }

    pub fn exists(&self) -> bool {
        rustix::fs::statat(&self.directory, self.name(), AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    /// Opens the entry with `O_PATH`.
    pub fn open_path(&self) -> Result<OwnedFd, Errno> {
        let kind = if self.must_be_directory { OFlags::DIRECTORY } else { OFlags::empty() };
        openat(&self.directory, self.name(), PATH_FLAGS | OFlags::NOFOLLOW | kind, Mode::empty())
    }
}

impl Files {
    pub(super) fn find(&self, call: &Call, argument: PathArgument) -> Result<Resolved, Errno> {
        let pathname =
            argument.address.map(|at| call.read_c_string(at)).transpose().map_err(errno)?;
        match pathname {
            Some(pathname) if !pathname.is_empty() => {
                self.resolve(call, argument.directory, &pathname, argument.follow)
            }
            Some(_) if !argument.may_be_empty => Err(Errno::NOENT),
            None if argument.directory < 0 => Err(Errno::BADF),
            _ => {
                let link = dirfd_link(call, argument.directory);
                let object =
                    rustix::fs::open(link, PATH_FLAGS, Mode::empty()).map_err(bad_descriptor)?;
                check_pending(call).map(|()| Resolved::Object(object))
            }
        }
    }

    /// Resolves `pathname` relative to the thread's file descriptor `directory`, which may be
    /// `AT_FDCWD`.
    pub fn resolve(
        &self,
        call: &Call,
        directory: i32,
        pathname: &OsStr,
        follow: bool,
    ) -> Result<Resolved, Errno> {
        self.resolve_from(call, self.start_of(call, directory, pathname)?, pathname, follow)
    }

    pub(super) fn start_of(
        &self,
        call: &Call,
        directory: i32,
        pathname: &OsStr,
    ) -> Result<Start, Errno> {
        if pathname.as_bytes().starts_with(b"/") {
            return Ok(Start { path: "/".into(), is_replaced: false });
        }
        let path = read_link(dirfd_link(call, directory)).map_err(bad_descriptor)?;
        if !path.is_absolute() {
            return Err(Errno::NOTDIR);
        }
        // A workspace in the host's `/tmp` must also be reachable from the private `/tmp`.
        let replaced = self.access_tree.replaced_directory(&path).map(Into::into);
        let replaced = replaced.or_else(|| self.listed_directory(&path));
        Ok(Start { is_replaced: replaced.is_some(), path: replaced.unwrap_or(path) })
    }

    pub(super) fn resolve_from(
        &self,
        call: &Call,
        Start { mut path, is_replaced }: Start,
        pathname: &OsStr,
        follow: bool,
    ) -> Result<Resolved, Errno> {
        check_pending(call)?;
        let last = components(pathname).next_back();
        let is_dot_or_root = last.is_none_or(|name| name == "." || name == "..");
        let must_be_directory = pathname.as_bytes().ends_with(b"/") || is_dot_or_root;
        let entry = |path: PathBuf, redirected: bool| {
            let redirected = redirected || is_replaced;
            self.entry_at(path, redirected, must_be_directory, is_dot_or_root)
        };

        // Most paths contain no symlink, which two system calls can confirm.
        if components(pathname).all(|name| name != "..") {
            let mut whole = path.clone();
            whole.extend(components(pathname).filter(|name| *name != "."));
            let redirected = self.redirect(&mut whole);
            if !whole.starts_with("/proc") {
                match entry(whole, redirected) {
                    Ok(it)
                        if follow && readlinkat(&it.directory, it.name(), Vec::new()).is_ok() => {}
                    Err(Errno::LOOP) => {}
                    other => return other.map(Resolved::Entry),
                }
            }
        }

        let mut pending: Vec<OsString> = components(pathname).rev().map(Into::into).collect();
        let (mut links, mut redirected) = (0, false);
        while let Some(name) = pending.pop() {
            let is_last = pending.is_empty();
            if name == "." || name == ".." {
                // Above a stage's copy lies what is above the workspace.
                let stage = &self.access_tree.stage;
                if name == ".."
                    && let Some(top) = stage.workspace().filter(|it| stage.in_copy(it) == path)
                {
                    (path, redirected) = (top.into(), true);
                }
                let _ = name == ".." && path.pop();
                continue;
            }
            if path == Path::new("/proc") && (name == "self" || name == "thread-self") {
                if is_last && !follow {
                    path.push(name);
                    break;
                }
                path.push(Status::of(call.thread)?.number("Tgid:")?.to_string());
                path.extend((name != "self").then(|| format!("task/{}", call.thread)));
                continue;
            }
            // A temporary directory is not redirected until the next component shows whether the
            // host's entry or a private one is meant.
            let is_in_temporary = self.access_tree.redirected_path(&path).is_some();
            path.push(name);
            redirected |= (is_in_temporary || self.access_tree.stage.holds(&path))
                && self.redirect(&mut path);
            if is_last && !follow {
                break;
            }
            match read_link(&path) {
                Ok(_) if is_last && is_descriptor_link(&path) => {
                    let object = rustix::fs::open(&path, PATH_FLAGS, Mode::empty())?;
                    return self.check_process(call, &path).map(|()| Resolved::Object(object));
                }
                Ok(_) if links == MAX_LINKS => return Err(Errno::LOOP),
                Ok(target) => {
                    self.check_process(call, &path)?;
                    // `/proc/PID/exe` can lead to the copy of a program.
                    let original = self.program_copies.original_of(&target);
                    let target = original.unwrap_or(&target);
                    links += 1;
                    path.pop();
                    if target.is_absolute() {
                        path = "/".into();
                    }
                    pending.extend(components(target.as_os_str()).rev().map(Into::into));
                }
                Err(Errno::INVAL) => {}
                Err(Errno::NOENT) if is_last => {}
                Err(other) => return self.check_process(call, &path).and(Err(other)),
            }
        }
        redirected |= self.redirect(&mut path);
        let mut entry = entry(path, redirected)?;
        if entry.rights.access == Access::Read && process_files::is_setting(&entry.path) {
            entry.rights.access = Access::Write;
        }
        // The check comes after the open, because an open `/proc/PID` keeps referring to the same
        // process even if the PID is reused.
        self.check_process(call, &entry.path).map(|()| Resolved::Entry(entry))
    }

    /// Opens the directory of a path that has no symlink, or of the private copy that stands in for
    /// that path.
    pub(super) fn entry_at(
        &self,
        mut path: PathBuf,
        mut redirected: bool,
        must_be_directory: bool,
        is_dot_or_root: bool,
    ) -> Result<Entry, Errno> {
        let mut is_git_config = false;
        if let Some(private) = self.git_config.as_ref().and_then(|it| it.redirect(&path)) {
            ((path, is_git_config), redirected) = (private, true);
        }
        let flags = PATH_FLAGS | OFlags::DIRECTORY;
        let parent = path.parent().unwrap_or(&path);
        let directory = openat2(CWD, parent, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        let mut rights = self.access_tree.at(&path);
        rights.pinned |= is_git_config;
        Ok(Entry { path, directory, rights, redirected, must_be_directory, is_dot_or_root })
    }

    /// Returns the command's access to the file behind a file descriptor, based on the file's path.
    pub(super) fn access_to(&self, object: &OwnedFd) -> Result<Access, Errno> {
        let path = read_link(path_to(object.as_fd()))?;
        let pathname = path.as_os_str().as_bytes();
        let is_unlinked = || fstat(object).is_ok_and(|it| it.st_nlink == 0);
        if pathname.starts_with(b"pipe:[")
            || pathname.starts_with(b"socket:[")
            || pathname.starts_with(b"/memfd:") && is_unlinked()
        {
            return Ok(Access::Write);
        }
        if !path.is_absolute() {
            return Ok(Access::None);
        }
        // The kernel appends this to the path of an unlinked file, but a real name can end in it
        // too.
        let former = pathname.strip_suffix(b" (deleted)").unwrap_or(pathname);
        let access = |pathname| {
            let path = Path::new(OsStr::from_bytes(pathname));
            // Any process can get an `O_PATH` file descriptor for the lock of the host's git.
            let is_lock = self.git_config.as_ref().is_some_and(|it| it.locked_by(path).is_some());
            if is_lock { Access::Read } else { self.access_tree.at(path).access }
        };
        Ok(access(pathname).min(access(former)))
    }

    /// Records and returns whether `entry` is a temporary directory itself, from which the command
    /// could then resolve relative paths.
    pub(super) fn track_temporary_entry(&self, entry: &Entry) -> bool {
        let enters = self.access_tree.replaced_directory(&entry.path).is_some();
        if enters {
            self.entered_temporary.store(true, Relaxed);
        }
        enters
    }

    /// Redirects a path in the workspace to the stage, and one in a temporary directory to the private
    /// one. Returns whether it did.
    fn redirect(&self, path: &mut PathBuf) -> bool {
        if let Cow::Owned(copy) = self.access_tree.stage.in_copy(path) {
            *path = copy;
            return true;
        }
        let Some((redirected, replacement)) = self.access_tree.redirected_path(path) else {
            return false;
        };
        // Each private directory is created on first use, because most runs need only one.
        if let Some((private, name)) = replacement.parent().zip(replacement.file_name())
            && rustix::fs::lstat(replacement).is_err()
        {
            drop(Dir::open(private).and_then(|private| private.create_dir(name, 0o700)));
        }
        *path = redirected;
        true
    }

    /// Returns `ENOENT` for the `/proc` directory of a process outside the sandbox.
    fn check_process(&self, call: &Call, path: &Path) -> Result<(), Errno> {
        let first = path.strip_prefix("/proc").ok().and_then(|rest| rest.iter().next());
        match first.and_then(|name| name.to_str()?.parse().ok()) {
            Some(id) if id != call.thread && !self.tree.contains(id) => Err(Errno::NOENT),
            _ => Ok(()),
        }
    }
}

fn components(pathname: &OsStr) -> impl DoubleEndedIterator<Item = &OsStr> {
    pathname
        .as_bytes()
        .split(|byte| *byte == b'/')
        .filter(|it| !it.is_empty())
        .map(OsStr::from_bytes)
}

fn dirfd_link(call: &Call, directory: i32) -> String {
    match directory {
        libc::AT_FDCWD => format!("/proc/{}/cwd", call.thread),
        _ => descriptor_link(call.thread, directory),
    }
}

fn is_descriptor_link(path: &Path) -> bool {
    path.starts_with("/proc") && path.parent().is_some_and(|directory| directory.ends_with("fd"))
}

pub(super) fn read_link(path: impl AsRef<Path>) -> Result<PathBuf, Errno> {
    let pathname = readlinkat(CWD, path.as_ref(), Vec::new())?;
    Ok(OsString::from_vec(pathname.into_bytes()).into())
}

fn bad_descriptor(errno: Errno) -> Errno {
    if errno == Errno::NOENT { Errno::BADF } else { errno }
}

/// Fails if the call is no longer pending. The thread ID may then have been reused, and the data
/// that was read may be another thread's.
pub(super) fn check_pending(call: &Call) -> Result<(), Errno> {
    if call.is_pending() { Ok(()) } else { Err(Errno::SRCH) }
}
