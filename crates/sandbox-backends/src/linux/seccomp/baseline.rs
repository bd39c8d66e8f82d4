//! The system calls that are denied to every confined command, each with its reason.

use libc::{EAFNOSUPPORT, ENOSYS, EPERM, c_long};

use super::filter::{Action, Filter, Test};

/// Each of these changes how paths resolve, or which namespaces the process is in.
const MOUNTS_AND_NAMESPACES: &[c_long] = &[
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_chroot,
    libc::SYS_setns,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
    // This opens a file without a path.
    libc::SYS_open_by_handle_at,
];

/// No namespace isolates the caller's keyrings or the kernel log.
const KEYRINGS_AND_LOG: &[c_long] =
    &[libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl, libc::SYS_syslog];

/// Some hosts allow these to unprivileged users, and kernel exploits often start with them.
const ATTACK_SURFACE: &[c_long] =
    &[libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd];

/// These fail with `ENOSYS`, so that programs fall back to older calls.
const UNFILTERABLE: &[c_long] = &[
    // io_uring performs operations that seccomp does not see.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // Its flags are behind a pointer, which seccomp cannot follow.
    libc::SYS_clone3,
];

impl Filter {
    /// The filter that every confining backend starts from.
    pub fn baseline() -> Self {
        let mut filter = Self::default();
        for syscall in [MOUNTS_AND_NAMESPACES, KEYRINGS_AND_LOG, ATTACK_SURFACE].concat() {
            filter.rule(syscall).otherwise = Action::Errno(EPERM);
        }
        for syscall in UNFILTERABLE {
            filter.rule(*syscall).otherwise = Action::Errno(ENOSYS);
        }

        // A new user namespace would restore capabilities. Every other namespace requires a
        // capability.
        let new_user = libc::CLONE_NEWUSER as u32;
        for syscall in [libc::SYS_clone, libc::SYS_unshare] {
            let case = (vec![Test::masked(0, new_user, new_user)], Action::Errno(EPERM));
            filter.rule(syscall).cases.push(case);
        }

        // These inject input into a terminal. The kernel reads only the low half of the request.
        for request in [libc::TIOCSTI, libc::TIOCLINUX] {
            let case = (vec![Test::equals(1, request as u32)], Action::Errno(EPERM));
            filter.rule(libc::SYS_ioctl).cases.push(case);
        }

        // Other address families, above all vsock, bypass a network namespace. `NETLINK_ROUTE` is
        // needed to list interfaces.
        let family = |family: i32| Test::equals(0, family as u32);
        let routing = vec![family(libc::AF_NETLINK), Test::equals(2, libc::NETLINK_ROUTE as u32)];
        let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6].map(|it| vec![family(it)]);
        let socket = filter.rule(libc::SYS_socket);
        socket.cases =
            families.into_iter().chain([routing]).map(|it| (it, Action::Allow)).collect();
        socket.otherwise = Action::Errno(EAFNOSUPPORT);
        let pair = filter.rule(libc::SYS_socketpair);
        pair.cases.push((vec![family(libc::AF_UNIX)], Action::Allow));
        pair.otherwise = Action::Errno(EAFNOSUPPORT);
        filter
    }
}
