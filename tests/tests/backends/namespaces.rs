//! The setup steps that the init runs before it has the policy must not weaken the sandbox.

use sandbox_tests::tool;

use crate::NAMESPACES;

#[test]
fn nothing_runs_after_an_early_setup_step_fails() {
    let Some(unshare) = tool("unshare") else { return };
    NAMESPACES.each_user(|fx| {
        // The limit is set in a user namespace that the test creates, not on the host.
        let run = |most: &str| {
            let script = "echo $1 > /proc/sys/user/max_net_namespaces
                          exec \"$0\" --backend namespaces -- touch ran";
            fx.unconfined(&unshare)
                .args(["-Ur", "sh", "-ec", script, fx.runner_path(), most])
                .output()
        };
        run("0").refused("cannot create a network namespace");
        assert!(!fx.exists("ran"));
        run("100").exits(0);
        assert!(fx.exists("ran"));
    });
}

#[test]
fn a_grant_above_a_private_directory_leaves_it_private() {
    NAMESPACES.each_user(|fx| {
        let open_to_all = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        let directory = tempfile::Builder::new().permissions(open_to_all).tempdir_in("/var/tmp");
        let directory = directory.expect("a directory");
        let directory = directory.path().to_str().expect("a plain name");
        fx.sandbox(&["--read", "/var"]).probe(&["list", "/var/lib"]).allowed();
        fx.sandbox(&["--read", "/var"]).probe(&["list", directory]).denied();
        fx.sandbox(&["--read", "/var/tmp"]).probe(&["list", directory]).allowed();
    });
}

#[test]
fn the_command_has_all_of_the_callers_cpus() {
    NAMESPACES.each_user(|fx| {
        let words = ["grep", "Cpus_allowed_list", "/proc/self/status"];
        let outside = fx.command(words[0]).args(&words[1..]).output().expect("grep runs");
        assert_eq!(fx.sandbox(&[]).run(&words).exits(0).stdout.as_bytes(), outside.stdout);
    });
}

/// Only Landlock stands in the way here, since the file is on the host's own mount.
#[test]
fn a_stream_can_be_reopened_only_in_its_own_access_mode() {
    NAMESPACES.each_user(|fx| {
        let log = fx.write(fx.outside("log"), "secret\n");
        let script =
            r#""$0" -- sh -c 'echo more >> /dev/stdout; cat /proc/self/fd/3 3>&1 >&2' >> "$1""#;
        fx.unconfined("sh")
            .args(["-c", script, fx.runner_path(), &log])
            .output()
            .says("Permission denied");
        assert_eq!(fx.read(&log).unwrap(), "secret\nmore\n");
    });
}
