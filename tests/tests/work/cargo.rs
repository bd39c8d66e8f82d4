//! Cargo with a toolchain under the home, and a registry of the test's own.

use std::io::Write;
use std::process::Command;

use sandbox_tests::{
    Fixture, Outcome, Server, User, on_host, read_http_head, tool, with_second_user,
};

use crate::with_tools;

/// Serves the crates `one` and `two`, each of which has a constant with its name.
fn registry(fx: &Fixture) -> Server {
    let root = fx.mkdir(fx.outside("registry"));
    let served = root.clone();
    let server = Server::tcp(move |mut stream| {
        let head = read_http_head(&stream);
        let path = head.split(' ').nth(1);
        let body =
            std::fs::read(format!("{served}{}", path.unwrap_or_default())).unwrap_or_default();
        let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nETag: \"1\"\r\nContent-Length:";
        drop(
            stream
                .write_all(&[format!("{head} {}\r\n\r\n", body.len()).as_bytes(), &body].concat()),
        );
    });
    let url = format!("http://127.0.0.1:{}", server.port());
    fx.write(format!("{root}/config.json"), format!(r#"{{"dl": "{url}/{{crate}}.crate"}}"#));
    for name in ["one", "two"] {
        fx.write(format!("{root}/{name}-1.0.0/Cargo.toml"), manifest(name, &[]));
        fx.write(
            format!("{root}/{name}-1.0.0/src/lib.rs"),
            format!("pub const NAME: &str = \"{name}\";"),
        );
        let sum = on_host(
            fx,
            &format!("cd {root}; tar czf {name}.crate {name}-1.0.0; sha256sum {name}.crate"),
        );
        let entry = format!(
            r#"{{"name":"{name}","vers":"1.0.0","deps":[],"features":{{}},"cksum":"{}"}}"#,
            &sum[..64]
        );
        fx.write(format!("{root}/3/{}/{name}", &name[..1]), entry);
    }
    fx.write(
        fx.home(".cargo/config.toml"),
        format!("[registries.own]\nindex = \"sparse+{url}/\"\n"),
    );
    server
}

fn manifest(name: &str, dependencies: &[&str]) -> String {
    let line = |name: &&str| format!("{name} = {{ version = \"1\", registry = \"own\" }}\n");
    let dependencies: String = dependencies.iter().map(line).collect();
    format!(
        "[package]\nname = \"{name}\"\nversion = \"1.0.0\"\nedition = \"2021\"\n[dependencies]\n{dependencies}"
    )
}

fn project(fx: &Fixture, dependencies: &[&str]) {
    let prints: String =
        dependencies.iter().map(|it| format!("print!(\"{{}} \", {it}::NAME);")).collect();
    fx.write("Cargo.toml", manifest("project", dependencies));
    fx.write("src/main.rs", format!("fn main() {{ {prints} }}"));
}

/// Puts the running toolchain under the fixture's home, and returns a `PATH` that has it.
fn install_toolchain(fx: &Fixture) -> String {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output().expect("rustc runs");
    let sysroot = String::from_utf8_lossy(&sysroot.stdout).trim().to_owned();
    let toolchain = fx.mkdir(fx.home(".rustup/toolchains/stable"));
    if !sysroot.starts_with("/usr") {
        // This makes hard links, unless the home directory is on another file system.
        let script = r#"cp -al "$0/bin" "$0/lib" "$1" 2>/dev/null || cp -r "$0/bin" "$0/lib" "$1""#;
        assert!(
            Command::new("sh")
                .args(["-c", script, &sysroot, &toolchain])
                .status()
                .expect("sh")
                .success()
        );
    }
    format!("{toolchain}/bin:/usr/local/bin:/usr/bin:/bin")
}

#[test]
fn seeding_the_cache_follows_no_symlink_that_a_command_left_there() {
    with_tools(&[], |fx| {
        fx.write(fx.home(".cargo/config.toml"), "");
        let script =
            r#"test -e "$CARGO_HOME/config.toml"; rm -r "$CARGO_HOME"; ln -s "$0" "$CARGO_HOME""#;
        fx.sandbox(&["--net"]).run(&["sh", "-ec", script, &fx.outside("")]).exits(0);
        fx.sandbox(&[]).run(&["true"]).exits(0);
        assert!(!fx.exists(fx.outside("config.toml")));
    });
}

#[test]
fn root_seeds_the_cache_only_with_what_the_commands_user_could_read() {
    if !with_second_user() {
        return;
    }
    let fx = Fixture::auto();
    fx.write("Cargo.lock", "[[package]]\nsource = \"git+https://example.test/own#1\"\n");
    fx.write(fx.outside("file"), "");
    let script = format!(
        "chown -R {0}:{0} .; chmod 755 ..; mkdir -p ~/.cargo/git/db/own-1; cd ~/.cargo/git/db/own-1
        touch public private; chmod 600 private; ln -s {1} linked",
        User::Ordinary.uid(),
        fx.outside("file")
    );
    on_host(&fx, &script);
    let run = fx.sandbox(&["--net", "--read", &fx.outside("")]);
    let listed = run.run(&["sh", "-c", r#"ls "$CARGO_HOME/git/db/own-1""#]);
    assert_eq!(listed.exits(0).stdout, "public\n");
}

#[test]
fn builds_with_the_hosts_crates_and_keeps_what_it_fetches_to_itself() {
    if tool("rustc").is_none() {
        return;
    }
    with_tools(&["cc", "tar", "sha256sum"], |fx| {
        let (path, server) = (install_toolchain(fx), registry(fx));
        let cargo = |flags: &[&str], verb: &str| -> Outcome {
            fx.sandbox(flags).env("PATH", &path).run(&["cargo", "-q", verb])
        };
        let token =
            fx.write(fx.home(".cargo/credentials.toml"), "[registry]\ntoken = \"secret\"\n");
        fx.sandbox(&[]).probe(&["read", &token]).denied();

        project(fx, &["one"]);
        let fetch = fx.unconfined("env").env("PATH", &path);
        fetch.args(["cargo", "fetch"]).output().exits(0);
        let list_host_cache =
            || on_host(fx, "cd ~/.cargo; find . -type f -printf '%p %s %T@\\n' | sort");
        let (host_cache, requests) = (list_host_cache(), server.connections());
        assert_eq!(cargo(&[], "run").exits(0).stdout, "one ");
        assert_eq!(server.connections(), requests);

        project(fx, &["one", "two"]);
        cargo(&["--net"], "fetch").exits(0);
        let requests = server.connections();
        assert_eq!(cargo(&[], "run").exits(0).stdout, "one two ");
        assert_eq!(server.connections(), requests);
        assert_eq!(list_host_cache(), host_cache);

        // The host's crate was linked into the cache, and another workspace has its own cache.
        assert_eq!(
            on_host(fx, "find ~/.cache -name '*.crate' -printf '%f %y\\n' | sort"),
            "one-1.0.0.crate l\ntwo-1.0.0.crate f"
        );
        let cache = on_host(fx, "find ~/.cache -name two-1.0.0.crate");
        fx.sandbox(&["--workspace", &fx.outside("")]).probe(&["read", &cache]).denied();
    });
}

#[test]
fn an_agent_installs_into_its_home_whatever_directories_the_users_config_names() {
    if tool("rustc").is_none() {
        return;
    }
    with_tools(&["cc"], |fx| {
        let path = install_toolchain(fx);
        let config =
            "[build]\ntarget-dir = 'shared'\nbuild-dir = 'shared'\n[install]\nroot = 'own'\n";
        fx.write(
            fx.home(".cargo/config.toml"),
            config.replace(" '", &format!(" '{}/", fx.home(""))),
        );
        fx.write("Cargo.toml", manifest("project", &[]));
        fx.write("src/main.rs", "fn main() { print!(\"installed\") }");
        let run = |script| {
            fx.sandbox(&["--preset", "agent"]).env("PATH", &path).run(&["sh", "-ec", script])
        };
        run("cargo install -q --debug --path .").exits(0);
        assert_eq!(run("project").exits(0).stdout, "installed");
        assert!(fx.exists("target/debug/project") && !fx.exists(fx.home("shared")));
    });
}

#[test]
fn builds_in_a_stage_and_has_nothing_to_rebuild_after_apply() {
    if tool("rustc").is_none() {
        return;
    }
    with_tools(&["cc"], |fx| {
        let path = install_toolchain(fx);
        let cargo = |flags: &[&str]| fx.sandbox(flags).env("PATH", &path).run(&["cargo", "run"]);
        fx.write("Cargo.toml", manifest("project", &[]));
        fx.write("src/main.rs", "fn main() {}");
        cargo(&["--stage", "s"]).exits(0).says("Compiling");
        assert!(!fx.exists("target"));
        fx.runner(&["stage", "apply", "s"]).output().exits(0);
        assert!(!cargo(&[]).exits(0).stderr.contains("Compiling"));
    });
}
