//! Every system call that names or changes a file, in one form. The filter is made from these
//! tables too, so a call cannot be reported and then not understood.

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, c_long};

use crate::linux::seccomp::{Action, Call, Filter, Test};
use crate::sys::inode::{Description, SET_EXTENDED_FLAGS, SET_FLAGS};

/// A path in the command's memory, and how to follow it.
#[derive(Clone, Copy, Debug)]
pub(in super::super) struct Named {
    pub directory: i32,
    /// `None` means the descriptor `directory` itself.
    pub address: Option<u64>,
    pub follow: bool,
    pub may_be_empty: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Request {
    Open { directory: i32, address: u64, flags: i32, mode: u32 },
    Make(Named, Made),
    Remove(Named, u32),
    Rename(Named, Named, u32),
    Link(Named, Named),
    Change(Named, Change),
    Look(Named, Look),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Made {
    Directory(u32),
    Node(u32),
    /// With the address of its text.
    Link(u64),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Change {
    Mode(u32),
    Owner(u32, u32),
    /// The address of two times, and how many nanoseconds their second fields count, if they have any.
    Times(u64, Option<i64>),
    Length(u64),
    SetAttribute {
        name: u64,
        value: u64,
        size: u64,
        flags: u32,
    },
    RemoveAttribute(u64),
    /// The address and size of a file system's flags.
    Flags(u64, usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Look {
    Describe(Description, u64),
    Access(u32),
    ReadLink(Buffer),
    Attribute(u64, Buffer),
    Attributes(Buffer),
    /// `chdir` or `execve`: only the thread itself can make it.
    Enter,
    Watch,
}

impl Look {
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
const FCHMODAT2: c_long = 452;
/// libc lacks it for some targets.
const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

fn at(directory: u64, address: u64, flags: u64) -> Named {
    let has = |flag: i32| flags & flag as u64 != 0;
    let (follow, may_be_empty) = (!has(AT_SYMLINK_NOFOLLOW), has(AT_EMPTY_PATH));
    Named { directory: directory as i32, address: Some(address), follow, may_be_empty }
}

fn path(address: u64) -> Named {
    at(CWD, address, 0)
}

/// A name itself, not what a link of that name leads to.
fn name(directory: u64, address: u64) -> Named {
    at(directory, address, NOFOLLOW)
}

fn descriptor(fd: u64) -> Named {
    Named { directory: fd as i32, address: None, follow: true, may_be_empty: false }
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

fn owner(named: Named, user: u64, group: u64) -> Request {
    Request::Change(named, Change::Owner(user as u32, group as u32))
}

fn set_attribute(named: Named, [_, name, value, size, flags, _]: [u64; 6]) -> Request {
    Request::Change(named, Change::SetAttribute { name, value, size, flags: flags as u32 })
}

fn buffer(address: u64, size: u64) -> Buffer {
    Buffer { address, size: size.min(1 << 16) as usize }
}

/// Reported whatever their arguments.
#[rustfmt::skip]
const ALWAYS: &[Decoder] = {
    use Request::{Change as Set, Link, Look as See, Make, Remove, Rename};
    &[
        (libc::SYS_mkdirat, |a| Make(name(a[0], a[1]), Made::Directory(a[2] as u32))),
        (libc::SYS_mknodat, |a| Make(name(a[0], a[1]), Made::Node(a[2] as u32))),
        (libc::SYS_symlinkat, |a| Make(name(a[1], a[2]), Made::Link(a[0]))),
        (libc::SYS_unlinkat, |a| Remove(name(a[0], a[1]), a[2] as u32)),
        (RENAMEAT, |a| Rename(name(a[0], a[1]), name(a[2], a[3]), 0)),
        (libc::SYS_renameat2, |a| Rename(name(a[0], a[1]), name(a[2], a[3]), a[4] as u32)),
        (libc::SYS_linkat, |a| {
            let follow = a[4] & AT_SYMLINK_FOLLOW as u64 != 0;
            Link(Named { follow, ..at(a[0], a[1], a[4]) }, name(a[2], a[3]))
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
        (libc::SYS_getxattr, |a| See(path(a[0]), Look::Attribute(a[1], buffer(a[2], a[3])))),
        (libc::SYS_lgetxattr, |a| See(name(CWD, a[0]), Look::Attribute(a[1], buffer(a[2], a[3])))),
        (libc::SYS_listxattr, |a| See(path(a[0]), Look::Attributes(buffer(a[1], a[2])))),
        (libc::SYS_llistxattr, |a| See(name(CWD, a[0]), Look::Attributes(buffer(a[1], a[2])))),
        (libc::SYS_statfs, |a| See(path(a[0]), Look::Describe(Description::Statfs, a[1]))),
        (libc::SYS_chdir, |a| See(path(a[0]), Look::Enter)),
        (libc::SYS_execve, |a| See(path(a[0]), Look::Enter)),
        (libc::SYS_inotify_add_watch, |a| See(path(a[1]), Look::Watch)),
    ]
};

/// The older forms, which later architectures lack.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const LEGACY: &[Decoder] = {
    use Request::{Change as Set, Link, Look as See, Make, Remove, Rename};
    const CREATE: u64 = (libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC) as u64;
    &[
        (libc::SYS_open, |a| open(CWD, a[0], a[1], a[2])),
        (libc::SYS_creat, |a| open(CWD, a[0], CREATE, a[1])),
        (libc::SYS_mkdir, |a| Make(name(CWD, a[0]), Made::Directory(a[1] as u32))),
        (libc::SYS_mknod, |a| Make(name(CWD, a[0]), Made::Node(a[1] as u32))),
        (libc::SYS_symlink, |a| Make(name(CWD, a[1]), Made::Link(a[0]))),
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
        (libc::SYS_stat, |a| See(path(a[0]), Look::Describe(Description::Stat, a[1]))),
        (libc::SYS_lstat, |a| See(name(CWD, a[0]), Look::Describe(Description::Stat, a[1]))),
        (libc::SYS_access, |a| See(path(a[0]), Look::Access(a[1] as u32))),
        (libc::SYS_readlink, |a| See(name(CWD, a[0]), Look::ReadLink(buffer(a[1], a[2])))),
    ]
};
#[cfg(not(target_arch = "x86_64"))]
const LEGACY: &[Decoder] = &[];

/// Reported unless they start from a descriptor, as a walk of a tree does.
#[rustfmt::skip]
const LOOKUPS: &[Decoder] = {
    use Request::Look as See;
    &[
        (libc::SYS_newfstatat, |a| See(at(a[0], a[1], a[3]), Look::Describe(Description::Stat, a[2]))),
        (libc::SYS_statx, |a| {
            See(at(a[0], a[1], a[2]), Look::Describe(Description::Statx { mask: a[3] as u32 }, a[4]))
        }),
        (libc::SYS_faccessat, |a| See(at(a[0], a[1], 0), Look::Access(a[2] as u32))),
        (libc::SYS_faccessat2, |a| See(at(a[0], a[1], a[3]), Look::Access(a[2] as u32))),
        (libc::SYS_readlinkat, |a| See(name(a[0], a[1]), Look::ReadLink(buffer(a[2], a[3])))),
    ]
};

/// The kinds of `ioctl` that file systems define. Many change a file that is open only for reading.
const FILE_SYSTEM_IOCTLS: [u8; 10] = [b'f', b'v', b'X', b'r', b'n', b'c', 0x94, 0x97, 0xbc, 0xf5];

/// Those of them that read, or that write only to a file which is open for writing.
const HARMLESS_IOCTLS: [u32; 6] = [
    0x8008_6601, // FS_IOC_GETFLAGS
    0x801c_581f, // FS_IOC_FSGETXATTR
    0x8008_7601, // FS_IOC_GETVERSION
    0xc020_660b, // FS_IOC_FIEMAP
    0x4004_9409, // FICLONE
    0x4020_940d, // FICLONERANGE
];

/// `kernel_lists_all` says that a walk needs no help to open a directory.
pub(in super::super) fn watch(filter: &mut Filter, kernel_lists_all: bool) {
    let from_cwd = Test::equals(0, AT_FDCWD as u32);
    for (number, _) in ALWAYS.iter().chain(LEGACY) {
        filter.rule(*number).otherwise = Action::Notify;
    }
    for (number, _) in LOOKUPS {
        filter.when(*number, [from_cwd], Action::Notify);
    }
    filter.when(libc::SYS_openat, [from_cwd], Action::Notify).otherwise = Action::Notify;
    if kernel_lists_all {
        let changing = libc::O_ACCMODE | libc::O_CREAT | libc::O_TRUNC | libc::O_TMPFILE;
        let lists = Test::masked(2, changing as u32, libc::O_DIRECTORY as u32);
        filter.when(libc::SYS_openat, [lists], Action::Allow);
    }
    // Its flags are behind a pointer. Programs fall back to `openat`.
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
        libc::SYS_ioctl if a[1] as u32 == SET_FLAGS => flags(4),
        libc::SYS_ioctl if a[1] as u32 == SET_EXTENDED_FLAGS => flags(28),
        number => {
            let mut decoders = LOOKUPS.iter().chain(ALWAYS).chain(LEGACY);
            decoders.find(|it| it.0 == number).map(|(_, decode)| decode(a))
        }
    }
}
