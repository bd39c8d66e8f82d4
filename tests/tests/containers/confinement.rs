use std::os::unix::fs::MetadataExt;

use sandbox_tests::{Column, Engine, Fixture, Invocation, Server, User, as_root, skip, tool};
use serde_json::{Value, json};

use crate::engine_proxy::EngineProxy;
use crate::support::{check_terminal, each_engine, on_docker, ready, shell};

fn settings_under(fx: &Fixture, engine: &Engine, flags: &[&str], script: &str) -> (Value, String) {
    let mut running = shell(fx.sandbox(flags), &format!("echo ready; read -r _; {script}")).start();
    let container = ready(&mut running, engine);
    let inspected: Value =
        serde_json::from_str(&engine.ask(&["inspect", &container]).unwrap()).unwrap();
    (inspected[0]["HostConfig"].clone(), running.wait().stdout)
}

#[test]
fn the_container_preset_is_hardened_and_limited() {
    each_engine(|fx, engine| {
        let script = "grep -E '^(CapBnd|CapEff|NoNewPrivs)' /proc/self/status | cut -f2
            ls /sys/class/net; test $$ != 1 && echo not-first
            for f in /f /bin/f /run/f /volume/f /tmp/f /dev/shm/f; do touch $f && echo $f; done";
        let (host, stdout) = settings_under(fx, engine, &["--preset", "container"], script);
        let zero = "0".repeat(16);
        assert_eq!(
            stdout,
            format!("ready\n{zero}\n{zero}\n1\nlo\nnot-first\n/tmp/f\n/dev/shm/f\n")
        );
        let keys = ["Memory", "MemorySwap", "CpuQuota", "CpuPeriod", "PidsLimit", "ReadonlyRootfs"];
        let found = keys.map(|key| host[key].clone());
        assert_eq!(json!(found), json!([1 << 30, 1 << 30, 200_000, 100_000, 256, true]));
    });
}

#[test]
fn each_limit_and_the_read_only_root_can_be_switched_off() {
    each_engine(|fx, engine| {
        let text = "extends = 'container'\ncontainer.read_only_rootfs = false
            [limits]\nmemory = 'none'\ncpus = 'none'\npids = 'none'";
        let policy = fx.write(fx.outside("policy.toml"), text);
        let (host, stdout) =
            settings_under(fx, engine, &["--policy", &policy], "touch /bin/f; echo $?");
        for key in ["Memory", "CpuQuota", "PidsLimit"] {
            assert!(host[key].as_i64() <= Some(0), "{key} in {host}");
        }
        assert_eq!(stdout, format!("ready\n{}\n", u8::from(!fx.user.is_root())));
    });
}

#[test]
fn limits_behave_as_on_other_backends() {
    each_engine(|fx, _| {
        let script = format!("{} allocate 400; exec sleep 600", fx.probe_path());
        let outcome =
            shell(fx.sandbox(&["--memory", "64M", "--read", fx.probe_path()]), &script).output();
        assert_eq!(outcome.exits(137).report["termination"], "out_of_memory");

        let script = "(for i in $(seq 40); do sleep 600 & done) 2>/dev/null; exit 0";
        let outcome = shell(fx.sandbox(&["--pids", "20", "--memory", "64M"]), script).output();
        let denial = &outcome.exits(0).report["denials"][0];
        assert_eq!([&denial["kind"], &denial["fix"]], ["pids", "--pids 40"]);
    });
}

#[test]
fn the_image_supplies_the_system_and_its_variables() {
    each_engine(|fx, _| {
        let toolchain = fx.write(fx.home(".cargo/bin/tool"), "");
        let identity = fx.write(fx.home("dotfiles/git"), "identity\n");
        fx.symlink(&identity, fx.home(".gitconfig"));
        let script = format!(
            "echo $FROM_IMAGE ${{CARGO_HOME-unset}} $JAVA_HOME $PATH $PWD; cat ~/.gitconfig
            ls -d /usr/bin /etc/passwd {toolchain}"
        );
        let sandbox = fx.sandbox(&["--env", "JAVA_HOME", "--cwd", "/bin"]);
        let sandbox = sandbox.env("CARGO_HOME", fx.home(".cargo")).env("JAVA_HOME", "/passed");
        let path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
        let expected = format!("1 unset /passed {path} /bin\nidentity\n/etc/passwd\n");
        assert_eq!(shell(sandbox, &script).output().stdout, expected);
    });
}

#[test]
fn files_belong_to_the_caller_under_roots_engine_and_a_rootless_one() {
    let check = |fx: &Fixture, sandbox: Invocation| {
        let secret = fx.write("secret", "text");
        let script = "echo made > file && echo made > /tmp/file && ! cat secret";
        shell(sandbox.args(["--deny", &secret]), script).output().exits(0);
        let made = std::fs::metadata(fx.workspace("file")).unwrap();
        assert_eq!((made.uid(), made.gid()), (fx.user.uid(), fx.user.uid()));
    };
    if !User::Current.is_root() {
        return skip("root", "only root can act as another user");
    }
    each_engine(|fx, engine| {
        let mut theirs = Fixture::new(fx.column, User::Ordinary);
        engine.prepare(&mut theirs).unwrap();
        check(&theirs, EngineProxy::unix(&theirs, engine, |_, _| false).sandbox(&theirs, &[]));
        std::fs::remove_file(theirs.workspace("file")).unwrap();
        // Root runs in the ordinary user's checkout.
        check(&theirs, fx.sandbox(&["--workspace", &theirs.workspace("")]));
    });
    let mut fx = Fixture::new(Column::new("podman-rootless", "podman"), User::Ordinary);
    match Engine::rootless_podman().and_then(|engine| engine.prepare(&mut fx)) {
        Ok(()) => {
            check(&fx, fx.sandbox(&[]));
            check_allow_list(&fx, |flags| fx.sandbox(flags));
            // Rootless Podman has cgroups only with cgroup v2.
            let limited = fx.sandbox(&["--memory=64M"]).probe(&["allocate", "400"]);
            let refused = limited.stderr.contains("memory is missing");
            limited.exits(if refused { 125 } else { 137 });
        }
        Err(why) => skip("podman", why),
    }
}

/// Checks the allow list through the proxy, and with a program that ignores the proxy.
fn check_allow_list(fx: &Fixture, sandbox: impl Fn(&[&str]) -> Invocation) {
    let (allowed, denied) = (Server::http("page\n"), Server::http("secret\n"));
    let (yes, no) = (allowed.port(), denied.port());
    let script = format!(
        "grep -qx 'nameserver 127.0.0.1' /etc/resolv.conf && test $(ls /sys/class/net) = lo || exit 99
        wget -qO- http://a.test:{yes}; wget -Y off -qO- http://a.test:{yes}
        wget -Y off -qO- http://127.0.0.1:{yes}
        wget -qO- http://a.test:{no} || wget -Y off -qO- http://127.0.0.1:{no} || echo refused"
    );
    let rules = [format!("--allow-host=a.test:{yes}"), format!("--allow-host=localhost:{yes}")];
    let outcome =
        shell(sandbox(&["--resolve=a.test=127.0.0.1", &rules[0], &rules[1]]), &script).output();
    assert_eq!(outcome.stdout, "page\npage\npage\nrefused\n", "{outcome:?} in {}", fx.column.name);
    assert_eq!((allowed.connections(), denied.connections()), (3, 0));
    assert_eq!(outcome.report["denials"][0]["target"], format!("a.test:{no}"));
    assert_eq!(outcome.report["warnings"], json!([]));
}

#[test]
fn only_allowed_hosts_are_reached() {
    each_engine(|fx, _| check_allow_list(fx, |flags| fx.sandbox(flags)));
}

/// This simulates Yama's ptrace restriction: from its own PID namespace, the runner cannot see the
/// command.
#[test]
fn the_allow_list_works_for_a_caller_that_cannot_inspect_the_command() {
    let Some(unshare) = tool("unshare") else { return };
    if !as_root("only root can create a PID namespace without a user namespace") {
        return;
    }
    on_docker(|fx, _| {
        check_allow_list(fx, |flags| {
            let mut command = fx.command(&unshare);
            command.args(["--pid", "--fork", "--mount-proc", fx.runner_path()]);
            let sandbox = Invocation::new(command, fx.probe_path()).args(&fx.flags).args(flags);
            sandbox.report(fx.path("reports/apart.json"))
        });
    });
}

#[test]
fn a_terminal_reaches_the_command() {
    each_engine(|fx, _| check_terminal(fx, fx.sandbox(&[])));
}

#[test]
fn a_symlink_that_is_swapped_in_before_the_engine_mounts_fails_the_start() {
    each_engine(|fx, engine| {
        let (data, moved) = (fx.mkdir("data"), fx.workspace("moved"));
        let outside = fx.outside("");
        fx.write(fx.outside("file"), "secret");
        let engine_proxy = EngineProxy::unix(fx, engine, move |request, _| {
            if request.contains("/start") {
                std::fs::rename(&data, &moved).unwrap();
                std::os::unix::fs::symlink(&outside, &data).unwrap();
            }
            false
        });
        let outcome =
            engine_proxy.sandbox(fx, &["--mount", "data:/data"]).run(&["cat", "/data/file"]);
        outcome.refused("did not mount /data as asked");
    });
}

/// The runner gets a mount namespace of its own, so that the test mounts nothing on this machine.
#[test]
fn a_mount_that_goes_away_does_not_fail_the_start() {
    if !as_root("the test mounts a file system") {
        return;
    }
    on_docker(|fx, engine| {
        for parent in ["writable", "fixed"] {
            fx.write("fixed/file", "text");
            fx.write("a/secret", "");
            let disk = fx.mkdir(format!("{parent}/disk"));
            let removed = disk.clone();
            let engine_proxy = EngineProxy::unix(fx, engine, move |request, _| {
                if request.contains("/start") {
                    std::fs::remove_dir(&removed).ok();
                }
                false
            });
            let flags = ["--deny=a/secret", "--deny-write=fixed"];
            let runner = engine_proxy.sandbox(fx, &flags).into_command();
            let mut unshare = fx.command("unshare");
            unshare.envs(runner.get_envs().filter_map(|(name, value)| Some((name, value?))));
            unshare.args(["--mount", "sh", "-ec", r#"mount -t tmpfs none "$0"; exec "$@""#, &disk]);
            unshare.arg(runner.get_program()).args(runner.get_args());
            let outcome = Invocation::new(unshare, fx.probe_path()).run(&["cat", "fixed/file"]);
            assert_eq!(outcome.stdout, "text", "{}", outcome.stderr);
            assert!(!fx.exists(&disk));
            std::fs::remove_dir_all(fx.path("proxy")).unwrap();
        }
    });
}

#[test]
fn the_copy_that_pins_directories_shows_no_more_than_the_workspace() {
    each_engine(|fx, _| {
        for file in
            ["a/b/secret", "a/b/open", "a/fixed/secret", "hidden/secret", "hidden/open/c/secret"]
        {
            fx.write(file, if file.ends_with("open") { "open\n" } else { "secret\n" });
        }
        let flags = [
            "--deny=a/b/secret",
            "--deny-write=a/fixed",
            "--deny=a/fixed/secret",
            "--deny=hidden",
            "--write=hidden/open",
            "--deny=hidden/open/c/secret",
        ];
        let script = "find /.sandbox/pins -type f -exec cat {} + ; touch /.sandbox/pins/0/new /.sandbox/pins/0/a/new";
        assert_eq!(shell(fx.sandbox(&flags), script).output().stdout, "open\n");
        assert!(!fx.exists("new") && !fx.exists("a/new"));
    });
}

#[test]
fn a_separator_in_a_path_adds_no_option_to_its_mount() {
    each_engine(|fx, _| {
        for name in ["a,rw=true,b", "a:rw"] {
            let file = fx.write(fx.outside(name), "text");
            let outcome =
                fx.sandbox(&["--read", &file]).probe(&["read", &file, "+", "append", &file, "x"]);
            assert_eq!(outcome.answers(), [Ok("text".into()), Err(libc::EROFS)]);
        }
    });
}

#[test]
fn a_guarded_symlink_that_is_replaced_is_reported() {
    on_docker(|fx, _| {
        fx.symlink(&fx.write("settings", ""), ".envrc");
        let outcome = shell(fx.sandbox(&[]), "rm .envrc; echo code > .envrc").output();
        outcome.says(".envrc led to something protected, and was replaced");
        assert_eq!(outcome.report["guarantees"]["fs_carve_outs"], "approximate");
        assert_eq!(fx.read("settings").unwrap(), "");
    });
}
