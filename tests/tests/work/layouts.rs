//! Workspaces and hosts that are laid out unusually.

use std::os::unix::fs::MetadataExt;

use sandbox_tests::{Fixture, User, as_root, skip, with_second_user};

use crate::{inside, with_tools};

#[test]
fn a_workspace_behind_a_symlink_with_spaces_and_accents() {
    with_tools(&[], |fx| {
        let real = fx.mkdir(fx.outside("my pröject [old]"));
        let link = fx.symlink(&real, fx.home("shortcut"));
        let script = ["sh", "-ec", r#"echo 1 >> made; echo 2 >> "$0/made""#, &link];
        fx.sandbox(&[]).current_dir(&link).env("PWD", &link).run(&script).exits(0);
        fx.sandbox(&["--workspace", &link]).run(&script).exits(0);
        assert_eq!(fx.read(format!("{real}/made")).unwrap(), "1\n2\n1\n2\n");
    });
}

#[test]
fn a_symlink_to_a_hidden_installation_names_a_grant_that_is_enough() {
    with_tools(&[], |fx| {
        let data = fx.write(fx.home("tool/lib/data"), "found");
        let program = fx.write_program(fx.home("tool/bin/tool"), &format!("#!/bin/sh\ncat {data}"));
        fx.symlink(&program, "tool");
        let prefix = fx.home("tool");
        fx.sandbox(&[]).run(&["./tool"]).says(&format!("`--read {prefix}` would show it"));
        assert_eq!(fx.sandbox(&["--read", &prefix]).run(&["./tool"]).exits(0).stdout, "found");
    });
}

/// Every fixture lies in the temporary directory, which is private and so hides it by itself.
#[test]
fn a_workspace_and_a_home_that_are_not_under_tmp() {
    with_tools(&[], |fx| {
        // Cargo's directory may be closed to other users.
        if fx.user != User::Current {
            return;
        }
        let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let home = root.path().canonicalize().unwrap().display().to_string();
        let (notes, project) = (fx.write(format!("{home}/notes"), ""), format!("{home}/project"));
        fx.mkdir(&project);
        let sandbox = |flags| fx.sandbox(flags).current_dir(&project).env("HOME", &home);
        sandbox(&[]).probe(&["write", "made", "x"]).allowed();
        let words = ["read", &notes, "+", "write", "../new", "x"];
        sandbox(&[]).probe(&words).denied();
        assert!(fx.exists(format!("{project}/made")) && !fx.exists(format!("{home}/new")));
        sandbox(&["--write", "~"]).probe(&words).allowed();
    });
}

#[test]
fn a_background_child_that_holds_stdout_does_not_delay_the_runner() {
    with_tools(&[], |fx| {
        for flags in [&[][..], &["--max-output", "1M"]] {
            assert_eq!(inside(fx, flags, "sleep 600 & echo done"), "done");
        }
    });
}

/// Each job that ends signals the shell, perhaps while it waits for a supervisor.
#[test]
fn a_shell_sees_its_files_while_background_jobs_end() {
    with_tools(&[], |fx| {
        fx.write("file", "");
        let looks = "test -e file; ".repeat(20);
        let script = format!("for i in $(seq 60); do true & {looks} done; echo seen");
        for flags in [&[][..], &["--audit"]] {
            assert_eq!(inside(fx, flags, &script), "seen");
        }
    });
}

#[test]
fn root_in_another_users_checkout_becomes_its_owner_or_gets_a_hint() {
    if !with_second_user() {
        return;
    }
    with_tools(&[], |fx| {
        if fx.user != User::Ordinary {
            return;
        }
        let root = Fixture::new(fx.column, User::Current);
        let run =
            root.sandbox(&["--workspace", &fx.workspace("")]).run(&["sh", "-c", "echo 1 > made"]);
        if fx.column.backend != "namespaces" && run.status == 125 {
            run.refused("owner");
            return assert!(!fx.exists("made"));
        }
        run.exits(0);
        assert_eq!(std::fs::metadata(fx.workspace("made")).unwrap().uid(), fx.user.uid());
    });
}

/// As on NixOS and WSL. The test lays `/etc` and `/run` out anew in namespaces of its own.
#[test]
fn a_resolv_conf_that_links_into_run_and_no_bash() {
    with_tools(&["unshare", "mount"], |fx| {
        let script = r#"
            mount -t tmpfs none /run; mount -t tmpfs none /etc
            for bash in /bin/bash /usr/bin/bash; do [ ! -f $bash ] || mount --bind /dev/null $bash; done
            mkdir /run/resolver; echo 'nameserver 127.0.0.1' > /run/resolver/conf; echo x > /run/resolver/other
            ln -s ../run/resolver/conf /etc/resolv.conf
            exec "$@" -- sh -c 'cat /etc/resolv.conf; cat /run/resolver/other 2>/dev/null || echo hidden'"#;
        let unshare = |script: &str| {
            fx.unconfined("unshare")
                .args(["-Urm", "sh", "-ec", script, "sh", fx.runner_path(), "--net"])
                .args(&fx.flags)
                .output()
        };
        if unshare("true").status != 0 {
            return skip("namespaces", "unshare cannot make any");
        }
        assert_eq!(unshare(script).exits(0).stdout, "nameserver 127.0.0.1\nhidden\n");
    });
}

/// Root can open these without any capability. The test uses its own, in its own namespaces:
/// a setting of a network that has nothing in it, and a file in the place of a device.
#[test]
fn root_cannot_change_a_kernel_setting_or_open_another_device() {
    if !as_root("the test is about what root may do") {
        return;
    }
    with_tools(&["unshare", "mount"], |fx| {
        if !fx.user.is_root() {
            return;
        }
        let script = r#"
            mount -t tmpfs none dev
            for name in null zero full random urandom tty; do touch dev/$name; mount --bind /dev/$name dev/$name; done
            mkdir dev/shm dev/pts; echo own > dev/disk; mount --rbind dev /dev; umount -l dev
            exec "$@""#;
        let attempts =
            ["write", "/proc/sys/net/ipv4/ip_default_ttl", "63", "+", "read", "/dev/disk"];
        fx.mkdir("dev");
        let unshare =
            || fx.unconfined("unshare").args(["--mount", "--net", "sh", "-ec", script, "sh"]);
        if unshare().args(["true"]).output().status != 0 {
            return skip("namespaces", "unshare cannot make any");
        }
        unshare().args([fx.runner_path(), "--net"]).args(&fx.flags).probe(&attempts).denied();
        unshare().args([fx.probe_path()]).args(attempts).output().allowed();
    });
}
