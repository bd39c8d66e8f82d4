//! Where namespaces are forbidden, `auto` chooses this backend by itself.

use std::process::Command;

use sandbox_tests::{Column, Fixture, Invocation, Outcome, User, skip, with_second_user};

/// Checks work that needs each part of the supervisor, and then that the default preset's denials
/// hold.
const WORK: &str = "
    echo $SANDBOX_BACKEND
    mkdir new && cp /bin/sh new/sh && new/sh -c 'echo built > file' && mv file new/ && chmod 600 new/file
    mkdir /tmp/own && cd /tmp/own && echo private > file && cat /tmp/own/file && cd $SANDBOX_WORKSPACE
    if (echo changed > .git/config) || chmod 666 .git/config || kill -0 $PPID; then exit 1; fi
";

#[track_caller]
fn check_work(fx: &Fixture, outcome: &Outcome) {
    assert_eq!(outcome.exits(0).stdout, "landlock\nprivate\n", "{outcome:?}");
    assert_eq!(fx.read("new/file").as_deref(), Some("built\n"));
    assert_eq!(fx.read(".git/config").as_deref(), Some("kept"));
}

fn nested(fx: &Fixture, outer: &[&str], inner: &[&str]) -> Outcome {
    fx.write(".git/config", "kept");
    // The outer run must leave the protection to the inner one.
    let flags = [&["--read", fx.runner_path(), "--write", ".git/config"], outer].concat();
    fx.sandbox(&flags).run(&[&[fx.runner_path()], inner, &["--", "sh", "-c", WORK]].concat())
}

#[test]
fn inside_a_namespaces_run() {
    for flags in [&[][..], &["--allow-host", "example.test"]] {
        Column::new("namespaces", "namespaces")
            .each_user(|fx| check_work(fx, &nested(fx, &[], flags)));
    }
}

#[test]
fn under_another_supervisor_it_refuses() {
    Column::new("namespaces", "namespaces").each_user(|fx| {
        nested(fx, &["--audit"], &[]).exits(125).says("a process can have only one above it");
        assert!(!fx.exists("new"));
    });
}

/// The runner as an ordinary user, where `/proc` hides all that this user cannot inspect.
fn under_hidepid(fx: &Fixture, flags: &[&str]) -> Invocation {
    let script = r#"mount -t proc -o hidepid=2 proc /proc &&
        exec setpriv --reuid "$0" --regid "$0" --clear-groups "$@""#;
    let mut unshare = Command::new("unshare");
    unshare.current_dir(fx.workspace("")).env_clear().envs(fx.env.iter().cloned());
    unshare.args(["--mount", "sh", "-c", script, &fx.user.uid().to_string(), fx.runner_path()]);
    Invocation::new(unshare, fx.probe_path()).args(&fx.flags).args(flags)
}

#[test]
fn where_proc_hides_the_init_its_tree_is_still_found() {
    if !with_second_user() {
        return;
    }
    crate::each_abi(|fx| {
        if fx.user == User::Ordinary {
            let limited = |flag| under_hidepid(fx, &[flag]);
            assert_eq!(limited("--pids=5").probe(&["fork", "20"]).allowed(), "4");
            limited("--memory=32M").probe(&["allocate", "8"]).allowed();
            limited("--memory=32M").probe(&["allocate", "64", "+", "sleep", "100"]).exits(137);
            under_hidepid(fx, &[]).run(&["python3", "-c", crate::CASES, "many_sockets"]).exits(0);
        }
    });
}

/// An image with nothing but the host's symlinks into `/usr`.
struct Image(String);

impl Image {
    /// Each test gives its own `tag`, since it removes the image while the others run.
    fn import(tag: &str) -> Option<Self> {
        let name = format!("localhost/sandbox-test-landlock:{tag}-{}", std::process::id());
        let import = "cd / && tar -c --no-recursion bin lib* | docker import - \"$0\"";
        let output = Command::new("sh").args(["-c", import, &name]).output().expect("sh runs");
        if !output.status.success() || !std::path::Path::new("/bin").is_symlink() {
            skip("docker", String::from_utf8_lossy(&output.stderr));
            return None;
        }
        Some(Self(name))
    }

    /// Runs the runner in a container with the engine's default seccomp profile.
    fn run(&self, fx: &Fixture, options: &[&str], words: &[&str]) -> Outcome {
        let mut docker = Command::new("docker");
        docker.args([
            "run",
            "--rm",
            "--pull=never",
            "--network=none",
            "--tmpfs=/tmp:exec",
            "--volume=/usr:/usr:ro",
        ]);
        docker.arg(format!("--volume={}:/runner:ro", fx.runner_path()));
        docker.arg(format!("--volume={}:/workspace", fx.workspace("")));
        docker.args(["--workdir=/workspace"]).args(options).args([&self.0, "/runner"]);
        Invocation::new(docker, fx.probe_path()).args(words).output()
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        drop(Command::new("docker").args(["rmi", &self.0]).output());
    }
}

#[test]
fn inside_a_default_container() {
    let Some(image) = Image::import("work") else { return };
    let user = User::all().last().expect("there is a user");
    let fixture = || {
        let fx = Fixture::new(Column::AUTO, user);
        fx.write(".git/config", "kept");
        fx
    };
    let (as_owner, work) = (format!("--user={0}:{0}", user.uid()), ["--", "sh", "-c", WORK]);
    let with_hosts = [&["--allow-host", "example.test"][..], &work].concat();
    // Run as the owner without capabilities, and as root in that user's checkout.
    for (options, words) in [(&[&*as_owner, "--cap-drop=ALL"][..], &with_hosts[..]), (&[], &work)] {
        let fx = fixture();
        check_work(&fx, &image.run(&fx, options, words));
    }
    if user.is_root() {
        skip("second-user", "SANDBOX_TEST_ONE_USER is set");
    } else {
        image.run(&fixture(), &["--cap-drop=ALL"], &work).exits(125).says("run as its owner");
    }
}

#[test]
fn inside_a_default_container_the_audit_sees_connections() {
    let Some(image) = Image::import("audit") else { return };
    let fx = Fixture::new(Column::AUTO, User::Current);
    // The container's own loopback, where only the DNS server's port counts as a denial.
    let denies = |port: u16| {
        let script = format!("echo > /dev/tcp/127.0.0.1/{port}");
        let outcome = image.run(&fx, &[], &["--audit", "--", "bash", "-c", &script]);
        outcome.exits(1).stderr.contains("the network is off")
    };
    assert!(denies(53) && !denies(54));
}
