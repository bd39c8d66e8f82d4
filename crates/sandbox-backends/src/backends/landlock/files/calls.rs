//! Decodes every system call that takes a path or changes a file into a [`Request`]. The seccomp
//! filter is built from the same tables, so every call that it reports can be decoded.

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, c_long};

use crate::Job;
use crate::backends::landlock::access_tree::AccessTree;
use crate::linux::seccomp::{Action, Call, Filter, Test};
use crate::sys::inode::{Description, SET_EXTENDED_FLAGS, SET_FLAGS};
use crate::sys::syscall_numbers::{FCHMODAT2, RENAMEAT};

/// A path argument in the command's memory, and how to resolve it.
#[derive(Clone, Copy, Debug)]
pub(in super::super) struct PathArgument {
    pub directory: i32,
    /// `None` means the descriptor `directory` itself.
    pub address: Option<u64>,
    pub follow: bool,
    pub may_be_empty: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Request {
    Open { directory: i32, address: u64, flags: i32, mode: u32 },
    Create(PathArgument, NewEntry),
    Remove(PathArgument, u32),
    Rename(PathArgument, PathArgument, u32),
    Link(PathArgument, PathArgument),
    Change(PathArgument, Change),
    Lookup(PathArgument, LookupKind),
    CurrentDirectory(Buffer),
    ResumeTracee,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum NewEntry {
    Directory(u32),
    Node(u32),
    /// The value is the address of the symlink's target string.
    Link(u64),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Change {
    Mode(u32),
    Owner(u32, u32),
    /// The address of two timestamps, and the unit in nanoseconds of their fractional fields, if
    /// they have any.
    Times(u64, Option<i64>),
    Length(u64),
    SetAttribute {
        name: u64,
        value: u64,
        size: u64,
        flags: u32,
    },
    RemoveAttribute(u64),
    /// The address and size of the inode flags to set.
    Flags(u64, usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum LookupKind {
    Describe(Description, u64),
    Access(u32),
    ReadLink(Buffer),
    Attribute(u64, Buffer),
    Attributes(Buffer),
    Enter,
    Execute,
    Watch,
}

impl LookupKind {
    /// Returns whether only the calling thread can make the call, so that another path takes a restart.
    pub fn may_restart(self) -> bool {
        matches!(self, Self::Enter | Self::Execute | Self::Watch)
    }

    pub fn asks_to_write(self) -> bool {
        matches!(self, Self::Access(mode) if mode & libc::W_OK as u32 != 0)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Buffer {
    pub address: u64,
    pub size: usize,
}

type Decoder = (c_long, fn([u64; 6]) -> Request);

const CWD: u64 = AT_FDCWD as u64;
const NOFOLLOW: u64 = AT_SYMLINK_NOFOLLOW as u64;

fn at(directory: u64, address: u64, flags: u64) -> PathArgument {
    let has = |flag: i32| flags & flag as u64 != 0;
    let (follow, may_be_empty) = (!has(AT_SYMLINK_NOFOLLOW), has(AT_EMPTY_PATH));
    PathArgument { directory: directory as i32, address: Some(address), follow, may_be_empty }
}

fn path(address: u64) -> PathArgument {
    at(CWD, address, 0)
}

/// Returns a path argument whose last component is not followed if it is a symlink.
fn name(directory: u64, address: u64) -> PathArgument {
    at(directory, address, NOFOLLOW)
}

fn descriptor(fd: u64) -> PathArgument {
    PathArgument { directory: fd as i32, address: None, follow: true, may_be_empty: false }
}

fn open(directory: u64, address: u64, flags: u64, mode: u64) -> Request {
    Request::Open { directory: directory as i32, address, flags: flags as i32, mode: mode as u32 }
}

fn times(directory: u64, address: u64, flags: u64, change: Change) -> Request {
    Request::Change(
        if address == 0 { descriptor(directory) } else { at(directory, address, flags) },
        change,
    )
}

fn owner(argument: PathArgument, user: u64, group: u64) -> Request {
    Request::Change(argument, Change::Owner(user as u32, group as u32))
}

fn set_attribute(argument: PathArgument, [_, name, value, size, flags, _]: [u64; 6]) -> Request {
    Request::Change(argument, Change::SetAttribute { name, value, size, flags: flags as u32 })
}

fn buffer(address: u64, size: u64) -> Buffer {
    Buffer { address, size: size.min(1 << 16) as usize }
}

/// The filter reports these calls whatever their arguments.
#[rustfmt::skip]
const ALWAYS: &[Decoder] = {
    use Request::{Change as Set, Link, Lookup, Create, Remove, Rename};
    &[
        (libc::SYS_mkdirat, |a| Create(name(a[0], a[1]), NewEntry::Directory(a[2] as u32))),
        (libc::SYS_mknodat, |a| Create(name(a[0], a[1]), NewEntry::Node(a[2] as u32))),
        (libc::SYS_symlinkat, |a| Create(name(a[1], a[2]), NewEntry::Link(a[0]))),
        (libc::SYS_unlinkat, |a| Remove(name(a[0], a[1]), a[2] as u32)),
        (RENAMEAT, |a| Rename(name(a[0], a[1]), name(a[2], a[3]), 0)),
        (libc::SYS_renameat2, |a| Rename(name(a[0], a[1]), name(a[2], a[3]), a[4] as u32)),
        (libc::SYS_linkat, |a| {
            let follow = a[4] & AT_SYMLINK_FOLLOW as u64 != 0;
            Link(PathArgument { follow, ..at(a[0], a[1], a[4]) }, name(a[2], a[3]))
        }),
        (libc::SYS_fchmod, |a| Set(descriptor(a[0]), Change::Mode(a[1] as u32))),
        (libc::SYS_fchmodat, |a| Set(at(a[0], a[1], 0), Change::Mode(a[2] as u32))),
        (FCHMODAT2, |a| Set(at(a[0], a[1], a[3]), Change::Mode(a[2] as u32))),
        (libc::SYS_fchown, |a| owner(descriptor(a[0]), a[1], a[2])),
        (libc::SYS_fchownat, |a| owner(at(a[0], a[1], a[4]), a[2], a[3])),
        (libc::SYS_utimensat, |a| times(a[0], a[1], a[3], Change::Times(a[2], Some(1)))),
        (libc::SYS_truncate, |a| Set(path(a[0]), Change::Length(a[1]))),
        (libc::SYS_setxattr, |a| set_attribute(path(a[0]), a)),
        (libc::SYS_lsetxattr, |a| set_attribute(name(CWD, a[0]), a)),
        (libc::SYS_fsetxattr, |a| set_attribute(descriptor(a[0]), a)),
        (libc::SYS_removexattr, |a| Set(path(a[0]), Change::RemoveAttribute(a[1]))),
        (libc::SYS_lremovexattr, |a| Set(name(CWD, a[0]), Change::RemoveAttribute(a[1]))),
        (libc::SYS_fremovexattr, |a| Set(descriptor(a[0]), Change::RemoveAttribute(a[1]))),
        (libc::SYS_getxattr, |a| Lookup(path(a[0]), LookupKind::Attribute(a[1], buffer(a[2], a[3])))),
        (libc::SYS_lgetxattr, |a| Lookup(name(CWD, a[0]), LookupKind::Attribute(a[1], buffer(a[2], a[3])))),
        (libc::SYS_listxattr, |a| Lookup(path(a[0]), LookupKind::Attributes(buffer(a[1], a[2])))),
        (libc::SYS_llistxattr, |a| Lookup(name(CWD, a[0]), LookupKind::Attributes(buffer(a[1], a[2])))),
        (libc::SYS_statfs, |a| Lookup(path(a[0]), LookupKind::Describe(Description::Statfs, a[1]))),
        (libc::SYS_chdir, |a| Lookup(path(a[0]), LookupKind::Enter)),
        (libc::SYS_execve, |a| Lookup(path(a[0]), LookupKind::Execute)),
        (libc::SYS_inotify_add_watch, |a| {
            let follow = a[2] as u32 & libc::IN_DONT_FOLLOW == 0;
            Lookup(PathArgument { follow, ..path(a[1]) }, LookupKind::Watch)
        }),
    ]
};

/// The legacy calls, which newer architectures lack.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const LEGACY: &[Decoder] = {
    use Request::{Change as Set, Link, Lookup, Create, Remove, Rename};
    const CREATE: u64 = (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64;
    &[
        (libc::SYS_open, |a| open(CWD, a[0], a[1], a[2])),
        (libc::SYS_creat, |a| open(CWD, a[0], CREATE, a[1])),
        (libc::SYS_mkdir, |a| Create(name(CWD, a[0]), NewEntry::Directory(a[1] as u32))),
        (libc::SYS_mknod, |a| Create(name(CWD, a[0]), NewEntry::Node(a[1] as u32))),
        (libc::SYS_symlink, |a| Create(name(CWD, a[1]), NewEntry::Link(a[0]))),
        (libc::SYS_unlink, |a| Remove(name(CWD, a[0]), 0)),
        (libc::SYS_rmdir, |a| Remove(name(CWD, a[0]), libc::AT_REMOVEDIR as u32)),
        (libc::SYS_rename, |a| Rename(name(CWD, a[0]), name(CWD, a[1]), 0)),
        (libc::SYS_link, |a| Link(name(CWD, a[0]), name(CWD, a[1]))),
        (libc::SYS_chmod, |a| Set(path(a[0]), Change::Mode(a[1] as u32))),
        (libc::SYS_chown, |a| owner(path(a[0]), a[1], a[2])),
        (libc::SYS_lchown, |a| owner(name(CWD, a[0]), a[1], a[2])),
        (libc::SYS_utime, |a| Set(path(a[0]), Change::Times(a[1], None))),
        (libc::SYS_utimes, |a| Set(path(a[0]), Change::Times(a[1], Some(1000)))),
        (libc::SYS_futimesat, |a| times(a[0], a[1], 0, Change::Times(a[2], Some(1000)))),
        (libc::SYS_stat, |a| Lookup(path(a[0]), LookupKind::Describe(Description::Stat, a[1]))),
        (libc::SYS_lstat, |a| Lookup(name(CWD, a[0]), LookupKind::Describe(Description::Stat, a[1]))),
        (libc::SYS_access, |a| Lookup(path(a[0]), LookupKind::Access(a[1] as u32))),
        (libc::SYS_readlink, |a| Lookup(name(CWD, a[0]), LookupKind::ReadLink(buffer(a[1], a[2])))),
    ]
};
#[cfg(not(target_arch = "x86_64"))]
const LEGACY: &[Decoder] = &[];

/// The filter reports these calls unless they are relative to a directory file descriptor, as in a
/// directory traversal.
#[rustfmt::skip]
const LOOKUPS: &[Decoder] = {
    use Request::Lookup;
    &[
        (libc::SYS_newfstatat, |a| Lookup(at(a[0], a[1], a[3]), LookupKind::Describe(Description::Stat, a[2]))),
        (libc::SYS_statx, |a| {
            Lookup(at(a[0], a[1], a[2]), LookupKind::Describe(Description::Statx { mask: a[3] as u32 }, a[4]))
        }),
        (libc::SYS_faccessat, |a| Lookup(at(a[0], a[1], 0), LookupKind::Access(a[2] as u32))),
        (libc::SYS_faccessat2, |a| Lookup(at(a[0], a[1], a[3]), LookupKind::Access(a[2] as u32))),
        (libc::SYS_readlinkat, |a| Lookup(name(a[0], a[1]), LookupKind::ReadLink(buffer(a[2], a[3])))),
    ]
};

/// The `ioctl` types that filesystems define. Many modify a file that is open only for reading.
const FILE_SYSTEM_IOCTLS: [u8; 10] = [b'f', b'v', b'X', b'r', b'n', b'c', 0x94, 0x97, 0xbc, 0xf5];

/// The filesystem `ioctl` requests that only read, or that need a file that is open for writing.
const HARMLESS_IOCTLS: [u32; 6] = [
    0x8008_6601, // FS_IOC_GETFLAGS
    0x801c_581f, // FS_IOC_FSGETXATTR
    0x8008_7601, // FS_IOC_GETVERSION
    0xc020_660b, // FS_IOC_FIEMAP
    0x4004_9409, // FICLONE
    0x4020_940d, // FICLONERANGE
];

pub(in super::super) fn add_filter_rules(filter: &mut Filter, job: &Job, access_tree: &AccessTree) {
    let from_cwd = Test::equals(0, AT_FDCWD as u32);
    for (number, _) in ALWAYS.iter().chain(LEGACY) {
        filter.rule(*number).otherwise = Action::Notify;
    }
    for (number, _) in LOOKUPS {
        filter.when(*number, [from_cwd], Action::Notify);
    }
    filter.when(libc::SYS_openat, [from_cwd], Action::Notify).otherwise = Action::Notify;
    // A session may later hide a directory, or be granted one.
    if access_tree.kernel_lists_all() && !job.is_session {
        let changing = libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC | libc::O_TMPFILE;
        let lists = Test::masked(2, changing as u32, libc::O_DIRECTORY as u32);
        filter.when(libc::SYS_openat, [lists], Action::Allow);
    }
    if access_tree.hides_private_paths() || access_tree.stage.is_copy() {
        filter.rule(libc::SYS_getcwd).otherwise = Action::Notify;
    }
    super::tracers::add_filter_rules(filter);
    // The filter cannot read `openat2`'s flags, which are behind a pointer. Programs fall back to
    // `openat`.
    filter.rule(libc::SYS_openat2).otherwise = Action::Errno(libc::ENOSYS);

    for request in HARMLESS_IOCTLS {
        filter.when(libc::SYS_ioctl, [Test::equals(1, request)], Action::Allow);
    }
    for request in [SET_FLAGS, SET_EXTENDED_FLAGS] {
        filter.when(libc::SYS_ioctl, [Test::equals(1, request)], Action::Notify);
    }
    for kind in FILE_SYSTEM_IOCTLS {
        let of_kind = Test::masked(1, 0xff00, u32::from(kind) << 8);
        filter.when(libc::SYS_ioctl, [of_kind], Action::Errno(libc::ENOTTY));
    }
}

pub(super) fn decode(call: &Call) -> Option<Request> {
    let a = call.args;
    let flags = |size| Some(Request::Change(descriptor(a[0]), Change::Flags(a[2], size)));
    match call.number {
        libc::SYS_openat => Some(open(a[0], a[1], a[2], a[3])),
        libc::SYS_getcwd => Some(Request::CurrentDirectory(buffer(a[0], a[1]))),
        libc::SYS_ptrace => Some(Request::ResumeTracee),
        libc::SYS_ioctl if a[1] as u32 == SET_FLAGS => flags(4),
        libc::SYS_ioctl if a[1] as u32 == SET_EXTENDED_FLAGS => flags(28),
        number => {
            let mut decoders = LOOKUPS.iter().chain(ALWAYS).chain(LEGACY);
            decoders.find(|it| it.0 == number).map(|(_, decode)| decode(a))
        }
    }
}
