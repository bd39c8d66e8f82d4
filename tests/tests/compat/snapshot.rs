//! `snapshot` and `--snapshot`, with real shells.

use std::os::unix::fs::MetadataExt;

use sandbox_tests::{
    Column, Fixture, Invocation, Server, User, each_column_without_image, set_mode, skip, tool,
};

const SHELLS: [(&str, &str); 3] = [("bash", ".bashrc"), ("zsh", ".zshrc"), ("sh", ".profile")];

const STARTUP: &str = r#"
case $- in *i*) ;; *) return ;; esac
echo noise hunter2; echo more hunter2 >&2; printf 'nul\0end\0'
echo ran >>"$SANDBOX_WORKSPACE/runs"
greet() {
    if [ -n "$1" ]; then
        echo "hello, $1 }"
    fi
}
alias hi='greet "it'\''s"
echo second line'
set -o noclobber
export PLAIN="one 'two'
\$three é" EMPTY= PATH="$PATH:/added"
export MY_API_KEY=hunter2 DATABASE=postgres://me:hunter2@db/x PYTHONPATH=/hunter2
unset TZ
cd /usr
exec >/dev/null
false
"#;

/// Runs the test for each shell that is installed, with `startup` as its start-up file.
fn each_shell(startup: &str, test: impl Fn(&Fixture, &str)) {
    for (shell, file) in SHELLS.into_iter().filter(|(shell, _)| tool(shell).is_some()) {
        let fx = Fixture::auto();
        fx.write(fx.home(file), startup);
        test(&fx, shell);
    }
}

fn take(fx: &Fixture, shell: &str) -> Invocation {
    fx.subcommand("snapshot", &["--shell", shell, "--output", &fx.outside("state")])
}

fn replay(fx: &Fixture, shell: &str) -> Invocation {
    fx.sandbox(&["--snapshot", &fx.outside("state"), "--shell", shell])
}

#[test]
fn functions_aliases_options_and_exports_are_replayed_without_the_startup_files() {
    each_shell(STARTUP, |fx, shell| {
        let taken = take(fx, shell).env("TZ", "UTC").output();
        assert_eq!((&*taken.exits(0).stdout, &*taken.stderr), ("", ""));
        let script =
            r#"hi; printenv PLAIN EMPTY TZ; echo "${PATH##*:} $PWD $#"; echo >runs || exit 9"#;
        let outcome = replay(fx, shell).env("TZ", "UTC").run(&[script]);
        let expected = "hello, it's }\nsecond line\none 'two'\n$three é\n\n/added";
        assert_eq!(outcome.exits(9).stdout, format!("{expected} {} 0\n", fx.workspace("")));
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:?}");
        assert_eq!(fx.read("runs").unwrap(), "ran\n", "{shell}");
    });
}

#[test]
fn the_file_is_private_and_holds_no_secret_noise_or_directory() {
    each_shell(STARTUP, |fx, shell| {
        fx.write(fx.outside("state"), "an earlier file that all can read");
        take(fx, shell).args(["--env", "GH_TOKEN"]).env("GH_TOKEN", "hunter2").output().exits(0);
        let text = fx.read(fx.outside("state")).unwrap();
        assert!(text.starts_with(&format!("# sandbox-snapshot-v1 {shell}\n")));
        for absent in ["hunter2", "noise", "export PWD", "OLDPWD", "export SANDBOX_"] {
            assert!(!text.contains(absent), "{absent} in {text}");
        }
        assert_eq!(std::fs::metadata(fx.outside("state")).unwrap().mode() & 0o777, 0o600);
    });
}

#[test]
fn the_policy_of_a_replay_beats_the_files_exports() {
    each_shell("export A=file B=file C=file", |fx, shell| {
        take(fx, shell).output().exits(0);
        let policy = fx.write("policy.toml", "env.remove = ['B']");
        let run = replay(fx, shell).args(["--policy", &policy, "--env", "A=my call"]);
        assert_eq!(run.run(&["printenv A B C; env | grep __"]).stdout, "my call\nfile\n");
    });
}

#[test]
fn capture_and_replay_are_confined_on_every_backend() {
    each_column_without_image(|fx| {
        let (secret, made) = (fx.write(fx.outside("secret"), "seen"), fx.outside("made"));
        let startup = format!("export FOUND=$(cat {secret}); touch {made}");
        fx.symlink(&fx.write(fx.home("dotfiles/bashrc"), startup), fx.home(".bashrc"));
        take(fx, "bash").output().exits(0);
        let script =
            format!("echo \"<$FOUND>\"; cat {secret} ~/.bashrc; echo >>{}", fx.outside("state"));
        assert_eq!(replay(fx, "bash").run(&[&script]).exits(1).stdout, "<>\n");
        assert!(!fx.exists(&made));
        take(fx, "bash").args(["--read", &secret]).output().exits(0);
        assert_eq!(replay(fx, "bash").run(&["echo $FOUND"]).stdout, "seen\n");
    });
}

#[test]
fn a_snapshot_in_a_writable_directory_stays_writable_and_a_deny_hides_it() {
    let fx = Fixture::auto();
    take(&fx, "bash").output().exits(0);
    let (state, directory) = (fx.outside("state"), fx.outside(""));
    replay(&fx, "bash").args(["--deny", &directory]).run(&["echo ran"]).exits(125).says("hidden");
    replay(&fx, "bash").args(["--write", &directory]).run(&[&format!("rm {state}")]).exits(0);
}

#[test]
fn what_is_peculiar_to_bash_and_zsh_survives() {
    let fx = Fixture::auto();
    fx.write(fx.home(".bash_profile"), "export ORDER=profile\n. ~/.bashrc");
    let bashrc = "ORDER+=,rc; shopt -s extglob globstar; set -eu\nalias printf=false set=false
        kind-of() { case $1 in +([0-9])) echo number;; esac; }; shopt -u extglob";
    fx.write(fx.home(".bashrc"), bashrc);
    take(&fx, "/bin/bash").output().exits(0);
    let script = "(shopt -s extglob; kind-of 12); echo $ORDER; shopt -q globstar; shopt -q extglob; echo not reached";
    assert_eq!(replay(&fx, "bash").run(&[script]).exits(1).stdout, "number\nprofile,rc\n");

    if tool("zsh").is_some() {
        fx.write("functions/lazy", "echo loaded");
        let zshrc = "fpath+=$PWD/functions; autoload -Uz lazy; setopt rc_quotes
            alias -g UP='| tr a-z A-Z'; alias say=\"echo \\\"it's\\\"\"";
        fx.write(fx.home("zsh/.zshrc"), zshrc);
        take(&fx, "zsh").env("ZDOTDIR", fx.home("zsh")).output().exits(0);
        let outcome = replay(&fx, "zsh").run(&["lazy UP; say; echo 'a''b'"]);
        assert_eq!(outcome.stdout, "LOADED\nit's\na'b\n", "{outcome:?}");
    }
}

#[test]
fn bash_can_export_its_read_only_ids() {
    let fx = Fixture::auto();
    for (bashrc, printed) in [("", String::new()), ("export UID", format!("{}\n", fx.user.uid()))] {
        fx.write(fx.home(".bashrc"), bashrc);
        take(&fx, "bash").output().exits(0);
        let outcome = replay(&fx, "bash").run(&["printenv UID"]);
        assert_eq!((outcome.stdout, outcome.stderr), (printed, String::new()));
    }
}

#[test]
fn a_failure_says_only_how_it_ended_and_leaves_the_earlier_file() {
    for (ending, timeout, status, words) in [
        ("sleep 100", "0.5", 124, "timed out"),
        ("while :; do :; done", "0.3", 124, "timed out"),
        ("exit 3", "none", 3, "exited with status 3"),
        ("exit 0", "none", 1, "exited with status 0"),
    ] {
        each_shell(&format!("echo hunter2; echo hunter2 >&2; {ending}"), |fx, shell| {
            let file = fx.write(fx.outside("state"), "earlier");
            let run = take(fx, shell).args(["--timeout", timeout]).report(fx.path("report"));
            let outcome = run.output();
            assert!(!format!("{:?}", outcome.exits(status).says(words)).contains("hunter2"));
            assert_eq!(fx.read(file).unwrap(), "earlier");
            assert_eq!(std::fs::read_dir(fx.outside("")).unwrap().count(), 1);
        });
    }
}

#[test]
fn a_hang_ends_by_itself() {
    let fx = Fixture::auto();
    fx.write(fx.home(".bashrc"), "sleep 1000");
    take(&fx, "bash").output().exits(124).says("timed out");
}

#[test]
fn a_state_that_cannot_be_sourced_is_not_stored() {
    let fx = Fixture::auto();
    fx.write(fx.home(".profile"), "typeset() { echo 'broken() { if'; }");
    take(&fx, "sh").output().says("sourcing it as a check exited with status");
    assert!(!fx.exists(fx.outside("state")));
}

#[test]
fn root_in_another_users_checkout_gets_a_hint() {
    let (fx, theirs) = (Fixture::auto(), Fixture::new(Column::AUTO, User::least_privileged()));
    if fx.user == theirs.user {
        return skip("root", "only root can act as another user");
    }
    let as_root = take(&fx, "bash").args(["--workspace", &theirs.workspace("")]).output();
    as_root.exits(125).says("run as that user");
    take(&theirs, "bash").output().exits(0);
}

#[test]
fn a_denied_host_ends_the_capture_and_is_not_named() {
    let Some(_) = tool("curl") else { return };
    let (fx, allowed, other) = (Fixture::auto(), Server::http(""), Server::http(""));
    let host = |server: &Server| format!("localhost:{}", server.port());
    let fetch = |server| format!("curl --noproxy '' http://{}", host(server));
    let run = || take(&fx, "bash").args(["--allow-host", &host(&allowed), "--on-denial", "kill"]);
    fx.write(fx.home(".bashrc"), fetch(&other) + "; sleep 100");
    let outcome = run().output();
    assert!(!outcome.exits(137).says("denied").stderr.contains(&host(&other)));
    fx.write(fx.home(".bashrc"), fetch(&allowed));
    run().output().exits(0);
    assert_eq!((allowed.connections(), other.connections()), (1, 0));
}

#[test]
fn what_cannot_be_enforced_or_replayed_is_refused() {
    let fx = Fixture::auto();
    fx.write(fx.home(".bashrc"), "touch ran");
    let unenforceable = ["--backend", "host", "--require", "fs_write"];
    take(&fx, "bash").args(unenforceable).output().refused("fs_write");
    assert!(!fx.exists("ran"));
    take(&fx, "fish").output().refused("bash, zsh or sh");
    take(&fx, &fx.workspace("bash")).output().exits(127).says("not found");
    replay(&fx, "bash").run(&["echo ran"]).refused("No such file");

    take(&fx, "bash").output().exits(0);
    replay(&fx, "sh").run(&["echo ran"]).refused("it is of bash, not sh");
    replay(&fx, "bash").run(&["echo", "ran"]).refused("one argument");
    let whole = fx.read(fx.outside("state")).unwrap();
    for (text, why) in [
        (&whole[..whole.len() / 2], "cut short"),
        (&whole.replacen("v1", "v2", 1), "does not read"),
        ("echo ran", "not a shell snapshot"),
    ] {
        fx.write(fx.outside("state"), text);
        replay(&fx, "bash").run(&["echo ran"]).refused(why);
    }
}

#[test]
fn a_policy_from_a_pipe_holds_for_every_step() {
    let fx = Fixture::auto();
    fx.write("secret", "seen");
    fx.write(fx.home(".bashrc"), "export FOUND=$(cat secret)");
    let script = r#"deny() { echo 'filesystem.deny = ["secret"]'; }
        "$0" snapshot --policy <(deny) --shell bash --output state &&
        "$0" --policy <(deny) --snapshot state --shell bash -- 'echo "<$FOUND>"; cat secret'"#;
    assert_eq!(
        fx.unconfined("bash").args(["-c", script, fx.runner_path()]).output().stdout,
        "<>\n"
    );
}

#[test]
fn the_cache_takes_a_snapshot_only_when_it_must() {
    let fx = Fixture::auto();
    fx.write(fx.home(".bashrc"), "printf x >>runs");
    let old = fx.write(fx.outside(&format!("cache/{}.snapshot", "0".repeat(64))), "");
    let not_ours = fx.write(fx.outside("cache/notes.snapshot"), "");
    for file in [&old, &not_ours] {
        std::fs::File::open(file).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let cache =
        |directory: &str| fx.subcommand("snapshot", &["--shell", "bash", "--cache", directory]);
    let cached = |flags: &[&str]| {
        cache(&fx.outside("cache")).args(flags).output().exits(0).stdout.trim().to_owned()
    };
    let first = cached(&[]);
    assert_eq!((cached(&[]), fx.read("runs").unwrap()), (first.clone(), "x".into()));
    assert!(!fx.exists(old) && fx.exists(not_ours));
    fx.write(&first, "damaged");
    assert_eq!((cached(&[]), fx.read("runs").unwrap()), (first.clone(), "xx".into()));
    assert_ne!(cached(&["--environment-id", "other"]), first);
    cache("in/workspace").output().refused("keep the cache elsewhere");
}

#[test]
fn no_symlink_that_a_command_could_make_or_change_leads_to_the_cache() {
    let fx = Fixture::auto();
    let cache = |directory: &str| {
        fx.subcommand("snapshot", &["--shell", "bash", "--cache", directory]).output()
    };
    let target = fx.mkdir(fx.outside("target"));
    fx.symlink(&target, "planted");
    cache("planted/cache").refused("keep the cache elsewhere");
    assert!(!fx.exists(fx.outside("target/cache")));
    let own = fx.symlink(&target, fx.home("own"));
    fx.mkdir("replaceable");
    for directory in [&own, "replaceable/../../outside/target"] {
        assert!(cache(directory).exits(0).stdout.starts_with(&target));
    }
}

#[test]
fn the_cache_holds_no_snapshot_that_another_user_or_run_could_have_written() {
    let fx = Fixture::auto();
    let cache = |directory: &str| {
        fx.subcommand("snapshot", &["--shell", "bash", "--cache", directory]).output()
    };

    let directory = fx.mkdir(fx.outside("cache"));
    let file = cache(&directory).exits(0).stdout.trim().to_owned();
    set_mode(&file, 0o666);
    cache(&directory).exits(0);
    assert_eq!(std::fs::metadata(&file).unwrap().mode() & 0o777, 0o600);

    set_mode(&directory, 0o777);
    cache(&directory).refused("another user can write");
    set_mode(&directory, 0o700);
    fx.sandbox(&["--write", &directory]).run(&["true"]).exits(0);
    cache(&directory).refused("commands of other runs can write");
}
