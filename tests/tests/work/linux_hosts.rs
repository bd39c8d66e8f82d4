//! Linux hosts that are set up unlike this one. Each test makes one in namespaces of its own.

use sandbox_tests::{Fixture, Invocation, SyscallFault, as_root, skip};

use crate::with_tools;

fn unshare(fx: &Fixture, flags: &[&str], script: &str) -> Invocation {
    fx.unconfined("unshare")
        .args(flags)
        .args(["sh", "-ec", script, "sh", fx.runner_path()])
        .args(&fx.flags)
}

/// The setting belongs to the PID namespace.
#[test]
fn a_host_that_executes_no_memfd() {
    if !std::path::Path::new("/proc/sys/vm/memfd_noexec").exists() {
        return skip("memfd_noexec", "it needs Linux 6.3");
    } else if !as_root("only root can change the setting") {
        return;
    }
    with_tools(&["unshare"], |fx| {
        if !fx.user.is_root() {
            return;
        }
        let script = r#"[ $$ = 1 ]; echo 2 > /proc/sys/vm/memfd_noexec
            "$@" --mask masked --deny denied -- sh -c 'cat /proc/sys/vm/memfd_noexec masked denied shown'"#;
        ["masked", "denied", "shown"].into_iter().for_each(|name| drop(fx.write(name, name)));
        let outcome = unshare(fx, &["--pid", "--fork", "--mount-proc"], script).output();
        assert_eq!(outcome.stdout, "2\nshown", "{outcome:?}");
    });
}

/// As on Fedora Silverblue and CoreOS, `/usr/local` and `/home` are symlinks into `/var`.
#[test]
fn a_host_that_ostree_lays_out() {
    if !as_root("the test makes a root filesystem") {
        return;
    }
    with_tools(&["unshare", "mount", "pivot_root"], |fx| {
        if !fx.user.is_root() {
            return;
        }
        let script = r#"
            mount -t tmpfs none root; cd root
            mkdir -p usr old var/usrlocal/bin var/home/me/project var/other
            for path in /usr/* /bin /sbin /lib* /etc /dev /proc /sys /tmp; do
                if [ $path = /usr/local ] || [ ! -d $path ]; then :
                elif [ -L $path ]; then cp -P $path .$path
                else mkdir .$path; mount --rbind $path .$path; fi
            done
            ln -s ../var/usrlocal usr/local; ln -s var/home home
            printf '#!/bin/sh\necho local\n' > var/usrlocal/bin/tool; chmod +x var/usrlocal/bin/tool
            echo hidden | tee var/other/file > var/home/me/notes; echo own > var/home/me/project/file
            pivot_root . old; cd /var/home/me/project
            for HOME in /home/me /var/home/me; do
                "$@" -- sh -c '/usr/local/bin/tool; cat /home/me/project/file ~/notes /var/other/file; true'
            done"#;
        fx.mkdir("root");
        let outcome = unshare(fx, &["--mount"], script).output();
        assert_eq!(outcome.exits(0).stdout, "local\nown\n".repeat(2), "{outcome:?}");
    });
}

/// Under its mirrored networking, WSL2 has a seccomp supervisor above every process.
#[test]
fn a_host_that_has_the_one_seccomp_listener() {
    with_tools(&[], |fx| {
        let run = |flags| fx.sandbox(flags).inject_fault(SyscallFault::Listener).run(&["true"]);
        let refused = run(&["--allow-host", "example.com"]);
        assert!(!refused.refused("networkingMode=NAT").stderr.contains("--security-opt"));
        if fx.column.backend != "landlock" && !fx.user.is_root() {
            run(&[]).exits(0);
        }
    });
}
