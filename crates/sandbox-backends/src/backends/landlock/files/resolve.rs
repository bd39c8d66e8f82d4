//! Finds what a path of the command's leads to, as the kernel would for that thread.
//!
//! Links are followed as text, which yields a path with none. That path is what gets judged, and its
//! directory is opened by a call that refuses links: one that appears meanwhile fails the call.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, fstat, openat, openat2, readlinkat};
use rustix::io::Errno;
use sandbox_policy::Access;

use super::Files;
use super::calls::Named;
use crate::backends::landlock::access_tree::PathRights;
use crate::linux::seccomp::Call;
use crate::sys::errno;
use crate::sys::proc_status::{Status, descriptor_link, path_to};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub(in super::super) enum Found {
    Entry(Entry),
    /// What one of the command's descriptors refers to, which need have no name.
    Object(OwnedFd),
}

/// A name in a directory. Nothing need have that name yet.
pub(in super::super) struct Entry {
    pub path: PathBuf,
    pub directory: OwnedFd,
    pub rights: PathRights,
    /// The way led through a private directory, so the kernel would find something else.
    pub moved: bool,
    /// The path ended in a slash.
    pub must_be_directory: bool,
    /// The path ended in `.` or `..`, or is the root.
    pub is_relation: bool,
}

impl Entry {
    pub fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or(OsStr::new("."))
    }

    /// Its name as it was written, for the kernel to insist on a directory.
    pub fn spelling(&self) -> OsString {
        [self.name(), OsStr::new(if self.must_be_directory { "/" } else { "" })]
            .join(OsStr::new(""))
    }

    pub fn exists(&self) -> bool {
        rustix::fs::statat(&self.directory, self.name(), AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    /// A descriptor that only refers to it.
    pub fn handle(&self) -> Result<OwnedFd, Errno> {
        let kind = if self.must_be_directory { OFlags::DIRECTORY } else { OFlags::empty() };
        openat(&self.directory, self.name(), HANDLE | OFlags::NOFOLLOW | kind, Mode::empty())
    }
}

impl Files {
    pub(super) fn find(&self, call: &Call, named: Named) -> Result<Found, Errno> {
        let text = named.address.map(|at| call.read_c_string(at)).transpose().map_err(errno)?;
        match text {
            Some(text) if !text.is_empty() => {
                self.resolve(call, named.directory, &text, named.follow)
            }
            Some(_) if !named.may_be_empty => Err(Errno::NOENT),
            None if named.directory < 0 => Err(Errno::BADF),
            _ => {
                let link = start_link(call, named.directory);
                let object =
                    rustix::fs::open(link, HANDLE, Mode::empty()).map_err(bad_descriptor)?;
                still_waiting(call).map(|()| Found::Object(object))
            }
        }
    }

    /// `text` starts at the thread's descriptor `directory`, or its directory.
    pub fn resolve(
        &self,
        call: &Call,
        directory: i32,
        text: &OsStr,
        follow: bool,
    ) -> Result<Found, Errno> {
        let mut path = PathBuf::from("/");
        if !text.as_bytes().starts_with(b"/") {
            path = read_link(start_link(call, directory)).map_err(bad_descriptor)?;
            if !path.is_absolute() {
                return Err(Errno::NOTDIR);
            }
        }
        still_waiting(call)?;
        // The way to a workspace in `/tmp` is the host's, also from what stands in for `/tmp`.
        let stood_for = self.access_tree.stood_for(&path);
        path = stood_for.map_or(path, Into::into);
        let last = names(text).next_back();
        let is_relation = last.is_none_or(|name| name == "." || name == "..");
        let must_be_directory = text.as_bytes().ends_with(b"/") || is_relation;
        let entry = |path: PathBuf, moved: bool| {
            let flags = HANDLE | OFlags::DIRECTORY;
            let parent = path.parent().unwrap_or(&path);
            let directory = openat2(CWD, parent, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
            let (rights, moved) = (self.access_tree.at(&path), moved || stood_for.is_some());
            Ok(Entry { path, directory, rights, moved, must_be_directory, is_relation })
        };

        // Most paths hold no link, which two calls confirm.
        if names(text).all(|name| name != "..") {
            let mut whole = path.clone();
            whole.extend(names(text).filter(|name| *name != "."));
            let moved = self.relocate(&mut whole);
            if !whole.starts_with("/proc") {
                match entry(whole, moved) {
                    Ok(it)
                        if follow && readlinkat(&it.directory, it.name(), Vec::new()).is_ok() => {}
                    Err(Errno::LOOP) => {}
                    other => return other.map(Found::Entry),
                }
            }
        }

        let mut pending: Vec<OsString> = names(text).rev().map(Into::into).collect();
        let (mut links, mut moved) = (0, false);
        while let Some(name) = pending.pop() {
            let is_last = pending.is_empty();
            if name == "." || name == ".." {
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
            // A temporary directory itself stays until the next name says whose part of it is meant.
            let is_in_temporary = self.access_tree.moved(&path).is_some();
            path.push(name);
            moved |= is_in_temporary && self.relocate(&mut path);
            if is_last && !follow {
                break;
            }
            match read_link(&path) {
                Ok(_) if is_last && is_descriptor_link(&path) => {
                    let object = rustix::fs::open(&path, HANDLE, Mode::empty())?;
                    return self.check_process(call, &path).map(|()| Found::Object(object));
                }
                Ok(_) if links == MAX_LINKS => return Err(Errno::LOOP),
                Ok(target) => {
                    self.check_process(call, &path)?;
                    links += 1;
                    path.pop();
                    if target.is_absolute() {
                        path = "/".into();
                    }
                    pending.extend(names(target.as_os_str()).rev().map(Into::into));
                }
                Err(Errno::INVAL) => {}
                Err(Errno::NOENT) if is_last => {}
                Err(other) => return self.check_process(call, &path).and(Err(other)),
            }
        }
        moved |= self.relocate(&mut path);
        let entry = entry(path, moved)?;
        // After its directory is open, which then stays that process's even if the id is reused.
        self.check_process(call, &entry.path).map(|()| Found::Entry(entry))
    }

    /// What the command may do with the file behind a descriptor, by where that file is.
    pub(super) fn access_to(&self, object: &OwnedFd) -> Result<Access, Errno> {
        let path = read_link(path_to(object.as_fd()))?;
        let text = path.as_os_str().as_bytes();
        let is_nameless = || fstat(object).is_ok_and(|it| it.st_nlink == 0);
        if text.starts_with(b"pipe:[")
            || text.starts_with(b"socket:[")
            || text.starts_with(b"/memfd:") && is_nameless()
        {
            return Ok(Access::Write);
        }
        if !path.is_absolute() {
            return Ok(Access::None);
        }
        // The kernel adds this to a name that is gone, but a name can also really end in it.
        let former = text.strip_suffix(b" (deleted)").unwrap_or(text);
        let access = |text| self.access_tree.at(Path::new(OsStr::from_bytes(text))).access;
        Ok(access(text).min(access(former)))
    }

    /// Whether the command is about to get a temporary directory itself to start paths from.
    pub(super) fn enters_temporary(&self, entry: &Entry) -> bool {
        let enters = self.access_tree.stood_for(&entry.path).is_some();
        self.entered_temporary.set(self.entered_temporary.get() || enters);
        enters
    }

    /// Moves a path in a temporary directory to the run's own, and says whether it did.
    fn relocate(&self, path: &mut PathBuf) -> bool {
        let Some((moved, stand_in)) = self.access_tree.moved(path) else { return false };
        // Made on first use, since most runs need only one of them.
        let _ = rustix::fs::mkdir(stand_in, Mode::RWXU);
        *path = moved;
        true
    }

    /// In `/proc`, only the sandbox's own processes exist.
    fn check_process(&self, call: &Call, path: &Path) -> Result<(), Errno> {
        let first = path.strip_prefix("/proc").ok().and_then(|rest| rest.iter().next());
        match first.and_then(|name| name.to_str()?.parse().ok()) {
            Some(id) if id != call.thread && !self.tree.holds(id) => Err(Errno::NOENT),
            _ => Ok(()),
        }
    }
}

fn names(text: &OsStr) -> impl DoubleEndedIterator<Item = &OsStr> {
    text.as_bytes().split(|byte| *byte == b'/').filter(|it| !it.is_empty()).map(OsStr::from_bytes)
}

fn start_link(call: &Call, directory: i32) -> String {
    match directory {
        libc::AT_FDCWD => format!("/proc/{}/cwd", call.thread),
        _ => descriptor_link(call.thread, directory),
    }
}

fn is_descriptor_link(path: &Path) -> bool {
    path.starts_with("/proc") && path.parent().is_some_and(|directory| directory.ends_with("fd"))
}

fn read_link(path: impl AsRef<Path>) -> Result<PathBuf, Errno> {
    let text = readlinkat(CWD, path.as_ref(), Vec::new())?;
    Ok(OsString::from_vec(text.into_bytes()).into())
}

fn bad_descriptor(errno: Errno) -> Errno {
    if errno == Errno::NOENT { Errno::BADF } else { errno }
}

/// Otherwise its id may have passed to another thread, and what was read could be that one's.
pub(super) fn still_waiting(call: &Call) -> Result<(), Errno> {
    if call.is_pending() { Ok(()) } else { Err(Errno::SRCH) }
}
