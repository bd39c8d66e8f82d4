//! The system calls that name a path or an address, and what each wants with it.

use std::io;
use std::path::PathBuf;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_long};

use crate::linux::seccomp::{Action, Call, Filter, Test};
use crate::sys::sockaddr::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Intent {
    /// To learn whether it exists, or what it is.
    Look,
    /// To make it the working directory.
    Enter,
    /// To learn whether it could be read, or written.
    Ask {
        write: bool,
    },
    Open {
        write: bool,
        create: bool,
    },
    Execute,
    /// To make a name that must be new.
    Create,
    /// The same, for a socket.
    Bind,
    /// To unlink it, or rename it away.
    Remove,
    /// To rename something to it.
    Replace,
    /// To set its size, mode, owner, times or attributes.
    Change,
    Connect,
}

pub(super) enum Attempt {
    /// A relative `path` starts at the descriptor `directory`. `follow` is about a link at its end.
    Path { directory: i32, path: PathBuf, intent: Intent, follow: bool },
    /// A `sockaddr` that holds no path.
    Address { address: Address, binds: bool },
}

/// Where a call has a path.
#[derive(Clone, Copy)]
enum Place {
    /// In this argument.
    Plain(usize),
    /// In the argument after this one, which is the descriptor of its directory.
    At(usize),
}

/// What a call does with its path. Each number is the place of an argument.
#[derive(Clone, Copy)]
enum Use {
    Follows(Intent),
    Stops(Intent),
    /// It has `AT_` flags.
    Flagged(Intent, usize),
    /// It has `O_` flags.
    Opens(usize),
    /// It has a pointer to them.
    OpensHow(usize),
    /// It has the mode of `access`.
    Asks(usize),
    /// The place holds a `sockaddr`, and the next argument its length.
    Socket(Intent),
}

const FCHMODAT2: c_long = 452;

/// A call with two paths has two rows.
#[rustfmt::skip]
const CALLS: &[(c_long, Place, Use)] = {
    use {Intent::*, Place::*, Use::*};
    &[
        (libc::SYS_openat, At(0), Opens(2)),
        (libc::SYS_openat2, At(0), OpensHow(2)),
        (libc::SYS_newfstatat, At(0), Flagged(Look, 3)),
        (libc::SYS_statx, At(0), Flagged(Look, 2)),
        (libc::SYS_readlinkat, At(0), Stops(Look)),
        (libc::SYS_faccessat, At(0), Asks(2)),
        (libc::SYS_faccessat2, At(0), Asks(2)),
        (libc::SYS_chdir, Plain(0), Follows(Enter)),
        (libc::SYS_execve, Plain(0), Follows(Execute)),
        (libc::SYS_execveat, At(0), Flagged(Execute, 4)),
        (libc::SYS_mkdirat, At(0), Stops(Create)),
        (libc::SYS_mknodat, At(0), Stops(Create)),
        (libc::SYS_symlinkat, At(1), Stops(Create)),
        (libc::SYS_linkat, At(0), Stops(Look)),
        (libc::SYS_linkat, At(2), Stops(Create)),
        (libc::SYS_unlinkat, At(0), Stops(Remove)),
        (libc::SYS_renameat2, At(0), Stops(Remove)),
        (libc::SYS_renameat2, At(2), Stops(Replace)),
        (RENAMEAT, At(0), Stops(Remove)),
        (RENAMEAT, At(2), Stops(Replace)),
        (libc::SYS_truncate, Plain(0), Follows(Change)),
        (libc::SYS_fchmodat, At(0), Follows(Change)),
        (FCHMODAT2, At(0), Flagged(Change, 3)),
        (libc::SYS_fchownat, At(0), Flagged(Change, 4)),
        (libc::SYS_utimensat, At(0), Flagged(Change, 3)),
        (libc::SYS_setxattr, Plain(0), Follows(Change)),
        (libc::SYS_lsetxattr, Plain(0), Stops(Change)),
        (libc::SYS_removexattr, Plain(0), Follows(Change)),
        (libc::SYS_lremovexattr, Plain(0), Stops(Change)),
        (libc::SYS_bind, Plain(1), Socket(Bind)),
        (libc::SYS_connect, Plain(1), Socket(Connect)),
        (libc::SYS_sendto, Plain(4), Socket(Connect)),
    ]
};

const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// Newer architectures have only the forms above.
#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OLD_CALLS: &[(c_long, Place, Use)] = {
    use {Intent::*, Place::*, Use::*};
    &[
        (libc::SYS_open, Plain(0), Opens(1)),
        (libc::SYS_creat, Plain(0), Follows(Open { write: true, create: true })),
        (libc::SYS_stat, Plain(0), Follows(Look)),
        (libc::SYS_lstat, Plain(0), Stops(Look)),
        (libc::SYS_readlink, Plain(0), Stops(Look)),
        (libc::SYS_access, Plain(0), Asks(1)),
        (libc::SYS_mkdir, Plain(0), Stops(Create)),
        (libc::SYS_mknod, Plain(0), Stops(Create)),
        (libc::SYS_symlink, Plain(1), Stops(Create)),
        (libc::SYS_link, Plain(0), Stops(Look)),
        (libc::SYS_link, Plain(1), Stops(Create)),
        (libc::SYS_unlink, Plain(0), Stops(Remove)),
        (libc::SYS_rmdir, Plain(0), Stops(Remove)),
        (libc::SYS_rename, Plain(0), Stops(Remove)),
        (libc::SYS_rename, Plain(1), Stops(Replace)),
        (libc::SYS_chmod, Plain(0), Follows(Change)),
        (libc::SYS_chown, Plain(0), Follows(Change)),
        (libc::SYS_lchown, Plain(0), Stops(Change)),
        (libc::SYS_utime, Plain(0), Follows(Change)),
        (libc::SYS_utimes, Plain(0), Follows(Change)),
        (libc::SYS_futimesat, At(0), Follows(Change)),
    ]
};
#[cfg(not(target_arch = "x86_64"))]
const OLD_CALLS: &[(c_long, Place, Use)] = &[];

pub(super) fn watch(filter: &mut Filter) {
    for (number, _, usage) in CALLS.iter().chain(OLD_CALLS) {
        let rule = filter.rule(*number);
        if let Use::Opens(_) = usage {
            // A backend may leave some opens to Landlock, which can refuse them too.
            let allowed = rule.cases.iter_mut().filter(|(_, action)| *action == Action::Allow);
            allowed.for_each(|(_, action)| *action = Action::Notify);
        }
        if rule.otherwise != Action::Allow {
            continue;
        }
        rule.otherwise = Action::Notify;
        // `fstat` and `send` come as these calls, very often, and name nothing.
        let nameless = match *usage {
            Use::Flagged(Intent::Look, flags) => {
                Test::masked(flags as u32, AT_EMPTY_PATH as u32, AT_EMPTY_PATH as u32)
            }
            _ if *number == libc::SYS_sendto => Test::equals(5, 0),
            _ => continue,
        };
        rule.cases.push((vec![nameless], Action::Allow));
    }
}

pub(super) fn attempts(call: &Call) -> io::Result<Vec<Attempt>> {
    let rows = CALLS.iter().chain(OLD_CALLS).filter(|row| row.0 == call.number);
    rows.filter_map(|(_, place, usage)| attempt(call, *place, *usage).transpose()).collect()
}

fn attempt(call: &Call, place: Place, usage: Use) -> io::Result<Option<Attempt>> {
    let int = |at: usize| call.args[at] as i32;
    let (directory, at) = match place {
        Place::Plain(at) => (AT_FDCWD, at),
        Place::At(at) => (int(at), at + 1),
    };
    let (intent, follow) = match usage {
        Use::Follows(intent) => (intent, true),
        Use::Stops(intent) => (intent, false),
        Use::Flagged(intent, flags) => (intent, int(flags) & AT_SYMLINK_NOFOLLOW == 0),
        Use::Opens(flags) => opening(int(flags)),
        Use::OpensHow(how) => {
            let mut fields = [[0; 8]; 3];
            call.read(call.args[how], fields.as_flattened_mut())?;
            let [flags, _mode, resolve] = fields.map(u64::from_ne_bytes);
            // The path then has a root of its own.
            if resolve & libc::RESOLVE_IN_ROOT != 0 {
                return Ok(None);
            }
            opening(flags as i32)
        }
        Use::Asks(mode) if int(mode) & (libc::R_OK | libc::W_OK) == 0 => (Intent::Look, true),
        Use::Asks(mode) => (Intent::Ask { write: int(mode) & libc::W_OK != 0 }, true),
        Use::Socket(intent) => return socket(call, at, intent),
    };
    let path = call.read_c_string(call.args[at])?;
    Ok((!path.is_empty()).then(|| Attempt::Path { directory, path: path.into(), intent, follow }))
}

fn opening(flags: i32) -> (Intent, bool) {
    let has = |bits| flags & bits == bits;
    let write = flags & libc::O_ACCMODE != libc::O_RDONLY || has(libc::O_TRUNC);
    let intent = if has(libc::O_PATH) {
        Intent::Look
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
