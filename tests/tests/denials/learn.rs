//! A learnt policy lets its command run again, and shows nothing beside what it used.

use sandbox_tests::{
    Fixture, Outcome, Server, each_user, make_wheel, on_host, read_http_head, skip, tool,
    try_on_host,
};

use crate::each_auditing_backend;

fn learn(fx: &Fixture, flags: &[&str], command: &[&str]) -> Outcome {
    fx.subcommand("learn", &["--output", &fx.path("reports/learnt.toml")]).args(flags).run(command)
}

fn learnt(fx: &Fixture) -> String {
    fx.read(fx.path("reports/learnt.toml")).expect("a policy")
}

/// Learns a policy and returns it. The command is run with and without it, each time after `reset`.
#[track_caller]
fn learn_and_repeat(fx: &Fixture, command: &[&str], sibling: &str, reset: impl Fn()) -> String {
    let untouched = fx.write(format!("{sibling}/untouched"), "hidden");
    assert_ne!(fx.sandbox(&[]).run(command).status, 0, "it needs no policy");
    reset();
    let first = learn(fx, &[], command);
    first.exits(0).says("trust");
    let (policy, flags) = (learnt(fx), ["--policy", &fx.path("reports/learnt.toml")]);
    println!("{policy}");
    reset();
    assert_eq!(fx.sandbox(&flags).run(command).exits(0).stdout, first.stdout);
    fx.sandbox(&flags).probe(&["read", &untouched]).denied();
    assert!(!policy.contains(&fx.path("")), "a path is not portable");
    policy
}

fn remove(path: &str) {
    drop(std::fs::remove_dir_all(path).or_else(|_| std::fs::remove_file(path)));
}

#[test]
fn a_script_that_uses_the_home() {
    each_auditing_backend(|fx| {
        for name in ["data/a", "data/b", "dotfiles/toolrc", "dotfiles/x", "out/earlier/x"] {
            fx.write(fx.home(name), name);
        }
        fx.symlink("dotfiles/toolrc", fx.home(".toolrc"));
        let script = "set -e; own=$(mktemp -d); cat ~/data/* ~/.toolrc >$own/all; cat $own/all; ! cat ~/photos/absent
                      cp $own/all ~/out/new; mv ~/out/new ~/out/result; rm -r $own";
        let result = fx.home("out/result");
        let policy =
            learn_and_repeat(fx, &["sh", "-c", script], &fx.home("photos"), || remove(&result));
        assert!(policy.contains("\"~/data\",") && !policy.contains("tmp"), "{policy}");
        assert!(fx.exists(&result));
        let others = ["read", &fx.home("dotfiles/x"), "+", "read", &fx.home("out/earlier/x")];
        fx.sandbox(&["--policy", &fx.path("reports/learnt.toml")]).probe(&others).denied();
    });
}

#[test]
fn a_cargo_build_with_a_dependency_beside_the_workspace() {
    let Some(rustc) = tool("rustc") else { return };
    let sysroot = std::process::Command::new(rustc).arg("--print=sysroot").output().unwrap().stdout;
    let sysroot = String::from_utf8(sysroot).unwrap().trim().to_owned();
    let mut fx = Fixture::auto();
    fx.env[0].1.insert_str(0, &format!("{sysroot}/bin:"));
    fx.flags.extend(["--read".into(), sysroot]);
    let package = |name: &str| format!("[package]\nname = '{name}'\nedition = '2021'\n");
    fx.write("Cargo.toml", package("app") + "[dependencies]\ndep.path = '../outside/dep'");
    fx.write("src/main.rs", "fn main() { println!(\"{}\", dep::ANSWER) }");
    fx.write(fx.outside("dep/Cargo.toml"), package("dep"));
    fx.write(fx.outside("dep/src/lib.rs"), "pub const ANSWER: u8 = 42;");
    let command = ["sh", "-c", "cargo build --quiet --offline && target/debug/app"];
    let clean = || remove(&fx.workspace("target"));
    let policy = learn_and_repeat(&fx, &command, &fx.outside("other"), clean);
    assert!(policy.ends_with("[filesystem]\nread = [\n    \"../outside/dep\",\n]\n"), "{policy}");
}

#[test]
fn a_pip_install_from_a_local_index() {
    use std::io::Write;
    const WHEEL: &str = "tiny-1-py3-none-any.whl";
    let fx = Fixture::auto();
    if try_on_host(&fx, "python3 -c 'import pip'").status != 0 {
        return skip("pip", "python3 cannot import it");
    }
    on_host(&fx, &format!("cd ../outside; {}", make_wheel("tiny.py", 1, "tiny")));
    let wheel = std::fs::read(fx.outside(WHEEL)).unwrap();
    let index = Server::tcp(move |mut stream| {
        let head = read_http_head(&stream);
        let page = format!("<!DOCTYPE html><a href='/{WHEEL}'>{WHEEL}</a>").into_bytes();
        let body = if head.contains(WHEEL) { &wheel } else { &page };
        let head = format!("Content-Type: text/html\r\nContent-Length: {}", body.len());
        drop(write!(stream, "HTTP/1.0 200 OK\r\n{head}\r\n\r\n").and(stream.write_all(body)));
    });
    let (url, target) =
        (format!("http://{}/simple", index.address), fx.mkdir(fx.home("libs/site")));
    let pip = "python3 -m pip install --isolated -q --disable-pip-version-check --retries 0 tiny";
    let command: Vec<_> = pip.split(' ').chain(["-i", &url, "--target", &target]).collect();
    let empty = || {
        remove(&target);
        fx.mkdir(&target);
    };
    let policy = learn_and_repeat(&fx, &command, &fx.home("libs/other"), empty);
    assert!(fx.exists(fx.home("libs/site/tiny.py")));
    assert!(!policy.contains("deny") && !policy.contains("# \""), "{policy}");
    assert!(policy.contains(&format!("\"localhost:{}\",", index.port())), "{policy}");
}

#[test]
fn what_is_sensitive_is_a_comment_until_the_user_decides() {
    each_user(|fx| {
        let (key, config) = (fx.write(fx.home(".aws/config"), "key"), fx.write(".git/config", ""));
        let outcome = learn(fx, &[], &["sh", "-c", "cat ~/.aws/config; echo >>.git/config"]);
        assert_eq!(outcome.exits(0).says("for you to decide: ~/.aws/config").stdout, "key");
        let attempts = ["read", &key, "+", "append", &config, "#"];
        fx.sandbox(&["--policy", &fx.path("reports/learnt.toml")]).probe(&attempts).denied();
        let decided = fx.write(fx.path("reports/decided.toml"), learnt(fx).replace("# \"", "\""));
        fx.sandbox(&["--policy", &decided]).probe(&attempts).allowed();
    });
}

#[test]
fn a_deny_holds_while_learning() {
    each_user(|fx| {
        let private = fx.write(fx.home("private"), "text");
        let outcome = learn(fx, &["--deny", &private], &["cat", &private]);
        assert_eq!(outcome.exits(1).says("the command failed").stdout, "");
        assert!(!learnt(fx).contains("private"));
    });
}

#[test]
fn an_unusable_output_file_is_refused_before_the_command_runs() {
    each_user(|fx| {
        let command = ["touch", "ran"];
        learn(fx, &["--backend", "host"], &command).refused("needs the audit");
        learn(fx, &["--preset", "scratch"], &command).refused("not scratch");
        learn(fx, &[], &["no-such-program"]).exits(127);
        assert!(!fx.exists(fx.path("reports/learnt.toml")));
        fx.write(fx.path("reports/learnt.toml"), "mine");
        learn(fx, &[], &command).refused("--force");
        assert!(learnt(fx) == "mine" && !fx.exists("ran"));
        learn(fx, &["--force"], &command).exits(0);
        assert!(learnt(fx).ends_with("extends = \"workspace\"\n") && fx.exists("ran"));
    });
}
