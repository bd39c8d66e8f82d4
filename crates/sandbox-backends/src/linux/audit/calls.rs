//! The system calls that take a path or a socket address, and the access that each attempts.

use std::io;
use std::path::PathBuf;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_long};

use crate::linux::seccomp::{Action, Call, Filter, Test};
use crate::sys::sockaddr::Address;
use crate::sys::syscall_numbers::{FCHMODAT2, RENAMEAT};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Intent {
    /// Checks whether the path exists, or reads its metadata.
    Stat,
    /// Makes the path the working directory.
    Chdir,
    /// Checks read or write permission, as `access` does.
    CheckAccess {
        write: bool,
    },
    Open {
        write: bool,
        create: bool,
    },
    Execute,
    /// Creates a directory entry that must not exist yet.
    Create,
    /// Binds a socket to a path that must not exist yet.
    Bind,
    /// Unlinks the path, or renames it to another.
    Remove,
    /// Renames another path to this one.
    Replace,
    /// Sets the size, mode, owner, timestamps or extended attributes.
    Change,
    Connect,
}

pub(super) enum Attempt {
    /// A relative `path` is resolved from the file descriptor `directory`. `follow` says whether a
    /// trailing symlink is followed.
    Path { directory: i32, path: PathBuf, intent: Intent, follow: bool },
    /// A `sockaddr` that holds no path.
    Address { address: Address, binds: bool },
}

/// Which argument of a system call holds the path.
#[derive(Clone, Copy)]
enum PathArg {
    /// The path is the argument at this index.
    Plain(usize),
    /// The argument at this index is a directory file descriptor, and the next one is the path.
    At(usize),
}

/// How a system call uses its path. Each number is the index of an argument.
#[derive(Clone, Copy)]
enum PathUse {
    Follow(Intent),
    NoFollow(Intent),
    /// The argument holds `AT_` flags.
    AtFlags(Intent, usize),
    /// The argument holds `O_` flags.
    OpenFlags(usize),
    /// The argument points to an `open_how`.
    OpenHow(usize),
    /// The argument holds the mode of `access`.
    AccessMode(usize),
    /// The path argument is a `sockaddr`, and the next argument is its length.
    Socket(Intent),
}

/// A call with two paths has two rows.
#[rustfmt::skip]
const CALLS: &[(c_long, PathArg, PathUse)] = {
    use {Intent::*, PathArg::*, PathUse::*};
    &[
        (libc::SYS_openat, At(0), OpenFlags(2)),
        (libc::SYS_openat2, At(0), OpenHow(2)),
        (libc::SYS_newfstatat, At(0), AtFlags(Stat, 3)),
        (libc::SYS_statx, At(0), AtFlags(Stat, 2)),
        (libc::SYS_readlinkat, At(0), NoFollow(Stat)),
        (libc::SYS_faccessat, At(0), AccessMode(2)),
        (libc::SYS_faccessat2, At(0), AccessMode(2)),
        (libc::SYS_chdir, Plain(0), Follow(Chdir)),
        (libc::SYS_execve, Plain(0), Follow(Execute)),
        (libc::SYS_execveat, At(0), AtFlags(Execute, 4)),
        (libc::SYS_mkdirat, At(0), NoFollow(Create)),
        (libc::SYS_mknodat, At(0), NoFollow(Create)),
        (libc::SYS_symlinkat, At(1), NoFollow(Create)),
        (libc::SYS_linkat, At(0), NoFollow(Stat)),
        (libc::SYS_linkat, At(2), NoFollow(Create)),
        (libc::SYS_unlinkat, At(0), NoFollow(Remove)),
        (libc::SYS_renameat2, At(0), NoFollow(Remove)),
        (libc::SYS_renameat2, At(2), NoFollow(Replace)),
        (RENAMEAT, At(0), NoFollow(Remove)),
        (RENAMEAT, At(2), NoFollow(Replace)),
        (libc::SYS_truncate, Plain(0), Follow(Change)),
        (libc::SYS_fchmodat, At(0), Follow(Change)),
        (FCHMODAT2, At(0), AtFlags(Change, 3)),
        (libc::SYS_fchownat, At(0), AtFlags(Change, 4)),
        (libc::SYS_utimensat, At(0), AtFlags(Change, 3)),
        (libc::SYS_setxattr, Plain(0), Follow(Change)),
        (libc::SYS_lsetxattr, Plain(0), NoFollow(Change)),
        (libc::SYS_removexattr, Plain(0), Follow(Change)),
        (libc::SYS_lremovexattr, Plain(0), NoFollow(Change)),
        (libc::SYS_bind, Plain(1), Socket(Bind)),
        (libc::SYS_connect, Plain(1), Socket(Connect)),
        (libc::SYS_sendto, Plain(4), Socket(Connect)),
    ]
};

/// The legacy system calls, which newer architectures lack.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const LEGACY_CALLS: &[(c_long, PathArg, PathUse)] = {
    use {Intent::*, PathArg::*, PathUse::*};
    &[
        (libc::SYS_open, Plain(0), OpenFlags(1)),
        (libc::SYS_creat, Plain(0), Follow(Open { write: true, create: true })),
        (libc::SYS_stat, Plain(0), Follow(Stat)),
        (libc::SYS_lstat, Plain(0), NoFollow(Stat)),
        (libc::SYS_readlink, Plain(0), NoFollow(Stat)),
        (libc::SYS_access, Plain(0), AccessMode(1)),
        (libc::SYS_mkdir, Plain(0), NoFollow(Create)),
        (libc::SYS_mknod, Plain(0), NoFollow(Create)),
        (libc::SYS_symlink, Plain(1), NoFollow(Create)),
        (libc::SYS_link, Plain(0), NoFollow(Stat)),
        (libc::SYS_link, Plain(1), NoFollow(Create)),
        (libc::SYS_unlink, Plain(0), NoFollow(Remove)),
        (libc::SYS_rmdir, Plain(0), NoFollow(Remove)),
        (libc::SYS_rename, Plain(0), NoFollow(Remove)),
        (libc::SYS_rename, Plain(1), NoFollow(Replace)),
        (libc::SYS_chmod, Plain(0), Follow(Change)),
        (libc::SYS_chown, Plain(0), Follow(Change)),
        (libc::SYS_lchown, Plain(0), NoFollow(Change)),
        (libc::SYS_utime, Plain(0), Follow(Change)),
        (libc::SYS_utimes, Plain(0), Follow(Change)),
        (libc::SYS_futimesat, At(0), Follow(Change)),
    ]
};
#[cfg(not(target_arch = "x86_64"))]
const LEGACY_CALLS: &[(c_long, PathArg, PathUse)] = &[];

pub(super) fn watch(filter: &mut Filter) {
    for (number, _, usage) in CALLS.iter().chain(LEGACY_CALLS) {
        let rule = filter.rule(*number);
        if let PathUse::OpenFlags(_) = usage {
            // A backend may leave some opens to Landlock, whose denials must be recorded too.
            let allowed = rule.cases.iter_mut().filter(|(_, action)| *action == Action::Allow);
            allowed.for_each(|(_, action)| *action = Action::Notify);
        }
        if rule.otherwise != Action::Allow {
            continue;
        }
        rule.otherwise = Action::Notify;
        // `fstat` and `send` are implemented with these calls. They are frequent and have no path.
        let without_path = match *usage {
            PathUse::AtFlags(Intent::Stat, flags) => {
                Test::masked(flags as u32, AT_EMPTY_PATH as u32, AT_EMPTY_PATH as u32)
            }
            _ if *number == libc::SYS_sendto => Test::equals(5, 0),
            _ => continue,
        };
        rule.cases.push((vec![without_path], Action::Allow));
    }
}

pub(super) fn attempts(call: &Call) -> io::Result<Vec<Attempt>> {
    let rows = CALLS.iter().chain(LEGACY_CALLS).filter(|row| row.0 == call.number);
    rows.filter_map(|(_, place, usage)| attempt(call, *place, *usage).transpose()).collect()
}

fn attempt(call: &Call, place: PathArg, usage: PathUse) -> io::Result<Option<Attempt>> {
    let int = |at: usize| call.args[at] as i32;
    let (directory, at) = match place {
        PathArg::Plain(at) => (AT_FDCWD, at),
        PathArg::At(at) => (int(at), at + 1),
    };
    let (intent, follow) = match usage {
        PathUse::Follow(intent) => (intent, true),
        PathUse::NoFollow(intent) => (intent, false),
        PathUse::AtFlags(intent, flags) => (intent, int(flags) & AT_SYMLINK_NOFOLLOW == 0),
        PathUse::OpenFlags(flags) => open_intent(int(flags)),
        PathUse::OpenHow(how) => {
            let mut fields = [[0; 8]; 3];
            call.read(call.args[how], fields.as_flattened_mut())?;
            let [flags, _mode, resolve] = fields.map(u64::from_ne_bytes);
            // The path is then resolved from a different root directory.
            if resolve & libc::RESOLVE_IN_ROOT != 0 {
                return Ok(None);
            }
            open_intent(flags as i32)
        }
        PathUse::AccessMode(mode) if int(mode) & (libc::R_OK | libc::W_OK) == 0 => {
            (Intent::Stat, true)
        }
        PathUse::AccessMode(mode) => {
            (Intent::CheckAccess { write: int(mode) & libc::W_OK != 0 }, true)
        }
        PathUse::Socket(intent) => return socket(call, at, intent),
    };
    let path = call.read_c_string(call.args[at])?;
    Ok((!path.is_empty()).then(|| Attempt::Path { directory, path: path.into(), intent, follow }))
}

fn open_intent(flags: i32) -> (Intent, bool) {
    let has = |bits| flags & bits == bits;
    let write = flags & libc::O_ACCMODE != libc::O_RDONLY || has(libc::O_TRUNC);
    let intent = if has(libc::O_PATH) {
        Intent::Stat
    } else if has(libc::O_TMPFILE) {
        Intent::Change
    } else if has(libc::O_CREAT | libc::O_EXCL) {
        Intent::Create
    } else {
        Intent::Open { write, create: has(libc::O_CREAT) }
    };
    (intent, !has(libc::O_NOFOLLOW) && intent != Intent::Create)
}

fn socket(call: &Call, at: usize, intent: Intent) -> io::Result<Option<Attempt>> {
    let mut address =
        vec![0; size_of::<libc::sockaddr_un>().min(call.args[at + 1] as u32 as usize)];
    let length = call.read(call.args[at], &mut address)?;
    let binds = intent == Intent::Bind;
    Ok(Address::parse(&address[..length]).map(|address| match address {
        Address::Path(path) => {
            Attempt::Path { directory: AT_FDCWD, path: path.into(), intent, follow: !binds }
        }
        address => Attempt::Address { address, binds },
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn watching_lifts_no_refusal() {
        let mut filter = Filter::default();
        let refusal = (vec![Test::equals(0, 7)], Action::Errno(libc::EPERM));
        filter.rule(libc::SYS_statx).cases.push(refusal.clone());
        filter.rule(libc::SYS_sendto).otherwise = Action::Errno(libc::EPERM);
        filter.rule(libc::SYS_newfstatat).otherwise = Action::Notify;
        watch(&mut filter);
        assert_eq!(filter.rule(libc::SYS_statx).cases[0], refusal);
        assert_eq!(filter.rule(libc::SYS_statx).otherwise, Action::Notify);
        assert_eq!(filter.rule(libc::SYS_sendto).otherwise, Action::Errno(libc::EPERM));
        assert_eq!(filter.rule(libc::SYS_sendto).cases, []);
        assert_eq!(filter.rule(libc::SYS_newfstatat).cases, []);
    }
}
