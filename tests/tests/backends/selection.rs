//! Selecting a backend by name, and with `auto`.

use sandbox_tests::each_user;
#[cfg(target_os = "linux")]
use sandbox_tests::{SyscallFault, tool};

#[cfg(target_os = "linux")]
use crate::{NAMESPACES, nested};

const WRITE: [&str; 4] = ["--", "/bin/sh", "-c", "echo > ran"];

#[test]
fn an_unknown_name_suggests_the_nearest_backend() {
    each_user(|fx| {
        fx.runner(&["--backend", "bwarp"]).args(WRITE).output().refused("mean \"bwrap\"");
        fx.runner(&["--backend", "bubblewarp"]).args(WRITE).output().refused("mean \"bubblewrap\"");
        assert!(!fx.exists("ran"));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_backend_of_another_system_names_its_program() {
    each_user(|fx| {
        for name in ["seatbelt", "sandbox-exec", "sandbox_exec"] {
            fx.runner(&["--backend", name]).args(WRITE).output().refused("/usr/bin/sandbox-exec");
        }
        assert!(!fx.exists("ran"));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn auto_takes_namespaces_where_they_work() {
    NAMESPACES.each_user(|fx| {
        let script = ["--", "/bin/sh", "-c", "echo $SANDBOX_BACKEND"];
        assert_eq!(fx.runner(&script).output().exits(0).stdout, "namespaces\n");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn auto_continues_where_namespaces_are_forbidden() {
    NAMESPACES.each_user(|fx| {
        let script = ["--preset", "unconfined", "--", "/bin/sh", "-c", "echo $SANDBOX_BACKEND"];
        assert_eq!(nested(fx, &[], &script).exits(0).stdout, "landlock\n");
    });
}

/// As on Ubuntu 24.04, where the user namespace is made and what follows is forbidden.
#[cfg(target_os = "linux")]
#[test]
fn auto_continues_where_a_later_step_is_forbidden_and_not_where_it_breaks() {
    NAMESPACES.each_user(|fx| {
        let run = |errno| {
            let runner = fx.runner(&[]).inject_fault(SyscallFault::Fail(libc::SYS_mount, errno));
            runner.run(&["/bin/sh", "-c", "echo $SANDBOX_BACKEND"])
        };
        for errno in [libc::EPERM, libc::EACCES] {
            assert_eq!(run(errno).exits(0).stdout, "landlock\n");
        }
        run(libc::EIO).refused("Input/output error");
    });
}

/// As in a container, where the kernel refuses a new `/proc` because parts of the old are masked.
#[cfg(target_os = "linux")]
#[test]
fn auto_continues_where_proc_cannot_be_mounted() {
    let Some(unshare) = tool("unshare") else { return };
    NAMESPACES.each_user(|fx| {
        for (mask, backend) in
            [("", "namespaces\n"), ("mount --bind /dev/null /proc/uptime", "landlock\n")]
        {
            let script = format!("{mask}\nexec \"$0\" -- printenv SANDBOX_BACKEND");
            let outcome = fx
                .unconfined(&unshare)
                .args(["-Urm", "sh", "-ec", &script, fx.runner_path()])
                .output();
            assert_eq!(outcome.exits(0).stdout, backend);
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn auto_lists_each_unusable_backend_and_never_selects_host() {
    NAMESPACES.each_user(|fx| {
        let outcome = nested(fx, &["--env", "SANDBOX_MAX_LANDLOCK_ABI=0"], &WRITE);
        outcome.exits(125).says("no backend can enforce this policy");
        let line = |name| {
            let found = outcome.stderr.lines().find(|line| line.trim_start().starts_with(name));
            found.unwrap_or_else(|| panic!("{name} is not listed: {outcome:?}"))
        };
        assert!(line("namespaces:").contains("--security-opt seccomp"));
        assert!(line("landlock:").contains("Landlock"));
        assert!(line("bubblewrap:").contains("bwrap"));
        assert!(!fx.exists("ran"));

        nested(fx, &[], &[&["--backend", "host"][..], &WRITE].concat()).exits(0);
        assert!(fx.exists("ran"));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_backend_that_lacks_one_guarantee_names_the_waiver() {
    NAMESPACES.each_user(|fx| {
        let mount = format!("{}:{}", fx.mkdir("data"), fx.mkdir("target"));
        let args = [&["--preset", "unconfined", "--mount", &mount][..], &WRITE].concat();
        nested(fx, &[], &args)
            .exits(125)
            .says("landlock: mounts is missing")
            .says("--waive mounts");
        assert!(!fx.exists("ran"));
        nested(fx, &[], &[&["--waive", "mounts"][..], &args].concat()).exits(0);
    });
}
