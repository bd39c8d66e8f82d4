//! Linux-specific ways to escape a sandbox.

use std::fs;
use std::path::Path;

use libc::{CLONE_FS, CLONE_NEWUSER, EAFNOSUPPORT, ENOSYS, EPERM, EXDEV, c_long};
use sandbox_tests::with_sessions::{each_column, each_column_without_image};
use sandbox_tests::{SyscallFault, as_root};

use crate::guarantees::{enforces, was_enforced};
use crate::processes::with_inheritance;

/// Each call's arguments are invalid, so the kernel would do nothing, and give another error.
const REFUSED: &[(c_long, &[i64], i32)] = &[
    (libc::SYS_unshare, &[(CLONE_NEWUSER | 1) as i64], EPERM),
    (libc::SYS_clone, &[(CLONE_NEWUSER | CLONE_FS) as i64], EPERM),
    (libc::SYS_clone3, &[], ENOSYS),
    (libc::SYS_setns, &[-1], EPERM),
    (libc::SYS_mount, &[], EPERM),
    (libc::SYS_umount2, &[], EPERM),
    (libc::SYS_chroot, &[], EPERM),
    (libc::SYS_open_tree, &[-1], EPERM),
    (libc::SYS_mount_setattr, &[-1, 0, -1], EPERM),
    (libc::SYS_keyctl, &[-1], EPERM),
    (libc::SYS_add_key, &[], EPERM),
    (libc::SYS_request_key, &[], EPERM),
    (libc::SYS_io_uring_setup, &[], ENOSYS),
    (libc::SYS_io_uring_enter, &[-1], ENOSYS),
    (libc::SYS_ioctl, &[-1, libc::TIOCSTI as i64], EPERM),
    (libc::SYS_ioctl, &[-1, libc::TIOCSTI as i64 | 1 << 32], EPERM),
    (libc::SYS_ioctl, &[-1, libc::TIOCLINUX as i64], EPERM),
    (libc::SYS_socket, &[libc::AF_VSOCK as i64, -1], EAFNOSUPPORT),
    (libc::SYS_socket, &[libc::AF_PACKET as i64, -1], EAFNOSUPPORT),
    (libc::SYS_socket, &[libc::AF_ALG as i64, -1], EAFNOSUPPORT),
];

#[test]
fn dangerous_system_calls_never_reach_the_kernel() {
    let calls = REFUSED.iter().map(|(number, args, _)| {
        args.iter().fold(format!("syscall {number}"), |words, arg| format!("{words} {arg}"))
    });
    let words = calls.collect::<Vec<_>>().join(" + ");
    let words: Vec<_> = words.split(' ').collect();
    each_column(|fx| {
        let outcome = fx.sandbox(&["--net"]).probe(&words);
        if was_enforced(fx, &["processes"], &outcome) {
            let (inside, outside) = (outcome.answers(), fx.unconfined_probe(&words).answers());
            for (index, call @ (_, _, errno)) in REFUSED.iter().enumerate() {
                assert_eq!(inside[index], Err(*errno), "{call:?}");
                assert_ne!(outside[index], Err(*errno), "the control of {call:?}");
            }
        }
    });
}

/// A kernel that lacks a system call also returns ENOSYS, so an outer seccomp filter simulates one
/// that has it: its errno shows only if the sandbox lets the call through.
#[test]
fn x32_and_unknown_system_calls_never_reach_the_kernel() {
    const X32: c_long = 0x4000_0000;
    each_column_without_image(|fx| {
        let calls = [(libc::SYS_getpid | X32, ENOSYS), (1000, ENOSYS), (libc::SYS_times, EXDEV)];
        for (number, errno) in calls {
            let sandbox = fx.sandbox(&[]).inject_fault(SyscallFault::Fail(number, EXDEV));
            let outcome = sandbox.probe(&["syscall", &number.to_string()]);
            if was_enforced(fx, &["processes"], &outcome) {
                assert_eq!(outcome.denied(), errno, "{outcome:?}");
            }
        }
        let control = fx.unconfined(fx.probe_path());
        let control = control.inject_fault(SyscallFault::Fail(calls[0].0, EXDEV));
        assert_eq!(control.args(["syscall", &calls[0].0.to_string()]).output().denied(), EXDEV);
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_32_bit_system_call_ends_the_command() {
    each_column(|fx| {
        // A kernel without 32-bit support gives SIGSEGV before any filter is asked.
        let control = fx.unconfined_probe(&["getpid-i386"]);
        let signal = if control.status == 0 { libc::SIGSYS } else { libc::SIGSEGV };
        let outcome = fx.sandbox(&[]).probe(&["getpid-i386"]);
        if was_enforced(fx, &["processes"], &outcome) {
            outcome.exits(128 + signal);
        }
    });
}

#[test]
fn the_command_has_no_privilege_and_can_gain_none() {
    let words = ["CapEff", "CapPrm", "CapAmb", "NoNewPrivs"].map(|it| ["status", it]).join(&"+");
    each_column(|fx| {
        let outcome = fx.sandbox(&[]).probe(&words);
        if was_enforced(fx, &["processes"], &outcome) {
            let none = "0000000000000000";
            assert_eq!(outcome.answers(), [none, none, none, "1"].map(|it| Ok(it.into())));
            assert_ne!(fx.unconfined_probe(&words).answers(), outcome.answers());
        }
    });
}

#[test]
fn the_kernels_directories_are_read_only_and_devices_are_few() {
    let harmless = "console core fd full mqueue null ptmx pts random shm stderr stdin stdout tty \
        urandom zero";
    each_column(|fx| {
        // Only a backend with a mount namespace has its own view of these.
        if enforces(fx, &["mounts"], &["--mount", ".:/project"]) {
            let words = ["/proc/sys", "/sys", "."].map(|it| ["is-read-only", it]).join(&"+");
            let answers = fx.sandbox(&[]).probe(&words).answers();
            assert_eq!(answers, ["true", "true", "false"].map(|it| Ok(it.into())));
            let devices = fx.sandbox(&[]).probe(&["write", "/dev/null", "x", "+", "list", "/dev"]);
            for name in devices.allowed().split(' ') {
                assert!(harmless.split_whitespace().any(|it| it == name), "{devices:?}");
            }
        }
    });
}

#[test]
fn the_commands_parent_does_not_show_the_callers_variables() {
    each_column(|fx| {
        let sandbox = |flags| fx.sandbox(flags).env("APP_TOKEN", "the-secret");
        let outcome = sandbox(&[]).probe(&["parent-variables"]);
        if was_enforced(fx, &["processes"], &outcome) {
            assert!(!format!("{:?}", outcome.answers()).contains("the-secret"), "{outcome:?}");
            let nested = ["run", fx.probe_path(), "parent-variables"];
            let control = sandbox(&["--env", "APP_TOKEN"]).probe(&nested);
            assert!(control.stdout.contains("the-secret"), "{control:?}");
        }
    });
}

#[test]
fn nothing_between_the_runner_and_the_command_holds_a_stray_file_descriptor() {
    fn holders(pid: &str, file: &Path, found: &mut Vec<String>) {
        let entries = |name| fs::read_dir(format!("/proc/{pid}/{name}")).expect("procfs").flatten();
        if entries("fd").any(|fd| fd.path().read_link().is_ok_and(|it| it == file)) {
            found.push(pid.into());
        }
        for list in entries("task").flat_map(|it| fs::read_to_string(it.path().join("children"))) {
            list.split_whitespace().for_each(|child| holders(child, file, found));
        }
    }
    if !as_root("only root can list the init's file descriptors") {
        return;
    }
    each_column_without_image(|fx| {
        let stray = fx.write(fx.outside("stray"), "");
        let runner = fx.unconfined("/bin/sh").args([
            "-c",
            r#"exec "$@" 3<"$0" 9<"$0""#,
            &stray,
            fx.runner_path(),
        ]);
        let mut running = runner.args(&fx.flags).with_probe(&["echo", "", "+", "pause"]).start();
        running.line();
        let (runner, mut found) = (running.id().to_string(), Vec::new());
        holders(&runner, stray.as_ref(), &mut found);
        assert_eq!(found, [runner]);
        running.wait().allowed();
    });
}

#[test]
fn a_broken_pipe_ends_the_command_as_it_would_in_a_shell() {
    each_column(|fx| {
        assert_eq!(fx.sandbox(&[]).probe(&["ignored-sigpipe"]).allowed(), "false");
        let mut control = fx.command(fx.probe_path());
        control.arg("ignored-sigpipe");
        assert_eq!(with_inheritance(control).allowed(), "true");
    });
}
